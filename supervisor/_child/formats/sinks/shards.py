"""A sink's numbered files: their names, and those that are whole."""

import os
import re
import stat
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from supervisor._child.formats.sinks.output_file import File, changed
from supervisor._child.formats.storage import storage_of
from supervisor._wire.notes import Signature

NUMBER, PART = "{n}", "{part}"
# A Parquet shard that is written again with a wider schema keeps its seal in its metadata, under this key.
FIRST_SEAL = "supervisor.first_seal"

_TAIL_BYTES = 4096
_STORED_SEAL = re.compile(re.escape(FIRST_SEAL.encode()) + rb"..(\d+) (\d+);", re.DOTALL)


class ShardNames:
    """A shard is a hidden draft until it is whole."""

    def __init__(self, path: str) -> None:
        self._folder, self._name = os.path.split(path)
        self._final_folder = self._folder
        self.spare = os.path.join(self._folder, f".{self._name}.part")

    def final(self, number: int) -> str:
        return os.path.join(self._final_folder, self._name.replace(NUMBER, f"{number:05}"))

    def draft(self, number: int) -> str:
        return os.path.join(self._folder, f".{os.path.basename(self.final(number))}.part")

    def find(self, *, drafts: bool = False) -> list[int]:
        """The numbers of those that exist."""
        if drafts:
            return sorted(_numbered(f".{self._name}.part", _names_in(self._folder)))
        return sorted(_numbered(self._name, self._names_of_finals()))

    def signatures(self) -> dict[int, Signature]:
        """Of those that have their names."""
        found = storage_of(self._final_folder).files_in(self._final_folder)
        return {number: found[name] for number, name in _numbered(self._name, found).items()}

    def finish(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._finish(number)

    def replace(self, number: int) -> bool:
        """By the spare file, unless it has been taken away. The supervisor may be giving it its name at any moment."""
        if not (os.path.exists(self.draft(number)) or self._has_name(number)):
            os.unlink(self.spare)
            return False
        os.rename(self.spare, self.draft(number))
        if self._has_name(number):
            self._finish(number)
        return True

    def keep_pace(self) -> None:
        """Wait while shards are being finished, or whole drafts could fill the disk."""

    def open(self, number: int) -> BinaryIO:
        """Whether or not it has its name yet."""
        try:
            return open(self.draft(number), "rb")
        except FileNotFoundError:
            return open(self.final(number), "rb")

    def _finish(self, number: int) -> None:
        try:
            os.rename(self.draft(number), self.final(number))
        except FileNotFoundError:
            if not self._has_name(number):  # else the sink and the supervisor have both seen to it
                raise

    def _has_name(self, number: int) -> bool:
        return storage_of(self._final_folder).signature(self.final(number)) is not None

    def _names_of_finals(self) -> Iterable[str]:
        return _names_in(self._folder)


def _names_in(folder: str) -> list[str]:
    with suppress(FileNotFoundError):
        return os.listdir(folder or ".")
    return []


def _numbered(pattern: str, names: Iterable[str]) -> dict[int, str]:
    before, _, after = map(re.escape, pattern.partition(NUMBER))
    matches = map(re.compile(rf"{before}(\d{{5}}|[1-9]\d{{5,}}){after}").fullmatch, names)
    return {int(each[1]): each[0] for each in matches if each}


class WholeShards:
    """Those before the one that is being written. Whoever reads the output may take them away."""

    def __init__(self, names: ShardNames, count: int) -> None:
        self.count = count
        self._names = names
        self._sizes: dict[int, int] = {}  # of those that this run has written

    def add(self, size: int) -> None:
        self._sizes[self.count] = size
        self.count += 1

    def __iter__(self) -> Iterator[tuple[int, BinaryIO]]:
        numbers = {*self._names.find(drafts=True), *self._names.find()}
        for number in sorted(each for each in numbers if each < self.count):
            try:
                file = self._names.open(number)
            except FileNotFoundError:
                continue
            with file:
                yield number, file

    @contextmanager
    def replacing(self, number: int, old: BinaryIO) -> Iterator[File]:
        """With the same rows."""
        file = File(self._names.spare, 0, None)
        with suppress(OSError):  # not every file system has permissions
            os.chmod(file.name, stat.S_IMODE(os.fstat(old.fileno()).st_mode))
        yield file
        file.close(syncs=True)
        if self._names.replace(number):
            self._sizes[number] = file.size

    def check(self) -> None:
        """Those on the disk. To list a store could take longer than a process has for closing."""
        for number, size in self._sizes.items():
            with suppress(FileNotFoundError):
                if os.stat(name := self._names.final(number)).st_size != size:
                    raise changed(name)


def checksum_of_tail(file: BinaryIO, size: int) -> int | None:
    """Of the last bytes before `size`. None if the file is shorter."""
    wanted = min(size, _TAIL_BYTES)
    tail = _read_at(file, size - wanted, wanted)
    return zlib.crc32(tail) if len(tail) == wanted else None


def seal_of(shard: BinaryIO) -> tuple[int, int]:
    """What a whole shard is known again by: its size and the checksum of its tail, as it was first written."""
    size = shard.seek(0, os.SEEK_END)
    end = _read_at(shard, max(size - 8, 0), 8)
    is_parquet, footer_size = end[4:] == b"PAR1", min(int.from_bytes(end[:4], "little") + 8, size)
    if is_parquet and (stored := _STORED_SEAL.search(_read_at(shard, size - footer_size, footer_size))):
        return int(stored[1]), int(stored[2])
    return size, checksum_of_tail(shard, size) or 0


def _read_at(file: BinaryIO, offset: int, count: int) -> bytes:
    file.seek(offset)
    return file.read(count)
