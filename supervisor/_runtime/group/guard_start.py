"""Starting the guard. This imports little, so that a command can do it first and let the keeper boot meanwhile."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from supervisor._child.boot.sweep import possible_children
from supervisor._child.imports import boot_code
from supervisor._runtime.loop.descriptors import Descriptors, own_sockets
from supervisor._runtime.loop.embedding import find_python
from supervisor._wire import linux

_PACKAGE_PARENT = __file__.rsplit(os.sep, 4)[0]
_SIGNALS_FOR_THE_SUPERVISOR = signal.valid_signals() - {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
_PATIENCE = 3.0

_spares: list["Guard"] = []


class Guard:
    """A guard that has been started, with our ends of its lifeline and of its output.

    One that `forks` is a copy of the program as the calling thread sees it. Any other is a fresh interpreter.
    """

    def __init__(self, imports: tuple[str, ...] = (), *, forks: bool = False) -> None:
        self.is_fork = forks
        # The mask is inherited, so that no signal can end the guard before it has started.
        with _signals_blocked(), Descriptors("the keeper") as fds:
            self.lifeline, self.output = fds.socket("lifeline"), fds.pipe("output")
            fds.give("supervisor", linux.pidfd_open(os.getpid()))
            self.process = _ForkedGuard(**fds.theirs) if forks else _start_interpreter(imports, **fds.theirs)
            fds.close_theirs()

    def dismiss(self) -> None:
        """For one that no group has taken."""
        self.lifeline.close()
        os.close(self.output)
        self.process.send_signal(signal.SIGCONT)
        deadline = time.monotonic() + _PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.001)


def _start_interpreter(
    imports: tuple[str, ...], lifeline: int, supervisor: int, output: int
) -> "subprocess.Popen[bytes]":
    boot = boot_code(f"from supervisor._child.boot.guard import main; main({imports!r})")
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    path = [entry for entry in sys.path if isinstance(entry, str) and entry]
    # Popen uses vfork: unlike the event loops' own spawning, it runs none of the supervisor's at-fork hooks.
    with _waking_the_child_with(lifeline):
        return subprocess.Popen(
            [find_python(), *flags, "-P", "-c", boot, str(lifeline), str(supervisor), _PACKAGE_PARENT, *path],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=(lifeline, supervisor),
            start_new_session=True,
        )


class _ForkedGuard:
    """It has what we use of a `Popen`."""

    def __init__(self, lifeline: int, supervisor: int, output: int) -> None:
        # Here, once for all forks, and where no other thread's import can be half done for good.
        from supervisor._child.boot import bootstrap, guard, safe_fork  # noqa: F401
        from supervisor._child.leaving import exit_quickly

        def be_guard() -> NoReturn:
            os.setsid()
            guard.run(lifeline, supervisor)
            exit_quickly(0)  # a child that is done

        self.returncode: int | None = None
        self.pid = safe_fork.fork(output, own_sockets(), be_guard)

    def poll(self) -> int | None:
        if self.returncode is None:
            try:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
                self.returncode = os.waitstatus_to_exitcode(status) if pid else None
            except ChildProcessError:  # the program reaps its children, or ignores SIGCHLD
                self.returncode = 0
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def take_guard(*, forks: bool = False) -> Guard:
    return _spares.pop() if _spares and not forks else Guard(forks=forks)


def start_spare(*imports: str) -> None:
    """For the next group, whose children will all need `imports`. Call `dismiss_spare` before exiting."""
    with _signals_blocked(), suppress(OSError):  # which the group will meet again, and report
        _spares.append(Guard(imports))


def dismiss_spare() -> None:
    while _spares:
        _spares.pop().dismiss()


@contextmanager
def _signals_blocked() -> Iterator[None]:
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS_FOR_THE_SUPERVISOR)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def _waking_the_child_with(descriptor: int) -> Iterator[None]:
    """If it is suspended before its `exec`, it holds this thread in `vfork`, and has not yet told its pid."""
    spawner, has_started = threading.get_native_id(), threading.Event()

    def wake() -> None:
        while not has_started.wait(1):
            for pid in possible_children(spawner):
                with suppress(OSError):
                    if pid != os.getpid() and os.path.samefile(f"/proc/{pid}/fd/{descriptor}", descriptor):
                        os.kill(pid, signal.SIGCONT)

    waker = threading.Thread(target=wake, name="supervisor: waker")
    with suppress(RuntimeError):  # if there is no room for a thread, Popen gives the reason
        waker.start()
    try:
        yield
    finally:
        has_started.set()
        if waker.is_alive():
            waker.join()
