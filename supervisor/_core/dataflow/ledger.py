"""Which worker holds which items, until their results have arrived.

Order, back-pressure, retries and blame all read this one record. There is a ledger for each stage. The source
has one too: it is a generator stage with a single item. Nothing else hands out work.
"""

from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable

from supervisor._core.dataflow.batches import Batches
from supervisor._core.dataflow.bundle import Bundle, Progress
from supervisor._core.dataflow.chunk import Chunk, source_index
from supervisor._core.dataflow.feeds.backlog import Backlog
from supervisor._core.dataflow.feeds.feed import Feed, Supply
from supervisor._core.dataflow.lanes import Lane, Lanes, Watch, Worker
from supervisor._core.dataflow.pacing import Pacer
from supervisor._core.dataflow.policy import Policy, Role
from supervisor._core.dataflow.reorder import Reorderer
from supervisor._core.dataflow.reruns import Reruns
from supervisor._core.dataflow.sizing import Sizer
from supervisor._core.dataflow.verdict import Verdict, verdict_on

Answer = tuple[int, bytes | Chunk, str]  # a request's number, its pickled or shared result, and the worker's name


class Ledger:
    def __init__(self, policy: Policy, feed: Feed, downstream: Backlog) -> None:
        self._serves_requests = policy.role is Role.REQUESTS
        self._takes_lone_requests = self._serves_requests and not (policy.stage.batch or policy.stage.max_rate)
        self.policy = policy
        self.feed = feed
        self.downstream = downstream
        self.answers: deque[Answer] = deque()  # of requests that have travelled alone
        # Calls that share a worker are better spread out.
        self.lanes = Lanes(prefers_warm=self._serves_requests and policy.stage.concurrency == 1)
        self.sizer = Sizer()
        self.batches = Batches()
        self.generator = False  # known once a worker has loaded the callable
        self.single_calls = self._serves_requests or policy.round_robin or policy.counts_singly or policy.routes
        self.may_hold_results = True  # a lane that is silent
        self.downstream_pace = 0.0  # seconds that the rest of the pipeline needs per result
        self.next_source_index: int | None = None  # set for the source, which numbers its results
        self.skips_freely = False  # if at all: the items have been charged before
        self.keeps_order = policy.stage.key is not None  # no call overtakes one that is to run again
        self.owes_last_results = False  # those of `close()`, once its supply has ended
        self.on_calls_done: Callable[[Lane, Bundle, int], None] | None = None  # with how many were done before
        self.unreported: int | None = None  # the index of the first item that was salvaged since the last report
        self.done = 0  # items
        self.skipped = 0  # items
        self.dropped = 0  # results
        self.busy_seconds = 0.0
        self.skipped_calls = Counter[int]()  # by step
        self.skipped_by_step = Counter[int]()  # items
        self.first_step = 0  # of the items in its feed
        self._order = Reorderer(downstream, ordered=policy.ordered, lanes=policy.lanes)
        self.reruns = Reruns(self._order)
        self.pacer = Pacer()
        self._waiting: list[Lane] = []
        self._items_per_call = policy.items_per_call
        # Of a list that may be split, which keeps a position for each.
        self._most_parts = policy.batch if policy.counts_singly or policy.role is Role.FILE_SINK else 0
        self._position = 0
        self._last_id = 0

    @property
    def finished(self) -> bool:
        supply = self.feed.supply
        return supply is not Supply.OPEN and self.is_at_rest and not (self.owes_last_results and supply is Supply.ENDED)

    @property
    def is_at_rest(self) -> bool:
        """Whether it has done all that it can. A short batch may be waiting."""
        return not self._order.bundles and not self._ready_items(0.0)

    @property
    def is_stuck(self) -> bool:
        """Whether no call will start before more items come, or before a failed one has its verdict."""
        is_working = self.lanes.busy or self._to_run_again
        return not is_working and not (self._ready_items(0.0) and self._order.has_window)

    @property
    def open_bundles(self) -> Iterable[Bundle]:
        """Those whose results have not all been passed on, in order."""
        return self._order.bundles

    @property
    def is_empty(self) -> bool:
        return not self._order.bundles and not self.feed.count

    @property
    def next_origin(self) -> int | None:
        """In source order, that of the first thing that it has taken and has yet to pass on."""
        for place, bundle in enumerate(self._order.bundles):
            if place and bundle.calls and (bundle.done or bundle.received):  # its results may be held back, or may not
                return ~bundle.item_index
            if bundle.done < bundle.calls:
                return bundle.next_origin
        return None

    @property
    def queued(self) -> int:
        return self.feed.size + sum(bundle.item_count for bundle in self._to_run_again)

    @property
    def busy_lanes(self) -> Collection[Lane]:
        return self.lanes.busy

    @property
    def working_lanes(self) -> int:
        return len(self.lanes.busy) - len(self._waiting)

    def next_deadline(self, now: float) -> float | None:
        """When time alone may next let a call start."""
        pacer = self.pacer
        times = self._batch_deadline, self.feed.deadline, pacer.paused[0][0] if pacer.paused else 0, pacer.next_call_at
        return min((each for each in times if each is not None and each > now), default=None)

    @property
    def _to_run_again(self) -> tuple[Bundle, ...]:
        return (*self.reruns.bundles, *self.reruns.pinned, *(call for _, call in self.pacer.paused))

    @property
    def _batch_deadline(self) -> float | None:
        """When the short batch that is waiting falls due."""
        wait = self.policy.stage.batch_wait
        return None if wait is None or not 0 < self.feed.count < self.policy.batch else self.feed.oldest_arrival + wait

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
        self.may_hold_results = takes_long_bundles or is_generator
        self.lanes.add(worker)

    def has(self, worker: Worker) -> bool:
        return self.lanes.workers.get(worker.index) is worker

    def retire(self, worker: Worker) -> None:
        worker.retiring = True

    def remove(self, worker: Worker, now: float) -> None:
        self.lanes.remove(worker)
        self.unreported = None
        for lane in worker.lanes:
            self.vacate(lane, now)

    # Handing work out

    def dispatch(self, now: float) -> None:
        feed, reruns = self.feed, self.reruns
        if self._waiting:
            self._resume_waiting()
        if self.pacer.is_pausing:
            while call := self.pacer.take_due(now):
                reruns.add(call)
            if now < self.pacer.held_until or (self.keeps_order and self.pacer.paused):
                return
        for bundle in reruns.pinned and reruns.pinned.copy():
            self._start_pinned_again(bundle, now)
        while reruns.bundles and self._start_again(now):
            pass
        while (
            (feed.pins and self._start_pinned(now, only_in_turn=True))
            or (feed.count and self._start_fresh(now))
            or (feed.pins and self._start_pinned(now, only_in_turn=False))
        ):
            pass

    def _start_again(self, now: float) -> bool:
        bundle, is_one_list = self.reruns.bundles[0], self.policy.counts_singly
        if lane := self._find_lane(bundle.position, now, fresh=False, alone=bool(bundle.alone), idle=is_one_list):
            self._count_call(now)
            self._send(lane, self.reruns.take(bundle.calls if is_one_list else self._size_for(lane, bundle.calls)))
        return lane is not None

    def _start_pinned_again(self, bundle: Bundle, now: float) -> None:
        position, alone = bundle.position, bool(bundle.alone)
        if not self.policy.routes:
            lane = self.lanes.find(position, fresh=False, alone=alone, index=bundle.pin)
        elif lane := self._find_lane(position, now, fresh=False, alone=alone, pin=bundle.pin):
            self._count_call(now)
        if lane:
            self.reruns.pinned.remove(bundle)
            self._send(lane, bundle)

    def _start_fresh(self, now: float) -> bool:
        """Nothing may overtake what has to run again. Requests are bounded where they are admitted."""
        if self.reruns.bundles:
            return False
        if self._takes_lone_requests:
            if (lane := self.lane_for_a_lone_request()) and (items := self.feed.take_bundle(1, now)):
                self.start_bundle(lane, items)
            return lane is not None
        if not self.lanes.has_room or not (self._serves_requests or self._order.has_room):
            return False
        if not (ready := self._ready_items(now)) or (self.keeps_order and self.reruns.pinned):
            return False
        if not (lane := self._find_lane(self._position, now, fresh=True, pin=(pin := self.feed.next_pin))):
            return False
        batch = self.policy.batch
        if items := self.feed.take_bundle(self._size_for(lane, -(-ready // batch)) * batch, now):
            self._count_call(now)
            self.start_bundle(lane, items, pin)
        return True

    def _start_pinned(self, now: float, *, only_in_turn: bool) -> bool:
        """They continue what a worker has begun, so no rate holds them back."""
        for pin in list(self.feed.pins):
            lane = self.lanes.find(self._position, fresh=False, index=pin)
            if lane and (items := self.feed.take_pinned(pin, now, only_in_turn=only_in_turn)):
                self.start_bundle(lane, items, pin)
                return True
        return False

    def lane_for_a_lone_request(self) -> Lane | None:
        """All the rest would come to this, and add a tenth to a call's time."""
        may_start = self._takes_lone_requests and not (self.reruns.bundles or self.pacer.is_pausing)
        return self.lanes.find(self._position, fresh=True) if may_start else None

    def start_bundle(self, lane: Lane, items: list[Chunk], pin: int | None = None) -> None:
        bundle = Bundle(self._position, items, self._items_per_call)
        bundle.pin, bundle.step, bundle.failed_step = pin, self.first_step, self.first_step
        if bundle.batch > 1:
            self.batches.note(bundle)
        self._order.bundles.append(bundle)
        self._send(lane, bundle)
        self._position += self._most_parts or bundle.calls

    def _find_lane(
        self,
        position: float,
        now: float,
        *,
        fresh: bool,
        alone: bool = False,
        idle: bool = False,
        pin: int | None = None,
    ) -> Lane | None:
        policy, rate = self.policy, self.policy.stage.max_rate
        if rate is not None and now < self.pacer.next_call_at:
            return None
        turn = int(position) * policy.items_per_call // policy.batch % policy.workers if policy.round_robin else pin
        lane = self.lanes.find(position, fresh=fresh, alone=alone, index=turn)
        return None if lane and lane.bundles and (idle or rate) else lane  # behind another, it might start at any time

    def _count_call(self, now: float) -> None:
        if (rate := self.policy.stage.max_rate) is not None:
            self.pacer.count_call(rate, now)

    def _ready_items(self, now: float) -> int:
        count = 0 if self.feed.is_shut else self.feed.count
        if not (short := count % self.policy.batch) or self.feed.gives_short_batch(self.policy):
            return count
        return count if (deadline := self._batch_deadline) is not None and now >= deadline else count - short

    def _size_for(self, lane: Lane, available: int) -> int:
        if self.single_calls or available == 1 or self.policy.stage.max_rate is not None:
            return 1
        takers = len(self.lanes.with_idle_lane) * self.policy.stage.concurrency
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
            frees_a_lane = self.policy.counts_singly or bool(self.reruns.bundles and self.policy.has_pauses)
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
        self.unreported = None
        self._absorb(lane, progress, now)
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
        self.take_back(lane, bundle, now)

    def answer(self, lane: Lane, result: bytes | Chunk, maker: str, now: float) -> None:
        """End the lane's one call, whose result has come without a journal."""
        bundle = lane.bundles[0]
        bundle.done = 1
        self.done += 1
        self.answers.append((bundle.origins[0], result, maker))
        self.take_back(lane, bundle, now)

    def _absorb(self, lane: Lane, progress: Progress, now: float) -> None:
        if (bundle := lane.bundles[0]).dropped:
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
            if self.on_calls_done is not None:
                self.on_calls_done(lane, bundle, done_before)
        if results is not None:
            if numbering is not None:
                self.next_source_index = numbering + results.count
                results.origins = range(numbering, self.next_source_index)
            # A sink's receipts look like drops, and a request needs its answer.
            kept = results if self._serves_requests or self.policy.is_sink else results.without_drops()
            self.dropped += results.count - (kept.count if kept else 0)
            if kept is not None:
                self.sizer.results += kept.count
                self.sizer.weight += kept.weight
                self._order.add(bundle, kept, now)

    def take_back(self, lane: Lane, bundle: Bundle, now: float) -> None:
        self.lanes.unassign(lane, bundle)
        if bundle.dropped:
            return
        if bundle.done < bundle.calls and bundle.id > lane.abandoned:
            self.reruns.add_rest(bundle, bundle.done)
        self._order.finish(bundle, now)

    def salvage(self, lane: Lane, now: float) -> bool:
        """Take in what a silent or dead lane has finished. False if it turns out not to be silent."""
        progress = lane.worker.port.peek(lane)
        if progress is None or not lane.bundles:
            return False
        if progress.bundle == (bundle := lane.bundles[0]).id:
            if self.unreported is None and progress.done > bundle.done:
                self.unreported = source_index(bundle.next_origin)
            self._absorb(lane, progress, now)
        return True

    # When things go wrong

    def isolate(self, lane: Lane, now: float) -> Bundle | None:
        """Take all its bundles from a lane, and return the call that it was in, for `charge` or the `reruns`."""
        call = None
        bundle = lane.bundles[0]
        if not bundle.dropped and bundle.done < bundle.calls:
            self.lanes.unassign(lane, bundle)
            call = self._order.split(bundle, bundle.done)
            if call.calls > 1 and not self.policy.counts_singly:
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
            self.take_back(lane, bundle, now)

    def charge(self, call: Bundle, now: float, *, may_retry: bool = True) -> Verdict:
        """Decide on a failed call. Unless it is to be retried, follow with `skip` or `cut_at`."""
        verdict = self._verdict_on(call.failed_step, call.attempt, may_retry)
        if verdict is Verdict.RETRY:
            call.attempt += 1
            if backoff := self.policy.of_step(call.failed_step).stage.retry_backoff:
                self.pacer.pause(call, backoff, now)
            else:
                self.reruns.add(call)
        self.skipped_calls[call.failed_step] += verdict is Verdict.SKIP and not self.skips_freely
        return verdict

    def hold(self, until: float, now: float) -> None:
        """No call starts before then, not even one that a worker has already."""
        self.pacer.hold(until, now)
        for lane in self.lanes.busy:
            lane.recall()

    def would_go_on(self, bundle: Bundle, step: int, *, may_retry: bool) -> bool:
        """Whether a failure in the bundle would not have ended the run, had that not ended anyway."""
        is_tried_apart = self.policy.counts_singly and bundle.calls > 1
        attempt = bundle.attempt if step == bundle.failed_step else 0
        return bundle.dropped or is_tried_apart or self._verdict_on(step, attempt, may_retry) is not Verdict.STOP

    def _verdict_on(self, step: int, attempt: int, may_retry: bool) -> Verdict:
        skipped_calls = 0 if self.skips_freely else self.skipped_calls[step]
        return verdict_on(self.policy.of_step(step), attempt, skipped_calls, may_retry=may_retry)

    def skip(self, call: Bundle, now: float) -> None:
        self.skipped += call.item_count
        self.skipped_by_step[call.failed_step] += call.item_count
        self.reruns.note_given_up(call)
        self._order.finish(call, now)

    def cut_at(self, call: Bundle, now: float) -> None:
        """Give up a failed call and, where order matters, all that comes after it."""
        if call.dropped:
            return
        self.reruns.note_given_up(call)
        if self.policy.ordered:
            self._drop_after(call)
            self.feed.supply = Supply.CUT
        self._order.finish(call, now)

    def abandon(self) -> None:
        """Give up all work. Workers finish the calls that they are in, but nobody waits for that."""
        self._drop_after(None)
        self._position, self.owes_last_results = 0, False

    def drop_retries(self, is_wanted: Callable[[int], bool]) -> None:
        """Give up the requests that wait for another try, if their number is not wanted."""
        if unwanted := [call for call in self._to_run_again if call.attempt and not is_wanted(call.origins[0])]:
            for call in unwanted:
                self._order.drop(call)
            self._forget_dropped()

    def drop_workers(self, is_wanted: Callable[[int], bool]) -> list[Worker]:
        """Give up the calls of those that have no wanted request. They get no more, and are for the caller to kill."""
        held: dict[Worker, list[Bundle]] = {}
        for lane in self.lanes.busy:
            held.setdefault(lane.worker, []).extend(each for each in lane.bundles if not each.dropped)
        wanted = {worker for worker, calls in held.items() for call in calls if any(map(is_wanted, call.origins))}
        workers = [worker for worker, calls in held.items() if calls and worker not in wanted]
        for worker in workers:
            self.retire(worker)
            for call in held[worker]:
                self.reruns.note_given_up(call)
                self._order.drop(call)
        return workers

    def interrupt(self) -> None:
        """Have every lane end its work at the next result. What it has produced by then is kept."""
        for lane in self.lanes.busy:
            lane.abandon()

    def _drop_after(self, last: Bundle | None) -> None:
        self.feed.clear()
        self._order.drop_after(last)
        self._forget_dropped()
        for lane in self.lanes.busy:
            if lane.bundles[0].dropped:
                lane.abandon()

    def _forget_dropped(self) -> None:
        self.reruns.forget_dropped()
        self.pacer.forget_dropped()
