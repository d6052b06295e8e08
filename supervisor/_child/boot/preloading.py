"""The role of a child that imports a stage's callable, and then forks that stage's workers."""

import gc
import os
import pickle
import signal
from collections.abc import Callable
from typing import Any

from supervisor._child.boot.keeper import Keeper, freeze_for_forks
from supervisor._child.boot.open_files import OpenFiles, reopen
from supervisor._child.context import Process
from supervisor._child.leaving import exit_quickly, flush_files
from supervisor._child.seeding import seed_libraries
from supervisor._child.stopping import stopper
from supervisor._wire.named import resolve


def run(process: Process, settings: bytes, become_child: Callable[[dict[str, Any], dict[str, int], int], None]) -> None:
    """Returns only in a worker, when that is done."""
    ours = OpenFiles().offsets.keys()
    seed_libraries(int.from_bytes(os.urandom(4)), None)  # so as to see what the imports do to them
    assignment = pickle.loads(settings)
    for call in (assignment.stage.call, *assignment.inner_calls):
        resolve(call)
    if assignment.preloaded is not None:
        pickle.loads(assignment.preloaded)
    flush_files()  # or every worker would write it again
    opened = OpenFiles().offsets.keys() - ours
    stopper.disarm()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGINT, signal.SIGHUP})
    gc.collect()
    freeze_for_forks()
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
        reopen(fd)
    spec, fds = birth
    become_child({**spec, "is_preloaded": True}, fds, own_pid)
