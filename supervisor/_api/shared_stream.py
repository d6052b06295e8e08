"""A stream of a `SharedPipeline`, for `for` or `async for`, in any thread and on any loop."""

import asyncio
import threading
import weakref
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Coroutine, Generator, Iterable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from supervisor._api.base_stream import BaseStream
from supervisor._core.callables import run_blocking
from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.failure.hiding import hide
from supervisor._runtime.group.findings import raise_as_it_was
from supervisor._runtime.requests.open_stream import OpenStream
from supervisor._runtime.requests.shared_runner import SharedRunner

T = TypeVar("T")
Items = Iterable[Any] | AsyncIterable[Any]
Taken = tuple[list[Any], BaseException | None]

_NEVER_BLOCKING = (list, tuple, range, set, frozenset, dict)


class SharedStream(BaseStream):
    """The results for these items, in their order. It ends when the loop over it does, also by `break`."""

    def __init__(self, owner: object, runner: SharedRunner, items: Items) -> None:
        self._owner = owner  # whose collection would shut the runner down
        self._runner = runner
        self._items: Items | None = items

    def __iter__(self) -> Generator[Any, None, None]:
        if threading.get_ident() == self._runner.thread:
            raise RuntimeError("waiting here would block the thread that runs the pipeline: use `async for`")
        return self._iterator(self._results)  # type: ignore[no-any-return]

    def __aiter__(self) -> AsyncGenerator[Any, None]:
        return self._iterator(self._results_async)  # type: ignore[no-any-return]

    def _iterator(self, make: Callable[[Items], Any]) -> Any:
        if (generator := self._living_generator()) is not None:
            return generator
        if self._items is None:
            raise RuntimeError("this stream has been read: call stream() for a new one")
        items, self._items = self._items, None
        self._generator = weakref.ref(generator := make(items))
        return generator

    def _results(self, items: Items) -> Generator[Any, None, None]:
        reader = _Reader(self._runner, items, None)
        try:
            while results := _unpacked(reader.take_elsewhere().result()):
                yield from results
        finally:
            reader.close()

    async def _results_async(self, items: Items) -> AsyncGenerator[Any, None]:
        loop = asyncio.get_running_loop()
        reader = _Reader(self._runner, items, loop)
        try:
            while results := _unpacked(
                await (reader.take() if loop is self._runner.loop else asyncio.wrap_future(reader.take_elsewhere()))
            ):
                for result in results:
                    yield result
        finally:
            reader.close()


class _Reader:
    """Reaches the stream in the loop's thread. `loop` is the reader's own, on which an async iterable is read."""

    def __init__(self, runner: SharedRunner, items: Items, loop: asyncio.AbstractEventLoop | None) -> None:
        self._runner = runner
        runner.take_up_changes()
        self._context = runner.contexts.now()
        self._chunks = _chunks_of(items, runner.pack, loop or runner.loop)
        self._stream: OpenStream | None = None

    async def take(self) -> Taken:
        if self._stream is None and self._runner.refusal is not None:
            return [], self._runner.refusal()
        self._stream = self._stream or OpenStream(self._runner, self._chunks, self._context)
        return await self._stream.take()

    def take_elsewhere(self) -> Future[Taken]:
        self._runner.refuse_fork()
        with self._runner.lock:
            if not self._runner.has_ended.is_set():
                return asyncio.run_coroutine_threadsafe(self.take(), self._runner.loop)
        # Its loop may be gone, but nothing waits or changes any more.
        future = Future[Taken]()
        future.set_result(run_blocking(self.take()))
        return future

    def close(self) -> None:
        """Never at once: the collector may have brought us here from the middle of the router's own work."""
        with suppress(RuntimeError):  # the loop has closed
            self._runner.loop.call_soon_threadsafe(lambda: self._stream.close() if self._stream else None)


def _unpacked(taken: Taken) -> list[Any]:
    results, error = taken
    if error is not None:
        raise_as_it_was(error)
    return results


async def _chunks_of(
    items: Items, pack: Callable[[object], Chunk], loop: asyncio.AbstractEventLoop
) -> AsyncGenerator[Chunk, None]:
    """Each item is copied before the next is asked for. A generator is closed where it ran."""
    if type(items) in _NEVER_BLOCKING:
        for item in items:  # type: ignore[union-attr]
            yield pack(item)
    elif isinstance(items, AsyncIterable):
        rest = aiter(items)

        async def take() -> Chunk | None:
            return None if (item := await anext(rest, rest)) is rest else pack(item)

        try:
            while chunk := await _on(loop, take()):
                yield chunk
        finally:
            if isinstance(rest, AsyncGenerator) and not loop.is_closed():
                closing = _on(loop, _close(rest))
                if loop is asyncio.get_running_loop():  # another may be blocked, waiting for this one to end
                    await closing
    else:
        wishes: SimpleQueue[Future[Chunk | None] | None] = SimpleQueue()
        reading = threading.Thread(target=_read, args=(items, pack, wishes), name="supervisor stream", daemon=True)
        reading.start()  # not the loop's executor, which sources that block would use up
        try:
            while True:
                wishes.put(wish := Future[Chunk | None]())
                if (chunk := await asyncio.wrap_future(wish)) is None:
                    break
                yield chunk
        finally:
            wishes.put(None)


def _read(
    items: Iterable[Any], pack: Callable[[object], Chunk], wishes: "SimpleQueue[Future[Chunk | None] | None]"
) -> None:
    def packed() -> Generator[Chunk, None, None]:
        yield from map(pack, items)

    chunks = packed()
    while (wish := wishes.get()) is not None and wish.set_running_or_notify_cancel():
        try:
            wish.set_result(next(chunks, None))
        except Exception as error:
            wish.set_exception(error)
        except BaseException as error:  # on the loop, it would end the whole program
            (failure := RuntimeError(hide(f"the stream's source has raised {error!r}"))).__cause__ = error
            wish.set_exception(failure)
    if isinstance(items, Generator):
        items.close()


async def _close(items: AsyncGenerator[Any, None]) -> None:
    with suppress(RuntimeError):  # it is still being cancelled, which ends it too
        await items.aclose()


def _on(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> Awaitable[T]:
    if loop is asyncio.get_running_loop():
        return coroutine
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))
