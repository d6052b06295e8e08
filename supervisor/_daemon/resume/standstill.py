"""Bringing the stages to rest, so that what they remember, and what the sinks have flushed, is that of one position."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from supervisor._core.dataflow.chunk import source_index
from supervisor._core.dataflow.feeds.feed import Supply
from supervisor._daemon.resume.dropped_rows import DroppedRows
from supervisor._daemon.resume.memories import stages_of
from supervisor._runtime.pipeline.engine import Engine
from supervisor._runtime.workers.stage_memory import SPACING

# While the stages run empty, most of them still work, so that costs only a part of its time.
_COST_OF_EMPTYING = 0.25
_LONGEST_EMPTYING = 10.0  # that counts; a longer one has waited for one slow item


class Standstill:
    def __init__(self, engine: Engine, dropped: DroppedRows | None) -> None:
        self.due_at = 0.0
        self.was_needed = False  # by an earlier run, whose leftovers only another one replaces
        self.is_called_off = False  # if it has not begun
        self._engine = engine
        self._dropped = dropped
        self._stages = stages_of(engine, dropped)
        self._news = asyncio.Event()
        self._cost = 0.0
        engine.group.on_stop.append(self.wake)
        if dropped is not None:
            dropped.on_activity = self.wake

    @property
    def is_needed(self) -> bool:
        return self.was_needed or self._dropped is not None or any(each.memory.must_be_asked for each in self._stages)

    @property
    def has_ended(self) -> bool:
        return self._engine.group.is_closing or self._engine.group.findings.has_failed

    def wake(self) -> None:
        self._news.set()

    def charge(self, seconds: float) -> None:
        """For writing the state. The next one is due when this one has paid for itself."""
        self.due_at, self._cost = time.monotonic() + SPACING * (self._cost + seconds), 0.0

    @asynccontextmanager
    async def source_held(self, *, keeps_batches: bool, needs_whole_shard: bool) -> AsyncIterator[bool]:
        """Gives whether the stages have come to rest."""
        flow, began = self._engine.flow, 0.0

        def is_too_late() -> bool:
            return self.is_called_off or flow.is_holding_source or flow.source.downstream.supply is not Supply.OPEN

        try:
            if needs_whole_shard and (gathering := flow.gathering) is not None:
                gathering.shuts_between_shards = True
                await self.until(lambda: gathering.is_shut or is_too_late())
            if self.has_ended or is_too_late():
                yield False
                return
            began = time.monotonic()
            flow.hold_source(is_pausing=keeps_batches)
            await self.until(lambda: self._is_at_rest or self._awaits_more_items)
            self._cost += min(time.monotonic() - began, _LONGEST_EMPTYING) * _COST_OF_EMPTYING
            yield self._is_at_rest and not self.has_ended
        finally:
            if flow.gathering is not None:
                flow.gathering.shuts_between_shards = False
            if began and not self._engine.group.is_closing:
                flow.release_source(time.monotonic())
            self._engine.pump()

    async def save_stages(self) -> bool:
        """While they are at rest. False if the run has ended meanwhile."""
        flow, dropped, began = self._engine.flow, self._dropped, time.monotonic()
        flow.is_frozen = True
        try:
            if dropped is not None:
                dropped.give(math.inf if flow.is_empty else self.first_undecided(), is_all_for_now=True)
                await self.until(lambda: dropped.is_at_rest)
            for stage in self._stages:
                stage.memory.save()
            await self.until(lambda: not any(each.memory.is_saving for each in self._stages))
        finally:
            flow.is_frozen = False
        self._cost += time.monotonic() - began
        return not self.has_ended

    def pass_dropped_on(self) -> None:
        if self._dropped is not None and self._dropped.early and not self._engine.flow.is_frozen:
            self._dropped.give(self.first_undecided())

    def first_undecided(self) -> float:
        """The index of the first item that a stage may yet drop."""
        flow = self._engine.flow
        return source_index(flow.next_origin(len(flow.ledgers) - 2)) if flow.ledgers[-1].policy.ordered else math.inf

    async def until(self, condition: Callable[[], bool]) -> None:
        """Or until the run has ended."""
        self._engine.pump()
        if self._dropped is not None:
            self._dropped.pump()
        while not (self.has_ended or condition()):
            self._news.clear()
            await self._news.wait()

    @property
    def _is_at_rest(self) -> bool:
        return all(ledger.is_at_rest for ledger in self._engine.flow.ledgers[1:])

    @property
    def _awaits_more_items(self) -> bool:
        """Only they can show whether a stage's last failures are an outage."""
        stuck = (each for each in self._engine.worker_sets[1:] if each.setbacks.undecided and each.ledger.is_stuck)
        return not self._engine.flow.source_waits and any(stuck)
