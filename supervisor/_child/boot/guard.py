"""The first process of a run. It forks the keeper, and sweeps up should the keeper die."""

import gc
import os
import signal
import sys
import warnings

from setproctitle import setproctitle

from supervisor._child.boot.sweep import sweep
from supervisor._wire import linux


def main(imports: tuple[str, ...]) -> None:
    run(int(sys.argv[1]), int(sys.argv[2]), imports)


def run(lifeline: int, supervisor: int, imports: tuple[str, ...] = ()) -> None:
    """Entered with every signal blocked: one sent to a whole service or terminal is not meant for these two."""
    gc.disable()  # imports make no garbage worth the time, and holes in pages that children would then fill
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    linux.adopt_orphans()
    keeper_pid = os.fork()
    if keeper_pid == 0:
        _keep(lifeline, supervisor, imports)
        return
    os.close(lifeline)
    os.close(supervisor)
    setproctitle("supervisor: guard")
    status = _wait_for(keeper_pid)
    sweep()
    os._exit(status if status >= 0 else 128 - status)


def _keep(lifeline: int, supervisor: int, imports: tuple[str, ...]) -> None:
    """Be the keeper. Returns only in a child, when that is done."""
    from supervisor._child.boot import bootstrap
    from supervisor._child.boot.keeper import Keeper, freeze_for_forks

    for name in imports:
        __import__(name)
    os.setsid()
    linux.adopt_orphans()
    setproctitle("supervisor: keeper")
    # Shutdown may come between the making of one of our coroutines and its `await`.
    warnings.filterwarnings("ignore", "coroutine .* was never awaited", RuntimeWarning, r"supervisor\.")
    bootstrap.prepare()
    freeze_for_forks()
    gc.enable()
    keeper_pid = os.getpid()
    keeper = Keeper(lifeline, supervisor, bootstrap.anticipate)
    birth = keeper.serve()
    if birth is None:
        keeper.finish()
        os._exit(0)
    keeper.close()
    bootstrap.main(*birth, keeper_pid)


def _wait_for(keeper_pid: int) -> int:
    while True:
        _, status = os.waitpid(keeper_pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        os.kill(keeper_pid, signal.SIGCONT)  # nothing could be stopped or reaped without it
