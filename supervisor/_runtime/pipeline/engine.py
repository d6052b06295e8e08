"""A running pipeline: the flow's decisions, carried out by worker sets on the event loop."""

import asyncio
import math
import os
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.chunk import PICKLES, Chunk
from supervisor._core.dataflow.feeds.feed import Supply
from supervisor._core.dataflow.flow import Flow
from supervisor._core.dataflow.frontier import taken_before
from supervisor._core.dataflow.verdict import Verdict
from supervisor._core.failure.blame import Evidence, weigh
from supervisor._core.limits import MAX_BUNDLE_CALLS, MIB
from supervisor._core.report import Failure
from supervisor._runtime.group.evidence import new_failure
from supervisor._runtime.group.group import Group
from supervisor._runtime.loop.reactor import Timer
from supervisor._runtime.pipeline.acknowledgements import Acknowledgements
from supervisor._runtime.pipeline.item_repr import describe_item
from supervisor._runtime.pipeline.layout import Layout
from supervisor._runtime.pipeline.stats import Gauge, Meter, StageStats
from supervisor._runtime.workers.arena_owner import ArenaOwner
from supervisor._runtime.workers.fused_process import StepGauge
from supervisor._runtime.workers.trace import Trace
from supervisor._runtime.workers.worker_process import WorkerProcess
from supervisor._runtime.workers.worker_set import WorkerSet
from supervisor._wire import items, protocol
from supervisor._wire.frames import Message

if TYPE_CHECKING:
    from supervisor._runtime.workers.autoscaling import Autoscaling

_TICK_SECONDS = 0.012  # so that a bundle of the usual length ends before it is nudged
_SOURCE_TICK_SECONDS = 0.003  # a source's items have no other way out while it is blocked
_TAKEN_WEIGHT = 8 * MIB
# A source that is still blocked this long after it was told to end may stay so, and its process is stopped.
_STALE_SOURCE_SECONDS = 0.1


