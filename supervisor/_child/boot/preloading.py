"""The role of a child that imports a stage's callable, and then forks that stage's workers."""

import fcntl
import gc
import os
import pickle
import signal
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from supervisor._child.boot.keeper import Keeper
from supervisor._child.context import Process
from supervisor._child.leaving import exit_quickly, flush_files
from supervisor._child.seeding import seed_libraries
from supervisor._child.stopping import stopper
from supervisor._wire.named import resolve


def run(process: Process, settings: bytes, become_child: Callable[[dict[str, Any], dict[str, int], int], None]) -> None:
    """Returns only in a worker, when that is done."""
    ours = _seekable_files()
    seed_libraries(int.from_bytes(os.urandom(4)), None)  # so as to see what the imports do to them
    assignment = pickle.loads(settings)
    resolve(assignment.stage.call)
    if assignment.preloaded is not None:
        pickle.loads(assignment.preloaded)
    flush_files()  # or every worker would write it again
    opened = _seekable_files() - ours
    stopper.disarm()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGINT, signal.SIGHUP})
    gc.collect()
    gc.freeze()
    own_pid = os.getpid()
    keeper = Keeper(process.fds.pop("lifeline"))
    process.control.say_ready()
    birth = keeper.serve()
    if birth is None:
        exit_quickly(0)
    keeper.close()
    process.control.line.close()
    if "page" in process.fds:
        os.close(process.fds["page"])
    for fd in opened:
        _reopen(fd)
    spec, fds = birth
    become_child({**spec, "is_preloaded": True}, fds, own_pid)


def _seekable_files() -> set[int]:
    """Not those that are only written: there, a shared offset keeps one worker from overwriting another."""
    found = set()
    for fd in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # the listing's own
            if stat.S_ISREG(os.fstat(fd).st_mode) and fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY:
                found.add(fd)
    return found


def _reopen(fd: int) -> None:
    """A fork shares the file's offset with its siblings, so each would read where another has sought."""
    flags = fcntl.fcntl(fd, fcntl.F_GETFL) & ~(os.O_NOFOLLOW | os.O_TMPFILE)
    own = os.open(f"/proc/self/fd/{fd}", flags)
    os.lseek(own, os.lseek(fd, 0, os.SEEK_CUR), os.SEEK_SET)
    os.dup2(own, fd, os.get_inheritable(fd))
    os.close(own)
