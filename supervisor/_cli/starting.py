"""Starting a command that has children. What it needs is imported only now, in the order that is quickest."""

import gc
import signal
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from supervisor._cli.shell.own_process import before_the_end, end

_COMMON_FORMATS = ("sources", "sinks.jsonl", "sinks.jsonl_writer", "sinks.writing")


def run_file(file: str, *, report_path: Path | None = None, as_json: bool = False, **flags: Any) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    _start_the_keeper_early()
    from supervisor._cli.commands import run
    from supervisor._daemon.run_flags import RunFlags

    complete(partial(run.run_file, flags=RunFlags(report_path, **flags)), file, as_json=as_json)


def complete(command: Callable[..., Awaitable[int]], file: str, *, as_json: bool = False) -> NoReturn:
    import uvloop

    from supervisor._cli.shell.foreground import carry_out

    gc.freeze()
    gc.enable()
    # The loop is never closed: that would take our signal handlers away just before the end.
    end(uvloop.new_event_loop().run_until_complete(carry_out(command, file, as_json=as_json)))


def _start_the_keeper_early() -> None:
    """It boots on another core while this process makes its imports."""
    from supervisor._runtime.group import guard_start

    before_the_end.append(guard_start.dismiss_spare)
    guard_start.start_spare("inspect", *(f"supervisor._child.formats.{name}" for name in _COMMON_FORMATS))
