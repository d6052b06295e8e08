"""Forking the program so that the copy does nothing in the program's name.

The copy keeps the program's memory and the calling thread's state. It runs none of its signal handlers, exit functions
or finalizers, and writes none of its buffers. What becomes of descriptors is in `open_files`.
"""

import atexit
import contextvars
import ctypes
import faulthandler
import gc
import io
import logging
import os
import signal
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import compress
from typing import Any, NoReturn

from supervisor._child import context, forks, signals
from supervisor._child.boot.open_files import OpenFiles, cut_connections, reopen
from supervisor._child.stopping import stopper
from supervisor._wire import inherited

_FILES = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_LEFT_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ)
_UNCAUGHT = (signal.SIGKILL, signal.SIGSTOP)
_FLUSH_SECONDS = 0.25

_kept: list[object] = []  # what would be finalized if the copy let go of it
_own_places: list[int] = []
_written: list[Any] = []


def fork(output: int, sockets: Iterable[int], then: Callable[[], NoReturn]) -> int:
    """Returns the copy's pid. That writes to `output`, loses our other `sockets`, and calls `then`.

    Call it with signals blocked.
    """
    was_collecting = gc.isenabled()
    gc.disable()  # the program's garbage is not the copy's to finalize
    try:
        files = OpenFiles()
        found, task = _find_at_risk(files), _current_task()
        _flush([each for each in found if _descriptor_of(each) in files.written])  # it comes before what workers write
        pid = _fork_quietly()
        if pid == 0:
            try:
                gc.freeze()
                _kept.append(found)
                _forget_duties()
                _leave_event_loop(task)
                _take_descriptors(output, files, sockets, found)
                inherited.enter_copy()
                then()
            except BaseException:
                sys.__excepthook__(*sys.exc_info())
            finally:
                os._exit(1)  # the frames above are the program's
        return pid
    finally:
        if was_collecting:
            gc.enable()


def become_child() -> None:
    """In each child of a forked keeper."""
    for fd in _own_places:
        reopen(fd)
    if util := sys.modules.get("multiprocessing.util"):
        util._run_after_forkers()  # which give its queues, locks and proxies a state of their own
    if _written:
        atexit.register(_flush, _written)


# In the program


def _fork_quietly() -> int:
    if sys.version_info < (3, 12):
        return os.fork()
    with warnings.catch_warnings():  # the hang that it warns of is one that we name
        warnings.filterwarnings("ignore", ".* is multi-threaded", DeprecationWarning)
        return os.fork()


def _find_at_risk(files: OpenFiles) -> list[Any]:
    """Objects that the copy has to deal with. A look at every object takes a while, so only if there may be any."""
    kinds: list[type] = [*_FILES] if files.written else []
    if files.outward_pipes and "subprocess" in sys.modules:
        kinds.append(sys.modules["subprocess"].Popen)
    others = (each for each in threading.enumerate() if each is not threading.current_thread())
    if not all(each.name.startswith("supervisor") for each in others):
        kinds += threading.local, contextvars.Context  # the fork itself drops what other threads have in these
    if not kinds:
        return []
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    objects = gc.get_objects()
    found = list(compress(objects, map(set(map(id, kinds)).__contains__, map(id, map(type, objects)))))
    per_thread = gc.get_referents(*(each for each in found if isinstance(each, threading.local)))
    return [*found, per_thread, gc.get_referents(*per_thread)]


def _current_task() -> Any:
    asyncio = sys.modules.get("asyncio")
    return asyncio.current_task() if asyncio and asyncio._get_running_loop() else None


# In the copy


def _forget_duties() -> None:
    signal.set_wakeup_fd(-1)
    faulthandler.disable()
    for number in map(int, signal.valid_signals()):
        with suppress(RuntimeError):  # one of those that it keeps for crashes
            faulthandler.unregister(number)
        if number not in _UNCAUGHT and number not in _LEFT_IGNORED:
            _kept.append(signals.restore_default(number))
    signals.handle(signal.SIGINT, signal.default_int_handler)
    ctypes.pythonapi.PyErr_SetExcInfo(None, None, None)  # one that the program is handling is no cause of ours
    _forget_exit_functions()
    # The program may itself be a child of ours.
    context.this_process = None
    context.this_lane.set(None)
    stopper.__init__()  # type: ignore[misc]
    forks.on_fork.clear()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP would wait for ever for the threads that it had


