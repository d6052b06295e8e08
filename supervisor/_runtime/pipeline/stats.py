"""How each stage is doing."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Protocol

from supervisor._core.dataflow.lanes import Lane, Watch
from supervisor._core.dataflow.policy import Policy
from supervisor._core.tuning.samples import Window

_BUSY = 0.5
_IDLE = 0.01


@dataclass(frozen=True)
class StageStats:
    """How a stage of a `Pipeline` is doing. Counts are over all passes.

    Attributes:
        done: The items that it has finished.
        skipped: The items that it has skipped.
        dropped: The results that were `DROP`.
        busy: The calls in progress.
        queued: The items that no worker has yet.
        workers: The workers that it has, or is about to have.
        rate: Items a second, lately.
        bottleneck: Whether its workers are the busiest. No idle stage is, nor a sink that is idle half the time.
    """

    done: int
    skipped: int
    busy: int
    queued: int
    rate: float
    bottleneck: bool
    dropped: int = 0
    workers: int = 0


class Gauge(Protocol):
    """A stage's ledger, or its share of one."""

    @property
    def policy(self) -> Policy: ...
    @property
    def done(self) -> int: ...
    @property
    def skipped(self) -> int: ...
    @property
    def dropped(self) -> int: ...
    @property
    def queued(self) -> int: ...
    @property
    def busy_lanes(self) -> Collection[Lane]: ...
    @property
    def busy_seconds(self) -> float: ...


class Meter:
    """Samples only when it is read, so an idle pipeline wakes for nothing."""

    def __init__(self, ledgers: Mapping[str, Gauge]) -> None:
        self._ledgers = ledgers
        self.restart()

    def restart(self) -> None:
        self._window = Window(time.monotonic(), self._sample())

    def read(self) -> dict[str, StageStats]:
        seconds, earlier = self._window.add(time.monotonic(), self._sample())
        load = {
            name: (_busy_share(each, each.busy_seconds - earlier[name][1], seconds), len(each.busy_lanes), each.queued)
            for name, each in self._ledgers.items()
        }
        # A sink is the busiest of all whenever the source is slow, and there is nothing to be done about it.
        idle_sinks = {name for name, each in self._ledgers.items() if each.policy.is_sink and load[name][0] < _BUSY}
        busiest = max((name for name in load if name not in idle_sinks), key=load.__getitem__, default=None)
        return {
            name: StageStats(
                done=ledger.done,
                skipped=ledger.skipped,
                dropped=ledger.dropped,
                workers=ledger.policy.workers,
                busy=len(ledger.busy_lanes),
                queued=ledger.queued,
                rate=(ledger.done - earlier[name][0]) / seconds,
                bottleneck=name == busiest and not _is_idle(*load[name]),
            )
            for name, ledger in self._ledgers.items()
        }

    def _sample(self) -> dict[str, tuple[int, float]]:
        return {name: (each.done, each.busy_seconds) for name, each in self._ledgers.items()}


def _is_idle(busy_share: float, calls: int, queued: int) -> bool:
    return busy_share < _IDLE and not calls and not queued


def _busy_share(ledger: Gauge, reported_seconds: float, seconds: float) -> float:
    """A long call reports its time only when it ends."""
    in_long_calls = sum(lane.watch is Watch.DORMANT and not lane.waiting for lane in ledger.busy_lanes)
    return max(reported_seconds / seconds, in_long_calls) / ledger.policy.lanes
