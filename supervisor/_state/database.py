"""Opening the state database, and bringing it to the present format."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from supervisor._child.formats.storage import StoreError
from supervisor._core.migrations import STATE_STEPS
from supervisor._state.records import StateError, UnusableState

_APPLICATION_ID = int.from_bytes(b"wsup")
_PATIENCE = 30.0
FORMAT_VERSION = len(STATE_STEPS)


class NewerFormat(UnusableState):
    pass


class Damaged(UnusableState):
    def __init__(self, path: Path, how: object) -> None:
        super().__init__(f"the state in {path} is damaged ({how}); restore it, or start over with --fresh")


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
                f"PRAGMA application_id = {_APPLICATION_ID}; {''.join(STATE_STEPS)}"
                f"PRAGMA user_version = {FORMAT_VERSION};"
            )
        os.fsync(file.fileno())
    Path(f"{path}-journal").unlink(missing_ok=True)  # an earlier database's would be played back into this one
    draft.replace(path)


def _upgrade(connection: sqlite3.Connection, version: int) -> None:
    for number, step in enumerate(STATE_STEPS[version:], version + 1):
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
    except StoreError as error:
        raise StateError(str(error)) from None
    except OSError as error:
        raise StateError(f"cannot use {error.filename or path}: {error.strerror or error}") from None
