"""What a worker does between its bundles: it saves or loads its state, closes, or works out who gets an item."""

import pickle
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from supervisor._child.awaiting import outcome_of
from supervisor._child.workers.journal import Encoder
from supervisor._child.workers.link import Link
from supervisor._child.workers.work import Call, Work, exhaust
from supervisor._core.dataflow.chunk import RAW
from supervisor._core.drop import Drop
from supervisor._wire import items, protocol
from supervisor._wire.frames import Message


class Chores:
    """An exception here is no item's doing, and ends the worker."""

    def __init__(self, link: Link, work: Work, encoder: Encoder | None, pose: Callable[[Sequence[int]], None]) -> None:
        self._link = link
        self._work = work
        self._encoder = encoder
        self._pose = pose  # as being in a call with these origins

    async def do(self, message: Message) -> None:
        tag, _, *arguments = message
        if tag == protocol.ROUTE:
            self._route(*arguments)
        elif tag == protocol.LOAD:
            await self._load(*arguments)
        else:
            self._link.send(
                (protocol.SAVED, *await (self._save() if tag == protocol.SAVE else self._close(*arguments)))
            )

    async def _save(self) -> tuple[bytes | None, str | None]:
        from supervisor._child.memory.remembering import CannotSave

        await self._work.flush()
        try:
            return await self._work.remembered.save() if self._work.remembered else None, None
        except CannotSave as problem:
            return None, str(problem)

    async def _close(self, saves: bool) -> tuple[bytes | None, str | None]:
        if self._work.is_closed:  # by the pass before, and this one had no item for it
            self._work.build()
        saved = await self._save() if saves else (None, None)
        last = await self._work.close_for_results()
        await exhaust(last, _Passed(self._send_last))
        with suppress(Exception):  # its `save_state` may need what is closed now
            saved = await self._save() if saves else saved
        return saved

    def _send_last(self, result: Any) -> None:
        if type(result) is not Drop:
            packed = items.pack_bytes(RAW, self._encoder(result)) if self._encoder else items.pack_alone(result, None)
            self._link.send((protocol.LAST_RESULT, packed))

    async def _load(self, saved: bytes | None, since: Sequence[tuple[list[Any], list[int]]]) -> None:
        """The calls that were made `since` are made again. Their results have been delivered."""
        work = self._work
        if saved is not None and work.remembered is not None:
            await work.remembered.load(saved)
        for copies, origins in since:
            arguments = (each for copy in copies for each in _items_in(copy))
            for origin in origins:
                self._pose((origin,))
                await work.make_calls(
                    work.call, list(islice(arguments, work.stage.batch or 1)), _Passed(lambda _: None)
                )
        self._link.send((protocol.LOADED,))

    def _route(self, copies: list[Any], workers: int) -> None:
        from supervisor._child.memory.item_keys import worker_for

        assert self._work.digest is not None
        routes: list[int] = []
        for copy in copies:  # of one item each, so that one which cannot be unpickled spoils no other
            try:
                routes.append(worker_for(self._work.digest(next(_items_in(copy))), workers))
            except Exception:
                routes.append(0)  # where its call fails in the same way, and is dealt with as any other
        self._link.send((protocol.ROUTES, routes))


def _items_in(copy: Any) -> Iterator[Any]:
    """It is a packed chunk, or the parts of one large item."""
    if isinstance(copy, list):
        yield pickle.loads(copy[0], buffers=list(map(bytearray, copy[1:])))
    else:
        yield from items.decode(items.unpack(copy), None)


class _Passed:
    """Results that go one by one to a function."""

    def __init__(self, take: Callable[[Any], None]) -> None:
        self._take = take

    async def pour(self, values: Iterator[Any], call: Call | None = None) -> None:
        for value in values:
            self._take(value if call is None else outcome_of(call(value)))

    async def pour_async(self, results: AsyncIterator[Any]) -> None:
        async for result in results:
            self._take(result)

    def end_generator_call(self) -> None:
        pass
