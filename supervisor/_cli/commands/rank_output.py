"""Where the ranks of `supervisor launch` print to: the console, our own standard output, and the files of --log-dir."""

import os
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from supervisor._runtime.group.spec import Route, Spec
from supervisor._runtime.loop.log import log
from supervisor._runtime.tasks.rank import ERROR_FILE
from supervisor._state.folder import file_name_for
from supervisor._state.log_files import LogFiles

_BITS = {"stdout": 1, "stderr": 2}

Streams = Mapping[int | None, int]  # bits, by local rank; None stands for every rank


@dataclass(frozen=True, kw_only=True)
class OutputChoices:
    folder: str | None = None
    redirected: Streams = field(default_factory=dict)
    teed: Streams = field(default_factory=dict)
    shown_ranks: frozenset[int] = frozenset()  # none means all


def streams_by_rank(flag: str, spelled: str) -> Streams:
    if re.fullmatch("[0-3]", spelled):
        return {None: int(spelled)}
    if not re.fullmatch(r"\d+:[0-3](,\d+:[0-3])*", spelled):
        raise ValueError(f"{flag} must be 0, 1, 2 or 3, or one for each local rank, such as 0:1,1:3, not {spelled!r}")
    return {int(rank): int(bits) for rank, bits in (each.split(":") for each in spelled.split(","))}


class RankOutput:
    """The folders are torchrun's: FOLDER/RUN_ID_*/attempt_N/LOCAL_RANK."""

    def __init__(self, choices: OutputChoices, run_id: str, *, is_raw: bool) -> None:
        if is_raw and any(bits & _BITS["stdout"] for bits in choices.teed.values()):
            raise ValueError("--raw-output passes us by, so there is nothing to copy; add --tee 2, or pipe into tee")
        self._choices = choices
        self._is_raw = is_raw
        self._folder: Path | None = None
        if choices.folder not in (None, os.devnull):
            try:
                os.makedirs(folder := os.path.abspath(choices.folder or ""), exist_ok=True)
                self._folder = Path(tempfile.mkdtemp(prefix=f"{file_name_for(run_id)}_", dir=folder))
            except OSError as error:
                raise ValueError(f"--log-dir: cannot write to {choices.folder}: {error.strerror}") from None
        self._files = LogFiles(Path(), lambda error: log("warning", f"--log-dir: cannot write the files: {error}"))

    def route(self, specs: list[Spec], restarts: int) -> list[Spec]:
        return [self._route(spec, local_rank, restarts) for local_rank, spec in enumerate(specs)]

    async def close(self) -> None:
        await self._files.close(patience=30)

    def _route(self, spec: Spec, local_rank: int, restarts: int) -> Spec:
        choices, routes = self._choices, {}
        folder = self._folder and self._folder / f"attempt_{restarts}" / str(local_rank)
        redirected, teed = (each.get(local_rank, each.get(None, 0)) for each in (choices.redirected, choices.teed))
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)  # a change of nodes is no new attempt
            spec = replace(spec, env={**spec.env, ERROR_FILE: str(folder / "error.json")})
        for stream, bit in _BITS.items():
            is_shown = local_rank in (choices.shown_ranks or {local_rank}) and bool(bit & (teed | ~redirected))
            routes[stream] = Route(is_shown)
            if folder is not None and bit & (redirected | teed):
                (file := folder / f"{stream}.log").touch()
                routes[stream] = Route(is_shown, partial(self._files.copy, file))
        return replace(spec, routes=routes, fds={"stdout": 1} if self._is_raw and routes["stdout"].is_shown else {})