def _forget_exit_functions() -> None:
    """The standard library's own are registered again, for what a child will make."""
    finalize: Any = weakref.finalize
    _empty(finalize._registry)
    _empty(logging._handlerList)  # type: ignore[attr-defined]
    _empty(threading._threading_atexits)  # type: ignore[attr-defined]
    finalize._registered_with_atexit = False
    atexit._clear()
    atexit.register(logging.shutdown)
    for name, registry in (("thread", "_threads_queues"), ("process", "_threads_wakeups")):
        if executors := sys.modules.get(f"concurrent.futures.{name}"):
            _empty(getattr(executors, registry))
            threading._threading_atexits.append(executors._python_exit)  # type: ignore[attr-defined]
    if util := sys.modules.get("multiprocessing.util"):
        _empty(util._finalizer_registry)
        _empty(util.process._children)
        atexit.register(util._exit_function)


def _empty(registry: Any) -> None:
    _kept.append(registry.copy())
    registry.clear()


def _leave_event_loop(task: Any) -> None:
    sys.set_asyncgen_hooks(None, None)
    if asyncio := sys.modules.get("asyncio"):
        if task is not None:
            with suppress(RuntimeError):  # later Pythons have seen to it
                asyncio._leave_task(task.get_loop(), task)
        asyncio._set_running_loop(None)
        if loops := getattr(asyncio.events._event_loop_policy, "_local", None):
            _kept.append(loops)
            asyncio.events._event_loop_policy._local = type(loops)()


def _take_descriptors(output: int, files: OpenFiles, sockets: Iterable[int], found: list[Any]) -> None:
    streams: list[Any] = [sys.stdin, sys.stdout, sys.stderr, sys.__stdin__, sys.__stdout__, sys.__stderr__]
    _kept.append(streams)
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.dup2(nothing, 0)
    os.set_inheritable(0, True)
    os.close(output)
    written = {id(each): each for each in (*found, *streams) if _descriptor_of(each) in {1, 2, *files.written}}
    _discard_buffers(list(written.values()), nothing)
    _written[:] = (each for each in written.values() if each.fileno() > 2)
    if nothing > 2:
        os.close(nothing)
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # type: ignore[misc]  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", closefd=False)  # type: ignore[misc]  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", buffering=1, closefd=False)  # type: ignore[misc]  # noqa: SIM115

    popen = getattr(sys.modules.get("subprocess"), "Popen", ())
    inputs = {_descriptor_of(vars(each).get("stdin")): each for each in found if isinstance(each, popen)}
    cut_connections(files, sockets, {fd: f"to pid {inputs[fd].pid}" for fd in files.outward_pipes if fd in inputs})
    for fd, offset in files.offsets.items():
        reopen(fd, offset)  # already, or a lock on the file would outlast the program's closing it
    _own_places[:] = files.offsets


def _descriptor_of(file: Any) -> int | None:
    """Of a plain file only: the flush of any other may do anything."""
    with suppress(ValueError):  # closed, or detached
        while isinstance(file, _FILES):
            file = file.buffer if isinstance(file, io.TextIOWrapper) else file.raw
        return file.fileno() if type(file) is io.FileIO else None
    return None


def _discard_buffers(files: list[Any], nothing: int) -> None:
    """Or a child that writes to one of them would write again what the program has yet to."""
    saved = {fd: (os.dup(fd), os.get_inheritable(fd)) for fd in {each.fileno() for each in files}}
    for fd in saved:
        os.dup2(nothing, fd)
    _flush(files)
    for fd, (original, is_inheritable) in saved.items():
        os.dup2(original, fd, is_inheritable)
        os.close(original)


def _flush(files: list[Any]) -> None:
    """In threads that can be left behind, since a file that was being written at the fork is locked for good."""

    def flush_the_rest() -> None:
        while pending:
            with suppress(Exception):
                pending.pop().flush()

    pending, is_stuck = list(files), True
    while pending and is_stuck:
        thread = threading.Thread(target=flush_the_rest, name="supervisor flush", daemon=True)
        thread.start()
        thread.join(_FLUSH_SECONDS)
        is_stuck = thread.is_alive()
