"""Whether a run or a process that has failed may start again, and after how long."""

import math
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from supervisor._core import kinds
from supervisor._core.text import counted, describe_duration

LONGEST_PAUSE = 300.0  # unless `backoff` itself is longer
_MOST_DOUBLINGS = 64


class RestartPolicy(NamedTuple):
    max: Annotated[int, kinds.count(least=0)] = 5
    within: Annotated[float, kinds.POSITIVE_SECONDS] = 60.0
    backoff: Annotated[float, kinds.SECONDS] = 1.0
    min_uptime: Annotated[float, kinds.SECONDS] = 0.0

    def describe_restart(self, earlier: int, pause: float) -> str:
        return f"restart {earlier + 1} of {self.max} in {describe_duration(pause)}"


NEVER = RestartPolicy(max=0)


class Run(NamedTuple):
    seconds: float
    was_ready: bool = True

    def is_false_start(self, policy: RestartPolicy) -> bool:
        return not self.was_ready or self.seconds < policy.min_uptime


class RestartBudget:
    """The restarts so far. Each method is told the policy, which a reload may have changed."""

    def __init__(self) -> None:
        self._restarts: list[float] = []
        self._running_time = 0.0
        self._is_spent_by_false_starts = False
        self._false_starts = 0  # runs in a row that never became ready, or ended before `min_uptime`

    def pause(self, policy: RestartPolicy, run: Run) -> float | None:
        """The pause, should the present run fail now."""
        return pause_after(policy, self._counted(policy, run))

    def note_free_end(self, run: Run) -> None:
        """For a run that is followed by another at no charge."""
        self._running_time += run.seconds

    def charge(self, policy: RestartPolicy, run: Run) -> int:
        """For a run that has failed. Returns how many earlier restarts still count."""
        earlier = self._counted(policy, run)
        self._running_time += run.seconds
        self._restarts = [*still_counted(policy, self._restarts, self._running_time), self._running_time]
        self._is_spent_by_false_starts = earlier >= len(self._restarts)
        self._false_starts = self._false_starts + 1 if run.is_false_start(policy) else 0
        return earlier

    def describe_spent(self, policy: RestartPolicy, run: Run, restarts: int) -> str:
        if not self._is_spent_by_false_starts:
            how = "" if policy.within == math.inf else f" within {describe_duration(policy.within)}"
        elif run.was_ready:
            how = f" in a row that did not last {describe_duration(policy.min_uptime)}"
        else:
            how = " in a row that never became ready"
        return counted(restarts, "restart") + how

    def _counted(self, policy: RestartPolicy, run: Run) -> int:
        recent = len(still_counted(policy, self._restarts, self._running_time + run.seconds))
        return max(recent, self._false_starts if run.is_false_start(policy) else 0)


def still_counted(policy: RestartPolicy, restarts: Sequence[float], now: float) -> list[float]:
    """The restarts that are charged to the budget.

    The clock is the time spent running. If pauses counted, they would outgrow the window and no budget could run out.
    """
    return [at for at in restarts if now - at < policy.within]


def pause_after(policy: RestartPolicy, restarts: int) -> float | None:
    """How long to wait, given the restarts that still count. None if the budget is spent."""
    if restarts >= policy.max:
        return None
    return doubled(policy.backoff, restarts)


def doubled(backoff: float, times: int, longest: float = LONGEST_PAUSE) -> float:
    return min(backoff * 2.0 ** min(times, _MOST_DOUBLINGS), max(backoff, longest))
