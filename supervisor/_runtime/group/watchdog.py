"""Timeouts: a timer that looks at marks of progress while there is anything to watch."""

import time
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

from supervisor._core.stall import StallClock, sampling_period
from supervisor._runtime.loop.reactor import Reactor, Timer

K = TypeVar("K", bound=Hashable)

PAUSED = object()


class Watchdog(Generic[K]):
    """`marks` gives a mark for each thing that should be making progress, or PAUSED if it is being held back."""

    def __init__(
        self, reactor: Reactor, limit: float, marks: Callable[[], Mapping[K, object]], on_stall: Callable[[K], None]
    ) -> None:
        self._limit = limit
        self._marks = marks
        self._on_stall = on_stall
        self._clocks: dict[K, StallClock] = {}
        self._timer = Timer(reactor, self._sample)
        self._sampled_at = 0.0

    def wake(self) -> None:
        if not self._timer.is_set:
            self._sampled_at = time.monotonic()
            self._timer.set(sampling_period(self._limit))

    def cancel(self) -> None:
        self._timer.cancel()

    def _sample(self) -> None:
        elapsed = time.monotonic() - self._sampled_at
        marks = self._marks()
        self._clocks = {key: self._clocks.get(key) or StallClock(sampling_period(self._limit)) for key in marks}
        running = {key: mark for key, mark in marks.items() if mark is not PAUSED}
        if running:
            self.wake()
        for key, mark in running.items():
            if self._clocks[key].note(mark, elapsed) >= self._limit:
                self._on_stall(key)
