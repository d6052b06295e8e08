"""A run's timeline, in Chrome's trace format. A stage is a process there, and each lane of a worker a thread."""

import asyncio
import json
import struct
import time
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping
from itertools import islice
from typing import Any

from supervisor._core.failure.wording import gist
from supervisor._core.limits import MAX_TRACE_EVENTS
from supervisor._core.report import Failure
from supervisor._runtime.loop.log import log

_SLICE = struct.Struct("=ddqiIB")  # its beginning and end, the item or -1, the attempt, the track and the category
CATEGORIES = ("call", "failed", "source", "start", "waiting for work", "waiting for room")
_COUNTING_SECONDS = 0.005
_EVENTS_PER_WRITE = 500


class Trace:
    """It keeps the latest events, as that is where a failure is."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._events: deque[bytes | dict[str, Any]] = deque(maxlen=MAX_TRACE_EVENTS)
        self._count = 0
        self._stages: dict[str | None, int] = {}
        self._tracks: dict[tuple[str | None, str], int] = {}
        self._counters: dict[tuple[str, str], int] = {}
        self._counted_at = 0.0

    def track_for(self, stage: str | None, name: str) -> int:
        self._stages.setdefault(stage, len(self._stages) + 1)
        return self._tracks.setdefault((stage, name), len(self._tracks) + 1)

    def add_slice(
        self, track: int, category: int, began: float, ended: float, item: int = -1, attempt: int = 0
    ) -> None:
        self._events.append(_SLICE.pack(began, ended, item, attempt, track, category))
        self._count += 1

    def add_instant(self, stage: str | None, track: int, category: str, name: str, at: float, **args: object) -> None:
        self._add({"ph": "i", "cat": category, "name": name, "s": "t", "tid": track, "args": args}, stage, at)

    def is_due_for_counters(self, now: float) -> bool:
        return now >= self._counted_at + _COUNTING_SECONDS

    def add_counters(self, now: float, counters: Mapping[tuple[str, str], int]) -> None:
        """By stage and name. Each event has all of its stage's, as Chrome's viewer shows only those of the first."""
        self._counted_at = now
        for stage in {stage for (stage, _), _ in counters.items() - self._counters.items()}:
            values = {name: value for (of, name), value in counters.items() if of == stage}
            self._add({"ph": "C", "name": f"stage {stage}", "args": values}, stage, now)
        self._counters = dict(counters)

    def add_root_cause(self, failure: Failure, at: float) -> None:
        event = {"ph": "i", "cat": "root cause", "name": f"root cause: {gist(failure)}", "s": "g"}
        self._add(event | {"args": {"process": failure.process, "item": failure.item_index}}, failure.stage, at)

    async def text(self) -> AsyncIterator[str]:
        if left_out := self._count - len(self._events):
            log("warning", f"the trace has the last {len(self._events):,} events, and leaves out {left_out:,}")
        yield f'{{"otherData": {{"events_left_out": {left_out}}}, "traceEvents": ['
        lines, separator = self._lines(), "\n"
        while some := list(islice(lines, _EVENTS_PER_WRITE)):
            yield separator + ",\n".join(some)
            separator = ",\n"
            await asyncio.sleep(0)
        yield "\n]}\n"

    def _add(self, event: dict[str, Any], stage: str | None, at: float) -> None:
        place = self._stages.setdefault(stage, len(self._stages) + 1)
        self._events.append({"pid": place, "tid": 0, "ts": self._microseconds(at), **event})
        self._count += 1

    def _microseconds(self, at: float) -> int:
        return max(round(1e6 * (at - self._began)), 0)

    def _lines(self) -> Iterator[str]:
        for stage, place in self._stages.items():
            yield json.dumps({"ph": "M", "name": "process_name", "pid": place, "args": {"name": stage or "source"}})
        heads = {}
        for (stage, name), track in self._tracks.items():
            where = {"pid": self._stages[stage], "tid": track}
            yield json.dumps({"ph": "M", "name": "thread_name", **where, "args": {"name": name}})
            for number, category in enumerate(CATEGORIES):
                title = (
                    stage
                    if category == "call"
                    else f"{stage or 'source'} (failed)"
                    if category == "failed"
                    else category
                )
                kind = "wait" if category.startswith("waiting") else category
                heads[track, number] = json.dumps({"ph": "X", "cat": kind, "name": title, **where})[:-1]
        for event in list(self._events):
            if isinstance(event, dict):
                yield json.dumps(event)
                continue
            began, ended, item, attempt, track, number = _SLICE.unpack(event)
            start, end = self._microseconds(began), self._microseconds(ended)
            args = f', "args": {{"item": {item}, "attempt": {attempt}}}' if item >= 0 else ""
            yield f'{heads[track, number]}, "ts": {start}, "dur": {end - start}{args}}}'
