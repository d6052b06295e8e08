"""Noticing a forked worker that waits for a lock whose holder was left behind in the program."""

import os
from contextlib import suppress

MESSAGE = (
    "waits for ever, for a lock or a thread that it has from the program: a fork has none of the program's other "
    "threads. Make that lock, queue or thread in the worker, or start the workers before the threads"
)

_FUTEX = {"x86_64": "202", "aarch64": "98", "riscv64": "98", "ppc64le": "221", "s390x": "238"}.get(os.uname().machine)
_PRIVATE = 128


def mark_if_stuck(pid: int) -> object | None:
    """If every thread waits, with no time limit, for what only another of them could do; else None.

    They are not read at one instant, so it is certain only when the same mark comes twice.
    """
    with suppress(OSError):  # it has ended, or may not be looked at
        marks = []
        for thread in os.listdir(f"/proc/{pid}/task"):
            call = _read(f"/proc/{pid}/task/{thread}/syscall").split()
            if call[0] != _FUTEX or not int(call[2], 16) & _PRIVATE or int(call[4], 16):
                return None
            switches = [line for line in _read(f"/proc/{pid}/task/{thread}/status").splitlines() if "ctxt" in line]
            marks.append((thread, call, switches))
        return marks
    return None


def _read(path: str) -> str:
    with open(path, errors="replace") as file:
        return file.read()
