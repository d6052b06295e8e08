"""Describing what has gone wrong in a process, as a `Failure`."""

import signal
import socket
import time
from typing import Any

from supervisor._core.failure.blame import Evidence
from supervisor._core.failure.hiding import hide
from supervisor._core.failure.logscan import last_traceback
from supervisor._core.report import Failure, Kind
from supervisor._core.text import describe_size
from supervisor._runtime.loop.machine import OomKills
from supervisor._wire.wrapper import Caught


def new_failure(process: str, kind: Kind, message: str, traceback: str | None = None, **details: Any) -> Failure:
    """A child has masked what it says, but it does not know all the secrets that we do."""
    message, traceback = hide(message), traceback and hide(traceback)
    return Failure(
        process=process, host=socket.gethostname(), kind=kind, message=message, traceback=traceback, **details
    )


def evidence_of(caught: Caught, process: str, at: float | None = None, *, after_stop: bool = False) -> Evidence:
    name, message, traceback, pickled = caught
    failure = new_failure(process, "exception", message, type=name, traceback=traceback)
    return Evidence(failure, time.monotonic() if at is None else at, after_stop, pickled)


def describe_exit(status: int) -> tuple[Kind, str]:
    return (
        ("signal", f"was killed by {signal_name(status)}") if status < 0 else ("exit", f"exited with status {status}")
    )


def explain_exit(failure: Failure, status: int, peak_memory: int, oom_kills: OomKills, *, is_service: bool) -> None:
    """Add what the kernel, or the process's output, says of why it ended."""
    if status == -signal.SIGKILL and oom_kills.explain_one():
        failure.kind = "out_of_memory"
        failure.message = f"was killed by the kernel: out of memory, at {describe_size(peak_memory)}"
    elif status == 0:
        failure.message += ", but it is a service" if is_service else " before its work was done"
    elif status > 0 and (logged := last_traceback(failure.log_tail)):
        failure.type, failure.message, failure.traceback = logged


def signal_name(status: int) -> str | None:
    if status >= 0:
        return None
    try:
        return signal.Signals(-status).name
    except ValueError:
        return f"SIGRTMIN+{-status - signal.SIGRTMIN}"
