"""System calls that Python lacks, or that some of its builds leave out."""

import ctypes
import errno
import mmap
import os

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_libc.fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)
_libc.memfd_create.argtypes = (ctypes.c_char_p, ctypes.c_uint)
_libc.prctl.argtypes = (ctypes.c_int, *[ctypes.c_ulong] * 4)

MAX_FDS_AT_ONCE = 253  # in one message on a socket

_SYS_PIDFD_SEND_SIGNAL = 424
_SYS_PIDFD_OPEN = 434
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_MFD_CLOEXEC = 1
_MAP_FIXED = 0x10
_NEVER_OVERCOMMIT = 2
_PUNCH_HOLE_KEEPING_SIZE = 0x03


def _checked(result: int) -> int:
    if result == -1:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def pidfd_open(pid: int) -> int:
    pidfd = _libc.syscall(ctypes.c_long(_SYS_PIDFD_OPEN), ctypes.c_long(pid), ctypes.c_long(0))
    if pidfd == -1 and (code := ctypes.get_errno()) in (errno.ENOSYS, errno.EPERM):
        raise OSError(
            code,
            "the system call pidfd_open is missing or forbidden. It needs Linux 5.3 or later, and a sandbox or "
            "seccomp profile that allows it",
        )
    return _checked(pidfd)


def pidfd_send_signal(pidfd: int, signal_number: int) -> None:
    _checked(_libc.syscall(*map(ctypes.c_long, (_SYS_PIDFD_SEND_SIGNAL, pidfd, signal_number, 0, 0))))


def adopt_orphans() -> None:
    _checked(_libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))


def die_with_parent(signal_number: int) -> None:
    _checked(_libc.prctl(_PR_SET_PDEATHSIG, signal_number, 0, 0, 0))


def private_memory(pid: int) -> int:
    """Resident bytes, less those of files and shared memory. 0 if the process is gone."""
    try:
        with open(f"/proc/{pid}/statm") as file:
            _, resident, shared, *_ = map(int, file.read().split())
    except (OSError, ValueError):
        return 0
    return (resident - shared) * mmap.PAGESIZE


def memfd_create(name: str) -> int:
    return _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def may_refuse_memory() -> bool:
    """Whether the first touch of shared memory can fail. A kernel that overcommits kills a process instead."""
    try:
        with open("/proc/sys/vm/overcommit_memory", "rb", buffering=0) as file:
            return int(file.read()) == _NEVER_OVERCOMMIT
    except (OSError, ValueError):
        return True


def allocate(fd: int, offset: int, size: int) -> None:
    """Claim the memory now, when lacking it is an error, and not at first touch, when it is SIGBUS."""
    _checked(_libc.fallocate(fd, 0, offset, size))


def deallocate(fd: int, offset: int, size: int) -> None:
    _checked(_libc.fallocate(fd, _PUNCH_HOLE_KEEPING_SIZE, offset, size))


def map_memory(fd: int | None, offset: int, size: int) -> mmap.mmap:
    """Map part of a file, or private memory if there is none.

    `mmap.mmap(fd)` would hold a descriptor for each mapping, so the file is laid over an anonymous one.
    """
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if fd is not None:
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        protection = mmap.PROT_READ | mmap.PROT_WRITE
        _checked(_libc.mmap(address, size, protection, mmap.MAP_SHARED | _MAP_FIXED, fd, offset))
    return memory
