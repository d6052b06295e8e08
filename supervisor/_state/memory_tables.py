"""A job's totals and what its stages remember, in the state."""

import pickle
import sqlite3
from collections.abc import Mapping
from typing import Any

from supervisor._core.report import Totals
from supervisor._core.text import printable
from supervisor._state.records import Memories


class MemoryTables:
    """What writes does so within the caller's transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._written: Mapping[tuple[str, int], bytes] = {}

    def totals(self) -> Totals:
        return Totals({(kind, stage, name): n for kind, stage, name, n in self._db.execute("SELECT * FROM totals")})

    def set_totals(self, totals: Totals) -> None:
        rows = ((*map(printable, key), total) for key, total in totals.items())
        self._db.executemany("REPLACE INTO totals VALUES (?, ?, ?, ?)", rows)

    def read(self) -> Memories:
        rows = self._db.execute("SELECT stage, worker, shape, state FROM memories").fetchall()
        self._written = {(stage, worker): state for stage, worker, _, state in rows}
        leftovers: Mapping[str, Any] = next(
            (pickle.loads(data) for (data,) in self._db.execute("SELECT data FROM leftovers")), {}
        )
        return Memories(self._written, {stage: shape for stage, _, shape, _ in rows}, leftovers)

    def write(self, memories: Memories) -> None:
        gone = self._written.keys() - memories.states.keys()
        self._db.executemany("DELETE FROM memories WHERE stage = ? AND worker = ?", gone)
        for (stage, worker), state in memories.states.items():
            if state != self._written.get((stage, worker)):
                row = stage, worker, memories.shapes[stage], state
                self._db.execute("REPLACE INTO memories VALUES (?, ?, ?, ?)", row)
        self._db.execute("REPLACE INTO leftovers VALUES (1, ?)", [pickle.dumps(memories.leftovers)])
        self._written = memories.states

    def clear(self) -> None:
        for table in ("totals", "memories", "leftovers"):
            self._db.execute(f"DELETE FROM {table}")
        self._written = {}
