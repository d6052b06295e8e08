"""One daemon to a state folder. The kernel holds the lock, so it never outlives its owner."""

import errno
import fcntl
import os
import struct
from pathlib import Path

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


class AlreadyRunning(Exception):
    pass


def claim(folder: Path) -> int:
    """Holds the folder until the descriptor is closed."""
    descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    while True:
        try:
            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            pid = _holder_of(descriptor) if error.errno in (errno.EACCES, errno.EAGAIN) else -1
            if pid is None:
                continue  # it has just ended
            os.close(descriptor)
            if pid < 0:
                raise
            who = f"pid {pid}" if pid else "in another container"
            raise AlreadyRunning(
                f"another supervisor ({who}) is using the state in {folder}; "
                "stop it, or give this one another --state-dir"
            ) from None
        return descriptor


def holder(folder: Path) -> int | None:
    """The daemon's pid, which is 0 if it is in a namespace that we cannot see. Not for the daemon itself to ask."""
    try:
        with open(folder / "lock", "rb") as file:
            return _holder_of(file.fileno())
    except (FileNotFoundError, NotADirectoryError):
        return None


def _holder_of(descriptor: int) -> int | None:
    kind, *_, pid = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0)))
    return None if kind == fcntl.F_UNLCK else max(int(pid), 0)
