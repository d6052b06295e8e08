"""Reading and writing the state. Everything here blocks, so a daemon calls it through `AsyncStore`."""

import json
import os
import socket
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from supervisor._child.formats.sinks.shards import checksum_of_tail, seal_of
from supervisor._core.dataflow.writes import Written
from supervisor._core.failure.changed_job import Settings
from supervisor._core.failure.wording import gist_of_cause
from supervisor._core.report import Failure, ProcessRecord, Report, Suspect
from supervisor._core.text import printable
from supervisor._state import database, run_end
from supervisor._state.database import Damaged
from supervisor._state.kept_calls import KeptCalls, from_json
from supervisor._state.memory_tables import MemoryTables
from supervisor._state.moves import make_moves, note_moves
from supervisor._state.read_files import ReadFiles
from supervisor._state.records import (
    Checkpoint,
    Job,
    KeptCall,
    OtherOutput,
    Output,
    Owed,
    RunRecord,
    Update,
    check_known,
)
from supervisor._state.run_end import RunEnd

MAX_RUNS = 1000
_MAX_SKIPPED_IN_REPORT = 100
_SHARD_SIZES = 1 << 40  # the column sink_size has this for each whole shard
_CHECKPOINT = "identity, position, source_lines, source_checksum, sink_size, sink_checksum, checksum, sink_rows"


