"""The calls that were skipped, and the one that failed, in the state."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, fields
from itertools import groupby
from typing import Any

from supervisor._core.failure.hiding import hide
from supervisor._core.report import Failure
from supervisor._core.text import printable
from supervisor._state.records import KeptCall, KeptFile, KeptItem, Move
from supervisor._wire.notes import signature_of


class KeptCalls:
    """What writes does so within the caller's transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def ids(self, verdict: str) -> list[tuple[int, str | None, str | None]]:
        """Each with its stage and its fate, in the source's order."""
        query = "SELECT id, stage, fate FROM kept_calls WHERE verdict = ? ORDER BY position, id"
        return self._db.execute(query, [verdict]).fetchall()

    def count(self, verdict: str) -> int:
        return int(self._db.execute("SELECT count(*) FROM kept_calls WHERE verdict = ?", [verdict]).fetchone()[0])

    def parts(self) -> dict[int, str | None]:
        """Of each skipped call, by its id."""
        query = "SELECT id, part FROM kept_calls WHERE verdict = 'skipped'"
        return {number: _decoded(part) for number, part in self._db.execute(query)}

    def count_skipped(self) -> int:
        """The source's items that have a part in a skipped call."""
        calls = "SELECT id FROM kept_calls WHERE verdict = 'skipped' AND stage IS NOT NULL AND NOT is_earlier"
        query = f"SELECT count(DISTINCT origin) FROM kept_parts WHERE origin >= 0 AND call IN ({calls})"
        return int(self._db.execute(query).fetchone()[0])

    def read(self, number: int, *, with_items: bool = True) -> KeptCall | None:
        query = "SELECT stage, position, failure, at, fate FROM kept_calls WHERE id = ? AND verdict != 'gone'"
        if (row := self._db.execute(query, [number]).fetchone()) is None:
            return None
        stage, position, failure, at, fate = row
        query = "SELECT item, origin, data FROM kept_parts WHERE call = ? ORDER BY item, part"
        by_item = groupby(self._db.execute(query, [number]) if with_items else (), key=lambda row: row[:2])
        items = [KeptItem(origin, [row[2] for row in rows]) for (_, origin), rows in by_item]
        query = "SELECT position, path, place, done_place, has_moved FROM kept_files WHERE call = ? ORDER BY position"
        files = [KeptFile._make(map(_decoded, row)) for row in self._db.execute(query, [number])]
        return KeptCall(stage, position, from_json(Failure, json.loads(failure)), items, number, at, fate, files)

    def read_some(self, ids: Iterable[int], most_bytes: int) -> list[KeptCall]:
        """The first of `ids`, and more of them until they have `most_bytes`."""
        calls = []
        for call in filter(None, map(self.read, ids)):
            calls.append(call)
            most_bytes -= sum(len(part) for item in call.items for part in item.parts)
            if most_bytes <= 0:
                break
        return calls

    def failures_of(self, run: int) -> Iterator[Failure]:
        """Those that its findings have let go of, as a report orders them."""
        query = "SELECT failure FROM kept_calls WHERE run = ? ORDER BY (stage IS NOT NULL) * position, id"
        return (from_json(Failure, json.loads(text)) for (text,) in self._db.execute(query, [run]))

    def add(self, verdict: str, call: KeptCall, run: int) -> None:
        row = (verdict, call.stage and printable(call.stage), call.position, json.dumps(asdict(call.failure)))
        place = (call.part, *(call.line or (None, None)))
        number = self._db.execute(
            "INSERT INTO kept_calls (verdict, stage, position, failure, at, fate, is_earlier, run, part, file, line) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*row, call.at, call.fate, call.is_earlier, run if call.is_only_here else None, *map(_encoded, place)),
        ).lastrowid
        self._db.executemany(
            "INSERT INTO kept_parts (call, item, part, origin, data) VALUES (?, ?, ?, ?, ?)",
            (
                (number, place, part, item.origin, data)
                for place, item in enumerate(call.items)
                for part, data in enumerate(item.parts)
            ),
        )
        rows = ((number, *map(_encoded, file)) for file in call.files)
        self._db.executemany("INSERT INTO kept_files VALUES (?, ?, ?, ?, ?, ?)", rows)

    def remove(self, ids: Iterable[int], run: int) -> None:
        """A failure stays for as long as the report of `run` needs it."""
        for number in ids:
            self._db.execute("DELETE FROM kept_calls WHERE id = ? AND run IS NOT ?", [number, run])
            self._db.execute("UPDATE kept_calls SET verdict = 'gone' WHERE id = ?", [number])
            for table in ("kept_parts", "kept_files"):
                self._db.execute(f"DELETE FROM {table} WHERE call = ?", [number])

    def remove_redone(self, ids: Sequence[int], run: int) -> list[Move]:
        """Returns the moves of the files of which nothing is skipped any more."""
        query = "SELECT place, done_place FROM kept_files WHERE call = ? AND done_place IS NOT NULL"
        places = dict(row for number in ids for row in self._db.execute(query, [number]))
        self.remove(ids, run)
        return [
            Move(os.fsdecode(place), os.fsdecode(done_place), signature)
            for place, done_place in places.items()
            if not self._db.execute("SELECT 1 FROM kept_files WHERE place = ?", [place]).fetchone()
            if (signature := signature_of(place))
        ]


def from_json(kind: Any, data: dict[str, Any]) -> Any:
    """A report's keys may be added to without a new format. Earlier releases stored its texts unmasked."""
    data = data | {key: hide(data[key]) for key in ("message", "traceback", "item", "stack") if data.get(key)}
    data |= {key: hide("\n".join(data[key])).split("\n") for key in ("log_tail", "error_lines") if data.get(key)}
    return kind(**{each.name: data[each.name] for each in fields(kind) if each.name in data})


def _encoded(value: object) -> object:
    return os.fsencode(value) if isinstance(value, str) else value


def _decoded(value: object) -> Any:
    return os.fsdecode(value) if isinstance(value, bytes) else value
