"""Committing the parts that have ended: their skipped calls go into the state, and then their record is written."""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from supervisor._child.parts.part import DonePart
from supervisor._child.parts.part_records import Records
from supervisor._daemon.resume.skips import SkipLog
from supervisor._runtime.group.findings import Findings, timestamp
from supervisor._runtime.parts.part_failures import FailedCall
from supervisor._state.async_store import AsyncStore
from supervisor._state.records import KeptCall, KeptItem, StateError, Update

if TYPE_CHECKING:
    from supervisor._state.store import Store

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0  # between records. It grows with the run, so that they stay few
_PAUSE_PER_SECOND = 0.02
_MOST_WAITING = 2000

Ended = tuple[DonePart, Sequence[FailedCall]]


class PartCommits:
    """A kill between the two leaves skips of a part that is not committed, which the next run forgets."""

    def __init__(
        self, records: Records, store: AsyncStore, findings: Findings, on_error: Callable[[Exception], None]
    ) -> None:
        self.parts = self.results = self.skipped = 0  # that this run has committed
        self.unresolved: int | None = None  # the job's skips, once the records have been read
        self.is_replacing = False  # then shards stay drafts
        self.before_commit: Callable[[], object] = lambda: None
        self.skips = SkipLog(findings)
        self._records, self._store, self._findings, self._on_error = records, store, findings, on_error
        self._waiting: list[Ended] = []
        self._doubtful: list[Ended] = []
        self._rewritten: list[DonePart] = []
        self._began = time.monotonic()
        self._is_urgent = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._has_failed = False

    async def add(self, part: DonePart, skips: Sequence[FailedCall], *, is_doubtful: bool) -> None:
        """One that `is_doubtful` waits for one that is not, so that no commit passes the items of an outage."""
        state = str(path.parent) if (skips or part.redone) and (path := self._store.path) else ""
        part = part._replace(stamp=os.urandom(6).hex() if skips else "", state=state)
        self._doubtful.append((part, [each._replace(part=part.skipper) for each in skips]))
        if not is_doubtful:
            self.end_doubts()
        if len(self._waiting) >= _MOST_WAITING:
            await self.flush()

    def add_rewritten(self, part: DonePart) -> None:
        self._rewritten.append(part)
        self._wake()

    def end_doubts(self) -> None:
        self._waiting += self._doubtful
        self._doubtful.clear()
        self._wake()

    async def flush(self) -> None:
        if self._task is not None:
            self._is_urgent.set()
            await asyncio.wait([self._task])

    def _wake(self) -> None:
        if self._task is None and not self._has_failed:
            self._task = asyncio.create_task(self._commit_all())

    async def _commit_all(self) -> None:
        try:
            while self._waiting or self._rewritten:
                pause = min(max(_PAUSE_PER_SECOND * (time.monotonic() - self._began), _SHORTEST_PAUSE), _LONGEST_PAUSE)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._is_urgent.wait(), pause)
                await self._commit()
        except Exception as error:
            self._has_failed = True
            self._on_error(error if isinstance(error, StateError) else StateError(f"cannot commit: {error}"))
        finally:
            self._task = None
            self._is_urgent.clear()

    async def _commit(self) -> None:
        ended, rewritten, self._waiting, self._rewritten = self._waiting, self._rewritten, [], []
        parts = [part for part, _ in ended]
        for call in (each for _, skips in ended for each in skips):
            self._findings.count_skip(call.failure)
            self.skips.add(kept_call(call))
        results = self.results + sum(part.results for part in parts)
        calls, self.skips.unsaved = self.skips.unsaved, []
        self.before_commit()
        update = Update(results, self._findings.skipped_count, skipped=calls)
        is_saved = await self._store.ask(lambda store: _apply(store, update)) if calls else False
        if is_saved:
            self.skips.note_saved(calls)
        await asyncio.to_thread(self._write, [*parts, *rewritten])
        self.parts, self.results, self.skipped = self.parts + len(parts), results, self.skipped + len(calls)
        self.unresolved = (self.unresolved or 0) + sum(part.unresolved for part in parts)
        for kind, stage, name, total in (each for part in parts for each in part.totals):
            self._findings.totals[kind, stage, name] += total
        if redone := [number for part in parts for number in part.redone]:
            await self._store.ask(lambda store: store.forget(redone))

    def _write(self, parts: Sequence[DonePart]) -> None:
        self._records.add(parts)
        if not self.is_replacing:
            self._records.give_names(shard for part in parts for shard in part.shards)


def kept_call(call: FailedCall) -> KeptCall:
    items = [KeptItem(index, [pickled]) for index, pickled in call.items]
    position = next((each.origin for each in items), call.failure.item_index or 0)
    return KeptCall(call.failure.stage, position, call.failure, items, at=timestamp(), part=call.part)


def _apply(store: "Store", update: Update) -> bool:
    store.apply(update, None)
    return True
