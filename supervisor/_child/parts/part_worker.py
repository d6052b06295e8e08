"""The one stage of a job in parts. Its items are parts, and it takes each through the user's stages to its shards."""

import os
import pickle
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from supervisor._child import context, forks, seeding
from supervisor._child.awaiting import explain_missing_loop, outcome_of
from supervisor._child.formats.reading import BadInput
from supervisor._child.formats.sinks.jsonl_writer import load_lenient_encoder
from supervisor._child.formats.sinks.output_file import File
from supervisor._child.parts import last_tasks
from supervisor._child.parts.batch_steps import ListStep, TableStep
from supervisor._child.parts.part import COPIED_FOLDERS, DonePart, Gather, Part, PartJob, Result, Shard, Widen
from supervisor._child.parts.part_reading import PartReading, lines_before
from supervisor._child.parts.part_records import Records
from supervisor._child.parts.part_writing import Drafts, ShardWriter
from supervisor._child.parts.sink_step import Encoding, SinkStep
from supervisor._child.parts.splitting import identity_of
from supervisor._child.parts.steps import Kept, Step, Taker
from supervisor._child.stopping import stopper
from supervisor._child.workers.fused.step_page import (
    ATTEMPT,
    COUNTS,
    IDLE,
    ITEMS,
    KEPT_SIZE,
    NUMBER,
    READING,
    STEP,
    CallId,
    StepPage,
)
from supervisor._child.workers.lane import Lane
from supervisor._child.workers.sender import Interrupted
from supervisor._child.workers.work import Work
from supervisor._core.callables import run_blocking
from supervisor._core.dataflow.policy import Role
from supervisor._core.dataflow.verdict import Verdict
from supervisor._core.dataflow.writes import Misfit
from supervisor._core.drop import COUNTED, DROPPED, Drop, reason_of
from supervisor._core.failure.secret_values import secrets_in
from supervisor._core.limits import MIB
from supervisor._wire import items, named, notes, protocol
from supervisor._wire.pickling import load_stored
from supervisor._wire.wrapper import capture, undisguised

_MOST_NAMES = 1000  # of a part's totals, as one may be made from the row

_failed_tries: dict[str, dict[CallId, int]] = {}  # by part


def note_failed_tries(by_part: dict[str, dict[CallId, int]]) -> None:
    """The supervisor has this called before a part runs again."""
    global _failed_tries
    _failed_tries = by_part


