"""Which worker holds which items, until their results have arrived.

Order, back-pressure, retries and blame all read this one record. There is a ledger for each stage. The source
has one too: it is a generator stage with a single item.
"""

from collections.abc import Callable, Iterable
from enum import Enum, auto

from supervisor._core.dataflow.backlog import Backlog, Supply
from supervisor._core.dataflow.batches import Batches
from supervisor._core.dataflow.bundle import Bundle, Progress
from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.dataflow.gathering import Gathering
from supervisor._core.dataflow.lanes import Lane, Lanes, Watch, Worker
from supervisor._core.dataflow.pacing import Pacer
from supervisor._core.dataflow.policy import Policy
from supervisor._core.dataflow.reorder import Reorderer
from supervisor._core.dataflow.reruns import Reruns
from supervisor._core.dataflow.sizing import BUNDLE_WEIGHT, Sizer


class Verdict(Enum):
    RETRY = auto()
    SKIP = auto()
    STOP = auto()


class Ledger:
    def __init__(self, policy: Policy, downstream: Backlog) -> None:
        self.policy = policy
        self.backlog = Backlog(least=1 if policy.takes_what_waits else policy.batch)
        self.downstream = downstream
        self.lanes = Lanes()
        self.sizer = Sizer()
        self.batches = Batches()
        self.gathering = Gathering(policy, self.backlog) if policy.takes_what_waits else None
        self.generator = False  # known once a worker has loaded the callable
        self.single_calls = policy.single_calls or policy.round_robin or policy.unbatch
        self.downstream_pace = 0.0  # seconds that the rest of the pipeline needs per result
        self.next_source_index: int | None = None  # set for the source, which numbers its results
        self.sends_short_batches = False  # as nothing more will come until these are through
        self.skips_freely = False  # if at all: the items have been charged before
        self.done = 0  # items
        self.skipped = 0  # items
        self.dropped = 0  # results
        self.busy_seconds = 0.0
        self._skipped_calls = 0
        self._order = Reorderer(downstream, ordered=policy.ordered, lanes=policy.lanes)
        self.reruns = Reruns(self._order)
        self._pacer = Pacer()
        self._waiting: list[Lane] = []
        self._position = 0
        self._last_id = self._ticks = 0

    @property
    def finished(self) -> bool:
        return self.backlog.supply is not Supply.OPEN and not self._order.bundles and not self._ready_items(0.0)

    @property
    def open_bundles(self) -> Iterable[Bundle]:
        """Those whose results have not all been passed on, in order."""
        return self._order.bundles

    @property
    def is_empty(self) -> bool:
        return not self._order.bundles and not self.backlog.count

    @property
    def next_origin(self) -> int | None:
        """In source order, that of the first thing that it has yet to pass on."""
        for place, bundle in enumerate(self._order.bundles):
            if place and bundle.calls and (bundle.done or bundle.received):  # its results may be held back, or may not
                return ~bundle.item_index
            if bundle.done < bundle.calls:
                return bundle.next_origin
        return self.backlog.first_origin

    @property
    def queued(self) -> int:
        waiting = self._to_run_again
        return self.backlog.count + (sum(bundle.item_count for bundle in waiting) if waiting else 0)

    @property
    def working_lanes(self) -> int:
        return len(self.lanes.busy) - len(self._waiting)

    @property
    def has_work_of_its_own(self) -> bool:
        """For `dispatch`, apart from the backlog."""
        return bool(self.reruns.bundles or self._waiting or self._pacer.paused)

    @property
    def _to_run_again(self) -> tuple[Bundle, ...]:
        return (*self.reruns.bundles, *(call for _, call in self._pacer.paused))

    @property
    def batch_deadline(self) -> float | None:
        """When the short batch that is waiting falls due."""
        if self.policy.batch_wait is None or not 0 < self.backlog.count < self.policy.batch:
            return None
        return self.backlog.oldest_arrival + self.policy.batch_wait

    @property
    def deadlines(self) -> Iterable[float | None]:
        """When time alone may let a call start."""
        pacer = self._pacer
        retry, shard = pacer.paused[0][0] if pacer.paused else None, self.gathering.deadline if self.gathering else None
        return self.batch_deadline, retry, shard, pacer.next_call_at

    def divert(self, downstream: Backlog) -> None:
        self.downstream = self._order.downstream = downstream

    def set_policy(self, policy: Policy) -> None:
        """Its `batch`, `ordered` and `round_robin` must be as before."""
        self.policy = policy
        self._order.set_lanes(policy.lanes)

    # Workers

    def admit(self, worker: Worker, *, is_generator: bool, takes_long_bundles: bool = True) -> None:
        self.generator = is_generator
        self.single_calls |= not takes_long_bundles
        self.lanes.add(worker)

    def has(self, worker: Worker) -> bool:
        return self.lanes.workers.get(worker.index) is worker

    def retire(self, worker: Worker) -> None:
        worker.retiring = True

    def remove(self, worker: Worker, now: float) -> None:
        self.lanes.remove(worker)
        for lane in worker.lanes:
            self.vacate(lane, now)

    # Handing work out

    def dispatch(self, now: float) -> None:
        while call := self._pacer.take_due(now):
            self.reruns.add(call)
        if self._waiting:
            self._resume_waiting()
        while self.reruns.bundles:
            bundle = self.reruns.bundles[0]
            lane = self._take_lane(
                bundle.position, now, fresh=False, alone=bool(bundle.alone), idle=self.policy.unbatch, pin=bundle.pin
            )
            if lane is None:
                return  # nothing may overtake it
            size = bundle.calls if self.policy.unbatch else self._size_for(lane, bundle.calls)
            self._send(lane, self.reruns.take(size))
        while self.lanes.has_room and (ready := self._ready_items(now)) and self._order.has_room:
            lane = self._take_lane(self._position, now, fresh=True)
            if lane is None:
                return
            self.start_bundle(lane, self._take_items(lane, ready, now))

    def start_bundle(self, lane: Lane, items: list[Chunk], pin: int | None = None) -> None:
        bundle = Bundle(self._position, items, self.policy.items_per_call)
        bundle.pin = pin
        if bundle.batch > 1:
            self.batches.note(bundle)
        may_be_split = self.policy.unbatch or self.gathering is not None
        self._position += self.policy.batch if may_be_split else bundle.calls
        self._order.bundles.append(bundle)
        self._send(lane, bundle)

    def start_call(self, lane: Lane, items: list[Chunk], now: float) -> None:
        """For whoever keeps the backlog in our place, if we `may_start_call`."""
        if self.policy.max_rate is not None:
            self._pacer.count_call(self.policy.max_rate, now)
        self.start_bundle(lane, items)

    def may_start_call(self, now: float) -> bool:
        return now >= self._pacer.next_call_at

    def _take_lane(
        self, position: int, now: float, *, fresh: bool, alone: bool = False, idle: bool = False, pin: int | None = None
    ) -> Lane | None:
        lane, rate = (
            self.lanes.find(position, fresh=fresh, alone=alone, index=self._turn(position) if pin is None else pin),
            self.policy.max_rate,
        )
        if lane is None or (lane.bundles and (idle or rate)):  # behind another call, it might start at any time
            return None
        if rate is not None:
            if not self.may_start_call(now):
                return None
            self._pacer.count_call(rate, now)
        return lane

    def _take_items(self, lane: Lane, ready: int, now: float) -> list[Chunk]:
        if self.gathering is not None:
            return self.gathering.take(self.batches, now)
        batch = self.policy.batch
        return self.backlog.take(self._size_for(lane, -(-ready // batch)) * batch, BUNDLE_WEIGHT)

    def _ready_items(self, now: float) -> int:
        count, supply = self.backlog.count, self.backlog.supply
        if not count % self.policy.batch or self.sends_short_batches or (self.gathering and self.gathering.has_enough):
            return count
        deadline = self.batch_deadline
        if (
            supply is Supply.ENDED
            or (supply is Supply.CUT and (self.policy.is_sink or self.policy.unbatch or deadline is not None))
            or (deadline is not None and now >= deadline)
        ):
            return count
        return count - count % self.policy.batch

    def _turn(self, position: int) -> int | None:
        policy = self.policy
        return position * policy.items_per_call // policy.batch % policy.workers if policy.round_robin else None

    def _size_for(self, lane: Lane, available: int) -> int:
        if self.single_calls or available == 1 or self.policy.max_rate is not None:
            return 1
        takers = len(self.lanes.with_idle_lane) * self.policy.concurrency
        return int(min(self.sizer.share_of(available, takers), lane.worker.quota))

    def _send(self, lane: Lane, bundle: Bundle) -> None:
        self._last_id = bundle.id = self._last_id + 1
        lane.worker.port.send(lane, bundle)  # first, so that the worker is waking while the books are done
        self.lanes.assign(lane, bundle)
        lane.after_failure = False

    def _resume_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        for lane in waiting:
            if not lane.waiting:
                continue
            bundle = lane.bundles[0]
            # What its results wait for may need this very lane, or the end of this list.
            frees_a_lane = self.policy.unbatch or bool(self.reruns.bundles and self.policy.retry_backoff)
            is_unwanted = bundle.dropped or bundle.id <= lane.abandoned  # behind a wanted one, it is only dropped
            if is_unwanted or frees_a_lane or self._order.has_room_for(bundle):
                lane.waiting, lane.watch = False, Watch.HEARD
                lane.worker.port.resume(lane, 0 if is_unwanted else self.allowance_for(bundle))
            else:
                self._waiting.append(lane)

    def allowance_for(self, bundle: Bundle) -> int:
        """How many results a bundle may send before it has to ask again."""
        return self.downstream.wanted + bundle.calls

    # Hearing back

    def record(self, lane: Lane, progress: Progress, seconds: float, now: float) -> Bundle | None:
        """Take in a lane's report, and return the bundle that it is about, unless that was taken back."""
        lane.watch = Watch.HEARD
        if not lane.bundles or lane.bundles[0].id != progress.bundle:
            return None
        self.sizer.seconds += seconds
        self.busy_seconds += seconds
        self._absorb(lane.bundles[0], progress, now)
        return lane.bundles[0]

    def pause(self, lane: Lane) -> None:
        """The lane has used up its allowance."""
        lane.waiting = True
        self._waiting.append(lane)
        self.sizer.resize(self.downstream_pace, self.policy.stretch)

    def end_bundle(self, lane: Lane, now: float) -> None:
        bundle = lane.bundles[0]
        if bundle.done and not self.single_calls:
            self.sizer.weight += sum(chunk.weight for chunk in bundle.items) * bundle.done / bundle.calls
            self.sizer.resize(self.downstream_pace, self.policy.stretch)
        self._take_back(lane, bundle, now)

    def answer(self, lane: Lane, now: float) -> int:
        """End the lane's one call, whose result has gone straight to its caller. Returns its origin."""
        bundle = lane.bundles[0]
        bundle.done = 1
        self.done += 1
        self._take_back(lane, bundle, now)
        return bundle.origins[0]

    def _absorb(self, bundle: Bundle, progress: Progress, now: float) -> None:
        if bundle.dropped:
            return
        done_before = bundle.done
        numbering = self.next_source_index
        results = bundle.absorb(progress, generator=self.generator and numbering is None)
        if bundle.done > done_before:
            self.sizer.calls += bundle.done - done_before
            self.reruns.note_done(bundle, bundle.done - done_before)
            self.done += (bundle.done - done_before) * bundle.batch
            if bundle.batch > 1 and bundle.done == bundle.calls:
                self.done -= bundle.calls * bundle.batch - bundle.item_count
        if results is not None:
            if numbering is not None:
                self.next_source_index = numbering + results.count
                results.origins = range(numbering, self.next_source_index)
            kept = results if self.policy.passes_drops_on else results.without_drops()
            self.dropped += results.count - (kept.count if kept else 0)
            if kept is not None:
                self.sizer.results += kept.count
                self.sizer.weight += kept.weight
                self._order.add(bundle, kept, now)

    def _take_back(self, lane: Lane, bundle: Bundle, now: float) -> None:
        self.lanes.unassign(lane, bundle)
        if bundle.dropped:
            return
        if bundle.done < bundle.calls and bundle.id > lane.abandoned:
            self.reruns.add_rest(bundle, bundle.done)
        self._order.finish(bundle, now)

    # Looking in on silent lanes

    def tick(self, now: float) -> None:
        """Fetch results that wait behind a slow call, and take back the calls queued behind it."""
        self._ticks += 1
        for lane in () if self._ticks % self.policy.stretch else list(self.lanes.busy):
            if not lane.bundles or lane.waiting:
                continue
            if lane.watch is Watch.HEARD:
                lane.watch = Watch.QUIET
            elif self._should_recall(lane):
                lane.recalled = lane.bundles[-1].id
                self._nudge(lane)
            elif lane.watch is Watch.QUIET:
                self._nudge(lane)
            elif lane.watch is Watch.NUDGED and self.salvage(lane, now):
                lane.watch = Watch.DORMANT
                if lane.under_recall:
                    self._reclaim(lane, now)

    @property
    def needs_tick(self) -> bool:
        return any(
            not lane.waiting and (lane.watch is not Watch.DORMANT or self._should_recall(lane))
            for lane in self.lanes.busy
        )

    def salvage(self, lane: Lane, now: float) -> bool:
        """Take in what a silent or dead lane has finished. False if it turns out not to be silent."""
        progress = lane.worker.port.peek(lane)
        if progress is None or not lane.bundles:
            return False
        if progress.bundle == lane.bundles[0].id:
            self._absorb(lane.bundles[0], progress, now)
        return True

    def _should_recall(self, lane: Lane) -> bool:
        return (
            bool(self.lanes.with_idle_lane)
            and not self.single_calls
            and not lane.under_recall
            and lane.unstarted_calls > 0
        )

    def _nudge(self, lane: Lane) -> None:
        lane.watch = Watch.NUDGED
        lane.worker.port.nudge(lane)

    def _reclaim(self, lane: Lane, now: float) -> None:
        """The recall has stood for a tick, so the lane will start nothing after the call that it is in."""
        current, *queued = lane.bundles
        for bundle in queued:
            self._take_back(lane, bundle, now)
        if not current.dropped and current.done + 1 < current.calls:
            lane.worker.quota += current.calls - current.done - 1
            self.reruns.add_rest(current, current.done + 1)
            self.sizer.start_over()

    # When things go wrong

    def isolate(self, lane: Lane, now: float) -> Bundle | None:
        """Take all its bundles from a lane, and return the call that it was in, for `charge` or the `reruns`."""
        call = None
        bundle = lane.bundles[0]
        if not bundle.dropped and bundle.done < bundle.calls:
            self.lanes.unassign(lane, bundle)
            call = self._order.split(bundle, bundle.done)
            if call.calls > 1 and not self.policy.unbatch:
                self.reruns.add_rest(call, 1)
            self._order.finish(bundle, now)
        self.vacate(lane, now)
        lane.after_failure = True
        lane.worker.quota -= 1  # a call that fails may leak as much as any
        return call

    def isolate_all(self, lane: Lane, now: float) -> list[Bundle]:
        """As `isolate`, for a lane that may have been in any of the calls that it has not reported."""
        held = []
        for bundle in list(lane.bundles):
            self.lanes.unassign(lane, bundle)
            if not bundle.dropped:
                if bundle.done < bundle.calls:
                    held.append(self._order.split(bundle, bundle.done))
                self._order.finish(bundle, now)
        return held

    def vacate(self, lane: Lane, now: float) -> None:
        for bundle in list(lane.bundles):
            self._take_back(lane, bundle, now)

    def charge(self, call: Bundle, now: float, *, may_retry: bool = True) -> Verdict:
        """Decide on a failed call. Unless it is to be retried, follow with `skip` or `cut_at`."""
        if may_retry and call.attempt < self.policy.retries:
            call.attempt += 1
            if self.policy.retry_backoff:
                self._pacer.pause(call, self.policy.retry_backoff, now)
            else:
                self.reruns.add(call)
            return Verdict.RETRY
        if self.skips_freely and self.policy.max_skipped:
            return Verdict.SKIP
        if self._skipped_calls < self.policy.max_skipped:
            self._skipped_calls += 1
            return Verdict.SKIP
        return Verdict.STOP

    def would_go_on(self, bundle: Bundle, *, may_retry: bool) -> bool:
        """Whether a failure in the bundle would not have ended the run, had that not ended anyway."""
        policy = self.policy
        is_retried = (may_retry and bundle.attempt < policy.retries) or (policy.unbatch and bundle.calls > 1)
        return bundle.dropped or is_retried or self._skipped_calls < policy.max_skipped

    def skip(self, call: Bundle, now: float) -> None:
        self.skipped += call.item_count
        self.reruns.note_given_up(call)
        self._order.finish(call, now)

    def cut_at(self, call: Bundle, now: float) -> None:
        """Give up a failed call and, where order matters, all that comes after it."""
        if call.dropped:
            return
        self.reruns.note_given_up(call)
        if self.policy.ordered:
            self._drop_after(call)
            self.backlog.supply = Supply.CUT
        self._order.finish(call, now)

    def abandon(self) -> None:
        """Give up all work. Workers finish the calls that they are in, but nobody waits for that."""
        self._drop_after(None)
        self._position = 0

    def abandon_call(self, origin: int) -> Worker | None:
        """Let the call go to no other worker than the one that has it, which is returned."""
        for lane in self.lanes.busy:
            if lane.bundles[0].item_index == origin:
                lane.abandoned = lane.bundles[0].id
                return lane.worker
        return None

    def abandon_retries(self, is_wanted: Callable[[int], bool]) -> None:
        """Give up the calls that wait for another try, if their origin is not wanted."""
        if unwanted := [call for call in self._to_run_again if call.attempt and not is_wanted(call.origins[0])]:
            for call in unwanted:
                self._order.drop(call)
            self._forget_dropped()

    def interrupt(self) -> None:
        """Have every lane end its work at the next result. What it has produced by then is kept."""
        for lane in self.lanes.busy:
            self._abandon_lane(lane)

    def _drop_after(self, last: Bundle | None) -> None:
        self.backlog.clear()
        self._order.drop_after(last)
        self._forget_dropped()
        for lane in self.lanes.busy:
            if lane.bundles[0].dropped:
                self._abandon_lane(lane)

    def _forget_dropped(self) -> None:
        self.reruns.forget_dropped()
        self._pacer.forget_dropped()

    def _abandon_lane(self, lane: Lane) -> None:
        lane.recalled = lane.abandoned = lane.bundles[-1].id
        self._nudge(lane)
