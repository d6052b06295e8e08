"""Recent samples of counters, between which rates are taken."""

from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")

_WINDOW_SECONDS = 5.0
_SPACING_SECONDS = 0.25


class Window(Generic[T]):
    def __init__(self, now: float, first: T) -> None:
        self._samples = deque([(now, first)])

    def add(self, now: float, sample: T) -> tuple[float, T]:
        """Returns the age of the sample to compare this one with, and that sample."""
        while len(self._samples) > 1 and now - self._samples[1][0] >= _WINDOW_SECONDS:
            self._samples.popleft()
        if now - self._samples[-1][0] >= _SPACING_SECONDS:
            self._samples.append((now, sample))
        since, earlier = self._samples[0]
        return max(now - since, 1e-9), earlier
