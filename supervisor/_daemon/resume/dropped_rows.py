"""The `[dropped]` table: a second sink, with a flow of its own, which gets the rows in the source's order."""

import math
import pickle
import time
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import Any

from supervisor._child.formats.sinks.dropped_file import Piece, make_record
from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.chunk import INTS, PICKLES, SHARED, Chunk, source_index
from supervisor._core.dataflow.feeds.feed import Supply
from supervisor._core.dataflow.flow import Flow
from supervisor._core.dataflow.policy import Policy
from supervisor._core.dataflow.sizing import BUNDLE_WEIGHT
from supervisor._core.dataflow.verdict import Verdict
from supervisor._core.dataflow.writes import Written
from supervisor._core.drop import DROPPED
from supervisor._core.failure.blame import Evidence
from supervisor._core.limits import MIB
from supervisor._runtime.loop.reactor import Timer
from supervisor._runtime.pipeline.engine import Engine
from supervisor._runtime.workers.counting import Marked
from supervisor._runtime.workers.worker_set import WorkerSet
from supervisor._runtime.workers.worker_spec import WorkerSpec
from supervisor._state.records import Output
from supervisor._wire import items

# Its index, its stage's number, its call's position, and the arguments of `make_record`.
Row = tuple[int, int, float, tuple[Any, ...]]

_MOST_WEIGHT = 32 * MIB  # that waits for the sink, before the source does too


class DroppedRows:
    def __init__(
        self, engine: Engine, policy: Policy, spec: WorkerSpec, output: Output | None, written: Written
    ) -> None:
        self.output = output
        self.written = written
        self.early: list[Row] = []  # a row before them may yet be dropped
        self.on_activity: Callable[[], None] = lambda: None
        self._engine = engine
        self._flow = Flow([policy])
        self._flow.begin(items.chunk_of(b""), time.monotonic())  # no worker ever takes this source
        self._backlog = self._flow.backlogs[1]
        self._given = 0
        self._weight = 0  # of the bundles whose drops have come since the last were given
        self._timer = Timer(engine.group.reactor, self.pump)
        self.worker_set = WorkerSet(engine.group, engine.arena_owner, self._flow.ledgers[1], spec, self)

    @property
    def is_at_rest(self) -> bool:
        return self._flow.is_empty

    @property
    def has_many(self) -> bool:
        return self._weight >= BUNDLE_WEIGHT

    @property
    def has_finished(self) -> bool:
        return self._flow.finished

    def note(self, stage: WorkerSet, bundle: Bundle, marked: Marked, place_of: Callable[[int], str | None]) -> None:
        drops = [(call, marked.names[n]) for call, n in zip(marked.calls, marked.numbers, strict=True)]
        if not (drops := [(call, name) for call, name in drops if name[0] == DROPPED]):
            return
        pieces, number, size = list(self._pieces_of(bundle.items)), self._engine.worker_sets.index(stage), bundle.batch
        is_list = stage.ledger.policy.stage.batch is not None and not stage.ledger.policy.counts_singly
        self._weight += sum(chunk.weight for chunk in bundle.items)
        for call, (_, name, reason) in drops:
            index, own = source_index(bundle.origins[call]), pieces[call * size : (call + 1) * size]
            copies = [(kind, data if kind in (INTS, SHARED) else bytes(data)) for kind, data in own]
            self.early.append((index, number, bundle.position + call, (name, reason, place_of(index), copies, is_list)))

    def give(self, before: float, *, is_all_for_now: bool = False) -> None:
        """Send on the rows of the items before that index."""
        self._flow.source_limit = 0 if is_all_for_now else math.inf
        self._weight = 0
        self.early.sort(key=itemgetter(0, 1, 2))
        if count := bisect_left(self.early, before, key=itemgetter(0)):
            pickles = [pickle.dumps(_Record(row[3])) for row in self.early[:count]]
            del self.early[:count]
            chunk = Chunk(PICKLES, memoryview(array("q", map(len, pickles))), memoryview(b"".join(pickles)))
            chunk.origins = range(self._given, self._given + count)
            self._given += count
            self._backlog.add(chunk, time.monotonic())
        self.pump()

    def end(self, *, is_complete: bool) -> None:
        self._backlog.supply = Supply.ENDED if is_complete else Supply.CUT
        self.pump()

    def dismiss(self) -> None:
        self._timer.cancel()
        self.worker_set.dismiss()

    def pump(self) -> None:
        if self._engine.group.is_closing:
            return
        flow, now = self._flow, time.monotonic()
        for chunk in flow.results.take(flow.results.count):
            if flow.gathering is not None:
                self.written = list(items.decode(chunk, None))[-1].written
        flow.pump(now)
        while self.worker_set.look(flow, now):
            flow.pump(now)
        self.worker_set.timeouts.watch_calls()
        if (deadline := flow.next_deadline(now)) is not None:
            self._timer.set(max(deadline - now, 0.001))
        first, is_behind = self._engine.flow.backlogs[1], self._backlog.weight > _MOST_WEIGHT
        if first.is_blocked != is_behind:
            first.is_blocked = is_behind
            self._engine.group.reactor.call_later(0, self._engine.pump)
        self.on_activity()

    def on_verdict(self, worker_set: WorkerSet, verdict: Verdict, call: Bundle | None, evidence: Evidence) -> None:
        evidence.failure.item_index = None  # ours mean nothing to the user
        group = self._engine.group
        group.findings.skip(evidence.failure) if verdict is Verdict.SKIP else group.fail(evidence)

    def _pieces_of(self, chunks: Sequence[Chunk]) -> Iterator[Piece]:
        arena = self._engine.arena_owner.arena
        for chunk in chunks:
            if chunk.slot is not None and arena is not None:
                yield SHARED, list(map(bytes, arena.read(chunk.slot, copy=False)))
            elif chunk.kind == INTS:
                yield from ((INTS, each) for each in chunk.table)
            else:
                ends = zip(accumulate(chunk.table), chunk.table, strict=True)
                yield from ((chunk.kind, chunk.payload[end - size : end]) for end, size in ends)


class _Record:
    """Unpickles as what the sink gets."""

    def __init__(self, fields: tuple[Any, ...]) -> None:
        self._fields = fields

    def __reduce__(self) -> tuple[Any, ...]:
        return make_record, self._fields
