"""The `call` source, going on after the items that are committed."""

import logging
from collections.abc import AsyncIterable, AsyncIterator, Generator, Iterable, Iterator, Mapping, Sized
from contextlib import closing, suppress
from typing import Any

from supervisor._child import context
from supervisor._child.awaiting import awaited, is_pending
from supervisor._child.formats.reading import Bookmark
from supervisor._core.callables import has_ack
from supervisor._core.text import counted
from supervisor._wire.item_checksums import ChecksumWriter, checksum_function
from supervisor._wire.items import describe
from supervisor._wire.named import BadName, Named

_DATABASE_PATIENCE = 60.0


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
    source, has_start = _call(named, kwargs, bookmark.items)
    return source if has_start else _after(_Passing(bookmark, database), source)


def call_once(named: Named, kwargs: Mapping[str, Any]) -> Any:
    """Without `resume`. Only what a function returns shows whether that has `ack`."""
    source = _call(named, kwargs, 0)[0] if named.offered else named(**kwargs)
    return _await_and_check(named, source) if is_pending(source) else named.check_source(source)


def names_a_queue(named: Named) -> bool:
    return has_ack(named.load())


def _call(named: Named, kwargs: Mapping[str, Any], position: int) -> tuple[Any, bool]:
    import inspect

    call = named.load()
    with suppress(ValueError):  # much that is written in C has no signature
        kwargs = {**kwargs, "start": position} if "start" in inspect.signature(call).parameters else kwargs
    return call(**kwargs), "start" in kwargs


async def _await_and_check(named: Named, source: Any) -> Any:
    return named.check_source(await awaited(source))


class _Passing:
    """Sums up every item. Those that are committed have to be the ones that they were."""

    def __init__(self, bookmark: Bookmark, database: str) -> None:
        assert context.this_process is not None
        self.committed = bookmark.items
        self._writer = ChecksumWriter(context.this_process.fds["checksums"])
        self._add = checksum_function()
        self._count = self._checksum = self._same = 0
        # An earlier release, or a source that had `start`, has left none.
        self._expected = {**_landmarks_in(database), bookmark.lines: bookmark.checksum} if bookmark.lines else {}

    def is_new(self, item: object) -> bool:
        self._checksum = self._add(item, self._checksum)
        self._count += 1
        if self._count > self.committed:
            self._writer.add(self._checksum)
            return True
        if self._count in self._expected:
            if self._expected[self._count] != self._checksum:
                raise self._differs(item)
            self._same = self._count
        return False

    def end(self) -> None:
        if self._count < self.committed:
            raise BadName(
                f"resume: the source now has {self._count:,} items, fewer than the {self.committed:,} items that are "
                "done; start over with --fresh"
            )

    def _differs(self, item: object) -> BadName:
        last = self._count - 1
        where = f"at item {last}, which is now {describe(item)}" if self._same == last else None
        return BadName(
            f"resume: the source does not give the {counted(self.committed, 'item')} that it gave before: they differ "
            f"{where or f'between items {self._same} and {last}'}. Have it give the same items in the same order; or, "
            "if it knows itself where to go on, give it a `start` parameter; or start over with --fresh"
        )


def _after(passing: _Passing, source: Any) -> Any:
    if is_pending(source):
        return _await_after(passing, source)
    is_iterable = isinstance(source, Iterable | AsyncIterable) or hasattr(source, "__getitem__")
    if has_ack(source) or not is_iterable:  # the one knows best what is done, and the other is about to be refused
        return source
    if passing.committed:
        logging.getLogger("supervisor").warning(
            "resume: discarding the source's first %s, as that many are done. If it reads a queue, give it an `ack` "
            "method. To save the time, give it a `start` parameter",
            counted(passing.committed, "item"),
        )
    if isinstance(source, AsyncIterable):
        return _new_items_async(passing, source)
    rest = _new_items(passing, source)
    if isinstance(source, Sized):
        with suppress(Exception):  # some datasets define it only to raise
            return Counted(rest, max(len(source) - passing.committed, 0))
    return rest


async def _await_after(passing: _Passing, source: Any) -> Any:
    return _after(passing, await awaited(source))


def _new_items(passing: _Passing, source: Iterable[Any]) -> Iterator[Any]:
    items = iter(source)
    try:
        yield from filter(passing.is_new, items)
    finally:
        if isinstance(items, Generator):
            items.close()
    passing.end()


async def _new_items_async(passing: _Passing, source: AsyncIterable[Any]) -> AsyncIterator[Any]:
    items = aiter(source)
    try:
        async for item in items:
            if passing.is_new(item):
                yield item
    finally:
        if hasattr(items, "aclose"):
            await items.aclose()
    passing.end()


def _landmarks_in(database: str) -> dict[int, int]:
    import sqlite3

    with closing(sqlite3.connect(database, timeout=_DATABASE_PATIENCE)) as connection:
        return dict(connection.execute("SELECT count, checksum FROM landmarks"))
