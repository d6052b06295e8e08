"""Getting one lane's results to the supervisor, no faster than it allows."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from supervisor._child import forks
from supervisor._child.awaiting import outcome_of
from supervisor._child.stopping import Shutdown, stopper
from supervisor._child.workers.journal import NOTHING, Call, Journal
from supervisor._child.workers.link import Link
from supervisor._core.dataflow.chunk import JSON
from supervisor._core.limits import MAX_BUNDLE_CALLS, MIB
from supervisor._wire import protocol
from supervisor._wire.items import PackedChunk, PackedItem, count_of, pack_item
from supervisor._wire.page import ABANDONED, COUNT, RECALLED, LaneArea

Ask = Callable[[], Awaitable[int]]  # waits for a new allowance

# What a bundle may send, in bytes, before it has to ask again.
_ALLOWED_BYTES = 8 * MIB


class Interrupted(Exception):
    """The supervisor wants no more of this bundle."""


class Sender:
    def __init__(self, index: int, link: Link, area: LaneArea, journal: Journal, ask: Ask, *, generator: bool) -> None:
        self._index = index
        self._link = link
        self._words = area.words
        self._journal = journal
        self._ask = ask
        self._generator = generator
        self._bundle_id = self._calls = self._allowed_results = self._allowed_bytes = 0
        self._since = 0.0
        self._last: PackedChunk | None = None
        self.before_sending: list[Callable[[], None]] = []
        self.unencodable: Any = NOTHING  # the result that the exception now on its way is about

    def begin(self, bundle_id: int, calls: int, allowance: int) -> None:
        self._bundle_id, self._calls = bundle_id, calls
        self._journal.begin(bundle_id)
        self._allow(allowance)

    def begin_answer(self, bundle_id: int) -> None:
        """A lone request is recalled only by a stop."""
        self._bundle_id = bundle_id
        self._journal.begin(bundle_id)
        if stopper.delivered or self._words[RECALLED] >= bundle_id:
            stopper.stop_here()

    @property
    def recalled(self) -> bool:
        if stopper.delivered:
            raise Shutdown
        return self._words[RECALLED] >= self._bundle_id

    async def pour(self, values: Iterator[Any], call: Call | None = None) -> None:
        """Send the values, or what `call` makes of them."""
        journal = self._journal
        while True:
            if self._words[COUNT]:
                result = journal.pour(values, call, self._allowed_results - journal.results)
                if result is NOTHING and not self._must_check_in:
                    return
            elif (result := next(values, NOTHING)) is NOTHING:
                return
            elif call is not None:  # the first result goes by `put`, where it decides the journal's kind
                result = call(result)
            if call is not None:  # nothing that is pending can be encoded, so `journal.pour` has returned it too
                result = outcome_of(result)
            alone = None if result is NOTHING or journal.put(result) else self._put_after_sending(result)
            del result
            if self._is_last(alone):
                return
            if alone or self._must_check_in:
                await self._check_in(alone)

    async def pour_ready(self, values: Sequence[Any] | Iterator[Any], parse: Call | None = None) -> None:
        """For values that exist already, which need no journal. With `parse`, they are lines of JSON."""
        start = 0
        while True:
            most = min(self._allowed_results - self._journal.results, MAX_BUNDLE_CALLS)
            block = list(islice(values, most)) if isinstance(values, Iterator) else values[start : start + most]
            if not block:
                return
            start += len(block)
            chunk = None if self._words[COUNT] else self._journal.pack_together(block)
            if chunk is None:
                await self.pour(iter(block) if parse is None else map(parse, block))
            else:
                await self._check_in(chunk if parse is None else (JSON, *chunk[1:]))

    async def pour_async(self, results: AsyncIterator[Any]) -> None:
        async for result in results:
            alone = None if self._journal.put(result) else self._put_after_sending(result)
            del result
            if self._is_last(alone):
                return
            if alone or self._must_check_in:
                await self._check_in(alone)

    def end_generator_call(self) -> None:
        self._journal.end_call()
        if self._journal.must_be_sent:
            self._journal.pay_attention()
            self.send(protocol.GOING_ON)
        if self.recalled:
            raise Interrupted

    def end(self) -> None:
        last, self._last = self._last, None
        self._journal.pay_attention()
        self.send(protocol.ENDED, last)

    def pack_answer(self, result: Any) -> PackedItem:
        if forks.is_fork or stopper.delivered:
            forks.end_if_fork()
            raise Shutdown
        self.unencodable = result
        packed = pack_item(result, self._link.region, self._journal.encode)
        self.unencodable = NOTHING
        return packed

    def send(self, state: int, alone: PackedChunk | None = None) -> None:
        forks.end_if_fork()
        for tell in self.before_sending:
            tell()
        first, chunk, done, ends = self._journal.contents()
        if chunk := alone or chunk:
            self._allowed_bytes -= _size(chunk)
        if not self._generator:
            done = first + _count(chunk)
        now = time.monotonic()
        seconds, self._since = now - self._since, now
        self._link.send((protocol.RESULTS, self._index, self._bundle_id, first, chunk, done, ends, seconds, state))
        self._journal.mark_sent(_count(alone))

    @property
    def _must_check_in(self) -> bool:
        journal = self._journal
        return journal.must_be_sent or journal.results >= self._allowed_results or self._allowed_bytes <= 0

    def _put_after_sending(self, result: Any) -> PackedChunk | None:
        """Make room for a result. If it needs a chunk of its own, return that."""
        if self._words[COUNT]:
            mixed = self._journal.is_other_kind(result)
            self.send(protocol.GOING_ON)
            if self._journal.put(result, mixed=mixed):
                return None
        self.unencodable = result
        chunk = self._journal.pack_alone(result)
        self.unencodable = NOTHING
        return chunk

    def _is_last(self, alone: PackedChunk | None) -> bool:
        """Whether the bundle has no call left. Then what is unsent goes with its end."""
        if self._generator or self._journal.results + (alone is not None) < self._calls:
            return False
        self._last = alone
        return True

    async def _check_in(self, alone: PackedChunk | None) -> None:
        """Send what there is, and wait for leave if need be."""
        results = self._journal.results + _count(alone)
        self._journal.pay_attention()
        if results >= self._allowed_results or self._allowed_bytes <= (_size(alone) if alone else 0):
            self.send(protocol.WAITING, alone)
            allowance = await self._ask()
            if not allowance:
                raise Interrupted
            self._allow(allowance)
        else:
            self.send(protocol.GOING_ON, alone)
        if self._generator:
            if self._words[ABANDONED] >= self._bundle_id:
                raise Interrupted
        elif self.recalled:
            raise Interrupted

    def _allow(self, allowance: int) -> None:
        self._allowed_results = self._journal.results + allowance
        self._allowed_bytes = _ALLOWED_BYTES
        self._since = time.monotonic()


def _size(chunk: PackedChunk) -> int:
    return len(chunk[2]) + chunk[3]


def _count(chunk: PackedChunk | None) -> int:
    return count_of(chunk) if chunk else 0
