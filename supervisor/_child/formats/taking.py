"""The `files` source: which of the files that match are new, and telling the supervisor of each."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing

from supervisor._child.formats.listing import LEFT_OUT, Listing
from supervisor._child.formats.reading import tell, warn
from supervisor._child.formats.resuming import Counted
from supervisor._wire import notes
from supervisor._wire.notes import Signature

_DATABASE_PATIENCE = 60.0
_MOST_WARNINGS = 100  # in one look


class TakenFiles:
    """They are read here because there may be millions, and the supervisor's memory must not grow with them."""

    def __init__(self, database: str | None, *, retake_changed: bool) -> None:
        self.signatures: dict[str, Signature | None] = {} if database is None else _committed_files(database)
        self._retake_changed = retake_changed
        self._warned: dict[str, str] = {}
        self._warnings: dict[str, str] = {}

    def find_new(self, listing: Listing, paths: Iterable[str]) -> list[str]:
        new = sorted(path for path in paths if path not in self.signatures or self._is_new_again(path, listing))
        self._warnings |= dict.fromkeys(listing.left_out, LEFT_OUT)
        self._warnings |= {path: f"cannot be read yet: {why}" for path, why in listing.unreadable.items()}
        news = [path for path, text in self._warnings.items() if self._warned.get(path) != text]
        for path in news[:_MOST_WARNINGS]:
            warn(f"{path} {self._warnings[path]}")
        if len(news) > _MOST_WARNINGS:
            warn(f"{len(news) - _MOST_WARNINGS:,} more paths are not taken, for such reasons")
        self._warned, self._warnings = self._warnings, {}
        return new

    def _is_new_again(self, path: str, listing: Listing) -> bool:
        taken, now = self.signatures[path], listing.signature_of(path)
        if now is None or now == taken:
            return False
        if taken is None:  # format 1 stored the path alone
            self.signatures[path] = now
            tell(notes.FILE, 0, path, now)
            return False
        if self._retake_changed or taken[0] == 0:
            return self._retake_changed or now[0] > 0
        self._warnings[path] = "has changed since it was taken, and is not taken again; see retake_changed"
        return False


def files(pattern: str, position: int | None = None, database: str | None = None, retake: bool = True) -> Iterable[str]:
    """With a `position`, the supervisor is told which file each item is."""
    paths = (listing := Listing(pattern)).all_sorted()
    paths = TakenFiles(database, retake_changed=retake).find_new(listing, paths)
    return paths if position is None else Counted(_announced(listing, paths, position), len(paths))


def _announced(listing: Listing, paths: list[str], position: int) -> Iterator[str]:
    for after, path in enumerate(paths, position + 1):
        tell(notes.FILE, after, path, listing.signature_of(path) or (0, 0))
        yield path


def _committed_files(database: str) -> dict[str, Signature | None]:
    import sqlite3

    query = "SELECT path, NULL, NULL FROM files UNION ALL SELECT path, size, modified FROM signed_files"
    with closing(sqlite3.connect(database, timeout=_DATABASE_PATIENCE)) as connection:
        return {os.fsdecode(path): None if size is None else (size, at) for path, size, at in connection.execute(query)}
