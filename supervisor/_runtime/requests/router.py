"""Taking requests from stage to stage, for as long as somebody waits for them.

A pool is one stage. So is a loader, which pins a request to the worker that has its copy of the dataset. A shared
pipeline has any number, and pins each step of a generator to the worker that began it.
"""

import asyncio
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from supervisor._child.workers.stepping import Close, End, Next
from supervisor._core.callables import is_generator
from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.chunk import PICKLES, Chunk
from supervisor._core.dataflow.feeds.backlog import Backlog
from supervisor._core.dataflow.feeds.feed import Supply
from supervisor._core.dataflow.feeds.request_queue import Queued, RequestQueue, begins
from supervisor._core.dataflow.ledger import Ledger
from supervisor._core.dataflow.policy import Policy
from supervisor._core.dataflow.verdict import Verdict
from supervisor._core.drop import DROP
from supervisor._core.failure.blame import Evidence
from supervisor._core.limits import MAX_BUNDLE_CALLS
from supervisor._runtime.group.findings import log_failure
from supervisor._runtime.group.group import Group
from supervisor._runtime.loop.reactor import Timer
from supervisor._runtime.requests.request_contexts import Values
from supervisor._runtime.workers.arena_owner import ArenaOwner
from supervisor._runtime.workers.autoscaling import Autoscaling
from supervisor._runtime.workers.worker_set import WorkerSet
from supervisor._runtime.workers.worker_spec import WorkerSpec
from supervisor._wire import items, page, shipping
from supervisor._wire.arena import Arena

_NEXT, _CLOSE, _END, _DROP = map(shipping.dumps, (Next, Close, End, DROP))
_DROPS = (b"", _DROP)
_RECENT_REQUESTS = 2048

Packed = bytes | Chunk
_Finished = list[tuple["Request", Packed, str]]  # with the name of the process that made the result


class Request(Queued):
    """One of these methods is called at its end, in the loop's thread. As it is, nobody waits for it."""

    context: Values | None = None  # in a shared pipeline

    def succeed(self, packed: Packed, maker: str, arena: Arena | None) -> None:
        pass

    def fail(self, evidence: Evidence, mark: int) -> None:
        """Also if it is no longer wanted. `mark` is how far its call had come, as that noted in the status page."""

    def give_up(self, error: BaseException) -> None:
        pass

    def branch(self, chunk: Chunk) -> "Request | None":
        """Its generator has given a result, and waits for `go_on`. Returns the request that the result becomes."""
        return None


class RoutedStage:
    """Any thread may read its counts."""

    def __init__(self, policy: Policy, spec: WorkerSpec) -> None:
        self.spec = spec
        self.queue, self.results = RequestQueue(), Backlog()
        self.results.wanted = MAX_BUNDLE_CALLS  # `max_pending` is the bound
        self.ledger = Ledger(policy, self.queue, self.results)
        self.generates = is_generator(policy.stage.call)
        self.done = 0  # requests
        self.seconds: deque[float] = deque(maxlen=_RECENT_REQUESTS)  # from joining its queue to a result


class _Failed(NamedTuple):
    place: int
    numbers: Sequence[int]
    evidence: Evidence
    mark: int


