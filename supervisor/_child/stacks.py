"""Telling `supervisor stacks` where this process stands, and going on."""

import faulthandler
import fcntl
import os
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType

from supervisor._child import signals
from supervisor._wire import linux, protocol
from supervisor._wire.tracebacks import format_stack

_answers: int | None = None


def answer_requests() -> None:
    """The answers go to a nameless file, which the supervisor reads and empties through /proc."""
    global _answers
    with suppress(OSError):
        _answers = linux.memfd_create(protocol.STACKS_FILE)
        fcntl.fcntl(_answers, fcntl.F_SETFL, os.O_APPEND)
        signals.handle(protocol.TELL_STACKS, _answer)
        signal.siginterrupt(protocol.TELL_STACKS, False)
        faulthandler.register(protocol.DUMP_STACKS, _answers)
        os.register_at_fork(after_in_child=_disown)


def _answer(_: int, interrupted: FrameType | None) -> None:
    if _answers is not None:
        with suppress(OSError):
            os.write(_answers, describe_threads(interrupted).encode(errors="backslashreplace"))


def _disown() -> None:
    global _answers
    if _answers is not None:
        faulthandler.unregister(protocol.DUMP_STACKS)
        os.close(_answers)
        _answers = None


def describe_threads(interrupted: FrameType | None, leave_out: tuple[str, ...] = ()) -> str:
    frames = sys._current_frames()
    if interrupted is not None:
        frames[threading.get_ident()] = interrupted
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks = ((names.get(ident, ident), format_stack(frame, leave_out)) for ident, frame in frames.items())
    return "".join(f"Thread {name} (most recent call last):\n{stack}" for name, stack in stacks if stack) or "\n"
