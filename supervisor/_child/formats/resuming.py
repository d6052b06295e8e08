"""The `call` source, going on after the items that are committed."""

import logging
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from itertools import islice
from typing import Any

from supervisor._child.awaiting import awaited, is_pending
from supervisor._child.formats.reading import Bookmark
from supervisor._core.callables import has_ack
from supervisor._core.text import counted
from supervisor._wire.named import BadName, Named


class Counted:
    """Keeps a source's length, for the progress display."""

    def __init__(self, items: Iterator[Any], count: int) -> None:
        self._items = items
        self._count = count

    def __iter__(self) -> Iterator[Any]:
        return self._items

    def __len__(self) -> int:
        return self._count


def call_from(named: Named, kwargs: Mapping[str, Any], bookmark: Bookmark, database: str) -> Any:
    import inspect

    position = bookmark.items
    call = named.load()
    with suppress(ValueError):  # much that is written in C has no signature
        kwargs = {**kwargs, "start": position} if "start" in inspect.signature(call).parameters else kwargs
    source = call(**kwargs)
    return source if "start" in kwargs or not position else _without_first(position, source)


def call_once(named: Named, kwargs: Mapping[str, Any]) -> Any:
    """Without `resume`. Only what a function returns shows whether that has `ack`."""
    source = call_from(named, kwargs, Bookmark(), "") if named.offered else named(**kwargs)
    return _await_and_check(named, source) if is_pending(source) else named.check_source(source)


async def _await_and_check(named: Named, source: Any) -> Any:
    return named.check_source(await awaited(source))


def _without_first(count: int, source: Any) -> Any:
    if is_pending(source):
        return _await_without_first(count, source)
    if has_ack(source):  # it knows best what is done
        return source
    logging.getLogger("supervisor").warning(
        "resume: discarding the source's first %s, as that many are done. If it reads a queue, those messages are "
        "lost: give it an `ack` method. To save the time, give it a `start` parameter",
        counted(count, "item"),
    )
    if isinstance(source, AsyncIterable):
        return _discard_async(count, source)
    rest = _discard(count, source)
    if isinstance(source, Sized):
        with suppress(Exception):  # some datasets define it only to raise
            return Counted(rest, max(len(source) - count, 0))
    return rest


async def _await_without_first(count: int, source: Any) -> Any:
    return _without_first(count, await awaited(source))


def _discard(count: int, source: Iterable[Any]) -> Iterator[Any]:
    items = iter(source)
    if not deque(islice(items, count - 1, count)):
        raise _too_short(count)
    yield from items


async def _discard_async(count: int, source: AsyncIterable[Any]) -> AsyncIterator[Any]:
    items, seen = aiter(source), 0
    try:
        async for item in items:
            seen += 1
            if seen > count:
                yield item
    finally:
        if hasattr(items, "aclose"):
            await items.aclose()
    if seen < count:
        raise _too_short(count)


def _too_short(count: int) -> BadName:
    return BadName(f"resume: the source now has fewer than the {count:,} items that are done; start over with --fresh")
