"""Opening the state database, and its format.

Every later release must open what this one stored. So tables and columns may be added, by a new step at the end of
`_STEPS`, and no step that was released may change.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from supervisor._state.records import StateError, UnusableState

_APPLICATION_ID = int.from_bytes(b"wsup")
_PATIENCE = 30.0

_STEPS = (
    """
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        name TEXT NOT NULL,
        host TEXT NOT NULL,
        pid INTEGER NOT NULL,
        started_at TEXT NOT NULL,
        ended_at TEXT,
        outcome TEXT,                       -- null while it lasts
        results INTEGER NOT NULL DEFAULT 0,
        skipped INTEGER NOT NULL DEFAULT 0,
        errors TEXT NOT NULL DEFAULT '[]',  -- JSON: one line for each distinct error
        report TEXT                         -- JSON, as --report writes it; only of the last run that failed
    );
    CREATE TABLE progress (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        identity TEXT,
        position INTEGER NOT NULL,
        source_lines INTEGER NOT NULL,
        source_checksum INTEGER NOT NULL,   -- CRC-32 of those lines in UTF-8, each with a newline
        sink_size INTEGER NOT NULL,
        sink_checksum INTEGER NOT NULL,     -- CRC-32 of the 4096 bytes before sink_size
        checksum INTEGER NOT NULL           -- CRC-32 of the six above, joined by spaces
    );
    CREATE TABLE files (path BLOB PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE kept_calls (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        verdict TEXT NOT NULL,              -- 'skipped' or 'failed'
        stage TEXT,                         -- null for a malformed line
        position INTEGER NOT NULL,
        failure TEXT NOT NULL               -- JSON, as in a report
    );
    CREATE TABLE kept_parts (
        call INTEGER NOT NULL REFERENCES kept_calls ON DELETE CASCADE,
        item INTEGER NOT NULL,              -- within the call's batch
        part INTEGER NOT NULL,              -- 0 is a pickle, and the others are its out-of-band buffers
        origin INTEGER NOT NULL,            -- the source's index, or its complement for a generator's later results
        data BLOB NOT NULL,
        PRIMARY KEY (call, item, part)
    );
    """,
    """
    CREATE TABLE signed_files (             -- as `files`, which now has only the paths of format 1
        path BLOB PRIMARY KEY,
        size INTEGER NOT NULL,
        modified INTEGER NOT NULL           -- nanoseconds
    ) WITHOUT ROWID;
    CREATE TABLE moves (                    -- committed, and perhaps not yet made
        origin BLOB NOT NULL,
        target BLOB NOT NULL,
        size INTEGER NOT NULL,
        modified INTEGER NOT NULL,
        position INTEGER                    -- of its item, if that was skipped
    );
    ALTER TABLE kept_calls ADD COLUMN at TEXT;
    ALTER TABLE kept_calls ADD COLUMN fate TEXT;      -- in the source: 'acknowledged', 'rejected', 'moved' or null
    ALTER TABLE kept_calls ADD COLUMN is_earlier INTEGER NOT NULL DEFAULT 0;  -- its position is not of today's count
    ALTER TABLE kept_calls ADD COLUMN run INTEGER;    -- whose report needs it; until then, the verdict may be 'gone'
    CREATE INDEX kept_calls_in_order ON kept_calls (verdict, position);
    CREATE TABLE kept_files (               -- those that a kept call comes from, if the source moves files
        call INTEGER NOT NULL REFERENCES kept_calls ON DELETE CASCADE,
        position INTEGER NOT NULL,
        path BLOB NOT NULL,                 -- as an item spells it
        place BLOB NOT NULL,                -- where it is
        done_place BLOB,                    -- where it goes once it is redone
        has_moved INTEGER NOT NULL,
        PRIMARY KEY (call, position)
    );
    CREATE INDEX kept_files_by_place ON kept_files (place);
    """,
    """
    ALTER TABLE progress ADD COLUMN sink_rows INTEGER;  -- in the open shard
    UPDATE progress SET sink_rows = sink_size % (1 << 40) != 0;
    CREATE TABLE job (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        settings TEXT,                      -- JSON: by table and key, each call and a digest of each argument
        is_replacing INTEGER NOT NULL,      -- the sink writes beside an earlier output
        acknowledges INTEGER NOT NULL,
        finished_at INTEGER,                -- the position at which a run last completed
        code TEXT NOT NULL                  -- JSON: the CRC-32 of each of the user's modules in that run
    );
    INSERT INTO job VALUES (1, NULL, 0, 0, NULL, '{}');
    CREATE TABLE landmarks (                -- of a call source, whose progress.source_lines counts items
        count INTEGER PRIMARY KEY,
        checksum INTEGER NOT NULL           -- of so many items
    );
    CREATE TABLE shards (                   -- committed
        number INTEGER PRIMARY KEY,
        size INTEGER NOT NULL,
        checksum INTEGER NOT NULL           -- as progress.sink_checksum
    );
    CREATE TABLE owed_alerts (
        event TEXT PRIMARY KEY,
        count INTEGER NOT NULL,
        failures TEXT NOT NULL              -- JSON, as in a report
    ) WITHOUT ROWID;
    """,
)
FORMAT_VERSION = len(_STEPS)


class NewerFormat(UnusableState):
    pass


class Damaged(UnusableState):
    def __init__(self, path: Path, how: object) -> None:
        super().__init__(f"the state in {path} is damaged ({how}); restore it, or start over with `run --fresh`")


def connect(path: Path) -> sqlite3.Connection:
    """With SQLite's default journal, as a write-ahead log does not work on the network folders that homes often are."""
    connection = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=_PATIENCE)
    try:
        if connection.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise Damaged(path, "it is empty, or another program's")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise NewerFormat(
                f"the state in {path} has format {version}, and this release knows only {FORMAT_VERSION}; "
                "upgrade worker-supervisor, or use another --state-dir"
            )
        _upgrade(connection, version)
        connection.execute("PRAGMA foreign_keys = ON")
    except BaseException:
        connection.close()
        raise
    return connection


def create(path: Path) -> None:
    """It gets its name only when whole, so an empty file by that name is damage and not a beginning."""
    draft = path.with_suffix(".new")
    with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        with closing(sqlite3.connect(draft)) as connection:
            connection.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA auto_vacuum = FULL;"
                f"PRAGMA application_id = {_APPLICATION_ID}; {''.join(_STEPS)} PRAGMA user_version = {FORMAT_VERSION};"
            )
        os.fsync(file.fileno())
    Path(f"{path}-journal").unlink(missing_ok=True)  # an earlier database's would be played back into this one
    draft.replace(path)


def _upgrade(connection: sqlite3.Connection, version: int) -> None:
    for number, step in enumerate(_STEPS[version:], version + 1):
        try:
            connection.executescript(f"BEGIN IMMEDIATE; {step} PRAGMA user_version = {number}; COMMIT;")
        except sqlite3.OperationalError:
            connection.rollback()
            if connection.execute("PRAGMA user_version").fetchone()[0] < number:  # else another command was quicker
                raise


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turns whatever goes wrong with the database into a StateError."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        is_damage = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")  # the last: a table is missing
        if getattr(error, "sqlite_errorname", "").startswith(is_damage):
            raise Damaged(path, error) from None
        raise StateError(f"cannot use the state in {path}: {error}") from None
    except OSError as error:
        raise StateError(f"cannot use {error.filename or path}: {error.strerror or error}") from None
