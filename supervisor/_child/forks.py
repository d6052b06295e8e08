"""A process that users' code forks is theirs. If it comes back into our code, it must not act as the child."""

import faulthandler
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

from supervisor._child.leaving import call_excepthook, exit_quickly
from supervisor._child.stopping import stopper

is_fork = False
on_fork: list[Callable[[], None]] = []


def watch() -> None:
    os.register_at_fork(after_in_child=_disown)


def end_if_fork(error: BaseException | None = None) -> None:
    """End a fork as `python` would at the end of a script, or on this exception."""
    if not is_fork:
        return
    if error is None:
        exit_quickly(0)
    if not isinstance(error, SystemExit):
        call_excepthook(error)
    elif error.code is None or isinstance(error.code, int):
        exit_quickly((error.code or 0) % 256)
    else:
        print(error.code, file=sys.stderr)
    exit_quickly(1)


def _disown() -> None:
    global is_fork
    is_fork = True
    stopper.disarm()
    if signal.getsignal(signal.SIGTERM) == stopper.on_signal:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    faulthandler.disable()
    for callback in on_fork:
        with suppress(BufferError):  # in use by a thread that the fork does not have
            callback()
