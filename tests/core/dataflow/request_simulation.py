"""Make-believe workers and callers for the router. A seed decides who acts next: they answer, die, ask and cancel."""

import pickle
from collections import Counter, deque
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace

from supervisor._child.workers.stepping import Close, End, Next
from supervisor._core.dataflow.lanes import Worker
from supervisor._core.dataflow.policy import Policy
from supervisor._core.failure.blame import Evidence
from supervisor._core.report import Failure
from supervisor._runtime.requests.router import Request, Router
from supervisor._runtime.workers.call_failures import CallFailures
from supervisor._runtime.workers.setbacks import Setbacks
from supervisor._runtime.workers.worker_spec import WorkerSpec, worker_names
from supervisor._wire import items, page, protocol, shipping


@dataclass
class Step:
    """A stage adds one to its argument. A generator gives that so many times."""

    policy: Policy
    fanout: int | None = None
    faults: dict = field(default_factory=dict)

    def fault(self, argument):
        return self.faults.get(argument % 11)


class Asked(Request):
    def __init__(self, world, argument, pin=None):
        super().__init__(next(world.router.numbers), items.chunk_of(shipping.dumps(argument)))
        self.world, self.argument, self.asked_pin, self.pin = world, argument, pin, pin
        self.outcomes, self.branches, self.is_withdrawn, self.is_waiting = [], [], False, False

    def succeed(self, packed, maker, arena):
        self.outcomes.append(pickle.loads(packed))

    def fail(self, evidence, mark):
        self.outcomes.append(evidence.failure.kind)

    def branch(self, chunk):
        self.branches.append(branch := Asked(self.world, pickle.loads(chunk.payload)))
        self.is_waiting = True
        return branch


class FakeProcess:
    has_told_all, is_out_of_reach = True, False
    page = SimpleNamespace(words={page.SAMPLE: 0})
    record = SimpleNamespace(signal="SIGKILL")
    ready = SimpleNamespace(is_set=lambda: True)

    def __init__(self, worker_set, index):
        self.worker_set, self.ledger, self.step = worker_set, worker_set.ledger, worker_set.step
        self.spec = SimpleNamespace(name=worker_set.spec.names[index])
        self.worker = Worker(self, index, self.step.policy.stage.concurrency, depth=1)
        self.calls, self.begun = {}, set()  # by lane
        self.generators = {}
        self.is_killed = False

    def send(self, lane, bundle):
        assert lane not in self.calls, "a request waits behind another"
        self.calls[lane] = bundle.origins[0], pickle.loads(bundle.items[0].payload)
        self.worker_set.sent.append((bundle.origins[0], self.worker.index))

    def has_begun(self, lane):
        return lane in self.begun

    def peek(self, lane):
        return None

    def keep(self, evidence):
        return evidence

    def kill(self):
        self.is_killed = True

    def evidence(self, kind):
        return Evidence(Failure(process=self.spec.name, kind=kind, message=""), 0)

    def act(self, rng):
        if self.is_killed:
            self.ledger.remove(self.worker, 0)
            self.worker_set.replace(self)
        elif not self.ledger.has(self.worker):
            self.ledger.admit(self.worker, is_generator=False)
        elif self.calls and (lane := rng.choice(list(self.calls))) not in self.begun:
            self.begun.add(lane)
        elif self.calls:
            self.end_call(lane)

    def end_call(self, lane):
        number, argument = self.calls[lane]
        fault = None if argument in (Next, Close) else self.step.fault(argument)
        if fault == "signal":
            return self.die()
        del self.calls[lane]
        self.begun.remove(lane)
        self.worker_set.failures.note_work(self)
        if fault or (argument is Next and number not in self.generators):
            return self.worker_set.failures.on_exception(self, lane, self.evidence("exception"), protocol.RETRIED, None)
        return self.ledger.answer(lane, shipping.dumps(self.result(number, argument)), self.spec.name, 0)

    def result(self, number, argument):
        if self.step.fanout is None:
            return argument + 1
        rest = self.generators.pop(number, []) if argument in (Next, Close) else [argument + 1] * self.step.fanout
        if argument is Close or not rest:
            return End
        self.generators[number] = rest[1:]
        return rest[0]

    def die(self):
        self.worker_set.failures.note_work(self)  # how often a worker may die is not at issue
        self.worker_set.failures.on_death(self, self.evidence("signal"), None, has_started=True)
        self.worker_set.replace(self)


