"""Make-believe workers for the ledger, which take one small step at a time in an order that a seed decides."""

from array import array
from collections import deque
from dataclasses import dataclass, field

from supervisor import Stage
from supervisor._core.dataflow.bundle import Progress
from supervisor._core.dataflow.chunk import INTS, Chunk
from supervisor._core.dataflow.flow import Flow
from supervisor._core.dataflow.lanes import Worker
from supervisor._core.dataflow.policy import Policy, Role
from supervisor._core.dataflow.verdict import Verdict


def policy_of(role=Role.STAGE, *, workers=1, ordered=True, round_robin=False, **options):
    return Policy(Stage(abs, **options), role, workers, ordered, round_robin)


@dataclass
class Step:
    """A stage: its policy, what it computes, and the arguments on which it raises or crashes."""

    policy: Policy
    fanout: int | None = None  # a generator yields 0 to this many results
    faults: dict = field(default_factory=dict)
    remote: bool = False  # as a Ray actor: a crash takes with it what has not arrived

    def results(self, argument):
        key = sum(argument) % 1_000_003
        return [key + 1] if self.fanout is None else [key + n for n in range(key % (self.fanout + 1))]

    def fault(self, argument):
        return self.faults.get(sum(argument) % 23)


def serial(items, steps):
    """What a plain loop gives, and whether it ends in a failure."""
    failed = False
    for step in steps:
        batch, results = step.policy.items_per_call, []
        for start in range(0, len(items), batch):
            argument = items[start : start + batch]
            if failed and len(argument) < batch:
                break
            if step.fault(argument) is None:
                results += step.results(argument)
            elif not step.policy.max_skipped:
                failed = True
                break
        items = results
    return items, failed


def chunk_of(values):
    return Chunk(INTS, memoryview(array("q", values)), memoryview(b"")) if values else None


class FakeLane:
    def __init__(self, process, lane):
        self.process, self.lane = process, lane
        self.bundles = deque()
        self.bundle_id = self.first = self.done = self.allowed = self.recalled = self.abandoned = 0
        self.unsent, self.ends = [], []
        self.nudged = self.waiting = self.declining = self.refused = False
        self.life = self.live()

    def progress(self):
        return Progress(self.bundle_id, self.first, chunk_of(self.unsent), self.done, list(self.ends))

    def flush(self, state):
        self.process.frames.append((self.lane, state, self.progress()))
        self.first += len(self.unsent)
        self.unsent, self.ends, self.nudged = [], [], False

    def live(self):
        while True:
            yield
            if self.bundles:
                bundle_id, arguments, allowance, after_failure = self.bundles.popleft()
                if after_failure or not self.declining:
                    self.bundle_id, self.first, self.done, self.allowed = bundle_id, 0, 0, allowance
                    self.declining = self.refused = False
                    yield from self.work(arguments)

    def work(self, arguments):
        step, rng = self.process.step, self.process.world.rng
        # With `unbatch` they are one list, which fails before it gives anything.
        of_list = next(filter(None, map(step.fault, arguments)), None) if step.policy.stage.unbatch else None
        for argument in arguments:
            if self.recalled >= self.bundle_id:
                break
            for _ in range(rng.choice([0, 0, 0, 0, 1, 30])):
                yield
            if (fault := of_list or step.fault(argument)) == "crash":
                self.process.crashed = True
                yield
            elif fault:
                self.flush("failed")
                self.declining = True
                return
            for result in step.results(argument):
                self.unsent.append(result)
                if step.fanout is None:
                    continue
                if self.first + len(self.unsent) >= self.allowed or rng.random() < 0.1:  # or it was a large one
                    self.flush("waiting")
                    self.waiting = True
                    while self.waiting:
                        yield
                elif self.nudged:
                    self.flush("going on")
                if self.refused or self.abandoned >= self.bundle_id:
                    self.flush("ended")
                    return
                yield
            self.done += 1
            if step.fanout is not None:
                self.ends.append(self.first + len(self.unsent))
            if self.nudged or rng.random() < 0.1:
                self.flush("going on")
        self.flush("ended")