class Store:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._db = database.connect(path)
        self._run = 0
        self.kept = KeptCalls(self._db)
        self.memories = MemoryTables(self._db)
        self.read_files = ReadFiles(self._db)

    def close(self) -> None:
        self._db.close()

    def verify(self) -> None:
        (verdict,) = self._db.execute("PRAGMA quick_check(1)").fetchone()
        if verdict != "ok":
            raise Damaged(self.path, " ".join(verdict.split()))

    # Runs

    def begin_run(self, name: str, started_at: str | None) -> list[str]:
        """Returns what was in flight, if the last run was lost."""
        in_flight: list[str] = []
        run_end.reserve(self.path.parent)
        self._run = 0
        with self._db as db:
            if end := run_end.read(self.path.parent):
                change = "UPDATE runs SET outcome = 'failed', ended_at = ?, errors = ? WHERE id = ? AND outcome IS NULL"
                db.execute(change, (end.ended_at, json.dumps([end.error]), end.run))
            for run, pid in db.execute("SELECT id, pid FROM runs WHERE outcome IS NULL").fetchall():
                in_flight = run_end.read_in_flight(self.path.parent, pid)
                db.execute("UPDATE runs SET outcome = 'lost', errors = ? WHERE id = ?", [json.dumps(in_flight), run])
            db.execute("DELETE FROM kept_calls WHERE verdict = 'gone'")
            row = (printable(name), printable(socket.gethostname()), os.getpid(), started_at)
            added = db.execute("INSERT INTO runs (name, host, pid, started_at) VALUES (?, ?, ?, ?)", row)
            self._run = added.lastrowid or 0
            db.execute("DELETE FROM runs WHERE id <= ?", [self._run - MAX_RUNS])
        run_end.forget_in_flight(self.path.parent)
        return in_flight

    def end_run(self, report: Report, update: Update, errors: Sequence[str], culprit: KeptCall | None) -> None:
        try:
            self._end_run(report, update, errors, culprit)
        except sqlite3.OperationalError as error:
            cause = gist_of_cause(report) if report.root_cause else f"cannot use the state in {self.path}: {error}"
            run_end.write(self.path.parent, RunEnd(self._run, report.ended_at, cause))
            raise

    def _end_run(self, report: Report, update: Update, errors: Sequence[str], culprit: KeptCall | None) -> None:
        with self._db as db:
            text = None
            if report.outcome == "failed":
                text = replace(report, skipped=report.skipped[:_MAX_SKIPPED_IN_REPORT]).to_json()
                db.execute("UPDATE runs SET report = NULL WHERE report IS NOT NULL")
            self._count(update)
            if report.outcome == "completed" or culprit is not None:
                db.execute("DELETE FROM kept_calls WHERE verdict = 'failed'")
            if culprit is not None:
                self.kept.add("failed", culprit, self._run)
            db.execute(
                "UPDATE runs SET ended_at = ?, outcome = ?, errors = ?, report = ? WHERE id = ?",
                (report.ended_at, report.outcome, json.dumps(errors), text, self._run),
            )

    def _count(self, update: Update) -> None:
        counts = (update.results, update.skipped_count, self._run)
        self._db.execute("UPDATE runs SET results = ?, skipped = ? WHERE id = ?", counts)
        self._db.execute("DELETE FROM kept_calls WHERE verdict = 'failed' AND position < ?", [update.done_before])

    def runs(self) -> list[RunRecord]:
        rows = self._db.execute(f"SELECT {', '.join(RunRecord._fields)} FROM runs ORDER BY id")
        runs = [RunRecord._make([*row, json.loads(errors)]) for *row, errors in rows]
        if runs and (end := run_end.read(self.path.parent)) and (runs[-1].id, runs[-1].outcome) == (end.run, None):
            runs[-1] = runs[-1]._replace(outcome="failed", ended_at=end.ended_at, errors=[end.error])
        if runs and runs[-1].outcome is None:
            runs[-1] = runs[-1]._replace(errors=run_end.read_in_flight(self.path.parent, runs[-1].pid))
        return runs

    def report_of(self, run: int) -> Report | None:
        (text,) = self._db.execute("SELECT report FROM runs WHERE id = ?", [run]).fetchone()
        return None if text is None else report_from_json(json.loads(text))

    def skips_only_here(self) -> Iterator[Failure]:
        return self.kept.failures_of(self._run)

    def forget(self, ids: Sequence[int]) -> int:
        check_known(ids, self.kept.ids("skipped"))
        with self._db:
            self.kept.remove(ids, self._run)
        return len(set(ids))

    # Alerts

    def owed(self, event: str) -> Owed:
        for count, failures in self._db.execute("SELECT count, failures FROM owed_alerts WHERE event = ?", [event]):
            return Owed(count, [from_json(Failure, each) for each in json.loads(failures)])
        return Owed()

    def set_owed(self, event: str, owed: Owed) -> None:
        with self._db as db:
            failures = json.dumps(list(map(asdict, owed.failures)))
            db.execute("REPLACE INTO owed_alerts VALUES (?, ?, ?)", [event, owed.total, failures])

    # The job

    def job(self) -> Job:
        row = self._db.execute(f"SELECT {', '.join(Job._fields)} FROM job").fetchone()
        if row is None:
            raise Damaged(self.path, "its job is missing")
        settings, is_replacing, acknowledges, finished_at, code = row
        return Job(settings and json.loads(settings), is_replacing, acknowledges, finished_at, json.loads(code))

    def go_on_with(self, settings: Settings, *, is_replacing: bool) -> None:
        with self._db:
            self._set_job(settings, is_replacing)

    def finish_job(self, position: int, code: dict[str, int]) -> None:
        with self._db as db:
            db.execute("UPDATE job SET is_replacing = 0, finished_at = ?, code = ?", [position, json.dumps(code)])

    def set_code(self, code: dict[str, int]) -> None:
        with self._db as db:
            db.execute("UPDATE job SET code = ?", [json.dumps(code)])

    def _set_job(self, settings: Settings, is_replacing: bool) -> None:
        self._db.execute("UPDATE job SET settings = ?, is_replacing = ?", [json.dumps(settings), is_replacing])

    # Checkpoint

    def checkpoint(self, output: Output | None) -> Checkpoint | None:
        """Raises unless the sink's file, `output`, still begins with what was committed."""
        row = self._db.execute(f"SELECT {_CHECKPOINT} FROM progress").fetchone()
        if row is None:
            return None
        *source, size, sink_checksum, checksum, rows = row
        if _checksum_of([*source, size, sink_checksum]) != checksum:
            raise Damaged(self.path, "its position does not match its checksum")
        checkpoint = Checkpoint._make([*source, _written(size, rows)])
        if output is not None and _seal(output, checkpoint.written) != sink_checksum:
            raise _not_as_written(output, checkpoint.written)
        return checkpoint

    def identity(self) -> str | None:
        return next((each for (each,) in self._db.execute("SELECT identity FROM progress")), None)

    def written(self) -> Written:
        for size, rows in self._db.execute("SELECT sink_size, sink_rows FROM progress"):
            return _written(size, rows)
        return Written()

    def shards_not_as_written(self, output: Output | None) -> tuple[list[int], list[int]]:
        """Of those that are committed, the numbers of the changed ones, and of those that are gone."""
        changed: list[int] = []
        gone: list[int] = []
        if output is not None and output.is_sharded:
            # To open each shard in a store would take long, so one that has its size is taken on trust.
            sizes = {number: size for number, (size, _) in output.shards.signatures().items()} if output.upload else {}
            for number, *written in self._db.execute("SELECT * FROM shards").fetchall():
                if sizes.get(number) != written[0] and (found := _seal_shard(output, number)) != tuple(written):
                    (gone if found is None else changed).append(number)
        return changed, gone

    def start_over(
        self, checkpoint: Checkpoint | None, settings: Settings, *, is_replacing: bool, is_asked_for: bool
    ) -> int:
        """Returns how many skips are forgotten. Unless it `is_asked_for`, those stay that would not come again."""
        with self._db as db:
            for table in ("progress", "files", "signed_files", "read_files", "landmarks", "shards"):
                db.execute(f"DELETE FROM {table}")
            self.memories.clear()
            db.execute("UPDATE job SET acknowledges = 0, finished_at = NULL, code = '{}'")
            self._set_job(settings, is_replacing)
            is_unmoved = "fate = 'moved' AND id NOT IN (SELECT call FROM kept_files WHERE has_moved)"
            comes_again = f"fate IS NULL OR fate = 'damaged' OR {is_unmoved}"
            change = f"DELETE FROM kept_calls WHERE verdict = 'skipped' AND (? OR {comes_again})"
            forgotten = db.execute(change, [is_asked_for]).rowcount
            db.execute("UPDATE kept_calls SET is_earlier = 1 WHERE NOT is_earlier")
            if checkpoint is not None:
                self._set_checkpoint(checkpoint, 0)
        return forgotten

    def finish_moves(self) -> None:
        make_moves(self._db)

    def forget_checkpoint(self) -> None:
        with self._db as db:
            db.execute("DELETE FROM progress")

    def go_back_to(self, position: int, forgotten_shards: Sequence[int] = ()) -> None:
        """What was skipped from here on is about to be tried again."""
        with self._db as db:
            db.executemany("DELETE FROM shards WHERE number = ?", ([each] for each in forgotten_shards))
            is_later = "position >= ? AND NOT is_earlier AND file IS NULL"  # a line goes by its own file's progress
            db.execute(f"DELETE FROM kept_calls WHERE verdict = 'skipped' AND {is_later}", [position])

    def apply(self, update: Update, output: Output | None) -> None:
        checkpoint, sink_checksum = update.checkpoint, 0
        if checkpoint is not None and output is not None:
            if (sealed := _seal(output, checkpoint.written)) is None:
                raise _not_as_written(output, checkpoint.written)
            sink_checksum = sealed
        shards = self._new_shards(checkpoint, output) if checkpoint and output and output.is_sharded else []
        with self._db as db:
            self._count(update)
            if update.acknowledges:
                db.execute("UPDATE job SET acknowledges = 1 WHERE NOT acknowledges")
            if checkpoint is not None:
                self._set_checkpoint(checkpoint, sink_checksum)
                db.execute("DELETE FROM landmarks WHERE count > ?", [checkpoint.source_lines])
            if update.totals:
                self.memories.set_totals(update.totals)
            if update.memories is not None:
                self.memories.write(update.memories)
            db.executemany("REPLACE INTO landmarks VALUES (?, ?)", update.landmarks)
            db.executemany("REPLACE INTO shards VALUES (?, ?, ?)", shards)
            for path, signature in update.files:
                db.execute("DELETE FROM files WHERE path = ?", [name := os.fsencode(path)])
                if signature is None:
                    db.execute("DELETE FROM signed_files WHERE path = ?", [name])
                else:
                    db.execute("REPLACE INTO signed_files VALUES (?, ?, ?)", [name, *signature])
            for call in update.skipped:
                self.kept.add("skipped", call, self._run)
            self.read_files.write(update.progress)
            note_moves(db, moves := [*update.moves, *self.kept.remove_redone(update.redone, self._run)])
        if moves:
            self.finish_moves()

    def sync(self, output: Output, written: Written) -> None:
        """For a second output, before the commit that counts on it."""
        if _seal(output, written) is None:
            raise _not_as_written(output, written)

    def _new_shards(self, checkpoint: Checkpoint, output: Output) -> list[tuple[int, int, int]]:
        numbers = range(self.written().shard, checkpoint.written.shard)
        return [(number, *sealed) for number in numbers if (sealed := _seal_shard(output, number))]

    def _set_checkpoint(self, checkpoint: Checkpoint, sink_checksum: int) -> None:
        row = (*checkpoint[:-1], checkpoint.written.shard * _SHARD_SIZES + checkpoint.written.size, sink_checksum)
        self._db.execute(
            f"REPLACE INTO progress (id, {_CHECKPOINT}) VALUES (1, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*row, _checksum_of(row), checkpoint.written.rows),
        )


