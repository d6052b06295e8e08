"""Ending an MPI job when one rank raises. Left alone, that rank waits in `MPI_Finalize` and the job hangs."""

import os
import socket
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from supervisor._core.failure.hiding import hide
from supervisor._wire.tracebacks import secrets_around

__all__ = ["install_abort_hook"]

_STATUS = 1
_PREVIOUS_HOOK_SECONDS = 10.0
_FORWARDING_SECONDS = 0.1  # for mpiexec to pass our output on: an abort drops what it has not

_failing = threading.RLock()  # never released: of several threads that fail, the first one speaks
_has_spoken = False


def install_abort_hook() -> None:
    """From now on, an uncaught exception in any thread aborts the whole job with status 1.

    First it is saved to a file in the working folder, printed with its rank, and passed to the hook that was
    there before. This imports `mpi4py.MPI`, which initialises MPI. Calling it again is harmless.
    """
    try:
        from mpi4py import MPI
    except ModuleNotFoundError as error:
        error.add_note("install_abort_hook() needs mpi4py: pip install 'worker-supervisor[mpi]'")
        raise
    if not isinstance(sys.excepthook, _AbortHook):
        sys.excepthook = _AbortHook(MPI, sys.excepthook)
    if not isinstance(threading.excepthook, _AbortHook):
        threading.excepthook = _AbortHook(MPI, threading.excepthook)


class _AbortHook:
    """Serves as `sys.excepthook`, which is given three arguments, or `threading.excepthook`, which is given one."""

    def __init__(self, mpi: Any, previous: Callable[..., object]) -> None:
        self._mpi = mpi
        self._previous = previous
        self._pid = os.getpid()

    def __call__(self, *details: Any) -> None:
        error = details[1] if len(details) == 3 else details[0].exc_value
        # A thread may end itself so, and a fork is no member of the job.
        if isinstance(error, SystemExit) or os.getpid() != self._pid:
            self._previous(*details)
            return
        _failing.acquire()
        try:
            self._announce(error)
            if self._previous not in (sys.__excepthook__, threading.__excepthook__):  # those would print it again
                _call_with_deadline(lambda: self._previous(*details), self._abort)
        finally:
            self._abort()

    def _announce(self, error: BaseException) -> None:
        global _has_spoken
        if _has_spoken:  # another hook stands between two of ours
            return
        _has_spoken = True
        rank, thread = self._rank(), threading.current_thread()
        where = f"on {socket.gethostname()}" + ("" if thread is threading.main_thread() else f", thread {thread.name}")
        text = f"Caught {type(error).__name__} in rank {rank} ({where}).\n{''.join(traceback.format_exception(error))}"
        text = hide(text, secrets_around(error))
        saved = _save(text, rank)
        with suppress(Exception):
            sys.stdout.flush()
        self._say(text + (f"Saved in {saved}. " if saved else "") + "Aborting the job.")

    def _abort(self) -> NoReturn:
        try:
            for stream in (sys.stdout, sys.stderr):
                with suppress(Exception):
                    stream.flush()
            if self._is_running():
                time.sleep(_FORWARDING_SECONDS)
                self._mpi.COMM_WORLD.Abort(_STATUS)
        except Exception as error:
            self._say(f"MPI_Abort failed ({type(error).__name__}: {error}). Exiting; other ranks may be left waiting.")
        finally:
            os._exit(_STATUS)

    def _is_running(self) -> bool:
        return bool(self._mpi.Is_initialized() and not self._mpi.Is_finalized())

    def _rank(self) -> str:
        if self._is_running():
            return str(self._mpi.COMM_WORLD.Get_rank())
        return os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or "unknown"

    def _say(self, text: str) -> None:
        """In one write, so that it does not mix with another rank's; past `sys.stderr`, which may be redirected."""
        label = f"[rank {self._rank()}] "
        with suppress(OSError):
            os.write(2, "".join(f"{label}{line}\n" for line in text.split("\n")).encode(errors="backslashreplace"))


def _call_with_deadline(hook: Callable[[], object], on_deadline: Callable[[], object]) -> None:
    with suppress(RuntimeError):  # no thread can be started
        threading.Timer(_PREVIOUS_HOOK_SECONDS, on_deadline).start()
    try:
        hook()
    except Exception:
        traceback.print_exc()


def _save(text: str, rank: str) -> str | None:
    """In the working folder if possible: on a cluster, that is the one which outlasts the job."""
    for folder in (os.curdir, None):
        with suppress(OSError):
            fd, path = tempfile.mkstemp(prefix=f"abort-rank-{rank}-", suffix=".log", dir=folder)
            with open(fd, "w", encoding="utf-8", errors="backslashreplace") as file:
                file.write(text)
                file.flush()
                os.fsync(fd)
            return os.path.abspath(path)
    return None
