"""Noticing that something has stood still for too long."""

_SAMPLES_PER_LIMIT = 16


def sampling_period(limit: float) -> float:
    return min(max(limit / _SAMPLES_PER_LIMIT, 0.002), 1.0)


class StallClock:
    """Adds up the time for which a mark of progress has stayed the same.

    It is sampled, so that a call pays nothing for having a timeout. A late sample counts for little: the
    supervisor was suspended or starved, and its children may well have been too.
    """

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._longest_step = 4 * sampling_period(limit)
        self._mark: object = None
        self._stalled = 0.0

    def has_run_out(self, mark: object, elapsed: float) -> bool:
        if mark != self._mark:
            self._mark, self._stalled = mark, 0.0
        else:
            self._stalled += min(elapsed, self._longest_step)
        return self._stalled >= self._limit
