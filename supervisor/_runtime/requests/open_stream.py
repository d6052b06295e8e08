"""One stream of a shared pipeline, in the loop's thread: its requests in order, and how far they may run ahead."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from supervisor._child.workers.stepping import End
from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.drop import DROP
from supervisor._runtime.requests.futures import FutureRequest
from supervisor._runtime.requests.request_contexts import Values
from supervisor._runtime.requests.router import Request
from supervisor._runtime.requests.shared_runner import SharedRunner


class _Place:
    """A request's future, and its place in the order."""

    def __init__(self, on_done: Callable[[], None]) -> None:
        self.request: Request | None = None  # until it is done
        self.outcome: tuple[Any, BaseException | None] | None = None
        self.is_waiting = False  # its generator, to go on
        self._on_done = on_done

    def set_result(self, result: Any, error: BaseException | None = None) -> None:
        if self.outcome is None:
            self.outcome, self.request = (result, error), None
            self._on_done()

    def set_exception(self, error: BaseException) -> None:
        self.set_result(None, error)

    def cancel(self) -> bool:
        return False

    cancelled = cancel


class _StreamRequest(FutureRequest):
    client: "OpenStream"
    future: _Place

    def branch(self, chunk: Chunk) -> Request:
        return self.client.note_yield(self.future, chunk)


class OpenStream:
    """Results that are not read count against its own window, and not against `max_pending`."""

    def __init__(self, runner: SharedRunner, chunks: AsyncGenerator[Chunk, None], context: Values) -> None:
        self._runner, self._context = runner, context
        self._places: deque[_Place] = deque()
        self._waiting = 0  # generators
        self._unfinished = 0
        self._has_room, self._has_news = asyncio.Event(), asyncio.Event()
        runner.streams.add(self._note_end)
        self._feeding = asyncio.create_task(self._feed(chunks))
        self._feeding.add_done_callback(lambda _: self._has_news.set())

    async def take(self) -> tuple[list[Any], BaseException | None]:
        """The next results, or the error that ends the stream. Neither means that it is complete."""
        places, results = self._places, list[Any]()
        while not results:
            self._let_generators_go_on()
            self._has_room.set()
            if not places and self._feeding.done():
                break
            if not places or places[0].outcome is None:
                self._has_news.clear()
                await self._has_news.wait()
            while places and places[0].outcome is not None:
                result, error = places[0].outcome
                if error is not None:
                    return results, None if results else error
                places.popleft()
                results += [result] * (result is not End and result is not DROP)
        self._let_generators_go_on()
        self._has_room.set()
        return results, None

    def close(self) -> None:
        self._feeding.cancel()
        self._runner.streams.discard(self._note_end)
        places, self._places = self._places, deque()
        if (router := self._runner.router).is_open:
            for request in filter(None, (place.request for place in places)):
                router.drop(request)
            router.call(router.pump)

    def note_yield(self, place: _Place, chunk: Chunk) -> Request:
        result = self._new_request(chunk)
        result.has_begun = place.is_waiting = True
        self._places.insert(self._places.index(place), result.future)
        self._waiting += 1
        self._let_generators_go_on(hands_out=False)
        return result

    def _new_request(self, chunk: Chunk) -> _StreamRequest:
        request = _StreamRequest(next(self._runner.router.numbers), chunk, _Place(self._note_done))
        request.client, request.future.request = self, request
        self._unfinished += 1
        return request

    def _note_done(self) -> None:
        self._unfinished -= 1
        self._has_news.set()
        self._has_room.set()

    def _let_generators_go_on(self, *, hands_out: bool = True) -> None:
        """While there is room; but the first never waits for what is behind it."""
        router, window, is_first = self._runner.router, self._runner.window, True
        if not self._waiting or not router.is_open:
            return
        for at, place in enumerate(self._places):
            if place.request is not None and place.request.pin is not None:
                if place.is_waiting and (at if is_first else len(self._places)) < window:
                    place.is_waiting = False
                    self._waiting -= 1
                    router.go_on(place.request)
                is_first = False
        if hands_out:
            router.call(router.hand_out)

    @property
    def _may_read(self) -> bool:
        """Once half of `max_pending` is in use, each stream keeps to its share, and single requests have one too."""
        runner = self._runner
        share = max(runner.router.max_pending // (len(runner.streams) + 1), 1)
        is_quiet = len(runner.router.admitted) < runner.router.max_pending // 2
        return len(self._places) < runner.window and (is_quiet or self._unfinished < share)

    async def _feed(self, chunks: AsyncGenerator[Chunk, None]) -> None:
        runner, router = self._runner, self._runner.router
        try:
            await runner.started.wait()
            async with aclosing(chunks):
                async for chunk in chunks:
                    if runner.refusal is not None:
                        raise runner.refusal()
                    self._places.append((request := self._new_request(chunk)).future)
                    request.context = self._context
                    router.unadmitted.append(request)
                    del chunk, request
                    router.call(router.hand_out)
                    while not self._may_read:
                        self._has_room.clear()
                        await self._has_room.wait()
        except Exception as error:
            self._fail_last(error)
        except asyncio.CancelledError:  # unless it is ours, the reader would take the end for the source's own
            self._fail_last(RuntimeError("the stream's source was cancelled"))
            raise

    def _fail_last(self, error: BaseException) -> None:
        self._places.append(place := _Place(self._has_news.set))
        place.set_exception(error)

    def _note_end(self) -> None:
        """The workers have gone. What is done can still be read."""
        assert self._runner.refusal is not None
        for place in self._places:
            place.set_exception(self._runner.refusal())
        if not self._feeding.done():
            self._feeding.cancel()
            self._fail_last(self._runner.refusal())
