"""A child's life, from the fork to the exit."""

import atexit
import faulthandler
import io
import logging
import marshal
import os
import pickle
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn

from setproctitle import setproctitle

from supervisor._child import context, forks, signals, stacks
from supervisor._child.boot import bytecode, preloading
from supervisor._child.context import Current, Process
from supervisor._child.control import Control
from supervisor._child.imports import boot_code, import_own
from supervisor._child.leaving import exit_quickly, finalize_globals
from supervisor._child.log_records import print_log_records
from supervisor._child.program import arrival
from supervisor._child.seeding import seed_libraries
from supervisor._child.stopping import stopper
from supervisor._child.workers import worker
from supervisor._wire import definitions, inherited, linux, protocol
from supervisor._wire.frames import Decoder
from supervisor._wire.page import Page

TASKS = {"function": "supervisor._child.tasks.function", "script": "supervisor._child.tasks.script"}  # no worker needs

_ROLES: dict[str, Callable[[Process, Any], None]] = {
    "function": lambda process, call: import_own(TASKS["function"]).run(process, call),
    "keeper": lambda process, settings: import_own(settings[0]).run(process, settings[1]),
    "preloader": lambda process, assignment: preloading.run(process, assignment, main),
    "script": lambda process, arguments: import_own(TASKS["script"]).run(process, arguments),
    "worker": worker.run,
}
_STANDARD_FDS = {"stdin": 0, "stdout": 1, "stderr": 2}
_BOOT_AGAIN = boot_code("from supervisor._child.boot import bootstrap; bootstrap.main_after_exec()")

_adopted: bytes | None = None


def prepare() -> None:
    """Do in the keeper what every child needs. The pages that a child writes to are its own, to keep and to free."""
    global _adopted
    _adopted, definitions.fills_main = None, True
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, io.TextIOWrapper)
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    print_log_records(logging.WARNING)


def anticipate(spec: dict[str, Any]) -> None:
    """Do in the keeper what this child has in common with the next."""
    if spec["role"] == "worker":
        with suppress(ValueError, OSError):  # the child will meet it again, and report it
            _adopt_environment(spec["env"])
    elif spec["role"] in TASKS:
        import_own(TASKS[spec["role"]])


def main(spec: dict[str, Any], fds: dict[str, int], keeper_pid: int) -> None:
    """Entered with signals blocked. Returns only after success, for the interpreter to exit as usual."""
    forks.is_fork = False  # a preloader's worker is our own
    if os.getsid(0) != os.getpid():  # it is so already after `_exec_python`
        os.setsid()
    linux.die_with_parent(signal.SIGKILL)
    if os.getppid() != keeper_pid:
        os._exit(1)
    _take_descriptors(fds)
    control_socket = socket.socket(fileno=fds["control"])
    control_socket.setblocking(True)
    control = Control(control_socket)
    try:
        if not spec["is_preloaded"]:  # else it stays as the imports have left it
            _adopt_environment(spec["env"])
            os.chdir(spec["cwd"])
        _heed(spec["stop_signal"])
        if spec["role"] == "command":
            _execute(spec["command"])
        if inherited.is_copy:
            import_own("supervisor._child.boot.safe_fork").become_child()
        if spec["afresh"]:
            _exec_python(spec, fds)
        atexit.register(finalize_globals)  # first, so that it runs last
        process = _become_python_child(spec, control, fds)
        try:
            stopper.arm()
            _ROLES[spec["role"]](process, _receive_settings(control_socket))
        finally:
            stopper.disarm()
    except BaseException as error:
        forks.end_if_fork(error)
        exit_quickly(control.report_end(error))
    if control.has_failed or process.handles_only_files:
        exit_quickly(int(control.has_failed))


