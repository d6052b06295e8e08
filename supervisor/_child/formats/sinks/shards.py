"""A sink's numbered files: their names, and those that are whole."""

import os
import re
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from supervisor._child.formats.sinks.output_file import File, changed

NUMBER = "{n}"
# A Parquet shard that is written again with a wider schema keeps its seal in its metadata, under this key.
FIRST_SEAL = "supervisor.first_seal"

_TAIL_BYTES = 4096
_STORED_SEAL = re.compile(re.escape(FIRST_SEAL.encode()) + rb"..(\d+) (\d+);", re.DOTALL)


class ShardNames:
    """A shard is a hidden draft until it is whole."""

    def __init__(self, path: str) -> None:
        self._folder, self._name = os.path.split(path)
        self.spare = os.path.join(self._folder, f".{self._name}.part")

    def final(self, number: int) -> str:
        return os.path.join(self._folder, self._name.replace(NUMBER, f"{number:05}"))

    def draft(self, number: int) -> str:
        return os.path.join(self._folder, f".{os.path.basename(self.final(number))}.part")

    def find(self, *, drafts: bool = False) -> list[int]:
        """The numbers of those that exist."""
        before, _, after = map(re.escape, (f".{self._name}.part" if drafts else self._name).partition(NUMBER))
        with suppress(FileNotFoundError):
            matches = map(
                re.compile(rf"{before}(\d{{5}}|[1-9]\d{{5,}}){after}").fullmatch, os.listdir(self._folder or ".")
            )
            return sorted(int(each[1]) for each in matches if each)
        return []

    def finish(self, number: int) -> None:
        try:
            os.rename(self.draft(number), self.final(number))
        except FileNotFoundError:
            if not os.path.exists(self.final(number)):  # else the sink and the supervisor have both seen to it
                raise

    def open(self, number: int) -> BinaryIO:
        """Whether or not it has its name yet."""
        try:
            return open(self.draft(number), "rb")
        except FileNotFoundError:
            return open(self.final(number), "rb")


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
        """With the same rows. The supervisor may be giving it its name at any moment."""
        draft = self._names.draft(number)
        file = File(self._names.spare, 0, None)
        with suppress(OSError):  # not every file system has permissions
            os.chmod(file.name, stat.S_IMODE(os.fstat(old.fileno()).st_mode))
        yield file
        file.close(syncs=True)
        if not (os.path.exists(draft) or os.path.exists(self._names.final(number))):  # it has been taken away meanwhile
            os.unlink(file.name)
            return
        self._sizes[number] = file.size
        os.rename(self._names.spare, draft)
        if os.path.exists(self._names.final(number)):
            self._names.finish(number)

    def check(self) -> None:
        for number, size in self._sizes.items():
            with suppress(FileNotFoundError):
                if os.stat(name := self._names.final(number)).st_size != size:
                    raise changed(name)


def checksum_of_tail(descriptor: int, size: int) -> int | None:
    """Of the last bytes before `size`. None if the file is shorter."""
    wanted = min(size, _TAIL_BYTES)
    tail = os.pread(descriptor, wanted, size - wanted)
    return zlib.crc32(tail) if len(tail) == wanted else None


def seal_of(shard: BinaryIO) -> tuple[int, int]:
    """What a whole shard is known again by: its size and the checksum of its tail, as it was first written."""
    size = os.fstat(descriptor := shard.fileno()).st_size
    end = os.pread(descriptor, 8, max(size - 8, 0))
    is_parquet, footer_size = end[4:] == b"PAR1", min(int.from_bytes(end[:4], "little") + 8, size)
    if is_parquet and (stored := _STORED_SEAL.search(os.pread(descriptor, footer_size, size - footer_size))):
        return int(stored[1]), int(stored[2])
    return size, checksum_of_tail(descriptor, size) or 0
