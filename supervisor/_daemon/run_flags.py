"""What the command line adds to a file."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from supervisor._config.share import Share
from supervisor._runtime.group.spec import Spec


class RunFlags(NamedTuple):
    report_path: Path | None
    state_dir: str | None
    fresh: bool = False
    accept_changes: bool = False
    only_skipped: bool = False
    has_file: bool = True  # without one, a script may run several times at once, and only the first keeps a history
    preview: int | None = None  # so many items, with no state at all
    is_embedded: bool = False  # in a program, which learns of its start and end by itself, and is what systemd knows
    share: Share | None = None
    only_ids: Sequence[int] = ()  # of those skipped; none means all
    trace_path: Path | None = None
    adjust_ranks: Callable[[list[Spec], int], list[Spec]] = lambda specs, _: specs  # after so many restarts
