"""The source's end of the socket for notes."""

import os

from supervisor._child import context
from supervisor._child.stopping import stopper
from supervisor._wire.frames import frame


def tell(*note: object) -> None:
    assert context.this_process is not None
    unsent = memoryview(frame(note))
    with stopper:
        while unsent:
            unsent = unsent[os.write(context.this_process.fds["notes"], unsent) :]
