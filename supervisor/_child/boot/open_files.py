"""The descriptors that a fork inherits: which it shares, which it opens again, and which are cut."""

import fcntl
import os
import socket
import stat
from collections.abc import Iterable
from contextlib import suppress

from supervisor._wire import inherited

_OURS = "/memfd:supervisor "
_EVENT_LOOP = "anon_inode:[eventpoll]"


class OpenFiles:
    """Make it just before the fork: afterwards the program moves the offsets that the two share."""

    def __init__(self) -> None:
        self.offsets: dict[int, int] = {}  # of the regular files in which each process needs its own place
        self.written: set[int] = set()  # here a shared offset keeps one process from overwriting another
        self.sockets: set[int] = set()
        self.useless: set[int] = set()  # to a fork, which could only do harm with them
        pipe_ends: dict[int, tuple[int, int]] = {}
        for fd in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):  # the listing's own, or closed since
                status, flags = os.fstat(fd), fcntl.fcntl(fd, fcntl.F_GETFL)
                if fd <= 2 or flags & os.O_PATH:
                    continue
                if stat.S_ISSOCK(status.st_mode):
                    self.sockets.add(fd)
                elif stat.S_ISFIFO(status.st_mode):
                    if not os.get_inheritable(fd):  # else the program was started with it
                        pipe_ends[fd] = status.st_ino, flags & os.O_ACCMODE
                elif os.readlink(f"/proc/self/fd/{fd}").startswith((_OURS, _EVENT_LOOP)):
                    self.useless.add(fd)
                elif stat.S_ISREG(status.st_mode):
                    self._add_file(fd, flags)
        read = {inode for inode, mode in pipe_ends.values() if mode != os.O_WRONLY}
        self.outward_pipes = {fd for fd, (inode, _) in pipe_ends.items() if inode not in read}

    def _add_file(self, fd: int, flags: int) -> None:
        if flags & os.O_ACCMODE == os.O_WRONLY or flags & os.O_APPEND:
            self.written.add(fd)
        if flags & os.O_ACCMODE != os.O_WRONLY:
            self.offsets[fd] = os.lseek(fd, 0, os.SEEK_CUR)


def cut_connections(files: OpenFiles, ours: Iterable[int], to_programs: dict[int, str]) -> None:
    """`ours` are the sockets of other runs."""
    ours = set(ours) & files.sockets
    cut = {fd: name for fd in files.sockets - ours if (name := _name_of_connection(fd))} | to_programs
    inherited.cut_connections[:] = dict.fromkeys(cut.values())
    _replace({*cut, *ours, *files.useless})


def reopen(fd: int, offset: int | None = None) -> None:
    """A fork shares the file's offset with its siblings, so each would read where another has sought."""
    try:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            return
    except OSError:  # it has been closed since
        return
    try:
        own = os.open(f"/proc/self/fd/{fd}", fcntl.fcntl(fd, fcntl.F_GETFL) & ~(os.O_NOFOLLOW | os.O_TMPFILE))
    except OSError as error:
        inherited.cut_connections.append(f"{os.readlink(f'/proc/self/fd/{fd}')}, a file: {error.strerror}")
        _replace([fd])
        return
    with suppress(OSError):  # some of the kernel's own files have no places
        os.lseek(own, os.lseek(fd, 0, os.SEEK_CUR) if offset is None else offset, os.SEEK_SET)
    os.dup2(own, fd, os.get_inheritable(fd))
    os.close(own)


def _name_of_connection(fd: int) -> str | None:
    """None for what can be shared: a socket whose messages stand alone, or a pair such as `multiprocessing.Pipe`."""
    try:
        connection = socket.SocketType(fileno=fd)
    except OSError:
        return None
    try:
        if connection.type == socket.SOCK_DGRAM:
            return None
        address = connection.getsockname()
        with suppress(OSError):  # it listens, or is not connected yet
            address = connection.getpeername() or address
        return ":".join(map(str, address[:2])) if isinstance(address, tuple) else os.fsdecode(address) or None
    except OSError:
        return None
    finally:
        connection.detach()


def _replace(fds: Iterable[int]) -> None:
    """The numbers stay taken, or their owners would write to whatever is opened next.

    This kind of socket gives ENOTCONN for reading and writing alike. And it polls as hung up, upon which a pool of
    connections makes a new one.
    """
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as dead:
        dead.setblocking(True)
        for fd in set(fds) - {dead.fileno()}:
            os.dup2(dead.fileno(), fd, inheritable=False)
