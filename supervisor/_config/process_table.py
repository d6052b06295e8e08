"""One `[[process]]` table, as validated data. `supervisor launch` makes one from its arguments."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from supervisor._core import kinds
from supervisor._core.kinds import check_values, kinds_of, optional
from supervisor._core.placement import Placement
from supervisor._core.upkeep import Upkeep
from supervisor._wire.named import Named


@dataclass(frozen=True, kw_only=True)
class Process:
    """It has a `command` or a `call`. With a `placement` it is a job's ranks, and else one process."""

    name: Annotated[str, kinds.TEXT]
    command: Annotated[list[str] | None, kinds.WORDS] = None
    call: Annotated[Named | None, kinds.TEXT] = None
    kwargs: Annotated[Mapping[str, Any], kinds.KEYWORDS] = field(default_factory=dict)
    env: Annotated[Mapping[str, str], kinds.VARIABLES] = field(default_factory=dict)
    cwd: Annotated[str | None, kinds.TEXT] = None
    timeout: Annotated[float | None, optional(kinds.POSITIVE_SECONDS)] = None
    stall_after: Annotated[float | None, optional(kinds.POSITIVE_SECONDS)] = None
    hang_timeout: Annotated[float | None, optional(kinds.POSITIVE_SECONDS)] = None
    placement: Placement | None = None
    upkeep: Upkeep = field(default_factory=Upkeep)

    def __post_init__(self) -> None:
        check_values(kinds_of(Process), vars(self))
        self.upkeep.check()
        if self.placement is None and (self.stall_after or self.hang_timeout):
            raise ValueError(
                "stall_after and hang_timeout are for ranks, which have a count; one process takes a timeout"
            )

    def check_can_be_watched(self, folder: Path) -> None:
        if (self.stall_after or self.hang_timeout) and self.call is None and not self.script(folder):
            raise ValueError(
                "a hang can be noticed only in a script, a module or a function that runs on supervisor's own Python, "
                "and this is a command; give it a timeout"
            )

    @property
    def names(self) -> list[str]:
        return [self.name] if self.placement is None else [f"{self.name} {rank}" for rank in self.placement.ranks]

    def locate(self, program: str, folder: Path) -> str | None:
        """The file that this process would execute for `program`."""
        if os.sep in program:
            return shutil.which(os.path.join(folder, self.cwd or "", program))
        places = os.get_exec_path({**os.environ, **self.env})
        return shutil.which(program, path=os.pathsep.join(os.path.join(folder, self.cwd or "", p) for p in places))

    def script(self, folder: Path) -> list[str] | None:
        """The arguments, if the command is our own Python with a script or a module. We can run that ourselves."""
        if self.command is None or not _is_own_python(self.locate(self.command[0], folder)):
            return None
        arguments = self.command[2:] if self.command[1:2] == ["-u"] else self.command[1:]
        names_code = arguments[1:] if arguments[:1] == ["-m"] else arguments
        return arguments if names_code and not names_code[0].startswith("-") else None


def check_names(processes: Sequence[Process]) -> None:
    taken: set[str] = set()
    for name in (name for process in processes for name in process.names):
        if name in taken:
            raise ValueError(f"two processes are named {name!r}; give each [[process]] a name of its own")
        taken.add(name)


def _is_own_python(path: str | None) -> bool:
    # The folder matters too: every virtual environment links to the same file.
    return (
        path is not None
        and os.path.samefile(path, sys.executable)
        and os.path.samefile(os.path.dirname(path), os.path.dirname(sys.executable))
    )