class FakeWorkerSet:
    timeouts = SimpleNamespace(watch_calls=lambda: None)

    def __init__(self, world, stage, step):
        self.ledger, self.spec, self.step = stage.ledger, stage.spec, step
        on_verdict = partial(world.router.on_verdict, self)
        setbacks = Setbacks(world, self.ledger, "stage", on_verdict, int)
        self.failures = CallFailures(world, self.ledger, setbacks, on_verdict, on_marks=None)
        self.processes = {index: FakeProcess(self, index) for index in range(step.policy.workers)}
        self.sent = []  # each call: the request's number, and the worker's index

    def replace(self, process):
        self.processes[process.worker.index] = FakeProcess(self, process.worker.index)


class World:
    """It also stands in for the loop, the group and the arena."""

    is_closing, arena = False, None

    def __init__(self, steps, rng, *, kills=False):
        self.rng, self.reactor, self.callbacks, self.asked, self.on_stop = rng, self, deque(), [], []
        specs = [WorkerSpec(names=worker_names(step.policy.workers), assignment=b"") for step in steps]
        stages = [(step.policy, spec) for step, spec in zip(steps, specs, strict=True)]
        router = self.router = Router(self, self, stages, kills=kills)
        router.open(self)
        router.worker_sets = [FakeWorkerSet(self, *each) for each in zip(router.stages, steps, strict=True)]
        router.stages[0].generates = steps[0].fanout is not None

    def call_soon_threadsafe(self, callback, action):
        self.callbacks.append(lambda: callback(action))

    def call(self, action):
        action()

    def collect(self):
        pass

    def fail(self, evidence):
        raise AssertionError("one request has ended the run")

    @property
    def processes(self):
        return [process for each in self.router.worker_sets for process in each.processes.values()]

    def run(self, count, *, pins=False, cancels=0.0, deaths=0.0):
        """Until every request has its outcome, and every worker is idle."""
        rng, router = self.rng, self.router
        for _ in range(50_000):
            waiting = [each for each in self.asked if each.is_waiting]
            is_idle = not (router.admitted or self.callbacks or waiting or any(each.calls for each in self.processes))
            if is_idle and len(self.asked) == count and all(each.ledger.is_empty for each in router.stages):
                return self.asked
            chance = rng.random()
            if chance < 0.15 and len(self.asked) < count:
                self.ask(rng.randrange(router.stages[0].ledger.policy.workers) if pins and chance < 0.1 else None)
            elif chance < 0.3 and self.callbacks:
                self.callbacks.popleft()()
            elif chance < 0.4 and waiting:
                self.go_on(rng.choice(waiting), drops=rng.random() < cancels)
            elif rng.random() < cancels and (open_now := [each for each in self.asked if each.is_wanted]):
                self.withdraw(rng.choice(open_now))
            else:
                process = rng.choice(self.processes)
                is_up = process.ledger.has(process.worker) and not process.is_killed
                process.die() if is_up and rng.random() < deaths else process.act(rng)
                router.pump()
        raise AssertionError("the requests are stuck")

    def ask(self, pin):
        self.asked.append(request := Asked(self, len(self.asked), pin))
        request.client = request if self.router.stages[0].generates else None
        if not (self.rng.random() < 0.5 and self.router.start_at_once(request)) and self.router.admit(request):
            self.router.soon(self.router.hand_out)

    def withdraw(self, request):
        request.is_withdrawn = True
        if request.client is None:
            request.calls_when_withdrawn = self.calls_of(request)
            self.router.withdraw(request.number)
        else:
            self.router.drop(request)
            self.router.pump()

    def go_on(self, request, *, drops):
        request.is_waiting = False
        if drops:
            self.withdraw(request)
        else:
            self.router.go_on(request)
            self.router.hand_out()

    def calls_of(self, request):
        """The workers that it was sent to, as their stage and index."""
        sets = enumerate(self.router.worker_sets)
        return Counter((at, index) for at, each in sets for number, index in each.sent if number == request.number)
