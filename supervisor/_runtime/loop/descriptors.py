"""Opening several descriptors as one step that either happens or does not."""

import errno
import fcntl
import os
import resource
import socket
import weakref

_sockets: "weakref.WeakValueDictionary[int, socket.socket]" = weakref.WeakValueDictionary()


class Descriptors:
    """If the block raises, all that it opened is closed again. `theirs` are for the new process, by name."""

    def __init__(self, purpose: str) -> None:
        self.theirs: dict[str, int] = {}
        self._purpose = purpose
        self._sockets: list[socket.socket] = []
        self._pipes: list[int] = []

    def give(self, name: str, fd: int) -> int:
        self.theirs[name] = fd
        if fd <= 2:  # the supervisor has closed a standard stream, whose number the new process will use
            self.theirs[name] = fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
            os.close(fd)
        return self.theirs[name]

    def socket(self, name: str) -> socket.socket:
        ours, theirs = socket.socketpair()
        self._sockets.append(ours)
        _sockets[ours.fileno()] = ours
        self.give(name, theirs.detach())
        return ours

    def pipe(self, name: str) -> int:
        ours, theirs = os.pipe()
        self._pipes.append(ours)
        self.give(name, theirs)
        return ours

    def close_theirs(self) -> None:
        while self.theirs:
            os.close(self.theirs.popitem()[1])

    def __enter__(self) -> "Descriptors":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        self.close_theirs()
        for fd in self._pipes:
            os.close(fd)
        for ours in self._sockets:
            ours.close()
        if is_out_of_descriptors(error):
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            advice = f"the limit of {limit} open files is reached (`ulimit -n`); each process needs four"
            raise OSError(errno.EMFILE, f"cannot start {self._purpose}: {advice}") from None


def own_sockets() -> list[int]:
    """Our ends of those that are open, in any run."""
    return [each.fileno() for held in _sockets.valuerefs() if (each := held()) is not None]


def is_out_of_descriptors(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno == errno.EMFILE


def reason_for(error: OSError) -> str:
    """Why a connection has failed, without asyncio's words around it."""
    return os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or str(error)
