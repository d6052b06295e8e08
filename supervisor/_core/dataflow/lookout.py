"""Looking in on a ledger's silent lanes, so that bundles are never visible."""

from supervisor._core.dataflow.lanes import Lane, Watch
from supervisor._core.dataflow.ledger import Ledger


class Lookout:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._ticks = 0

    @property
    def needs_tick(self) -> bool:
        return self._ledger.may_hold_results and any(
            not lane.waiting and (lane.watch is not Watch.DORMANT or self._should_recall(lane))
            for lane in self._ledger.lanes.busy
        )

    def tick(self, now: float) -> None:
        """Fetch results that wait behind a slow call, and take back the calls queued behind it."""
        ledger = self._ledger
        self._ticks += 1
        for lane in (
            () if self._ticks % ledger.policy.stretch or not ledger.may_hold_results else list(ledger.lanes.busy)
        ):
            if not lane.bundles or lane.waiting:
                continue
            if lane.watch is Watch.HEARD:
                lane.watch = Watch.QUIET
            elif self._should_recall(lane):
                lane.recall()
            elif lane.watch is Watch.QUIET:
                lane.nudge()
            elif lane.watch is Watch.NUDGED and ledger.salvage(lane, now):
                lane.watch = Watch.DORMANT
                if lane.under_recall:
                    self._reclaim(lane, now)

    def _should_recall(self, lane: Lane) -> bool:
        return (
            bool(self._ledger.lanes.with_idle_lane)
            and not self._ledger.single_calls
            and not lane.under_recall
            and lane.unstarted_calls > 0
        )

    def _reclaim(self, lane: Lane, now: float) -> None:
        """The recall has stood for a tick, so the lane will start nothing after the call that it is in."""
        ledger = self._ledger
        current, *queued = lane.bundles
        for bundle in queued:
            ledger.take_back(lane, bundle, now)
        if not current.dropped and current.done + 1 < current.calls:
            lane.worker.quota += current.calls - current.done - 1
            ledger.reruns.add_rest(current, current.done + 1)
            ledger.sizer.start_over()
