"""Noticing that something has stood still for too long."""

STALL_AFTER_OF_RANKS = 60.0

_SAMPLES_PER_LIMIT = 16


def sampling_period(limit: float) -> float:
    return min(max(limit / _SAMPLES_PER_LIMIT, 0.002), 1.0)


class StallClock:
    """Adds up the time for which a mark of progress has stayed the same.

    It is sampled, so that a call pays nothing for being watched. A late sample counts for little: the
    supervisor was suspended or starved, and its children may well have been too.
    """

    def __init__(self, period: float) -> None:
        self._longest_step = 4 * period
        self._mark: object = None
        self.seconds = 0.0

    def note(self, mark: object, elapsed: float) -> float:
        """Returns the seconds."""
        self.seconds = self.seconds + min(elapsed, self._longest_step) if mark == self._mark else 0.0
        self._mark = mark
        return self.seconds