class Router:
    """Any thread may `admit` and `withdraw`, also before `open`. All else is for the loop's thread.

    With `kills`, a worker is killed when nobody waits for any of its calls.
    """

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        arena_owner: ArenaOwner,
        stages: Sequence[tuple[Policy, WorkerSpec]],
        *,
        max_pending: float = math.inf,
        kills: bool = False,
    ) -> None:
        self.stages = [RoutedStage(policy, spec) for policy, spec in stages]
        self.max_pending = max_pending
        self.numbers = itertools.count()
        # Each change to these two is a single step.
        self.admitted: dict[int, Request] = {}  # and neither done nor withdrawn
        self.arrivals: deque[Request] = deque()  # those that the loop has yet to see
        self.unadmitted: deque[Request] = deque()  # of streams, which wait for room
        self.has_open_streams: Callable[[], bool] = lambda: False
        self.on_idle: Callable[[], None] = lambda: None
        self.updates: list[bytes | None] | None = None  # of each stage's code. Any thread may set them
        self._sent_updates: list[bytes | None] | None = None
        self.is_open = False
        self.worker_sets: list[WorkerSet] = []
        self._loop = loop
        self._arena_owner = arena_owner
        self._kills = kills
        self._idle_at_first = self.stages[0].ledger.lanes.with_idle_lane
        self._taken: dict[int, Request] = {}  # of the admitted, those that the loop has seen
        self._unwanted: dict[int, Request] = {}  # withdrawn, and still with a worker
        self._timers: dict[int, asyncio.TimerHandle] = {}
        self._failed: deque[_Failed] = deque()
        self._is_timed = any(policy.is_timed for policy, _ in stages)
        self._autoscaling: Autoscaling | None = None

    # From any thread

    def admit(self, request: Request) -> bool:
        """Returns whether to `hand_out` now. Otherwise the next worker to come free will find it."""
        request.queued_at = time.monotonic()
        self.admitted[request.number] = request
        self.arrivals.append(request)
        return bool(self._idle_at_first or request.deadline or self._autoscaling)

    def withdraw(self, number: int) -> None:
        """Nobody waits for it any more."""
        if (request := self.admitted.pop(number, None)) is not None:
            request.is_wanted = False
            self.soon(partial(self._withdraw, request))

    def soon(self, action: Callable[[], object]) -> None:
        """Never at once: the collector may have brought us here from the middle of our own work."""
        with suppress(RuntimeError):  # the loop has closed, after we did
            self._loop.call_soon_threadsafe(self.call, action)

    # Its life

    def open(self, group: Group) -> None:
        self._group, self.is_open = group, True
        self.worker_sets = [WorkerSet(group, self._arena_owner, each.ledger, each.spec, self) for each in self.stages]
        self._call_due = Timer(group.reactor, self.pump)
        if any(each.ledger.policy.least_workers for each in self.stages):
            self._autoscaling = Autoscaling(group, self.worker_sets, self._may_shrink)

    async def start_workers(self) -> None:
        """Returns when all have initialised, or the group is stopping."""
        for worker_set in self.worker_sets:
            await worker_set.start()
        for worker_set in self.worker_sets:
            await worker_set.wait_until_ready()

    def expect_no_more(self) -> None:
        for stage in self.stages:
            stage.queue.supply = Supply.ENDED
        self.pump()

    def close(self, error: Callable[[], BaseException]) -> None:
        """Deliver what has arrived, and give every other request an error."""
        if self.is_open:
            self.is_open = False
            self._call_due.cancel()
            self._deliver(self._pass_on())
        requests = [*list(self.admitted.values()), *self.unadmitted]
        self.arrivals.clear()
        self.unadmitted.clear()
        self._unwanted.clear()
        for stage in self.stages:
            stage.queue.clear()
        for request in requests:
            self._conclude(request)
            request.give_up(error())

    def dismiss_workers(self) -> None:
        for worker_set in self.worker_sets:
            worker_set.dismiss()

    def call(self, action: Callable[[], object]) -> None:
        if self.is_open:
            self._group.reactor.call(action)

    # Requests on their way

    def pump(self) -> None:
        if not self.is_open or self._group.is_closing:
            return
        self._arena_owner.collect()
        if len(self._taken) == len(self.admitted) == 1 and self._pass_on_at_once():
            return
        # Workers first: they should not stand idle while results are unpickled and callbacks run.
        finished, has_failures = self._pass_on(), bool(self._failed)
        if self._unwanted and not has_failures:
            self._let_go_of_unwanted()
        if len(self._taken) > len(finished) or self.arrivals or self._unwanted or self._autoscaling:
            self.hand_out()
        self._deliver(finished)
        if has_failures:
            self.pump()
        elif self.unadmitted:
            self.hand_out()
        elif not self.admitted:
            self.on_idle()

    def _pass_on_at_once(self) -> bool:
        """In place of all else, for the only request that there is."""
        (request,) = self._taken.values()
        if request.stage == len(self.stages):  # it is being delivered
            return False
        stage = self.stages[request.stage]
        if stage.generates or self._failed or self._unwanted or self.unadmitted or self._autoscaling:
            return False
        if len(answers := stage.ledger.answers) != 1 or answers[0][0] != request.number:
            return False
        is_last = stage is self.stages[-1]
        if not is_last and (type(answers[0][1]) is not bytes or answers[0][1] in _DROPS):
            return False
        _, packed, maker = answers.pop()
        request.is_running, request.stage = False, request.stage + 1
        stage.done += 1
        stage.seconds.append((now := time.monotonic()) - request.queued_at)
        if not is_last:
            request.chunk, request.queued_at = _chunk_of(packed), now
            if not self.start_at_once(request):
                self.stages[request.stage].queue.add(request)
                self.hand_out()
            return True
        if self._conclude(request):
            request.succeed(packed, maker, self._arena_owner.arena)
        if not self.admitted:
            self.on_idle()
        return True

    def start_at_once(self, request: Request) -> bool:
        """In place of `admit` or its stage's queue, if nothing waits before it and a worker is free."""
        stage = self.stages[request.stage]
        is_plain = self.is_open and self.updates is self._sent_updates and not (request.deadline or self._autoscaling)
        if not is_plain or self.arrivals or stage.queue.count or stage.queue.pins or request.pin is not None:
            return False
        if self._group.is_closing or not (lane := stage.ledger.lane_for_a_lone_request()):
            return False
        request.queued_at = now = time.monotonic()
        if begins(request, now):
            self.admitted[request.number] = self._taken[request.number] = request
            stage.ledger.start_bundle(lane, [request.chunk])
            stage.queue.batch_sizes[1] += 1
            self.worker_sets[request.stage].timeouts.watch_calls()
        return True

    def hand_out(self) -> None:
        if not self.is_open or self._group.is_closing:
            return
        now = time.monotonic()
        while self.unadmitted and len(self.admitted) < self.max_pending:
            self._enter(self.unadmitted.popleft())
        while self.arrivals:
            if (request := self.arrivals.popleft()).is_wanted:
                self._taken[request.number] = request
                self.stages[0].queue.add(request)
                if request.deadline is not None:
                    expire = partial(self._expire, request)
                    self._timers[request.number] = self._group.reactor.call_later(request.deadline - now, expire)
        if (updates := self.updates) is not self._sent_updates and updates is not None:
            for worker_set, update, sent in zip(
                self.worker_sets, updates, self._sent_updates or itertools.repeat(None), strict=False
            ):
                if update is not sent:
                    worker_set.begin_pass(update)
            self._sent_updates = updates
        for worker_set in self.worker_sets:
            worker_set.ledger.dispatch(now)
            worker_set.timeouts.watch_calls()
        if self._is_timed and (due := [at for each in self.stages if (at := each.ledger.next_deadline(now))]):
            self._call_due.set(max(min(due) - now, 0.001))
        if self._autoscaling is not None:
            self._autoscaling.note(now)

    def go_on(self, request: Request) -> None:
        """With a generator that waits. It was admitted once, so it does not wait for room."""
        request.chunk = items.chunk_of(_NEXT)
        self._enter(request)

    def drop(self, request: Request) -> None:
        """A request of a stream that has been closed. `pump` afterwards."""
        if request in self.unadmitted:
            self.unadmitted.remove(request)
        if request.pin is not None and not request.is_running:
            self._conclude(request)
            self._close_generator(request.number, request.stage, request.pin)
        else:
            self._forget(request)

    def on_verdict(self, worker_set: WorkerSet, verdict: Verdict, call: Bundle | None, evidence: Evidence) -> None:
        process = next(each for each in worker_set.processes.values() if each.spec.name == evidence.failure.process)
        if not self.is_open and not self._group.is_closing:  # a loader's workers of an earlier epoch
            return
        if verdict is Verdict.SKIP and call is not None:
            # For `pump`: the worker set is half way through its bookkeeping, and a future's callback may do anything.
            place = self.worker_sets.index(worker_set)
            self._failed.append(_Failed(place, call.origins, evidence, process.page.words[page.SAMPLE]))
        elif process.worker.is_spent:  # it was on its way out, and will be replaced as planned
            log_failure("warning", evidence.failure)
        else:
            self._group.fail(evidence)

    def requests_in(self, bundle: Bundle) -> list[Request]:
        numbers = (number for chunk in bundle.items for number in chunk.origins)
        return list(filter(None, (self._taken.get(each) or self._unwanted.get(each) for each in numbers)))

    def _enter(self, request: Request) -> None:
        request.is_wanted, request.queued_at = True, time.monotonic()
        self.admitted[request.number] = self._taken[request.number] = request
        self.stages[request.stage].queue.add(request)

    def _conclude(self, request: Request) -> bool:
        """Returns whether it was still wanted."""
        was_wanted, request.is_wanted = request.is_wanted, False
        if self._taken.get(request.number, request) is request:  # and not the one that closes its generator
            self.admitted.pop(request.number, None)
            self._taken.pop(request.number, None)
        if self._timers and (timer := self._timers.pop(request.number, None)):
            timer.cancel()
        return was_wanted

    def _forget(self, request: Request) -> None:
        self._conclude(request)
        if request.is_running:
            self._unwanted[request.number] = request
        elif request.stage < len(self.stages):
            self.stages[request.stage].queue.remove(request)

    def _withdraw(self, request: Request) -> None:
        self._forget(request)
        self.pump()

    def _expire(self, request: Request) -> None:
        self._forget(request)
        request.give_up(
            TimeoutError(f"the request's timeout ran out at the stage {self.stages[request.stage].spec.stage}")
        )
        self.pump()

    def _let_go_of_unwanted(self) -> None:
        held: set[int] = set()
        for stage, worker_set in zip(self.stages, self.worker_sets, strict=True):
            stage.ledger.drop_retries(self.admitted.__contains__)
            # A generator's worker holds those of other streams too.
            if self._kills and not stage.generates:
                for worker in stage.ledger.drop_workers(self.admitted.__contains__):
                    worker_set.processes[worker.index].kill()
            held.update(number for bundle in stage.ledger.open_bundles for number in bundle.origins)
        self._unwanted = {number: each for number, each in self._unwanted.items() if number in held}

    def _may_shrink(self, worker_set: WorkerSet) -> bool:
        generates = self.stages[self.worker_sets.index(worker_set)].generates
        return not (generates and (self.has_open_streams() or self.admitted))

    # Their results

    def _pass_on(self) -> _Finished:
        """Put each result into the next stage's queue. Returns the requests that have been through all."""
        finished: _Finished = []
        now, end = time.monotonic(), len(self.stages)
        for after, stage in enumerate(self.stages, 1):
            answers = stage.ledger.answers
            while stage.results.count:
                (chunk,) = stage.results.take(1)
                answers.append((chunk.origins[0], chunk, chunk.maker))
            while answers:
                number, packed, maker = answers.popleft()
                if (request := self._taken.get(number)) is not None:
                    request.is_running = False
                    stage.seconds.append(now - request.queued_at)
                if stage.generates:
                    request = self._after_step(number, request, packed, maker, after - 1)
                else:
                    stage.done += 1
                if request is None:
                    continue
                is_drop = (packed if type(packed) is bytes else _pickle_of(packed)) in _DROPS
                if is_drop or after == end:
                    request.stage = end
                    finished.append((request, _DROP if is_drop else packed, maker))
                else:
                    request.chunk, request.stage, request.pin, request.queued_at = _chunk_of(packed), after, None, now
                    self.stages[after].queue.add(request)
        return finished

    def _after_step(
        self, number: int, request: Request | None, packed: Packed, maker: str, place: int
    ) -> Request | None:
        """Returns the request that the generator's result becomes, if it gave one."""
        stage, is_wanted = self.stages[place], request is not None and self._conclude(request)
        if _pickle_of(packed) == _END:
            if request is not None and request.client is not None:
                stage.done, request.pin = stage.done + 1, None
                request.succeed(packed, maker, None)
            return None
        pin = stage.spec.names.index(maker)
        if request is not None and is_wanted:
            request.pin = pin
            if (branch := request.branch(_chunk_of(packed))) is not None:
                branch.context = request.context
                self.admitted[branch.number] = self._taken[branch.number] = branch
                return branch
        self._close_generator(number, place, pin)
        return None

    def _close_generator(self, number: int, place: int, pin: int) -> None:
        closing = Request(number, items.chunk_of(_CLOSE))
        closing.stage, closing.pin, closing.has_begun = place, pin, True
        self._enter(closing)

    def _deliver(self, finished: _Finished) -> None:
        for request, packed, maker in finished:
            if self._conclude(request):
                request.succeed(packed, maker, self._arena_owner.arena)
        while self._failed:
            place, numbers, evidence, mark = self._failed.popleft()
            for request in filter(None, (self._taken.get(each) or self._unwanted.get(each) for each in numbers)):
                self._conclude(request)
                request.pin, request.is_running = None, False
                request.fail(evidence, mark)
            if self.stages[place].generates and evidence.failure.kind == "exception":  # perhaps only for its result
                self._close_generator(numbers[0], place, self.stages[place].spec.names.index(evidence.failure.process))


def _pickle_of(packed: Packed) -> bytes | memoryview | None:
    return packed if isinstance(packed, bytes) else packed.payload if packed.kind == PICKLES else None


def _chunk_of(packed: Packed) -> Chunk:
    return items.chunk_of(packed) if isinstance(packed, bytes) else packed
