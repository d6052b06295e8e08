"""Telling the supervisor how far a rank has come. It asks about once a second, and a thread of ours answers."""

import atexit
import sys
import threading
import time
from contextlib import suppress

from supervisor._child import forks
from supervisor._child.stacks import describe_threads
from supervisor._child.tasks import collectives
from supervisor._wire.protocol import Sample
from supervisor._wire.tracebacks import outline_stack

_REST_PER_READING = 200  # so that reading torch's record holds the GIL for 0.5% of the time at most


class Sampler:
    def __init__(self) -> None:
        self._last = Sample()
        self._has_read_record = False
        self._next_reading = 0.0
        self._may_ask_torch = True
        self._asking_torch = threading.Lock()
        atexit.register(self._leave_torch_alone)

    def take(self, *, in_full: bool) -> Sample:
        sample = Sample(outline_stack(sys._current_frames().get(threading.main_thread().ident or 0)))
        with self._asking_torch, suppress(Exception):  # as while it is being imported, or a group destroyed
            if self._may_ask_torch:
                sample = collectives.with_groups(sample)
                sample = self._with_record(sample, afresh=in_full)
        self._last = sample
        return sample._replace(threads=describe_threads(None)) if in_full else sample

    def _with_record(self, sample: Sample, *, afresh: bool) -> Sample:
        """It is read only when the rank stands still, and then once."""
        last = self._last
        if not sample.groups or not (afresh or (sample.stack, sample.calls) == (last.stack, last.calls)):
            self._has_read_record = False
            return sample
        if not afresh and (self._has_read_record or time.monotonic() < self._next_reading):
            return sample._replace(pending=last.pending)
        self._has_read_record, began = True, time.thread_time()
        sample = collectives.with_pending(sample)
        self._next_reading = time.monotonic() + _REST_PER_READING * (time.thread_time() - began)
        return sample

    def _leave_torch_alone(self) -> None:
        """A thread that is in C++ while the interpreter is torn down aborts the process."""
        if not forks.is_fork:
            with self._asking_torch:
                self._may_ask_torch = False
