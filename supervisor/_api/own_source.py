"""A source that is read in the program itself, such as a generator, a file or a cursor.

The dispatching process asks for its items, on a socket of that pass, and hands them on as any source's.
"""

import asyncio
import gc
import socket
import sys
import threading
import time
from collections import deque
from collections.abc import AsyncIterable, Callable, Coroutine, Iterator
from contextlib import suppress
from contextvars import copy_context
from types import FunctionType, ModuleType
from typing import Any

from supervisor._core.callables import has_ack
from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.limits import MIB
from supervisor._runtime.loop.channel import Channel
from supervisor._runtime.loop.reactor import Reactor
from supervisor._wire import items, shipping
from supervisor._wire.frames import Message
from supervisor._wire.wrapper import add_note

_TURN_SECONDS = 0.002  # of reading, before results or the loop get a turn
_MOST_BYTES = MIB  # for one request
# Of the time that a turn took, the share for which results are then waited for. The next read may block for long.
_PATIENCE = 0.1
_MOST_PARTS = 2000  # in which to look for a cursor
_OTHER_THREAD = "can only be used in that same thread"


class OwnSource:
    """One pass over it. `read` is for the thread that reads, and all else for the loop's.

    With `in_callers_thread`, whoever iterates over the results calls `read` whenever `take` gives None.
    """

    def __init__(self, source: Any, *, in_callers_thread: bool) -> None:
        self._is_async = isinstance(source, AsyncIterable) and not (in_callers_thread and hasattr(source, "__iter__"))
        self._rest: Any = aiter(source) if self._is_async else iter(source)
        self._in_callers_thread = in_callers_thread and not self._is_async
        self.error: Exception | None = None  # it is raised after the results before it, as `for` would
        self._requests = deque[int]()  # of so many items each
        self._count = self._bytes = 0  # for the first of those
        self._unsent = deque[Any]()
        self._is_flush_due = self._has_ended = False
        self._patience = 0.0
        self._dumps = items.small_pickler()
        self._wakes_the_loop, self._wakes_the_thread = asyncio.Event(), threading.Event()
        self._task: asyncio.Task[Any] | None = None

    @property
    def is_wanted(self) -> bool:
        return bool(self._requests) and not self._has_ended

    def begin(self, reactor: Reactor, line: socket.socket) -> None:
        self._reactor, self._channel = reactor, Channel(reactor, line, self._hear)
        if self._in_callers_thread:
            return
        if self._is_async or _holds_a_cursor(self._rest):
            self._task = reactor.loop.create_task(self._read_in_the_loop())
        else:
            run = copy_context().run
            threading.Thread(target=run, args=(self._read_in_a_thread,), name="source reader", daemon=True).start()

    def end(self) -> None:
        self._has_ended = True
        self._wakes_the_thread.set()
        self._channel.end_sending()
        self._channel.close()
        if self._task is not None:
            self._task.cancel()

    async def take(self, take_results: Callable[[], Coroutine[Any, Any, list[Chunk]]]) -> list[Chunk] | None:
        """The next results, or None if it is time to `read`."""
        if not self._in_callers_thread:
            return await take_results()
        taking = self._task = self._task or asyncio.create_task(take_results())
        taking.add_done_callback(self._wake)
        await asyncio.wait([taking], timeout=self._patience) if self._patience else await asyncio.sleep(0)
        while not (taking.done() or self.is_wanted):
            self._wakes_the_loop.clear()
            await self._wakes_the_loop.wait()
        taking.remove_done_callback(self._wake)
        if not taking.done():
            return None
        self._task = None
        results: list[Chunk] = taking.result()
        return results

    def read_if_callers(self) -> None:
        if self._in_callers_thread and self.is_wanted:
            self.read()

    def read(self) -> None:
        """For one turn."""
        now = began = time.monotonic()
        try:
            while self.is_wanted and now < began + _TURN_SECONDS:
                self._put(next(self._rest))
                now = time.monotonic()
        except Exception as error:
            self._finish(None if isinstance(error, StopIteration) else error)
        self._patience = (now - began) * _PATIENCE if now - began > 5 * _TURN_SECONDS else 0

    def _read_in_a_thread(self) -> None:
        while not self._has_ended:
            self._wakes_the_thread.wait()
            self._wakes_the_thread.clear()
            try:
                while self.is_wanted:
                    self.read()
            except BaseException as error:
                self._finish(error)

    async def _read_in_the_loop(self) -> None:
        while not self._has_ended:
            if self.is_wanted:
                await self._read_async() if self._is_async else self.read()
                await asyncio.sleep(0)
            else:
                self._wakes_the_loop.clear()
                await self._wakes_the_loop.wait()

    async def _read_async(self) -> None:
        until = time.monotonic() + _TURN_SECONDS
        try:
            while self.is_wanted and time.monotonic() < until:
                self._put(await anext(self._rest))
        except BaseException as error:
            if self._has_ended:
                raise
            self._finish(None if isinstance(error, StopAsyncIteration) else error)

    def _put(self, item: Any) -> None:
        """It is pickled at once, since the source may go on to change it."""
        if type(item) not in items.SCALARS:
            item = (self._pickle(item),)
            self._bytes += len(item[0])
        elif type(item) is str or type(item) is bytes:
            self._bytes += len(item)
        self._unsent.append(item)
        self._count += 1
        if self._count >= self._requests[0] or self._bytes >= _MOST_BYTES:
            self._requests.popleft()
            self._count = self._bytes = 0
            self._unsent.append(...)
        if not self._is_flush_due:
            self._flush_soon()

    def _pickle(self, item: Any) -> bytes:
        try:
            with suppress(items.TooLarge):
                return self._dumps(item)
            return shipping.dumps(item)
        except Exception as error:
            add_note(error, f"while pickling an item of the source, of type {type(item).__name__}")
            raise

    def _finish(self, error: Any) -> None:
        if error is not None and _OTHER_THREAD in str(error):
            add_note(error, "Under `async with`, a thread reads the source: connect with check_same_thread=False.")
        self.error, self._has_ended = error, True
        self._unsent.append(StopIteration)
        self._flush_soon()

    def _flush_soon(self) -> None:
        self._is_flush_due = True
        with suppress(RuntimeError):  # the loop has closed
            self._reactor.loop.call_soon_threadsafe(self._reactor.call, self._flush)

    def _flush(self) -> None:
        self._is_flush_due = False
        if entries := [self._unsent.popleft() for _ in range(len(self._unsent))]:
            self._channel.send((entries,))

    def _hear(self, request: Message) -> None:
        self._requests.append(request[0])
        self._wakes_the_loop.set()
        self._wakes_the_thread.set()

    def _wake(self, _: object) -> None:
        self._wakes_the_loop.set()