def report_from_json(data: dict[str, Any]) -> Report:
    for key, kind in (
        ("failures", Failure),
        ("skipped", Failure),
        ("processes", ProcessRecord),
        ("suspects", Suspect),
    ):
        data[key] = [from_json(kind, each) for each in data[key]]
    data["root_cause"] = next(iter(data["failures"]), None)
    return from_json(Report, data)  # type: ignore[no-any-return]


def open_for_writing(path: Path, *, verify: bool, replace_damaged: bool) -> Store:
    if not os.path.lexists(path):
        database.create(path)
    store = None
    try:
        with database.explained(path):
            store = Store(path)
            if verify:
                store.verify()
            return store
    except Damaged:
        if store is not None:
            store.close()
        if not replace_damaged:
            raise
    path.replace(f"{path}.damaged")
    database.create(path)
    return Store(path)


def _written(size: int, rows: int) -> Written:
    return Written(size // _SHARD_SIZES, size % _SHARD_SIZES, rows)


def _seal(output: Output, written: Written) -> int | None:
    """Has what is written reach the disk, as a checkpoint must not outlive that, and sums up its end."""
    if not written.size:
        return 0
    with suppress(FileNotFoundError), open(output.open_file(written), "rb") as file:
        os.fdatasync(file.fileno())
        return checksum_of_tail(file, written.size)
    return None


def _seal_shard(output: Output, number: int) -> tuple[int, int] | None:
    with suppress(FileNotFoundError), output.shards.open(number) as shard:
        return seal_of(shard)
    return None


def _not_as_written(output: Output, written: Written) -> OtherOutput:
    return OtherOutput(
        f"{output.open_file(written)} no longer has the {written.size:,} bytes that were written to it; "
        "put it back, or start over with --fresh"
    )


def _checksum_of(row: Sequence[object]) -> int:
    return zlib.crc32(" ".join(map(str, row)).encode())
