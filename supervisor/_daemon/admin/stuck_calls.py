"""What each busy worker holds, for how long, and whether it is stuck."""

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from supervisor._config.config import Config
from supervisor._core.dataflow.chunk import source_index, split_chunks
from supervisor._core.dataflow.lanes import Lane
from supervisor._core.failure import wording
from supervisor._core.report import Failure
from supervisor._core.stall import StallClock, sampling_period
from supervisor._core.text import describe_duration
from supervisor._runtime.loop.log import log
from supervisor._runtime.loop.reactor import Timer
from supervisor._runtime.pipeline.engine import Engine
from supervisor._runtime.pipeline.item_repr import describe_if_plain
from supervisor._runtime.workers.worker_process import WorkerProcess


@dataclass
class _Call:
    process: WorkerProcess
    identity: tuple[int, int]  # its bundle, and its place there
    is_one_list: bool  # its whole bundle is
    age: StallClock
    standstill: StallClock
    is_stalled: bool = False
    was_told: bool = False


class Stalls:
    """It samples, and only while a worker is busy. `config` gives the file as it was last loaded."""

    def __init__(self, engine: Engine, config: Callable[[], Config]) -> None:
        self.count = 0  # in this run
        self._engine = engine
        self._config = config
        self._calls: dict[Lane, _Call] = {}
        self._sampled_at = time.monotonic()
        self._timer = Timer(engine.group.reactor, self.sample)
        self._telling: set[asyncio.Task[None]] = set()

    @property
    def stalled(self) -> int:
        return sum(call.is_stalled for call in self._calls.values())

    @property
    def is_unhealthy(self) -> bool:
        limit = self._config().unhealthy_after
        return limit is not None and any(call.standstill.seconds >= limit for call in self._calls.values())

    def watch(self) -> None:
        if not self._timer.is_set and not self._engine.group.is_closing:
            self._timer.set(self._period)

    @property
    def _period(self) -> float:
        config = self._config()
        return sampling_period(min(config.stall_after, config.unhealthy_after or config.stall_after))

    def held_by(self, process: object) -> dict[str, Any]:
        """Its oldest call, as of the last `sample`."""
        lanes = [lane for lane, call in self._calls.items() if call.process is process]
        if not lanes:
            return {}
        lane = max(lanes, key=lambda each: self._calls[each].age.seconds)
        call = self._calls[lane]
        index, item = _item_of(lane, call)
        return {
            "item_index": index,
            "item": item,
            "busy_seconds": round(call.age.seconds, 1),
            "stalled": call.is_stalled,
            **call.process.held(),
        }

    def oldest_first(self) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each call's process and what it holds, as of the last `sample`."""
        for lane, call in sorted(self._calls.items(), key=lambda each: -each[1].age.seconds):
            yield call.process.spec.name, _facts_of(lane, call)

    def sample(self) -> None:
        now, earlier, self._calls = time.monotonic(), self._calls, {}
        elapsed, self._sampled_at = now - self._sampled_at, now
        for worker_set in self._engine.worker_sets[1:]:
            for lane in worker_set.ledger.lanes.busy:
                process = worker_set.processes.get(lane.worker.index)
                if process is not None and lane.bundles[0].calls and not lane.bundles[0].finished:
                    is_one_list = worker_set.ledger.policy.counts_singly
                    self._calls[lane] = self._follow(process, lane, earlier.get(lane), elapsed, is_one_list)
        if self._calls:
            self.watch()

    def _follow(
        self, process: WorkerProcess, lane: Lane, call: _Call | None, elapsed: float, is_one_list: bool
    ) -> _Call:
        identity, mark = (lane.bundles[0].id, process.call_in(lane)), (process.mark(lane), lane.bundles[0].received)
        if call is None or call.identity != identity:
            call = _Call(process, identity, is_one_list, StallClock(self._period), StallClock(self._period))
        call.age.note(identity, elapsed)
        call.is_stalled = (
            call.standstill.note(object() if lane.waiting else mark, elapsed) >= self._config().stall_after
        )
        if call.is_stalled and not call.was_told:
            call.was_told, self.count = True, self.count + 1
            self._telling.add(task := asyncio.create_task(_tell(call, _facts_of(lane, call))))
            task.add_done_callback(self._telling.discard)
        return call


def _item_of(lane: Lane, call: _Call) -> tuple[int, str | None]:
    bundle, place = lane.bundles[0], call.identity[1]
    if call.is_one_list:
        return bundle.item_index, describe_if_plain(bundle.items, batched=True)
    chunks = split_chunks(split_chunks(bundle.items, place * bundle.batch)[1], bundle.batch)[0]
    return source_index(bundle.origins[place]), describe_if_plain(chunks, batched=bundle.batch > 1)


def _facts_of(lane: Lane, call: _Call) -> dict[str, Any]:
    """As the fields of a failure."""
    index, item = _item_of(lane, call)
    return {"stage": call.process.spec.stage, "item_index": index, "item": item} | call.process.held()


async def _tell(call: _Call, facts: dict[str, Any]) -> None:
    spec, seconds = call.process.spec, describe_duration(call.standstill.seconds)
    where = wording.where(Failure(process=spec.name, kind="timeout", message="", **facts)).removeprefix("in ")
    stacks = await call.process.stacks()
    log(
        "warning",
        f"{where} is stuck: no progress for {seconds}\n{stacks}",
        process=spec.name,
        item_index=facts["item_index"],
    )
