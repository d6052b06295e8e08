"""Telling `supervisor stacks` where this process stands, and going on."""

import faulthandler
import fcntl
import os
import signal
import sys
import threading
from contextlib import suppress
from functools import cache
from types import FrameType

from supervisor._child import signals
from supervisor._wire import linux, protocol
from supervisor._wire.tracebacks import format_stack

_answers: int | None = None
_inode = 0  # of that file. A fork may close what it has inherited, and use the number again
_forks_answer = False


def answer_requests(*, also_in_forks: bool) -> None:
    """The answers go to a nameless file, which the supervisor reads and empties through /proc."""
    global _forks_answer
    _forks_answer = also_in_forks
    with suppress(OSError):
        _open_answers()
        signals.handle(protocol.TELL_STACKS, _answer)
        signal.siginterrupt(protocol.TELL_STACKS, False)
        _watch_forks()


@cache  # a fork of a child has the hook already
def _watch_forks() -> None:
    os.register_at_fork(after_in_child=_disown)


def _open_answers() -> None:
    global _answers, _inode
    _answers = linux.memfd_create(protocol.STACKS_FILE)
    _inode = os.fstat(_answers).st_ino
    fcntl.fcntl(_answers, fcntl.F_SETFL, os.O_APPEND)
    faulthandler.register(protocol.DUMP_STACKS, _answers)


def _answer(_: int, interrupted: FrameType | None) -> None:
    if _answers is not None:
        with suppress(OSError):
            os.write(_answers, describe_threads(interrupted).encode(errors="backslashreplace"))


def _disown() -> None:
    global _answers, _forks_answer
    inherited, answers_too, _answers, _forks_answer = _answers, _forks_answer, None, False
    if inherited is not None:
        faulthandler.unregister(protocol.DUMP_STACKS)
        with suppress(OSError):
            if os.fstat(inherited).st_ino == _inode:
                os.close(inherited)
            if answers_too:
                _open_answers()


def describe_threads(interrupted: FrameType | None, leave_out: tuple[str, ...] = ()) -> str:
    frames = sys._current_frames()
    if interrupted is not None:
        frames[threading.get_ident()] = interrupted
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks = ((names.get(ident, ident), format_stack(frame, leave_out)) for ident, frame in frames.items())
    return "".join(f"Thread {name} (most recent call last):\n{stack}" for name, stack in stacks if stack) or "\n"
