"""A file sink: its one file or its shards. A format only says what goes into them."""

import fcntl
import os
import re
import select
import stat
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import Any, Protocol

from supervisor._child.formats.compression import Codec
from supervisor._core.limits import MIB
from supervisor._wire import items

CLOSED_PIPE = -1
SHARD_SIZES = 1 << 40  # a sharded sink's size is its shard's number times this, plus the size of that shard
NUMBER = "{n}"

_LOCK_PATIENCE = 10.0


class File:
    """`target` is a path or an open descriptor. Of the file at a path, the first `keep` bytes stay."""

    closed = False  # pyarrow asks

    def __init__(self, target: str | int, keep: int, codec: Codec | None) -> None:
        self.size = 0
        self.name = "standard output" if isinstance(target, int) else target
        self._compress = codec.compress if codec else bytes
        self._written: _Written | None = None
        if isinstance(target, int):
            self._descriptor = target
        else:
            os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
            self._descriptor = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            if stat.S_ISREG(os.fstat(self._descriptor).st_mode):
                _wait_to_be_alone(self._descriptor, target)
                if os.fstat(self._descriptor).st_size < keep:
                    raise _changed(target)
                os.ftruncate(self._descriptor, keep)
                self.size, self._written = keep, _Written(target, self._descriptor, keep)
        self.is_terminal = os.isatty(self._descriptor)

    def write(self, data: bytes) -> None:
        """Compressed, it is a frame of its own, so the file can be cut back to any write."""
        frame = self._compress(data)
        if self._written is not None:
            self._written.check()
        self._write_all(frame)
        self.size += len(frame)
        if self._written is not None:
            self._written.add(frame)

    def _write_all(self, frame: bytes) -> None:
        unwritten = memoryview(frame)
        while unwritten:
            try:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
            except BlockingIOError:
                self._wait_for_room()
            except OSError as error:
                raise OSError(error.errno, error.strerror, self.name) from None

    def close(self, *, syncs: bool = False) -> None:
        if not self.size:
            self.write(b"")  # an archive of nothing is not nothing
        if self._written is not None and not self._written.has_failed:
            self._written.check(is_last=True)
        if syncs:
            os.fdatasync(self._descriptor)
        os.close(self._descriptor)

    def _wait_for_room(self) -> None:
        # Whoever shares an inherited descriptor may have made it non-blocking, and relies on that.
        poller = select.poll()
        poller.register(self._descriptor, select.POLLOUT)
        poller.poll()


class _Written:
    """What a run has written to a file, to notice another program that cuts, replaces or overwrites it."""

    def __init__(self, name: str, descriptor: int, start: int) -> None:
        self.has_failed = False  # or a write has, so that the file's size is not known
        self._name, self._path, self._descriptor = name, os.path.realpath(name), descriptor
        self._start = self._size = start
        self._checksum = 0
        self._status = os.fstat(descriptor)
        self._is_suspect = False
        self._read_again_at = 0

    def check(self, *, is_last: bool = False) -> None:
        """Follow with `add`."""
        self.has_failed = True
        try:
            now = os.stat(self._path)
        except FileNotFoundError:
            raise _changed(self._name, "removed") from None
        if not os.path.samestat(now, self._status) or now.st_size != self._size:
            raise _changed(self._name)
        # A network file system changes the time by itself, so it is read again only as often as its size doubles.
        self._is_suspect |= now.st_mtime_ns != self._status.st_mtime_ns
        if self._is_suspect and (is_last or self._size >= self._read_again_at):
            if self._checksum_on_disk() != self._checksum:
                raise _changed(self._name)
            self._is_suspect, self._read_again_at = False, 2 * self._size

    def add(self, data: bytes) -> None:
        self._size, self._checksum = self._size + len(data), zlib.crc32(data, self._checksum)
        self._status = os.fstat(self._descriptor)
        if self._status.st_size != self._size:
            raise _changed(self._name)
        self.has_failed = False

    def _checksum_on_disk(self) -> int:
        checksum = 0
        with open(self._path, "rb") as file:
            file.seek(self._start)
            while data := file.read(MIB):
                checksum = zlib.crc32(data, checksum)
        return checksum