class Engine:
    """Use: `start`; then for each pass `begin`, and `take` until it gives nothing; last `close`.

    Nothing here raises for a child's failure or unpickles a result. Afterwards, ask the group.
    """

    def __init__(self, group: Group, layout: Layout, *, drain: float = 0, trace: Trace | None = None) -> None:
        self.group = group
        self.arena_owner = ArenaOwner()
        self.flow = Flow([policy for policy, _ in layout.stages])
        stages = zip(self.flow.ledgers, [layout.source, *(spec for _, spec in layout.stages)], strict=True)
        self.worker_sets = [WorkerSet(group, self.arena_owner, ledger, spec, self) for ledger, spec in stages]
        self.worker_sets[0].on_news = self._hear_of_source
        self.trace = trace
        for worker_set in self.worker_sets:
            worker_set.trace = trace
            worker_set.memory.last_origin = lambda: max((self.flow.source.next_source_index or 0) - 1, 0)
        self.memory_folder, self._is_folder_temporary = layout.memory_folder, layout.is_folder_temporary
        self._autoscaling: Autoscaling | None = None
        self._take_in(layout)
        self.total: int | None = None  # of the source's items, if it knows
        self.acknowledgements: Acknowledgements | None = None  # if the source of this pass has `ack`
        self.in_pass = False
        self.is_cut_off = False  # no further result may be delivered
        self.on_cut_off: Callable[[], None] | None = None
        # Something may have changed. A daemon sets its timers from this, so that an idle one has none.
        self.on_activity: Callable[[], None] = lambda: None
        self.on_failed_call: Callable[[WorkerSet, Verdict, Bundle, Failure], None] = lambda *_: None
        self.on_acknowledging: Callable[[], None] = lambda: None  # before the first item of such a source
        self._has_sink = layout.has_sink
        self._drain = drain
        self._is_draining = False
        self._left_early = False
        self._taker: asyncio.Future[None] | None = None
        self._emptied: asyncio.Future[None] | None = None
        self._tick = Timer(group.reactor, self._on_tick)
        self._stages_ticked_at = 0.0
        self._call_due = Timer(group.reactor, self.pump)
        self._drain_over = Timer(group.reactor, self._end_drain)
        self._stale_source = Timer(group.reactor, self._stop_stale_source)
        group.on_stop.append(self._on_stop)

    def _take_in(self, layout: Layout) -> None:
        gauges: dict[str, Gauge] = {}
        for worker_set, (_, spec) in zip(self.worker_sets[1:], layout.stages, strict=True):
            for step, name in enumerate(spec.stages):
                gauges[name] = StepGauge(worker_set, step) if spec.fused else worker_set.ledger
        self.meter = Meter(gauges)
        self._has_deadlines = any(policy.is_timed for policy, _ in layout.stages)

    @property
    def steps(self) -> list[tuple[WorkerSet, int]]:
        """For each stage, who runs it, and which of their stages it is."""
        return [(each, step) for each in self.worker_sets[1:] for step in range(len(each.spec.stages))]

    def update_code(self, updates: Sequence[bytes | None]) -> None:
        """Before a pass. There is one for each stage, as for a worker set's `begin_pass`."""
        left = iter(updates)
        for worker_set in self.worker_sets[1:]:
            worker_set.begin_pass(*(next(left, None) for _ in worker_set.spec.stages))

    def stats(self) -> dict[str, StageStats]:
        return self.meter.read()

    def progress(self) -> Iterator[tuple[str, StageStats, int | None]]:
        """Each stage, with how many items it will get. After a generator there is no telling."""
        total = self.total
        for (name, stats), (worker_set, _) in zip(self.meter.read().items(), self.steps, strict=True):
            ledger = worker_set.ledger
            yield name, stats, total
            if total is not None:
                calls = math.ceil((total - stats.skipped) / ledger.policy.items_per_call)
                total = None if ledger.generator else calls - stats.dropped

    def _scale_afresh(self) -> None:
        if self._autoscaling is not None:
            self._autoscaling.close()
        self._autoscaling = None
        if any(each.ledger.policy.least_workers for each in self.worker_sets):
            from supervisor._runtime.workers.autoscaling import Autoscaling

            self._autoscaling = Autoscaling(self.group, self.worker_sets)

    async def start(self, before_sink: Callable[[], Awaitable[None]] | None = None) -> None:
        """Returns when all have initialised, or the group is stopping."""
        # The sink may replace a file, so it starts only once the others have been seen to.
        sinks = self.worker_sets[-1:] if self._has_sink else []
        for worker_sets in (self.worker_sets[: len(self.worker_sets) - len(sinks)], sinks):
            if worker_sets is sinks and before_sink is not None and not self.group.is_stopping:
                await before_sink()
            for worker_set in worker_sets:
                await worker_set.start()
            for worker_set in worker_sets:
                await worker_set.wait_until_ready()
        self._scale_afresh()

    def begin(self, source: bytes, first_index: int = 0, *, has_checkpoints: bool = False) -> None:
        """Start a pass over a source that `ship` has pickled."""
        self.in_pass, self._left_early, self.total, self.acknowledgements = True, False, None, None
        if self.group.is_stopping or self._is_draining:
            return
        if self.flow.source.lanes.busy:
            self._stale_source.set(_STALE_SOURCE_SECONDS)
        chunk = items.unpack(items.pack_bytes(PICKLES, source))
        self.flow.begin(chunk, time.monotonic(), first_index, has_checkpoints=has_checkpoints)
        for worker_set in self.worker_sets:
            worker_set.setbacks.begin_pass()
            worker_set.memory.begin_pass()
        self.meter.restart()
        self.pump()

    async def wait_until_empty(self) -> None:
        """Until the stages have nothing to do, which takes a source that is held; or the group is stopping."""
        if not self.group.is_closing:
            emptied = self._emptied = self.group.reactor.loop.create_future()
            self.group.reactor.call(self.pump)
            await emptied

    def renew(self, layout: Layout, renewed: list[WorkerSet]) -> None:
        """Replace the processes of these sets, each when it has finished the bundles that it holds."""
        self._take_in(layout)
        self._has_deadlines = True  # a retry may be pausing by the old policy
        for worker_set, (policy, spec) in zip(self.worker_sets[1:], layout.stages, strict=True):
            if worker_set in renewed:
                worker_set.ledger.set_policy(policy)
                worker_set.renew(spec)
        self._scale_afresh()
        self.pump()

    async def take(self, most: int = MAX_BUNDLE_CALLS) -> list[Chunk]:
        """The next results. None at all mean that the pass is over: complete, unless the group is stopping."""
        results = self.flow.results
        self._settle_what_was_taken()
        while not self.is_cut_off and self.in_pass:
            if results.count:
                one_by_one = self.acknowledgements is not None and not self._has_sink
                chunks = results.take(1 if one_by_one else most, _TAKEN_WEIGHT)
                self.group.reactor.call(self.pump)
                return chunks
            if results.supply is not Supply.OPEN:
                break
            self.arena_owner.collect()
            self._taker = self.group.reactor.loop.create_future()
            await self._taker
        self.in_pass = False
        if self._is_draining:
            self._end_drain()
        return []

    def end_pass(self) -> None:
        """Give up the pass, if there is one, and keep the workers."""
        if not self.in_pass:
            return
        self.in_pass, self._left_early = False, True
        if self.acknowledgements is not None:
            self.acknowledgements.end()
        if self._is_draining:
            self._end_drain()
        elif not self.group.is_stopping:
            self.flow.abandon()
            self.pump()
        self._wake_taker()

    def stop_source(self) -> None:
        """Let the items in flight run through, and take no more."""
        self._left_early = True
        self.group.expect_stop()
        self.flow.stop_source()
        if self.acknowledgements is not None:
            self.acknowledgements.expect_no_more()
        self._stale_source.set(_STALE_SOURCE_SECONDS)
        self.pump()

    def dismiss(self) -> None:
        """Let every process close its callable and exit."""
        self.end_pass()
        self._cancel_timers()
        if self._is_draining:
            self._end_drain()
        if self._left_early:
            self.group.leave_incomplete()
        self.group.close()
        for worker_set in self.worker_sets:
            worker_set.dismiss()

    async def close(self) -> None:
        """Dismiss the processes, unless they are being stopped, and wait until none is left."""
        try:
            self.dismiss()
            await self.group.wait_closed()
        finally:
            self.flow.abandon()
            self.arena_owner.close()
            if self._is_folder_temporary and os.path.exists(self.memory_folder):
                import shutil

                await asyncio.to_thread(shutil.rmtree, self.memory_folder, ignore_errors=True)
            if self.trace is not None and (ranked := weigh(self.group.findings.evidence)):
                self.trace.add_root_cause(ranked[0].failure, ranked[0].at or time.monotonic())

    def pump(self) -> None:
        self.on_activity()
        if self.group.is_closing:
            return
        flow, now = self.flow, time.monotonic()
        self.arena_owner.collect()
        flow.pump(now)
        while not self.group.is_closing and any(each.look(flow, now) for each in self.worker_sets[1:]):
            flow.pump(now)
        if self.group.is_closing:
            return
        if self._taker is not None:
            self._settle_what_was_taken()
        if flow.is_holding_source and flow.is_empty:
            self._wake(self._emptied)
        if flow.results.count or flow.finished:
            self._wake_taker()
        if self._is_draining and flow.finished:
            self.group.stop_all()
            return
        if not self._tick.is_set and flow.needs_tick:
            self._tick.set(_SOURCE_TICK_SECONDS if flow.lookouts[0].needs_tick else _TICK_SECONDS)
        if self._has_deadlines and (deadline := flow.next_deadline(now)) is not None:
            self._call_due.set(max(deadline - now, 0.001))
        for worker_set in self.worker_sets:
            worker_set.timeouts.watch_calls()
        if self._autoscaling is not None:
            self._autoscaling.note(now)
        if self.trace is not None and (self.trace.is_due_for_counters(now) or flow.is_empty):
            self._trace_counters(self.trace, now)

    def _trace_counters(self, trace: Trace, now: float) -> None:
        stages = {each.spec.stage or "": each for each in self.worker_sets[1:]}
        queued = {(name, "queued"): each.ledger.queued for name, each in stages.items()}
        trace.add_counters(now, queued | {(name, "workers"): each.size for name, each in stages.items()})

    def on_verdict(self, worker_set: WorkerSet, verdict: Verdict, call: Bundle | None, evidence: Evidence) -> None:
        failure, findings = evidence.failure, self.group.findings
        if call is not None and worker_set.spec.stage is not None:
            if verdict is Verdict.STOP:
                self.flow.give_up(call)
            elif self.acknowledgements is not None and not worker_set.ledger.skips_freely:
                self.acknowledgements.reject(self.flow.members_of(worker_set.ledger, call), failure)
            self.on_failed_call(worker_set, verdict, call, failure)
        if worker_set.ledger is self.flow.source:
            failure.item_index = None if failure.item is None else self.flow.source.next_source_index
        elif (
            worker_set.ledger.feed is self.flow.gathering and failure.item is None
        ):  # it is a write, and no row, that failed
            failure.item_index = None
        elif call is not None and failure.item is None and call.step == call.failed_step:
            batched = worker_set.ledger.policy.stage.batch is not None
            describe_item(self.group, self.arena_owner.arena, failure, call.items, batched=batched)
        if verdict is Verdict.SKIP:
            findings.skip(failure)
        elif call is None and self._is_draining:  # in a call beyond the failed one, so the drain goes on
            findings.add(evidence)
        elif call is None or not self._drain or self.group.is_closing:
            self.group.fail(evidence)
        else:
            if self._is_draining and worker_set.ledger.policy.ordered:
                # It is at an earlier item, so it is the one that a serial loop would have met.
                evidence.at = min(each.at for each in findings.evidence) - 1e-6
            findings.add(evidence)
            self.flow.cut_at(worker_set.ledger, call, time.monotonic())
            self._stale_source.set(_STALE_SOURCE_SECONDS)
            if not self._is_draining:
                self._is_draining = True
                self._drain_over.set(self._drain)

    def _hear_of_source(self, process: WorkerProcess, news: Message) -> None:
        bundles = process.worker.lanes[0].bundles
        is_of_this_pass = bool(bundles) and bundles[0].id == news[1] and not bundles[0].dropped
        if news[0] == protocol.TOTAL:
            self.total = news[1]
        elif news[0] == protocol.EXHAUSTED:
            if is_of_this_pass and self.acknowledgements is not None:
                self.acknowledgements.note_exhausted()
        elif is_of_this_pass:
            self.acknowledgements = Acknowledgements(self.flow, process, news[2], rejects=news[3])
            self.on_acknowledging()
            if self._left_early:
                self.acknowledgements.expect_no_more()
        else:
            process.settle(0, {}, is_last=True)

    def _settle_what_was_taken(self) -> None:
        """The consumer is back for more. With a sink, it is for whoever commits to say so."""
        if self.acknowledgements is not None and not self._has_sink:
            self.acknowledgements.settle(taken_before(self.flow))

    def _on_tick(self) -> None:
        now = time.monotonic()
        only_source = now < self._stages_ticked_at + _TICK_SECONDS - _SOURCE_TICK_SECONDS / 2
        self._stages_ticked_at = self._stages_ticked_at if only_source else now
        self.flow.tick(now, only_source=only_source)
        self.pump()

    def _stop_stale_source(self) -> None:
        if self.acknowledgements is not None and self.acknowledgements.are_owed:
            self._stale_source.set(_STALE_SOURCE_SECONDS)
            return
        for process in list(self.worker_sets[0].processes.values()):
            if any(lane.bundles and lane.bundles[0].id <= lane.abandoned for lane in process.worker.lanes):
                if self.acknowledgements is not None:
                    self.acknowledgements.end()  # it does not close before it has heard the last
                process.stop()

    def _on_stop(self) -> None:
        if self.acknowledgements is not None:
            self.acknowledgements.end()
        self._cancel_timers()
        if not (self._is_draining and self.flow.finished):  # else what has arrived may still be read
            self._cut_off()

    def _end_drain(self) -> None:
        self._cut_off()
        self.group.stop_all()

    def _cut_off(self) -> None:
        self.is_cut_off = True
        self._drain_over.cancel()
        self._wake_taker()
        if self.on_cut_off is not None:
            self.on_cut_off()

    def _cancel_timers(self) -> None:
        self._wake(self._emptied)
        for timer in (self._tick, self._call_due, self._stale_source):
            timer.cancel()
        if self._autoscaling is not None:
            self._autoscaling.close()

    def _wake_taker(self) -> None:
        taker, self._taker = self._taker, None
        self._wake(taker)

    def _wake(self, waiter: "asyncio.Future[None] | None") -> None:
        if waiter is not None and not waiter.done():
            waiter.set_result(None)


def malformed_line(engine: Engine, line: str, problem: str, shown: str | None) -> Failure:
    source = engine.worker_sets[0]
    pid = next((each.record.pid for each in source.processes.values()), None)
    item = items.describe(line if shown is None else shown)
    return new_failure(source.spec.names[0], "exception", problem, type="BadInput", pid=pid, item=item)
