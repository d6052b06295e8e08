"""Saying what the main thread was doing when the stop came. That may show who really broke the job."""

import _thread
import select
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType

from supervisor._child.control import Control
from supervisor._child.stopping import stopper
from supervisor._wire import protocol
from supervisor._wire.tracebacks import format_frames_of, format_stack


class Witness:
    """Making one sets it to watch."""

    def __init__(self, control: Control) -> None:
        self._control = control
        self._once = threading.Lock()
        stopper.on_request = self._testify
        _thread.start_new_thread(self._watch, ())

    def judge_exit(self, request: SystemExit) -> None:
        """Returns if users' code has called `sys.exit` for having done its work."""
        if not stop_is_ours_to_handle() and self._await_stop(0):
            # Their own handler of SIGTERM is obeying, with whatever status it sees fit.
            self._control.report_in_flight(request.__context__)
            stopper.stop_here()
        if _means_failure(request):
            raise request
        self._tell_stack(format_frames_of(request))

    def _testify(self, error: BaseException | None, frame: FrameType | None) -> None:
        if _means_failure(error) and stop_is_ours_to_handle():
            assert error is not None
            self._control.report(error, after_stop=True)
        else:
            self._control.report_in_flight(error)
        if frame is not None:
            self._tell_stack(format_stack(frame))

    def _tell_stack(self, stack: str) -> None:
        if self._once.acquire(blocking=False):
            self._control.send(protocol.STOPPING, stack)

    def _watch(self) -> None:
        """A main thread that is blocked in C, as in a collective, never runs its signal handler."""
        self._await_stop(None)
        if stopper.delivered:
            return
        main = threading.main_thread().ident or 0
        handling = sys._current_exceptions().get(main)
        error = handling[1] if isinstance(handling, tuple) else handling  # a tuple before Python 3.12
        with suppress(OSError):
            self._testify(error, sys._current_frames().get(main))

    def _await_stop(self, milliseconds: int | None) -> bool:
        poller = select.poll()
        poller.register(self._control.socket, select.POLLRDHUP)
        return bool(poller.poll(milliseconds))


def stop_is_ours_to_handle() -> bool:
    return signal.getsignal(signal.SIGTERM) == stopper.on_signal


def _means_failure(error: BaseException | None) -> bool:
    return isinstance(error, SystemExit) and error.code not in (0, None)
