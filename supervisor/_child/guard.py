"""The first process of a run. It forks the keeper, and sweeps up should the keeper die."""

import os
import signal
import sys

from setproctitle import setproctitle

from supervisor._child.sweep import sweep
from supervisor._wire import linux


def main() -> None:
    """Entered with every signal blocked: one sent to a whole service or terminal is not meant for these two."""
    lifeline, host = map(int, sys.argv[1:3])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    linux.adopt_orphans()
    keeper_pid = os.fork()
    if keeper_pid == 0:
        from supervisor._child import keeper

        keeper.main(lifeline, host)
        return
    os.close(lifeline)
    os.close(host)
    setproctitle("supervisor: guard")
    status = _wait_for(keeper_pid)
    sweep()
    os._exit(status if status >= 0 else 128 - status)


def _wait_for(keeper_pid: int) -> int:
    while True:
        _, status = os.waitpid(keeper_pid, os.WUNTRACED)
        if not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        os.kill(keeper_pid, signal.SIGCONT)  # nothing could be stopped or reaped without it