class PartWorker:
    """To the stages' code it is the call in progress, as a lane otherwise is."""

    def __init__(self, job: PartJob) -> None:
        assert context.this_process is not None
        self._process = context.this_process
        named.copied_folders += filter(None, os.environ.get(COPIED_FOLDERS, "").split(os.pathsep))
        self.page = StepPage.of_file(self._process.fds["steps"], len(job.stages))
        self.failed_tries: dict[CallId, int] = {}
        self.pending_counts: list[tuple[str, int]] = []
        self._job, self._words = job, self.page.words
        self._drafts = Drafts(Records(job.sink.path), is_durable=job.is_durable)
        self._works: list[Work] = []
        for place, stage in enumerate(job.stages[:-1]):
            self._words[STEP] = place  # so that a failure to import or build it has its name
            work = Work(stage, Role.STAGE)
            _complete(work, _build(work))
            self._works.append(work)
        self._words[STEP] = IDLE
        self._sink = SinkStep(len(self._works), self, skips=job.stages[-1].on_error == "skip")
        self._steps = self._make_steps()
        self._as_json = load_lenient_encoder() if job.dropped else None
        self._name, self._path, self._offset, self._unit = "", "", 0, ""

    def _make_steps(self) -> list[Any]:
        """With the sink, last."""
        steps: list[Any] = [self._sink]
        encode, takes_tables = self._job.sink.load_encoder(), self._job.sink.format == "parquet"
        for place, work in reversed(list(enumerate(self._works))):
            stage = work.stage
            kind = TableStep if stage.batch_format else ListStep if stage.batch else Step
            is_last = steps[0] is self._sink and not (takes_tables and kind is TableStep)
            steps.insert(0, step := kind(place, work, self, steps[0], encode if is_last else None))
            step.seconds_between_calls = self._process.identity.count / stage.max_rate if stage.max_rate else 0
        self._first: Taker = steps[0] if self._works else Encoding(self._sink, encode, partial(self._show, 0))
        if isinstance(steps[0], TableStep):
            steps[0].has_rows_in_order = True
        self._reads_tables = self._job.source.format == "parquet" and (
            isinstance(steps[0], TableStep) if self._works else takes_tables
        )
        return steps

    def __call__(self, task: Part | Widen | Gather) -> object:
        lane = self._process.only_lane
        assert isinstance(lane, Lane)
        self._lane, self._process.only_lane, token = lane, self, context.this_lane.set(self)
        try:
            if isinstance(task, Part):
                return self._do(task)
            self._show(len(self._works), 0)
            return last_tasks.carry_out(task, self._job, self._drafts)
        except Interrupted:
            raise
        except BaseException as error:
            forks.end_if_fork(error)
            if stopper.is_stop(error):
                raise
            self.tell(Verdict.STOP, error, ())
            raise
        finally:
            self._process.only_lane = lane
            context.this_lane.reset(token)

    def close(self) -> None:
        for place, work in enumerate(self._works):
            self._show(place, 0)
            _complete(work, work.close())

    def _do(self, part: Part) -> Result:
        reading = PartReading(self._job.source, part, self._on_malformed)
        self._begin(part, reading)
        self._redo(part) if part.parent else self._read(reading)
        for step in self._steps:
            step.flush()
        self._write_dropped()
        counts = self.page.counts
        done = DonePart(
            name=part.name,
            stem=part.stem,
            path=identity_of(part.path),
            signature=part.signature,
            span=part.span,
            parent=part.parent,
            redone=[call.id for call in part.skipped],
            shards=self._sink.writer.shards,
            dropped=self._drafts.close(self._dropped_file) if self._dropped_file else None,
            totals=[(*key, total) for key, total in self._totals.items()],
            results=counts[-2],
            skipped=self._skipped,
        )
        self.page.end()
        return Result(done, counts, is_doubtful=any(step.failures for step in self._steps[:-1]))

    def _begin(self, part: Part, reading: PartReading) -> None:
        self._name, self._path, self._unit, self._offset = part.name, part.path, reading.unit, reading.offset
        self.page.begin(part.name, part.path, reading.unit, reading.offset)
        self.failed_tries = _failed_tries.get(part.name, {})
        self._totals, self._skipped = Counter[tuple[str, str, str]](), 0
        self._dropped_file: File | None = None
        self._dropped_lines = bytearray()
        sink = self._job.sink
        like = {"source_schema": lambda: reading.schema} if sink.format == "parquet" else {}
        self._sink.writer = ShardWriter(sink, partial(self._drafts.open, part.name, sink.codec), self._keep, **like)
        if self._job.seed is not None:  # so that what is drawn does not depend on who has the part
            seeding.seed_libraries(seeding.seed_from(self._job.seed, part.name) % 2**32, part.name)

    def _read(self, reading: PartReading) -> None:
        words, push = self._words, self._first.push
        try:
            self._show(READING, 0)
            if self._reads_tables:
                for table, first in reading.tables():
                    self._first.push_table(table, first)
                    self._show(READING, 0)
                return
            for some, numbers in reading.items():
                for item, number in zip(some, numbers, strict=True):
                    push(item, number)
                    words[STEP] = READING
                self._show(READING, 0)
        except BadInput as error:
            if words[STEP] != READING:
                raise
            self._show(READING, 0)
            rest = [(0, pickle.dumps(f"the rest of {identity_of(self._path)}"))] * error.is_damage
            self.tell(Verdict.SKIP if self._job.source.skips and error.is_damage else Verdict.STOP, error, rest)

    def _redo(self, part: Part) -> None:
        for call in part.skipped:
            for index, pickled in call.items:
                self._steps[call.step].push(load_stored(pickled, []), index + 1)

    def _keep(self, file: File, number: int) -> Shard:
        schema = None
        if self._job.sink.format == "parquet":
            from pyarrow.parquet import read_schema

            schema = self._drafts.schemas.add(read_schema(file.name))
        name = self._drafts.records.names.name_of(self._name, number)
        return Shard(name, self._drafts.close(file), file.size, schema)

    def _show(self, step: int, number: int) -> None:
        words = self._words
        words[NUMBER], words[ITEMS], words[KEPT_SIZE], words[STEP] = number, 1, 0, step

    def _on_malformed(self, error: BadInput, number: int, line: str) -> None:
        self._show(READING, number)
        self.tell(Verdict.SKIP if self._job.source.skips else Verdict.STOP, error, [(number, pickle.dumps(line))])

    # For the steps

    def add_counts(self, step: int) -> None:
        for name, amount in self.pending_counts:
            self._add(COUNTED, step, name, amount)
        self.pending_counts.clear()

    def drop(self, step: int, drop: Drop, number: int, pickled: bytes) -> None:
        self._words[COUNTS + 2 * step + 1] += 1
        self._add(DROPPED, step, reason := reason_of(drop), 1)
        if self._as_json is not None:
            row = pickle.loads(pickled) if pickled else None
            record = {"stage": self._job.stages[step].name, "reason": reason, "place": self._place_of(number)}
            self._dropped_lines += self._as_json(record)[:-2] + b',"row":' + self._as_json(row)[:-1] + b"}\n"
            if len(self._dropped_lines) >= MIB:
                self._write_dropped()

    def tell(self, verdict: Verdict, error: BaseException | None, kept: Kept) -> None:
        step, number, *_ = call = self.page.call
        stage = self._job.stages[step] if step >= 0 else None
        values = _values_in(kept)
        if isinstance(error, Misfit | BadInput):
            shown = error.row if isinstance(error, Misfit) else values and items.describe(error.shown or values[0])
        else:
            shown = values and items.describe(values if stage and stage.batch else values[0])
        caught = None
        if error is not None:
            explain_missing_loop(error := undisguised(error))
            caught = capture(error, secrets=secrets_in(values))
        before = lines_before(self._path, self._offset) if number else 0
        indices = [(before + each - 1, pickled) for each, pickled in kept if verdict is not Verdict.RETRY]
        facts = (before + number - 1, self._place_of(number)) if number and stage else (None, None)
        self._skipped += verdict is Verdict.SKIP
        self._lane.send(protocol.PART_CALL, verdict.name, self._name, call, caught, *facts, shown or None, indices)
        if verdict is Verdict.STOP:
            self.page.end()
            raise Interrupted from None

    def _add(self, kind: str, step: int, name: str, amount: int) -> None:
        key = kind, self._job.stages[step].name, name
        is_known = key in self._totals or len(self._totals) < _MOST_NAMES
        self._totals[key if is_known else (*key[:2], "others")] += amount

    def _write_dropped(self) -> None:
        if self._dropped_lines:
            self._dropped_file = self._dropped_file or self._drafts.open(self._name)
            self._dropped_file.write(bytes(self._dropped_lines))
            self._dropped_lines.clear()

    def _place_of(self, number: int) -> str:
        return notes.place_of(self._path, self._unit, lines_before(self._path, self._offset) + number)

    # For the stages' code

    @property
    def stage(self) -> str | None:
        return self._job.stages[step].name if (step := self._words[STEP]) >= 0 else None

    @property
    def item_index(self) -> int:
        return lines_before(self._path, self._offset) + self._words[NUMBER] - 1

    @property
    def attempt(self) -> int:
        return self._words[ATTEMPT]

    @property
    def place(self) -> str:
        return self._place_of(self._words[NUMBER])

    def beat(self) -> None:
        self._lane.beat()

    def count(self, name: str, amount: int) -> None:
        self.pending_counts.append((str.__str__(name), amount))


def _values_in(kept: Kept) -> list[Any]:
    """None if one has no sound pickle, which must not hide why its call has failed."""
    with suppress(Exception):
        return [pickle.loads(pickled) for _, pickled in kept]
    return []


async def _build(work: Work) -> None:
    work.build()


def _complete(work: Work, coroutine: Any) -> None:
    """On the event loop, for a stage that needs one."""
    run: Callable[[Any], Any] = outcome_of if work.is_async else run_blocking
    run(coroutine)
