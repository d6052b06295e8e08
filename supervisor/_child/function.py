"""The role of a child that runs one function."""

import _thread
import pickle
import select
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from types import FrameType

from supervisor._child.context import Process
from supervisor._child.control import Control
from supervisor._child.stopping import stopper
from supervisor._wire import items, pickling, protocol
from supervisor._wire.named import resolve
from supervisor._wire.tracebacks import format_stack


def run(process: Process, settings: bytes) -> None:
    control = process.control
    witness = _Witness(control)
    stopper.on_request = witness.testify
    _thread.start_new_thread(witness.watch, ())

    call, args = pickle.loads(settings)
    call = resolve(call)
    control.send(protocol.READY, False)
    try:
        result = call(*args)
        if isinstance(result, Coroutine):
            result = stopper.run_async(result)
    except SystemExit as request:
        if request.code not in (0, None):
            raise
        result = None
    stopper.disarm()
    try:
        data = pickling.dumps(result)
        items.check_size(len(data))
    except Exception as error:
        error.add_note(f"while pickling a result of type {type(result).__name__}")
        raise
    control.send(protocol.RETURNED, data)


class _Witness:
    """Says what the main thread was doing when the stop came. That may show who really broke the job."""

    def __init__(self, control: Control) -> None:
        self._control = control
        self._once = threading.Lock()

    def testify(self, error: BaseException | None, frame: FrameType | None) -> None:
        self._control.report_in_flight(error)
        if frame is not None and self._once.acquire(blocking=False):
            self._control.send(protocol.STOPPING, format_stack(frame))

    def watch(self) -> None:
        """A main thread that is blocked in C, as in a collective, never runs its signal handler."""
        poller = select.poll()
        poller.register(self._control.socket, select.POLLRDHUP)
        poller.poll()
        if stopper.delivered:
            return
        main = threading.main_thread().ident or 0
        handling = sys._current_exceptions().get(main)
        error = handling[1] if isinstance(handling, tuple) else handling  # a tuple before Python 3.12
        with suppress(OSError):
            self.testify(error, sys._current_frames().get(main))
