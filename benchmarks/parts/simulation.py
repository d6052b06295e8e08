"""Whether one supervisor keeps a large cluster busy: python -m benchmarks.parts.simulation [WORKERS [PARTS [SECONDS]]]

The flow, the ledger, the messages' encoding, the records and the renaming of shards are the real ones. Workers are
events on a simulated clock. That clock also advances by the real time which each step of the supervisor takes, one step
after the other, so a supervisor that cannot keep up leaves workers idle.
"""

import heapq
import marshal
import os
import pickle
import random
import sys
import tempfile
import time
from itertools import count

from supervisor._child.parts.part import DonePart, Part, Result, Shard
from supervisor._child.parts.part_records import Records
from supervisor._core.dataflow.bundle import Progress
from supervisor._core.dataflow.flow import Flow
from supervisor._core.dataflow.lanes import Worker
from supervisor._core.dataflow.policy import Policy
from supervisor._core.options import Stage
from supervisor._wire import items
from supervisor._wire.frames import frame

ONE_WAY = 0.005  # seconds for a message through Ray
TICK, BETWEEN_RECORDS, MOST_IN_A_RECORD = 0.012, 30.0, 2000


class Cluster:
    """The port of every worker, and of the dispatching process."""

    def __init__(self, workers, parts, seconds, folder):
        self.now = self.busy_seconds = self.own_seconds = 0.0
        self.parts, self.seconds, self.last_start = parts, seconds, 0.0
        self.events, self.order, self.draw = [], count(), random.Random(0)
        self.flow = Flow([Policy(Stage(abs), workers=workers, ordered=False)])
        self.source, self.ledger = self.flow.ledgers
        self.source.admit(Worker(self, -1, 1, 1), is_generator=True)
        for index in range(workers):
            self.ledger.admit(Worker(self, index, 1, 1), is_generator=False, takes_long_bundles=False)
        self.records, self.waiting, self.committed = Records(f"{folder}/{{part}}.jsonl"), [], 0
        os.makedirs(self.records.hidden("drafts"))
        self.listed, self.is_ticking, self.recorded_at, self.spans = 0, False, 0.0, []

    def at(self, when, prepare):
        """`prepare` is what others do, which is not timed. It returns the supervisor's step."""
        heapq.heappush(self.events, (when, next(self.order), prepare))

    def send(self, lane, bundle):
        frame((0, bundle.id, list(map(items.pack, bundle.items))))
        if lane.worker.index < 0:
            return self.resume(lane, self.source.allowance_for(bundle))
        began, seconds = self.now + ONE_WAY, self.seconds * self.draw.uniform(0.5, 1.5)
        self.spans.append((began, began + seconds))
        return self.at(began + seconds + ONE_WAY, lambda: self.finish(lane, bundle, seconds))

    def resume(self, lane, allowance):
        self.at(self.now + 0.001, lambda: self.list_parts(lane, allowance))

    def nudge(self, lane):
        pass

    def peek(self, lane):
        return Progress(0, 0, None, 0, ())

    def list_parts(self, lane, allowance):
        first, self.listed = self.listed, min(self.listed + min(allowance, 2000), self.parts)
        pickles = [
            pickle.dumps(Part(f"p{n}", f"p{n}", f"in/{n}.jsonl.gz", (2**25, n))) for n in range(first, self.listed)
        ]
        sizes = items.pack_together(list(map(len, pickles)))[1]
        data, is_last = frame(((items.PICKLES, sizes, b"".join(pickles), 0),)), self.listed == self.parts

        def hear():
            chunk = items.unpack(marshal.loads(data[8:])[0])
            self.source.record(
                lane, Progress(lane.bundles[0].id, first, chunk, is_last, [self.listed] * is_last), 0, self.now
            )
            self.source.end_bundle(lane, self.now) if is_last else self.source.pause(lane)

        return hear

    def finish(self, lane, bundle, seconds):
        (part,) = items.decode_all(bundle.items, None)
        open(self.records.draft_path(draft := f"{part.name}.0"), "w").close()
        shards, totals = [Shard(f"{part.name}.jsonl", draft, 0)], [("dropped", "clean", "short", 7)]
        done = DonePart(*part[:5], None, [], shards, None, totals, 1000, 0)
        data = frame((items.pack_alone(Result(done, [1000, 7, 993, 0], is_doubtful=False), None),))

        def hear():
            chunk = items.unpack(marshal.loads(data[8:])[0])
            self.ledger.record(lane, Progress(bundle.id, 0, chunk, 1, ()), seconds, self.now)
            self.ledger.end_bundle(lane, self.now)

        return hear

    def tick(self):
        self.is_ticking = False
        self.flow.tick(self.now)

    def pump(self):
        flow = self.flow
        flow.pump(self.now)
        while chunks := flow.results.take(flow.results.count):
            self.waiting += (each.part for each in items.decode_all(chunks, None))
            flow.pump(self.now)
        if len(self.waiting) >= MOST_IN_A_RECORD or self.now > self.recorded_at + BETWEEN_RECORDS or flow.finished:
            self.commit()
        if not self.is_ticking and flow.needs_tick:
            self.is_ticking = True
            self.at(self.now + TICK, lambda: self.tick)

    def commit(self):
        """In the product a thread does this, beside the dispatching."""
        parts, self.waiting, self.recorded_at = self.waiting, [], self.now
        self.records.add(parts)
        self.records.give_names(shard for part in parts for shard in part.shards)
        self.committed += len(parts)

    def run(self):
        self.at(0, lambda: lambda: self.flow.begin(items.chunk_of(b""), 0))
        while self.events and not self.flow.finished:
            when, _, prepare = heapq.heappop(self.events)
            step, self.now = prepare(), max(self.now, when)
            began = time.perf_counter()
            step()
            self.pump()
            self.own_seconds += (took := time.perf_counter() - began)
            self.now += took


def simulate(workers=10_000, parts=1_000_000, seconds=60):
    """The share of their time that workers are busy until the last part has begun, and the same of the supervisor."""
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(workers, parts, seconds, folder)
        cluster.run()
        assert cluster.committed == len(cluster.spans) == parts == len(os.listdir(folder)) - 1
    end = max(began for began, _ in cluster.spans)
    busy = sum(min(ended, end) - began for began, ended in cluster.spans)
    return busy / workers / end, cluster.own_seconds / cluster.now, cluster.own_seconds / parts


if __name__ == "__main__":
    of_workers, of_supervisor, each = simulate(*map(int, sys.argv[1:]))
    print(f"workers {of_workers:.2%} busy, the supervisor {of_supervisor:.1%}, at {each * 1e6:.0f} µs a part")