def _changed(name: str, how: str = "changed") -> OSError:
    return OSError(f"{name} has been {how} by another program while the run was writing it")


class Format(Protocol):
    def go_on_from(self, path: str) -> None:
        """Keep to the columns of this file, which an earlier run has written."""

    def write(self, file: File, rows: list[bytes]) -> None: ...
    def end(self, file: File) -> None: ...


class ShardNames:
    """A shard is a hidden draft until it is whole."""

    def __init__(self, path: str) -> None:
        self._folder, self._name = os.path.split(path)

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
        os.rename(self.draft(number), self.final(number))


class Sink:
    """Each call returns the size of the output so far, or CLOSED_PIPE if nobody reads it any more."""

    def __init__(self, target: str | int, keep: int, codec: Codec | None, make_format: Callable[[], Format]) -> None:
        self._format, self._file = make_format(), File(target, keep, codec)
        if keep:
            self._format.go_on_from(self._file.name)

    def __call__(self, rows: list[bytes]) -> int:
        try:
            self._format.write(self._file, rows)
        except BrokenPipeError:
            return CLOSED_PIPE
        return self._file.size

    def close(self) -> None:
        with suppress(BrokenPipeError), closing(self._file):
            self._format.end(self._file)


class ShardedSink:
    """If it `is_committed`, the supervisor names a shard after the commit, so one that has its name never changes."""

    def __init__(
        self, target: str, keep: int, codec: Codec | None, make_format: Callable[[], Format], is_committed: bool
    ) -> None:
        self._format, self._names, self._codec, self._is_committed = (
            make_format(),
            ShardNames(target),
            codec,
            is_committed,
        )
        self._number, size = divmod(keep, SHARD_SIZES)
        self._sizes: dict[int, int] = {}  # of those that it has closed
        self._file = File(self._names.draft(self._number), size, codec) if size else None
        for number in self._names.find(drafts=True):
            if number < self._number:
                self._names.finish(number)
            elif number > self._number or not size:
                os.unlink(self._names.draft(number))
        for number in self._names.find():
            if number >= self._number:
                os.unlink(self._names.final(number))
        if os.path.exists(earlier := self._file.name if self._file else self._names.final(self._number - 1)):
            self._format.go_on_from(earlier)

    def __call__(self, rows: list[bytes]) -> int:
        file = self._file = self._file or File(self._names.draft(self._number), 0, self._codec)
        if rows != [b""]:
            self._format.write(file, rows)
            return self._number * SHARD_SIZES + (file.size or 1)  # a format may keep rows back
        self._format.end(file)
        file.close(syncs=self._is_committed)
        self._sizes[self._number] = file.size
        if not self._is_committed:
            self._names.finish(self._number)
        self._number, self._file = self._number + 1, None
        return self._number * SHARD_SIZES

    def close(self) -> None:
        """A whole shard may have been taken away, but not changed."""
        for number, size in self._sizes.items():
            with suppress(FileNotFoundError):
                if os.stat(name := self._names.final(number)).st_size != size:
                    raise _changed(name)


def _wait_to_be_alone(descriptor: int, path: str) -> None:
    """The sink of a supervisor that was killed a moment ago may still be writing."""
    deadline = time.monotonic() + _LOCK_PATIENCE
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise RuntimeError(f"another run is writing to {path}") from None
            time.sleep(0.01)
        except OSError:
            return None  # this file system has no locks


def as_row(result: Any) -> Mapping[str, Any]:
    """For the sinks that have columns."""
    if hasattr(type(result), "__dataclass_fields__"):
        result = {name: getattr(result, name) for name in result.__dataclass_fields__ if hasattr(result, name)}
    row = result._asdict() if isinstance(result, tuple) and hasattr(result, "_asdict") else result
    if not (isinstance(row, Mapping) and row and all(type(name) is str for name in row)):
        raise TypeError(f"a row has to be a dict that maps the names of columns to values, not {items.describe(row)}")
    return row
