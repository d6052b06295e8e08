"""Saying what the main thread was doing when the stop came, and until then on request.

That may show who really broke the job.
"""

import _thread
import os
import select
import signal
import sys
import threading
import time
from contextlib import suppress
from types import FrameType

from supervisor._child.context import Process
from supervisor._child.stopping import stopper
from supervisor._child.tasks.sampler import Sampler
from supervisor._wire import protocol
from supervisor._wire.frames import Decoder
from supervisor._wire.tracebacks import format_frames_of, format_stack

_BLOCKED_SECONDS = 0.1


class StopReporter:
    """Making one sets it to watch."""

    def __init__(self, process: Process) -> None:
        self._control = process.control
        self._control_fd = process.fds["control"]
        self._speaking = threading.RLock()
        self._has_told_stack = False
        self._stop_went_to_users_handler = False
        self._sampler = Sampler()
        stopper.on_request = self._report
        _thread.start_new_thread(self._watch, ())

    def judge_exit(self, request: SystemExit) -> None:
        """Returns if users' code has called `sys.exit` for having done its work."""
        if not stop_is_ours_to_handle() and self._is_asked_to_stop():
            # Their own handler of SIGTERM is obeying, with whatever status it sees fit.
            self._control.report_in_flight(request.__context__)
            self._tell_where_it_exits(request)
            stopper.stop_here()
        if _means_failure(request):
            raise request
        stopper.disarm()
        self._tell_where_it_exits(request)

    def note_end(self) -> None:
        """Users' code is done. Say so, unless the stop may be why. One that is still on its way is not."""
        may_have_heard = stopper.delivered or self._stop_went_to_users_handler or not stop_is_ours_to_handle()
        if not (may_have_heard and self._is_asked_to_stop()):
            self._control.send(protocol.LEAVING)

    def _report(self, error: BaseException | None, frame: FrameType | None) -> None:
        with stopper, self._speaking:  # the main thread must not exit while the other is half way through
            if not (isinstance(error, SystemExit) and stop_is_ours_to_handle()):
                self._control.report_in_flight(error)
            elif _means_failure(error):
                self._control.report(error, after_stop=True, in_flight=True)
            else:
                self.note_end()
            if frame is not None:
                self._tell_stack(format_stack(frame) or ("" if error is None else format_frames_of(error)))

    def _tell_where_it_exits(self, request: SystemExit) -> None:
        with self._speaking:
            self._tell_stack(format_frames_of(request))

    def _tell_stack(self, stack: str) -> None:
        if not self._has_told_stack:
            self._has_told_stack = True
            self._control.send(protocol.STOPPING, stack)

    def _watch(self) -> None:
        """A main thread that is blocked in C, as in a collective, never runs its signal handler."""
        self._answer_until_stop()
        self._stop_went_to_users_handler = not stop_is_ours_to_handle()
        if not stopper.delivered:
            main = threading.main_thread().ident or 0
            handling = sys._current_exceptions().get(main)
            error = handling[1] if isinstance(handling, tuple) else handling  # a tuple before Python 3.12
            with suppress(OSError):
                self._report(error, sys._current_frames().get(main))
        # The stop goes on from here, because a DataLoader's workers take a SIGTERM from anyone but their parent for
        # a crash. Code with a handler of its own may still need them, to reach its next checkpoint.
        if stop_is_ours_to_handle():
            os.killpg(0, signal.SIGTERM)
            os.killpg(0, signal.SIGCONT)
            time.sleep(_BLOCKED_SECONDS)
            if not stopper.delivered:
                with suppress(OSError):
                    self._control.send(protocol.BLOCKED)

    def _answer_until_stop(self) -> None:
        poller, decoder = select.poll(), Decoder()
        poller.register(self._control_fd, select.POLLIN | select.POLLRDHUP)
        while poller.poll()[0][1] == select.POLLIN:
            with suppress(OSError):
                for _, in_full in decoder.feed(os.read(self._control_fd, 4096)):
                    self._control.send(protocol.SAMPLED, *self._sampler.take(in_full=in_full))

    def _is_asked_to_stop(self) -> bool:
        poller = select.poll()
        poller.register(self._control_fd, select.POLLRDHUP)
        return bool(poller.poll(0))


def stop_is_ours_to_handle() -> bool:
    return signal.getsignal(stopper.stop_signal) == stopper.on_signal


def _means_failure(request: SystemExit) -> bool:
    return request.code not in (0, None)
