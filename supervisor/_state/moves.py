"""Moving a spool's files. A move is noted with the commit of its item, so one that a kill cuts off is made later."""

import errno
import filecmp
import os
import shutil
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from itertools import count

from supervisor._state.records import Move, StateError
from supervisor._wire.notes import signature_of

_LONGEST_NAME = 255


def note_moves(db: sqlite3.Connection, moves: Iterable[Move]) -> None:
    """Within the caller's transaction."""
    chosen: set[str] = set()
    for origin, target, signature, position in moves:
        chosen.add(target := _free_name(target, chosen))
        row = (os.fsencode(origin), os.fsencode(target), *signature, position)
        db.execute("INSERT INTO moves VALUES (?, ?, ?, ?, ?)", row)


def make_moves(db: sqlite3.Connection) -> None:
    rows = db.execute("SELECT origin, target, size, modified, position FROM moves ORDER BY rowid").fetchall()
    made = []
    for origin, target, size, modified, position in rows:
        move = Move(os.fsdecode(origin), os.fsdecode(target), (size, modified), position)
        try:
            if place := _make(move):
                made.append(move._replace(target=place))
        except OSError as error:
            raise StateError(f"cannot move {move.origin} to {move.target}: {error.strerror or error}") from None
    for folder in {os.path.dirname(path) for move in made for path in move[:2]}:
        with suppress(OSError):  # not every file system can
            sync(folder)
    if rows:
        with db:
            db.executemany(
                "UPDATE kept_files SET place = ?, has_moved = 1 WHERE place = ? AND position = ?",
                ((os.fsencode(each.target), os.fsencode(each.origin), each.position) for each in made),
            )
            db.execute("DELETE FROM moves")


def _make(move: Move) -> str | None:
    """Where the file now is. None if it has gone, or has become another, which will be taken in its turn."""
    origin, target, signature, _ = move
    if signature_of(origin) != signature:
        return target if os.path.lexists(target) else None
    if os.path.isfile(target) and filecmp.cmp(origin, target, shallow=False):  # a copy that a kill came after
        os.unlink(origin)
        return target
    target = _free_name(target, set())
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.rename(origin, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _copy(origin, target)
        if signature_of(origin) == signature:
            os.unlink(origin)
        return target
    if signature_of(target) not in (signature, None):  # it was replaced as we looked
        os.rename(target, _free_name(origin, set()))
        return None
    return target


def _copy(origin: str, target: str) -> None:
    draft = os.path.join(os.path.dirname(target), ".moving")
    shutil.copy2(origin, draft)
    sync(draft)
    os.rename(draft, target)
    sync(os.path.dirname(target))


def sync(path: str | os.PathLike[str]) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _free_name(path: str, chosen: set[str]) -> str:
    """Such as a.2.csv. Doubling and halving find it quickly, though a name may be used every minute for years."""

    def is_free(number: int) -> bool:
        return (name := _numbered(path, number)) not in chosen and not os.path.lexists(name)

    free = next(number for power in count() if is_free(number := 2**power - 1))
    taken = free // 2
    while free - taken > 1:
        middle = (taken + free) // 2
        taken, free = (taken, middle) if is_free(middle) else (middle, free)
    return _numbered(path, free)


def _numbered(path: str, number: int) -> str:
    if not number:
        return path
    folder, name = os.path.split(os.fsencode(path))
    stem, dot, suffix = name[1:].partition(b".")
    end = b".%d%s%s" % (number, dot, suffix)
    return os.fsdecode(
        os.path.join(folder, ((name[:1] + stem)[: max(_LONGEST_NAME - len(end), 1)] + end)[:_LONGEST_NAME])
    )
