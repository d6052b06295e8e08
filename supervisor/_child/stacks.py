"""Telling `supervisor stacks` where this process stands, and going on."""

import faulthandler
import fcntl
import os
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType

from supervisor._wire import linux, protocol
from supervisor._wire.tracebacks import format_stack


def answer_requests() -> None:
    """The answers go to a nameless file, which the supervisor reads and empties through /proc."""
    try:
        fd = linux.memfd_create(protocol.STACKS_FILE)
    except OSError:
        return
    fcntl.fcntl(fd, fcntl.F_SETFL, os.O_APPEND)

    def answer(_: int, interrupted: FrameType | None) -> None:
        with suppress(OSError):
            if is_asked():
                os.write(fd, _describe_threads(interrupted).encode(errors="backslashreplace"))

    def is_asked() -> bool:
        # Not in a fork, which may have given the descriptor's number to another file.
        return os.getpid() == pid and protocol.STACKS_FILE in os.readlink(f"/proc/self/fd/{fd}")

    pid = os.getpid()
    signal.signal(protocol.TELL_STACKS, answer)
    signal.siginterrupt(protocol.TELL_STACKS, False)
    faulthandler.register(protocol.DUMP_STACKS, fd)
    os.register_at_fork(after_in_child=lambda: faulthandler.unregister(protocol.DUMP_STACKS))


def _describe_threads(interrupted: FrameType | None) -> str:
    frames = sys._current_frames()
    if interrupted is not None:
        frames[threading.get_ident()] = interrupted
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    stacks = ((names.get(ident, ident), format_stack(frame)) for ident, frame in frames.items())
    return "".join(f"Thread {name} (most recent call last):\n{stack}" for name, stack in stacks if stack) or "\n"
