"""What a child is to be, and how the keeper is told so."""

import marshal
import os
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from supervisor._core.stall import STALL_AFTER_OF_RANKS
from supervisor._wire.protocol import NOT_INHERITED

# Python started as a command shows its line on a crash, and its output as it is written.
_COMMAND_DEFAULTS = {"PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1"}
# Read as a process starts, and so too late for one that is forked from the keeper.
_START_UP_PREFIXES = ("PYTHON", "LD_", "MALLOC_")


class Route(NamedTuple):
    """Where one stream of a child's output goes, beside the log files."""

    is_shown: bool = True
    copy: Callable[[bytes], None] | None = None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Spec:
    name: str
    role: Literal["command", "function", "keeper", "preloader", "script", "worker"]
    settings: Any = None  # the command's arguments, or what the role's `run` is given; a keeper's name its module first
    env: Mapping[str, str | None] = field(default_factory=dict)  # on top of the supervisor's; None removes
    cwd: str | None = None
    fds: Mapping[str, int] = field(default_factory=dict)  # the child gets copies; "stdin" and "stdout" are its own
    stage: str | None = None
    rank: int | None = None
    job: str | None = None  # what a rank shares with its peers
    index: int = 0
    count: int = 1
    generation: int = 0  # how many workers have had its index before
    seed: int = 0
    seed_salt: str | None = None  # see `seeding`
    lanes: int = 0
    timeout: float | None = None
    stall_after: float = STALL_AFTER_OF_RANKS
    hang_timeout: float | None = None
    service: bool = False
    stop_signal: int = signal.SIGTERM
    grace: float | None = None  # in place of the group's
    routes: Mapping[str, Route] = field(default_factory=dict)  # of "stdout" and "stderr"
    scratch_file: str | None = None  # that it may write, and that goes when it has ended
    errand: bool = False  # ours, not the user's: it is in no log and no report

    def for_keeper(self, folder: Path | None, log_level: int) -> dict[str, Any]:
        inherited = {name: value for name, value in os.environ.items() if name not in NOT_INHERITED}
        defaults = _COMMAND_DEFAULTS if self.role == "command" else {}
        env = {name: value for name, value in {**defaults, **inherited, **self.env}.items() if value is not None}
        here = "/"
        with suppress(FileNotFoundError):
            here = os.getcwd()
        own_path = (self.env.get("PYTHONPATH") or "").split(os.pathsep)
        cwd = os.path.join(here, folder or "", self.cwd or "")
        path = [*(os.path.join(cwd, entry) for entry in own_path if entry), *self._supervisor_path(folder)]
        return {
            "role": self.role,
            "command": self.settings if self.role == "command" else None,
            "identity": (self.name, self.stage, self.index, self.count, self.seed),
            "is_rank": self.rank is not None,
            "seeds_libraries": self.role == "worker",
            "generation": self.generation,
            "seed_salt": self.seed_salt,
            "env": marshal.dumps(env, 2),  # in this version, equal dicts give equal bytes
            "own_variables": list(self.env),
            "is_preloaded": False,
            "afresh": self.role != "command" and any(map(self._changes_start_up, self.env)),
            "cwd": cwd,
            "folder": folder and os.path.join(here, folder),
            "path": [os.path.normpath(os.path.join(here, entry)) for entry in path],
            "argv": [str(argument) for argument in sys.argv],
            "lanes": self.lanes,
            "stop_signal": int(self.stop_signal),
            "log_level": log_level,
        }

    def _supervisor_path(self, folder: Path | None) -> list[str]:
        if self.role == "script":  # whose own folder takes the place of the `supervisor` command's
            return sys.path[1:] if sys.path[0] == os.path.dirname(os.path.realpath(sys.argv[0])) else sys.path
        return path_with(folder) if folder else sys.path

    def _changes_start_up(self, name: str) -> bool:
        return name.startswith(_START_UP_PREFIXES) and self.env[name] != os.environ.get(name)


def path_with(folder: Path) -> list[str]:
    """Behind the standard library: ahead of it, a stray queue.py would break whatever imports queue next."""
    library = os.path.dirname(os.__file__)
    after = max((at + 1 for at, entry in enumerate(sys.path) if entry == library or "lib-dynload" in entry), default=0)
    return [*sys.path[:after], str(folder), *sys.path[after:]]
