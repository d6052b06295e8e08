"""The stage and the sink of spool.toml."""

import csv
import hashlib
import io
import sqlite3
from pathlib import Path

Reading = tuple[str, float]


def convert(path: str) -> tuple[str, list[Reading]]:
    """A name may be used again, so a file is known by its contents too."""
    data = Path(path).read_bytes()
    rows = csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline=""))
    return f"{path} {hashlib.sha256(data).hexdigest()}", [(row["sensor"], float(row["celsius"])) for row in rows]


class Database:
    """After a crash a sink may be called again with the same file, so each call replaces that file's rows."""

    def __init__(self, path: str) -> None:
        self.connection = sqlite3.connect(path)
        self.connection.execute(
            "CREATE TABLE IF NOT EXISTS readings"
            " (file TEXT, row INTEGER, sensor TEXT, celsius REAL, PRIMARY KEY (file, row))"
        )

    def __call__(self, converted: tuple[str, list[Reading]]) -> None:
        file, readings = converted
        with self.connection:  # committed before we return, which is when the supervisor counts it as done
            self.connection.execute("DELETE FROM readings WHERE file = ?", [file])
            self.connection.executemany(
                "INSERT INTO readings VALUES (?, ?, ?, ?)",
                [(file, row, sensor, celsius) for row, (sensor, celsius) in enumerate(readings, 1)],
            )

    def flush(self) -> None:
        """It holds no rows: each call has committed its own."""

    def close(self) -> None:
        self.connection.close()
