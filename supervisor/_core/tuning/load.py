"""How hard a stage works, as totals that only grow. Rates are taken between two of them."""

from typing import NamedTuple

from supervisor._core.dataflow.ledger import Ledger


class Load(NamedTuple):
    """All but `calls` are seconds, summed over the stage's workers where that makes sense."""

    seconds: float = 0.0
    calls: float = 0.0
    ready: float = 0.0
    busy: float = 0.0
    backed_up: float = 0.0  # in which items were waiting, and there was room for their results
    cpu: float = 0.0
    delayed: float = 0.0  # waiting for a CPU
    all_cpu: float = 0.0  # of the whole run, with the supervisor's own

    def since(self, earlier: "Load") -> "Load":
        return Load(*(now - then for now, then in zip(self, earlier, strict=True)))


class Occupancy:
    """The part of a load that a ledger knows. `note` it after every change."""

    def __init__(self, ledger: Ledger, now: float) -> None:
        self._ledger = ledger
        self._noted_at = now
        self._ready = self._busy = self._backed_up = 0.0
        self._state = (0, 0, False)

    def note(self, now: float) -> None:
        ledger, elapsed, (ready, busy, is_backed_up) = self._ledger, now - self._noted_at, self._state
        self._ready += ready * elapsed
        self._busy += busy * elapsed
        self._backed_up += is_backed_up * elapsed
        is_backed_up = ledger.queued >= ledger.policy.batch and not ledger.downstream.full
        self._noted_at, self._state = now, (len(ledger.lanes.workers), ledger.working_lanes, is_backed_up)

    @property
    def load(self) -> Load:
        ledger, policy = self._ledger, self._ledger.policy
        calls = (ledger.done + ledger.skipped) / policy.batch
        return Load(self._noted_at, calls, self._ready, self._busy / policy.stage.concurrency, self._backed_up)
