"""A process that users' code forks is theirs. If it comes back into our code, it must not act as the child."""

import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from supervisor._child import signals
from supervisor._child.leaving import call_excepthook, exit_quickly
from supervisor._child.stopping import stopper

is_fork = False
on_fork: list[Callable[[], None]] = []

_before_fork = threading.local()


@cache  # a fork of a child has the hooks already
def watch() -> None:
    os.register_at_fork(before=_hold_sigterm, after_in_parent=_restore_mask, after_in_child=_disown)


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


def _hold_sigterm() -> None:
    """One that reached the fork while it still had our handler would be lost, and its sender would wait for ever."""
    _before_fork.mask = signals.set_mask(signal.SIG_BLOCK, {signal.SIGTERM})


def _restore_mask() -> None:
    signals.set_mask(signal.SIG_SETMASK, _before_fork.mask)


def _disown() -> None:
    global is_fork
    is_fork = True
    stopper.disarm()
    if signal.getsignal(signal.SIGTERM) == stopper.on_signal:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _restore_mask()
    faulthandler.disable()
    for callback in on_fork:
        with suppress(BufferError):  # in use by a thread that the fork does not have
            callback()
