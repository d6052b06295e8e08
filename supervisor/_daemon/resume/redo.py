"""Sending skipped calls through the stage that skipped them, and those after it.

The source is held meanwhile, so that these items mix with no others. A round is one transaction.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

from supervisor._core.limits import MIB
from supervisor._core.refusal import BadRequest, CannotDo
from supervisor._core.text import counted
from supervisor._daemon.resume import kept_items
from supervisor._daemon.resume.checkpointer import Checkpointer
from supervisor._runtime.pipeline.engine import Engine
from supervisor._state.async_store import AsyncStore
from supervisor._state.records import KeptCall, Skipped, check_known

_CALLS_PER_ROUND = 1024
_BYTES_PER_ROUND = 32 * MIB


class Choice(NamedTuple):
    ids: dict[int, list[int]]  # by their stage's place in the flow
    remarks: list[str]  # on those that cannot be redone

    @property
    def size(self) -> int:
        return sum(map(len, self.ids.values()))


def choose(skipped: Skipped, wanted: Sequence[int], stages: list[str]) -> Choice:
    """All that can be redone, or else the `wanted`. Raises BadRequest unless each of those can."""
    check_known(wanted, skipped)
    chosen = set(wanted)
    skipped = [each for each in skipped if not chosen or each[0] in chosen]
    remarks = []
    if files := sum(fate == "damaged" for *_, fate in skipped):
        remarks.append(f"{counted(files, 'damaged file')} cannot be redone: a run reads the rest of one that is mended")
    if lines := sum(stage is None and fate is None for _, stage, fate in skipped):
        remarks.append(f"{counted(lines, 'malformed line')} cannot be redone: they never became items")
    if rejected := sum(fate == "rejected" for *_, fate in skipped):
        remarks.append(f"{counted(rejected, 'rejected call')} cannot be redone: the source has taken those back")
    calls = [(number, stage) for number, stage, fate in skipped if stage is not None and fate != "rejected"]
    skippers = {stage for _, stage in calls}
    for stage in sorted(skippers - set(stages)):
        advice = f"items were skipped by the stage {stage!r}; give one stage that name again"
        if skippers.isdisjoint(stages):
            raise BadRequest(advice)
        remarks.append(f"{advice} to redo those too")
    if wanted and remarks:
        raise BadRequest(remarks[0])
    return Choice({at: [each for each, by in calls if by == stage] for at, stage in enumerate(stages, 1)}, remarks)


class Redo:
    def __init__(self, engine: Engine, checkpointer: Checkpointer, store: AsyncStore) -> None:
        self.count = self.skipped_again = 0  # calls
        self.remarks: list[str] = []
        self._engine = engine
        self._checkpointer = checkpointer
        self._store = store

    async def carry_out(self, choice: Choice, patience: float | None = None) -> bool:
        """Whether all had their turn. The source must have been held, and this releases it."""
        try:
            async with asyncio.timeout(patience):
                await self._engine.wait_until_empty()
            if self._has_ended:
                return False
            await self._checkpointer.commit_all()
            for place, ids in choice.ids.items():
                if not await self._redo_at(place, ids):
                    return False
            return True
        except TimeoutError:
            raise CannotDo(
                f"the items in flight have not finished in {patience:g} s; see `supervisor status`"
            ) from None
        finally:
            if not self._has_ended:
                self._engine.flow.release_source(time.monotonic())
                self._engine.pump()

    @property
    def _has_ended(self) -> bool:
        return self._engine.group.is_closing or self._engine.group.findings.has_failed

    async def _redo_at(self, place: int, ids: list[int]) -> bool:
        while ids:
            fetched = await self._store.ask(
                lambda store: store.kept.read_some(ids[:_CALLS_PER_ROUND], _BYTES_PER_ROUND)
            )
            if not fetched or self._has_ended or self._engine.group.stop_is_expected:
                return False
            calls = _told_apart(fetched)
            del ids[: len(calls)]
            self.remarks += (f"item {each.position} was too large to be kept" for each in calls if not each.items)
            if calls := [call for call in calls if call.items]:
                await self._round(place, calls)
        return not self._has_ended

    async def _round(self, place: int, calls: list[KeptCall]) -> None:
        flow = self._engine.flow
        self._checkpointer.skips.being_redone = calls
        for ledger in flow.ledgers:
            ledger.skips_freely = True
        chunks = [kept_items.as_chunk(item) for call in calls for item in kept_items.items_now(call)]
        worker_set, step = self._engine.steps[place - 1]
        worker_set.ledger.first_step = step
        flow.feed(worker_set.ledger, chunks, time.monotonic())
        await self._engine.wait_until_empty()
        worker_set.ledger.first_step = 0
        for ledger in flow.ledgers:
            ledger.skips_freely = False
        if self._has_ended:
            self._checkpointer.abandon()
            return
        flow.forget_members()
        self.count += len(calls)
        self.skipped_again += len(self._checkpointer.skips.unsaved)
        await self._checkpointer.commit_redone()


def _told_apart(calls: list[KeptCall]) -> list[KeptCall]:
    """The first of them, up to one that has another's index but not its files, as it is of another run."""
    seen: dict[int, object] = {}
    for count, call in enumerate(calls):
        if any(seen.setdefault(index, call.files) != call.files for index in kept_items.indices_of(call)):
            return calls[:count]
    return calls
