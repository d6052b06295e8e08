"""What we need of the program around us. Without it we would hang, so we say so at once."""

import os
import re
import sys
from typing import Any

_GREEN_THREADS = {"gevent.monkey": "is_module_patched", "eventlet.patcher": "is_monkey_patched"}


def find_python() -> str:
    """Under uWSGI and its like, `sys.executable` is the server."""
    if not getattr(sys, "frozen", False):
        named = sys.executable or ""
        if re.match(r"python|pypy", os.path.basename(named), re.IGNORECASE) or _was_started_as(named):
            return named
        for name in (f"python{sys.version_info.major}.{sys.version_info.minor}", "python3", "python"):
            if os.access(path := os.path.join(sys.exec_prefix, "bin", name), os.X_OK):
                return path
    raise RuntimeError(
        f"processes are started with sys.executable, and {sys.executable!r} is not Python: "
        "set it to the path of this program's Python. A frozen program has none"
    )


def _was_started_as(path: str) -> bool:
    """An interpreter by any name has parsed its own command line."""
    return bool(sys.orig_argv) and os.path.realpath(path) == os.path.realpath("/proc/self/exe")


def refuse_green_threads() -> None:
    for module, is_patched in _GREEN_THREADS.items():
        if module in sys.modules and any(map(getattr(sys.modules[module], is_patched), ("threading", "thread"))):
            raise RuntimeError(
                f"{module.partition('.')[0]} has patched threading, and the blocking API needs a real thread: "
                "use supervisor in a process that is not patched"
            )


def standard_start_forks(context: Any = None) -> bool:
    """Whether `multiprocessing` would fork. Asking leaves the program free to set its start method later."""
    import multiprocessing

    chosen = (context or multiprocessing).get_start_method(allow_none=True)
    return (chosen or multiprocessing.get_all_start_methods()[0]) == "fork"


def refuse_fork(owner_pid: int) -> None:
    if os.getpid() != owner_pid:
        raise RuntimeError("these processes were started before a fork: start others in each process, after the fork")
