"""What a file's source tells the supervisor beside its items. A note is sent before any item that it is about."""

import os
import zlib
from collections.abc import Sequence
from typing import NamedTuple

LINES = 1  # index of the first item, the file's progress before these lines, their text
MALFORMED = 2  # index of the next item, line number, the line, what is wrong with it, what to show of it, its file,
# and whether it stands for the rest of that
FILE = 3  # the position from which it counts as committed, its path, its signature
VANISHED = 4  # paths that were items and are gone
PLACES = 7  # index of the first item, its file, "line" or "row", the first's number or else each one's
READ = 8  # the position from which they count as committed, and the progress of some files
PLAN = 20  # of a job in parts: the fields of its `Plan`
MISSING = 21  # the number of the last record, how many parts are not done, and the job's totals and skips

# The other way, to a source that watches.
MOVED = 5  # paths with their signatures, whose names are free again
NEW_FOLDER = 6  # a reload has led here, and the old one may be removed

Places = tuple[int, str, str, int | list[int]]  # the fields of PLACES
Signature = tuple[int, int]  # a file's size, and its time in nanoseconds or a number for its version in a store


class FileProgress(NamedTuple):
    """The first lines of one file."""

    name: str
    lines: int = 0
    checksum: int = 0
    first_line: int | None = None  # the checksum of the first that is not blank
    version: int | None = None  # of the file, if it has no more items and need not be read while that stays
    earlier_name: str | None = None

    def after(self, lines: Sequence[str]) -> "FileProgress":
        return self._replace(lines=self.lines + len(lines), checksum=checksum(text_of(lines), self.checksum))


def signature_of(path: str) -> Signature | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def without_secrets(path: str) -> str:
    """An address on the web may have a login before its host, and a signature in its query."""
    if not path.startswith(("https://", "http://")):
        return path
    scheme, _, host, *rest = path.partition("?")[0].split("/")
    return "/".join([scheme, "", host.rpartition("@")[2], *rest])


def place_of(path: str, unit: str, number: int) -> str:
    return f"{'standard input' if path == '-' else without_secrets(path)}, {unit} {number}"


def place_among(places: Sequence[Places], index: int) -> str | None:
    for first, path, unit, numbers in (each for each in reversed(places) if each[0] <= index):
        return place_of(path, unit, numbers + index - first if isinstance(numbers, int) else numbers[index - first])
    return None


def text_of(lines: Sequence[str]) -> bytes:
    """What the checksum is taken of. Stored checksums depend on this, so it can never change."""
    return "\n".join([*lines, ""]).encode(errors="surrogatepass")


def checksum(text: bytes, before: int) -> int:
    return zlib.crc32(text, before)
