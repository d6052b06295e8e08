"""Reading a file that others may write to. They may append; what is cut or overwritten fails the read."""

import fcntl
import io
import os
import signal
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from supervisor._child.formats.storage import InputChanged as InputChanged
from supervisor._child.formats.storage import is_address, storage_of
from supervisor._core.limits import MIB
from supervisor._wire.notes import Signature

STANDARD_STREAM = "-"

_SAMPLE_BYTES = 4096
_FREE_REREADING = 64 * MIB


class _Outline(NamedTuple):
    """Enough to know a file again without reading it all."""

    size: int
    ends: int  # the checksum of its first and last bytes

    @classmethod
    def of(cls, descriptor: int, size: int) -> "_Outline":
        count = min(size, _SAMPLE_BYTES)
        return cls(size, zlib.crc32(os.pread(descriptor, count, 0) + os.pread(descriptor, count, size - count)))


class InputFile:
    """A file as it was when the pass began, which may be long before its turn.

    One in a store is as its `signature` says, or else as it is at its turn.
    """

    def __init__(self, path: str, signature: Signature | None = None) -> None:
        self.path = path
        self.was_being_written = False
        self._signature = signature
        self._target = 0 if path == STANDARD_STREAM else path
        self._outline: _Outline | None = None
        if is_address(path):
            return
        with suppress(OSError):  # of which its turn will tell
            status = os.stat(self._target)
            if stat.S_ISREG(status.st_mode) and status.st_size:  # those in /proc have no size, and always change
                with self._opened() as file:
                    self._outline = _Outline.of(file.fileno(), status.st_size)

    @property
    def is_on_disk(self) -> bool:
        """Or in a store: no read waits for a writer."""
        return self._outline is not None or is_address(self.path)

    @contextmanager
    def open(self) -> Iterator["io.BufferedReader[Any]"]:
        if is_address(self.path):
            with storage_of(self.path).open(self.path, self._signature) as stream:
                yield stream
            return
        with self._opened() as file:
            if self._outline is None:
                yield io.BufferedReader(file)
            else:
                checked = _CheckedReads(file, self.path, self._outline)
                with io.BufferedReader(checked) as stream:
                    yield stream
                checked.finish()

    def is_being_written(self, stream: io.IOBase) -> bool:
        if self._outline is None:
            return False
        descriptor = stream.fileno()
        # Standard input may be open for writing itself, as a temporary file is.
        may_ask = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        is_open = may_ask and has_writer(descriptor)
        self.was_being_written = is_open or os.fstat(descriptor).st_size > self._outline.size
        return self.was_being_written

    def _opened(self) -> io.FileIO:
        return io.FileIO(self._target, closefd=self.path != STANDARD_STREAM)


class _CheckedReads(io.RawIOBase):
    """Each read is checked before its bytes are given out."""

    def __init__(self, file: io.FileIO, path: str, outline: _Outline) -> None:
        self._file, self._path, self._outline = file, path, outline
        self._size = outline.size
        self._changed_at = os.fstat(file.fileno()).st_ctime_ns  # which no program can set back
        self._was_touched = False
        self._spans: dict[int, tuple[int, int]] = {}  # what has been read: its start and checksum, by its end
        self._seam = (0, b"")  # the last bytes read, with their offset
        self._rereading_left = _FREE_REREADING
        self._check_outline()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        offset = self._file.tell()
        count = self._file.readinto(buffer) or 0
        self._check()
        if data := memoryview(buffer)[:count]:
            self._note(offset, data)
        return count

    def finish(self) -> None:
        self._check()
        if self._was_touched:
            self._reread()

    def _note(self, offset: int, data: memoryview) -> None:
        end, seam = offset + len(data), bytes(data[-_SAMPLE_BYTES:])
        start, checksum = self._spans.pop(offset, (offset, 0))
        span = start, zlib.crc32(data, checksum)
        self._spans[end] = min(span, self._spans.get(end, span))
        self._seam = end - len(seam), seam
        self._rereading_left += len(data)

    def _check(self) -> None:
        status = os.fstat(self.fileno())
        if status.st_size < self._size:
            raise InputChanged(self._path)
        has_moved = (status.st_size, status.st_ctime_ns) != (self._size, self._changed_at)
        self._size, self._changed_at = status.st_size, status.st_ctime_ns
        self._was_touched |= has_moved

        # Always, since the time moves only as a write begins, and in coarse steps.
        offset, seam = self._seam
        if os.pread(self.fileno(), len(seam), offset) != seam:
            raise InputChanged(self._path)
        if has_moved:
            self._check_outline()
            if self._rereading_left > 0:  # or a log that always grows would take quadratic time
                self._reread()

    def _check_outline(self) -> None:
        if _Outline.of(self.fileno(), self._outline.size) != self._outline:
            raise InputChanged(self._path)

    def _reread(self) -> None:
        for end, (start, expected) in self._spans.items():
            checksum = 0
            for offset in range(start, end, MIB):
                checksum = zlib.crc32(os.pread(self.fileno(), min(MIB, end - offset), offset), checksum)
            if checksum != expected:
                raise InputChanged(self._path)
            self._rereading_left -= end - start


def has_writer(descriptor: int) -> bool | None:
    """A read lease is refused while anyone has the file open for writing. Only its owner may ask for one."""
    try:
        # A writer who comes during the lease makes the kernel signal us, by default fatally.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return True if _is_local(descriptor) else None
    except OSError:
        return None
    return False


def _is_local(descriptor: int) -> bool:
    """NFS and SMB also refuse a lease that their server has not delegated, which says nothing about writers."""
    device = os.fstat(descriptor).st_dev
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        kinds = [line.partition(" - ")[2] for line in mounts if f" {os.major(device)}:{os.minor(device)} " in line]
    return not any(kind.startswith(("nfs", "cifs", "smb")) for kind in kinds)