def prepare_source(source: Any, pickle: Callable[[Any], bytes], *, in_callers_thread: bool) -> bytes | OwnSource:
    """Pickled, if a copy in the dispatching process would do."""
    is_iterable = isinstance(source, AsyncIterable) or hasattr(source, "__iter__") or hasattr(source, "__getitem__")
    if not (is_iterable or callable(source)):
        raise TypeError(f"a source must be an iterable, or a function that returns one, not {source!r}")
    may_stay = is_iterable and not isinstance(source, type) and not has_ack(source)
    if may_stay and any(map(is_used_up, (source, *getattr(source, "__dict__", {}).values()))):
        return OwnSource(source, in_callers_thread=in_callers_thread)
    try:
        # Another interpreter would give a set's items in another order.
        return pickle(list(source) if type(source) in (set, frozenset) else source)
    except Exception as error:
        if not may_stay:
            error.add_note("while pickling the source, which runs in the dispatching process")
            raise
    return OwnSource(source, in_callers_thread=in_callers_thread)


def is_used_up(part: object) -> bool:
    return isinstance(part, Iterator) or hasattr(type(part), "__anext__")


def _holds_a_cursor(source: object) -> bool:
    """sqlite's work only in the thread that has connected, which here is the loop's."""
    if (sqlite := sys.modules.get("_sqlite3")) is None:
        return False
    parts = [source]
    if frame := getattr(source, "gi_frame", None):
        parts += map(frame.f_globals.get, frame.f_code.co_names)
    for part in parts:
        if isinstance(part, sqlite.Cursor | sqlite.Connection):
            return True
        if not isinstance(part, type | ModuleType | FunctionType):
            parts += gc.get_referents(part)[: max(_MOST_PARTS - len(parts), 0)]
    return False
