"""Whether a run that has failed may start again, and after how long."""

from collections.abc import Sequence
from typing import NamedTuple

from supervisor._core.checks import check_count, check_seconds

_LONGEST_PAUSE = 300.0  # unless `backoff` itself is longer
_MOST_DOUBLINGS = 64


class RestartPolicy(NamedTuple):
    max: int = 5
    within: float = 60.0
    backoff: float = 1.0

    def check(self) -> None:
        check_count("max", self.max, least=0)
        check_seconds("within", self.within, zero=False)
        check_seconds("backoff", self.backoff)


NEVER = RestartPolicy(max=0)


class RestartBudget:
    """The restarts so far. Each method is told the policy, which a reload may have changed."""

    def __init__(self) -> None:
        self._restarts: list[float] = []
        self._running_time = 0.0

    def pause(self, policy: RestartPolicy, seconds: float) -> float | None:
        """The pause, should the present run fail after `seconds`."""
        return pause_after(policy, len(still_counted(policy, self._restarts, self._running_time + seconds)))

    def charge(self, policy: RestartPolicy, seconds: float) -> int:
        """For a run that has failed after `seconds`. Returns how many earlier restarts still count."""
        self._running_time += seconds
        self._restarts = [*still_counted(policy, self._restarts, self._running_time), self._running_time]
        return len(self._restarts) - 1


def still_counted(policy: RestartPolicy, restarts: Sequence[float], now: float) -> list[float]:
    """The restarts that are charged to the budget.

    The clock is the time spent running. If pauses counted, they would outgrow the window and no budget could run out.
    """
    return [at for at in restarts if now - at < policy.within]


def pause_after(policy: RestartPolicy, restarts: int) -> float | None:
    """How long to wait, given the restarts that still count. None if the budget is spent."""
    if restarts >= policy.max:
        return None
    return min(policy.backoff * 2.0 ** min(restarts, _MOST_DOUBLINGS), max(policy.backoff, _LONGEST_PAUSE))
