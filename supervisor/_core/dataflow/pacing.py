"""Calls that may not start yet: those that pause before a retry, and all while a stage is held or at its `max_rate`."""

import heapq
from random import SystemRandom

from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.restart import LONGEST_PAUSE, doubled

_JITTER = 1.25  # the most by which a pause is stretched
_LATENESS_MADE_UP = 0.005  # or a late timer would keep a high rate from being reached


def pause_before_retry(backoff: float, attempt: int) -> float:
    return doubled(backoff, attempt - 1, LONGEST_PAUSE / _JITTER) * SystemRandom().uniform(1, _JITTER)


class Pacer:
    def __init__(self) -> None:
        self.paused: list[tuple[float, Bundle]] = []  # a heap, by when each is due
        self.next_call_at = 0.0
        self.held_until = 0.0
        self.calls = 0  # that `max_rate` has counted
        self.waited = 0.0  # seconds in which it was held, or a call was pausing
        self._waits_until = 0.0
        self.is_pausing = False  # something may be `paused`, or the stage held

    def hold(self, until: float, now: float) -> None:
        self._count_wait(until, now)
        self.held_until, self.is_pausing = max(until, self.held_until), True

    def pause(self, call: Bundle, backoff: float, now: float) -> None:
        seconds = pause_before_retry(backoff, call.attempt)
        heapq.heappush(self.paused, (now + seconds, call))
        self._count_wait(now + seconds, now)
        self.is_pausing = True

    def _count_wait(self, until: float, now: float) -> None:
        self.waited += max(until - max(self._waits_until, now), 0)
        self._waits_until = max(until, self._waits_until)

    def take_due(self, now: float) -> Bundle | None:
        self.is_pausing = bool(self.paused) or now < self.held_until
        return heapq.heappop(self.paused)[1] if self.paused and self.paused[0][0] <= now else None

    def forget_dropped(self) -> None:
        self.paused = sorted(each for each in self.paused if not each[1].dropped)

    def count_call(self, rate: float, now: float) -> None:
        self.calls += 1
        self.next_call_at = (self.next_call_at if now < self.next_call_at + _LATENESS_MADE_UP else now) + 1 / rate
