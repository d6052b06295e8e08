"""One file that a sink writes, which no other program may change meanwhile."""

import fcntl
import os
import select
import stat
import time
import zlib

from supervisor._child.formats.compression import Codec
from supervisor._core.limits import MIB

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
                    raise changed(target)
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

    @property
    def is_regular(self) -> bool:
        return self._written is not None

    def empty(self) -> None:
        assert self._written is not None
        self._written.check(is_last=True)
        os.ftruncate(self._descriptor, 0)
        self.size, self._written = 0, _Written(self.name, self._descriptor, 0)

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
            raise changed(self._name, "removed") from None
        if not os.path.samestat(now, self._status) or now.st_size != self._size:
            raise changed(self._name)
        # A network file system changes the time by itself, so it is read again only as often as its size doubles.
        self._is_suspect |= now.st_mtime_ns != self._status.st_mtime_ns
        if self._is_suspect and (is_last or self._size >= self._read_again_at):
            if self._checksum_on_disk() != self._checksum:
                raise changed(self._name)
            self._is_suspect, self._read_again_at = False, 2 * self._size

    def add(self, data: bytes) -> None:
        self._size, self._checksum = self._size + len(data), zlib.crc32(data, self._checksum)
        self._status = os.fstat(self._descriptor)
        if self._status.st_size != self._size:
            raise changed(self._name)
        self.has_failed = False

    def _checksum_on_disk(self) -> int:
        checksum = 0
        with open(self._path, "rb") as file:
            file.seek(self._start)
            while data := file.read(MIB):
                checksum = zlib.crc32(data, checksum)
        return checksum


def changed(name: str, how: str = "changed") -> OSError:
    return OSError(f"{name} has been {how} by another program while the run was writing it")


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
