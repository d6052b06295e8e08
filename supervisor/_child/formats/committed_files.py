"""How far earlier runs have got in each file of a source of rows."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from itertools import islice

from supervisor._child.formats.storage import is_address
from supervisor._child.formats.storage.remote_file import number_for
from supervisor._wire import notes
from supervisor._wire.notes import FileProgress, Signature

_DATABASE_PATIENCE = 60.0
_COARSEST_TIME = 2 * 10**9  # of a file system, in nanoseconds


def progress_in(database: str) -> list[FileProgress]:
    import sqlite3

    with closing(sqlite3.connect(database, timeout=_DATABASE_PATIENCE)) as connection:
        rows = connection.execute("SELECT name, lines, checksum, first_line, version FROM read_files")
        return [FileProgress(os.fsdecode(name), *rest) for name, *rest in rows]


def version_of(path: str, signature: Signature | None, settings: str) -> int | None:
    """While it stays, the file gives the same rows. None if that cannot be promised."""
    if is_address(path):
        return signature and number_for((signature, settings))
    with suppress(OSError):
        status = os.stat(path)
        if status.st_size and time.time_ns() - status.st_ctime_ns > _COARSEST_TIME:  # else a change might not move it
            return number_for((status.st_size, status.st_ctime_ns, status.st_mtime_ns, settings))
    return None


def checksum_of_first(lines: Iterable[str]) -> int | None:
    """Of the first that is not blank."""
    return next((notes.checksum(notes.text_of([line]), 0) for line in lines if line.strip()), None)


class GoneFiles:
    """One may turn up under another name, as when it is compressed or its folder is moved."""

    def __init__(self, files: Iterable[FileProgress]) -> None:
        self._by_content: dict[tuple[int, int], list[FileProgress]] = {}
        self._longest: dict[int | None, int] = {}  # by the first line
        for file in (each for each in files if each.lines):
            self._by_content.setdefault((file.lines, file.checksum), []).append(file)
            self._longest[file.first_line] = max(file.lines, self._longest.get(file.first_line, 0))

    def __bool__(self) -> bool:
        return bool(self._by_content)

    def take_one_that_begins(self, lines: Iterator[str]) -> FileProgress | None:
        """The longest whose whole committed part these lines begin with."""
        found, checksum, longest = None, 0, None
        for count, line in enumerate(lines, 1):
            if longest is None and line.strip():
                longest = self._longest.get(checksum_of_first([line]), 0)
            checksum = notes.checksum(notes.text_of([line]), checksum)
            found = (count, checksum) if (count, checksum) in self._by_content else found
            if longest is not None and count >= longest:
                break
        if found is None:
            return None
        file = self._by_content[found].pop()
        if not self._by_content[found]:
            del self._by_content[found]
        return file


def split_by_file(
    count: int, expected: int, lines_of: Mapping[str, Callable[[], Iterator[str]]], older_form: Callable[[str], str]
) -> list[FileProgress] | None:
    """States up to format 2 count the lines of all files as one text. None if that is no longer the same."""
    files, checksum = [], 0
    for name, lines in lines_of.items():
        file, own = FileProgress(name), 0
        for number, line in enumerate(islice(lines(), count), 1):
            count -= 1
            checksum = notes.checksum(notes.text_of([older_form(line)]), checksum)
            own = notes.checksum(notes.text_of([line]), own)
            if line.strip():
                file = FileProgress(name, number, own, file.first_line if file.lines else checksum_of_first([line]))
        files.append(file)
        if not count:
            return files if checksum == expected else None
    return None
