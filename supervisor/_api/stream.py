"""One pass over a source, for `for` or `async for`."""

import asyncio
import time
import weakref
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from supervisor._api.base_stream import BaseStream
from supervisor._api.consumer import Consumer
from supervisor._api.own_source import OwnSource
from supervisor._core.limits import MAX_BUNDLE_CALLS
from supervisor._runtime.group.background import Background

# How long an async consumer may go before the event loop gets a turn.
_TURN_SECONDS = 0.002


class Stream(BaseStream):
    """The results of one pass. It ends when the loop over it does, also by `break`."""

    def __init__(
        self,
        owner: object,
        consumer: Consumer,
        background: Background | None,
        source: bytes | OwnSource,
        updates: list[bytes | None],
    ) -> None:
        self._owner = owner  # whose collection would close the consumer
        self._consumer = consumer
        self._background = background
        self._source = source
        self._updates = updates
        self._is_complete = False

    def __iter__(self) -> Generator[Any, None, None]:
        if self._background is None:
            raise TypeError("inside `async with`, read a stream with `async for`")
        return self._iterator(partial(self._results, self._background))  # type: ignore[no-any-return]

    def __aiter__(self) -> AsyncGenerator[Any, None]:
        if self._background is not None:
            raise TypeError("inside `with`, read a stream with `for`; or enter the pipeline with `async with`")
        return self._iterator(self._results_async)  # type: ignore[no-any-return]

    def _iterator(self, make: Callable[[object], Any]) -> Any:
        if self._generator is not None:
            generator = self._generator()
            if getattr(generator, "ag_frame" if self._background is None else "gi_frame", None) is not None:
                return generator
            if not self._is_complete:
                raise RuntimeError("this pass ended early, by a break or an exception: call stream() for a new one")
        token = object()
        generator = make(token)
        self._generator = weakref.ref(generator)
        if self._background is None:
            # An async generator's own `finally` would run only some turns of the loop later.
            weakref.finalize(generator, _end_soon, self._consumer, token).atexit = False
        return generator

    def _results(self, background: Background, token: object) -> Generator[Any, None, None]:
        consumer = self._consumer
        if self._is_complete:
            return
        try:
            background.run(partial(consumer.begin, token, self._source, self._updates))
            take = partial(consumer.take, MAX_BUNDLE_CALLS)
            if isinstance(source := self._source, OwnSource):
                while (taken := background.run(partial(source.take, take))) != []:
                    for results in consumer.decode(taken) if taken else [[]]:
                        yield from results
                        source.read_if_callers()
            else:
                while chunks := background.run(take):
                    yield from chain.from_iterable(consumer.decode(chunks))
            self._raise_sources_error()
            self._is_complete = True
        finally:
            background.call_soon(partial(consumer.end_pass, token))

    async def _results_async(self, token: object) -> AsyncGenerator[Any, None]:
        consumer, most = self._consumer, 1
        if self._is_complete:
            return
        try:
            await consumer.begin(token, self._source, self._updates)
            while chunks := await consumer.take(most):
                began, count = time.monotonic(), sum(chunk.count for chunk in chunks)
                for result in chain.from_iterable(consumer.decode(chunks)):
                    yield result
                result = None
                fitting = int(count * _TURN_SECONDS / (time.monotonic() - began + 1e-9))
                most = max(1, min(fitting, 4 * most, MAX_BUNDLE_CALLS))
                if consumer.engine.flow.results.count:
                    await asyncio.sleep(0)
            self._raise_sources_error()
            self._is_complete = True
        finally:
            consumer.end_pass(token)

    def _raise_sources_error(self) -> None:
        if isinstance(self._source, OwnSource) and self._source.error is not None:
            raise self._source.error


def _end_soon(consumer: Consumer, token: object) -> None:
    """The collector may call this anywhere, even in the middle of the engine's own work."""
    consumer.left_passes.append(token)
    with suppress(RuntimeError):  # the loop has closed
        consumer.group.reactor.loop.call_soon_threadsafe(consumer.end_left_passes)
