"""How far a source of rows has got in each of its files, in the state."""

import os
import sqlite3
from collections.abc import Iterable

from supervisor._wire.notes import FileProgress


class ReadFiles:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def write(self, progress: Iterable[FileProgress]) -> None:
        """Within the caller's transaction."""
        for file in progress:
            name = os.fsencode(file.name)
            if file.earlier_name is not None:
                self._db.execute("DELETE FROM read_files WHERE name = ?", [earlier := os.fsencode(file.earlier_name)])
                self._db.execute("UPDATE kept_calls SET file = ? WHERE file = ?", [name, earlier])
            row = (name, file.lines, file.checksum, file.first_line, file.version)
            self._db.execute("REPLACE INTO read_files VALUES (?, ?, ?, ?, ?)", row)

    def go_back(self) -> None:
        """What was skipped after a file's committed part is about to be read again."""
        with self._db as db:
            db.execute(
                "DELETE FROM kept_calls WHERE line > coalesce((SELECT lines FROM read_files WHERE name = file), 0)"
            )