class FakeProcess:
    def __init__(self, world, ledger, step, index):
        self.world, self.ledger, self.step = world, ledger, step
        self.worker = Worker(
            self, index, step.policy.stage.concurrency, depth=12 if step.remote else 2, quota=world.quota
        )
        self.lanes = [FakeLane(self, lane) for lane in self.worker.lanes]
        self.frames = deque()
        self.crashed = False
        ledger.lanes.add(self.worker)

    def send(self, lane, bundle):
        items = [item for chunk in bundle.items for item in chunk.table]
        arguments = [items[start : start + bundle.batch] for start in range(0, len(items), bundle.batch)]
        assert len(arguments) == bundle.calls
        self.lanes[lane.index].bundles.append(
            (bundle.id, arguments, self.ledger.allowance_for(bundle), lane.after_failure)
        )

    def resume(self, lane, allowance):
        fake = self.lanes[lane.index]
        fake.allowed, fake.waiting, fake.refused = fake.first + allowance, False, not allowance

    def nudge(self, lane):
        fake = self.lanes[lane.index]
        fake.nudged, fake.recalled, fake.abandoned = True, lane.recalled, lane.abandoned

    def peek(self, lane):
        if not self.frames:
            return self.lanes[lane.index].progress()
        while self.frames:
            self.deliver()
        return None

    def deliver(self):
        lane, state, progress = self.frames.popleft()
        seconds = self.world.rng.choice([1e-6, 1e-5, 1e-3])
        if self.ledger.record(lane, progress, seconds, 0) is None:
            assert state != "failed"
        elif state == "ended":
            self.ledger.end_bundle(lane, 0)
        elif state == "waiting":
            self.ledger.pause(lane)
        elif state == "failed" and (call := self.ledger.isolate(lane, 0)):
            self.charge(call, has_raised=True)

    def charge(self, call, *, has_raised=False):
        if self.ledger.reruns.try_apart(call, has_raised=has_raised):
            return
        verdict = self.ledger.charge(call, self.world.now)
        if verdict is Verdict.SKIP:
            self.ledger.skip(call, 0)
        elif verdict is Verdict.STOP:
            self.world.failed = True
            self.world.flow.cut_at(self.ledger, call, 0)

    def act(self):
        rng = self.world.rng
        if self.crashed and self.step.remote and rng.random() < 0.5:
            self.replace()  # what was on its way is lost
        elif self.frames and (self.crashed or rng.random() < 0.5):
            self.deliver()
        elif self.crashed or self.worker.is_spent:
            self.replace()
        else:
            next(rng.choice(self.lanes).life)

    def replace(self):
        suspects = []
        for fake in self.lanes:
            if self.step.remote:
                suspects += self.ledger.isolate_all(fake.lane, 0)
            elif fake.lane.bundles and fake.lane.bundles[0].id == fake.bundle_id:
                self.ledger.salvage(fake.lane, 0)
                suspects += filter(None, [self.ledger.isolate(fake.lane, 0)])
        self.ledger.remove(self.worker, 0)
        # A crash in a call that nobody wants any more must not be charged to the one beside it.
        is_single = len(suspects) == 1 and (
            suspects[0].calls == 1 or (self.step.policy.stage.unbatch and not self.step.remote)
        )
        if is_single and ((len(self.lanes) == 1 and not self.step.remote) or suspects[0].alone):
            self.charge(suspects.pop())
        for call in suspects:
            self.ledger.reruns.add_alone(call)
        processes = self.world.processes
        processes[processes.index(self)] = FakeProcess(self.world, self.ledger, self.step, self.worker.index)


class Source(Step):
    def results(self, argument):
        return range(argument[0])


class World:
    def __init__(self, steps, rng, quota):
        self.rng, self.quota, self.failed, self.now = rng, quota, False, 0
        self.flow = Flow([step.policy for step in steps])
        self.processes = []
        for ledger, step in zip(self.flow.ledgers, [Source(self.flow.source.policy, fanout=0), *steps], strict=True):
            ledger.generator = step.fanout is not None
            self.processes += [FakeProcess(self, ledger, step, index) for index in range(step.policy.workers)]

    def run(self, count, stop_after=None, look=lambda results: None):
        """One pass over range(count). Gives the results and their origins."""
        flow, results, origins = self.flow, [], []
        self.failed = False
        flow.begin(chunk_of([count]), 0, has_checkpoints=True)
        for _ in range(2_000_000):
            self.now += 1  # only pauses before a retry look at it
            flow.pump(self.now)
            if (flow.finished and not flow.results.count) or (stop_after is not None and len(results) >= stop_after):
                return results, origins
            chance = self.rng.random()
            if chance < 0.1:
                flow.tick(0)
            elif chance < 0.2:
                for chunk in flow.results.take(self.rng.randint(1, 50)):
                    results += chunk.table
                    origins += chunk.origins
                look(results)
            else:
                self.rng.choice(self.processes).act()
        raise AssertionError("the pipeline is stuck")
