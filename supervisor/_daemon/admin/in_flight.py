"""Noting what the workers hold, so that a run which is killed outright still names its items."""

import asyncio
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

from supervisor._core.failure.wording import where
from supervisor._core.report import Failure
from supervisor._daemon.admin.stuck_calls import Stalls
from supervisor._runtime.loop.reactor import Timer
from supervisor._runtime.pipeline.engine import Engine
from supervisor._state import run_end

_SECONDS = 0.2
_MOST_WORKERS = 32


class InFlight:
    def __init__(self, engine: Engine, stalls: Stalls, folder: Path, place_of: Callable[[int], str | None]) -> None:
        self._engine, self._stalls, self._folder, self._place_of = engine, stalls, folder, place_of
        self._timer = Timer(engine.group.reactor, self._note)
        self._noted: list[str] = []
        self._writing: asyncio.Future[None] | None = None

    def wake(self) -> None:
        if not self._timer.is_set and not self._engine.group.is_closing:
            self._timer.set(_SECONDS * max(each.ledger.policy.stretch for each in self._engine.worker_sets))

    def _note(self) -> None:
        self._stalls.sample()
        calls = [self._describe(*each) for each in islice(self._stalls.oldest_first(), _MOST_WORKERS)]
        if calls != self._noted and (self._writing is None or self._writing.done()):
            self._noted = calls
            self._writing = asyncio.ensure_future(asyncio.to_thread(run_end.write_in_flight, self._folder, calls))
        if calls or calls != self._noted:
            self.wake()

    def _describe(self, process: str, facts: dict[str, Any]) -> str:
        if "place" not in facts:
            facts["place"] = self._place_of(facts["item_index"])
        return where(Failure(process=process, kind="lost", message="", **facts))