def _exec_python(spec: dict[str, Any], fds: dict[str, int]) -> NoReturn:
    """For a child whose `env` holds settings that are read only as a process starts.

    The pid, the session, the blocked signals and the parent-death signal all outlast this.
    """
    if inherited.is_copy:
        raise ValueError("a fork cannot take PYTHON*, LD_* or MALLOC_* from `env`: set them before the program starts")
    with open(linux.memfd_create("supervisor request"), "w+b") as note:
        pickle.dump(({**spec, "afresh": False}, fds), note)
        note.seek(0)
        for fd in (note.fileno(), *fds.values()):
            os.set_inheritable(fd, True)
        interpreter = sys.orig_argv[: sys.orig_argv.index("-c") + 1]
        os.execv(sys.executable, [*interpreter, _BOOT_AGAIN, str(note.fileno()), str(os.getppid()), *sys.argv[3:]])


def main_after_exec() -> None:
    prepare()
    with open(int(sys.argv[1]), "rb") as note:
        spec, fds = pickle.load(note)
    main(spec, fds, int(sys.argv[2]))


def _adopt_environment(packed: bytes) -> None:
    """This costs nothing in a child whose keeper has done it already."""
    global _adopted
    if packed == _adopted:
        return
    _adopted = None
    wanted: dict[str, str] = marshal.loads(packed)
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - os.environ.items())
    time.tzset()
    _adopted = packed


def _receive_settings(control: socket.socket) -> Any:
    decoder = Decoder()
    while not (messages := decoder.feed(data := control.recv(64 * 1024))):
        if not data:
            stopper.stop_here()
    return messages[0][1]


def _take_descriptors(fds: dict[str, int]) -> None:
    for name, fd in list(fds.items()):
        if name in _STANDARD_FDS:
            os.dup2(fd, _STANDARD_FDS[name])
            os.close(fds.pop(name))
        else:
            os.set_inheritable(fd, False)


def _heed(stop_signal: int) -> None:
    """A shell has its background jobs ignore SIGINT and SIGQUIT, and nohup SIGHUP."""
    stopper.stop_signal = stop_signal
    if stop_signal == signal.SIGINT:
        signals.handle(stop_signal, signal.default_int_handler)
    elif stop_signal not in (signal.SIGTERM, signal.SIGKILL):
        signals.restore_default(stop_signal)


def _execute(command: list[str]) -> NoReturn:
    for maybe_ignored in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTERM):
        signals.restore_default(maybe_ignored)
    signals.unblock_all()
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise OSError(error.errno, error.strerror, command[0]) from None


def _become_python_child(spec: dict[str, Any], control: Control, fds: dict[str, int]) -> Process:
    identity = Current(*spec["identity"])
    setproctitle(f"supervisor: {identity.name}" + (f" ({identity.stage})" if identity.stage else ""))
    if not spec["is_preloaded"]:
        _set_up_interpreter(spec)

    page = Page(fds.get("page"), spec["lanes"])
    if page.shared:
        os.lseek(fds["page"], page.stack_offset, os.SEEK_SET)
    faulthandler.enable(fds.get("page", 2))
    faulthandler.register(protocol.DUMP_AND_DIE, fds.get("page", 2), chain=True)
    stacks.answer_requests(also_in_forks=spec["is_rank"])  # such as the workers of torch's loader

    def report_in_flight(error: BaseException | None, _: FrameType | None) -> None:
        control.report_in_flight(error)

    stopper.on_request = report_in_flight
    stopper.install()
    signals.unblock_all()
    if spec["seeds_libraries"]:
        seed_libraries(identity.seed, spec["seed_salt"])
    context.this_process = Process(identity, control, page, fds, spec["generation"])
    if spec["role"] in ("worker", "preloader"):
        arrival.arrive(spec, fds)
    return context.this_process


def _set_up_interpreter(spec: dict[str, Any]) -> None:
    sys.path[:], sys.argv[:] = spec["path"], spec["argv"]
    if spec["folder"]:
        bytecode.distrust_older_than_source(spec["folder"])
    forks.watch()
    if spec["log_level"] != logging.root.level:
        logging.root.setLevel(spec["log_level"])
