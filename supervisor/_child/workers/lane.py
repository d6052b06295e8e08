"""One place for a call in progress: it takes bundles, makes their calls, and says which one failed.

The same coroutines run in the main thread, in a thread of their own and in an event loop. Only the mailbox
knows which.
"""

import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any, NamedTuple

from supervisor._child import awaiting, forks
from supervisor._child.awaiting import awaited, explain_missing_loop, outcome_of
from supervisor._child.context import Process, this_lane
from supervisor._child.stopping import Shutdown, stopper
from supervisor._child.workers.journal import NOTHING, Encoder, Journal
from supervisor._child.workers.link import Link
from supervisor._child.workers.sender import Interrupted, Sender
from supervisor._child.workers.unbatching import OneForMany, results_in
from supervisor._core.dataflow.chunk import Chunk, source_index, split_chunks
from supervisor._core.dataflow.writes import Misfit
from supervisor._wire import items, protocol
from supervisor._wire.frames import Message
from supervisor._wire.page import LANE_BEATS, THREAD
from supervisor._wire.wrapper import capture, undisguised

Mailbox = Callable[[], Awaitable[Message | None]]

_decoding = threading.Lock()


class Work(NamedTuple):
    find_call: Callable[[], Callable[[Any], Any]]  # it may change between passes
    is_async: bool
    is_generator: bool
    batch: int | None
    copies_items: bool  # a call may change its argument in place, and the item may be needed again
    encoder: Encoder | None
    retry_on: tuple[type[BaseException], ...] = (BaseException,)
    unbatch: bool = False
    describes_items: bool = True  # not in a server, where they are its users' data


class Lane:
    def __init__(self, index: int, process: Process, link: Link, work: Work, mailbox: Mailbox) -> None:
        self.index = index
        self._control = process.control
        self._link = link
        self._work = work
        self._next_bundle = self._next_answer = mailbox
        self._timing: AbstractContextManager[None] = nullcontext()  # of a generator
        if "trace" in process.fds:
            self._time_calls(process.fds["trace"])
        self._area = process.page.lanes[index]
        journal = Journal(self._area, link.region, work.encoder, shared=process.page.shared)
        self._sender = Sender(index, link, self._area, journal, self._ask, generator=work.is_generator)
        self._queued: deque[Message] = deque()
        self._declining = False
        self._origins: Sequence[int] = ()
        self._bundle_id = self.attempt = 0
        self._culprits_secrets: set[str] = set()

    def _time_calls(self, fd: int) -> None:
        from supervisor._child.workers.stopwatch import WAIT_FOR_ROOM, WAIT_FOR_WORK, Stopwatch

        work, stopwatch = self._work, Stopwatch(fd, self.index, lambda: (self.item_index, self.attempt))
        self._timing = stopwatch
        self._next_bundle = stopwatch.timed_wait(self._next_bundle, WAIT_FOR_WORK)
        self._next_answer = stopwatch.timed_wait(self._next_answer, WAIT_FOR_ROOM)
        if not work.is_generator:
            self._work = work._replace(find_call=lambda: stopwatch.timed(work.find_call(), is_async=work.is_async))

    @property
    def item_index(self) -> int | None:
        call = self._calls_done
        return source_index(self._origins[call]) if call < len(self._origins) else None

    def beat(self) -> None:
        self._area.words[LANE_BEATS] += 1

    async def serve(self) -> None:
        this_lane.set(self)
        self._area.words[THREAD] = threading.get_ident()
        try:
            while bundle := (self._queued.popleft() if self._queued else await self._next_bundle()):
                await (self._run(bundle) if bundle[0] == protocol.BUNDLE else self._answer(bundle))
                self._origins = ()
        finally:
            # Stopped with no bundle since its failure: so that failure has ended the run.
            self._control.has_failed |= self._declining and stopper.requested

    @property
    def _calls_done(self) -> int:
        return self._area.generator_calls_done if self._work.is_generator else self._area.calls_done

    async def _ask(self) -> int:
        while message := await self._next_answer():
            if message[0] == protocol.RESUME:
                return message[2]  # type: ignore[no-any-return]
            self._queued.append(message)
        raise Shutdown

    async def _run(self, bundle: Message) -> None:
        _, _, bundle_id, packed, calls, origins, attempt, allowance, after_failure = bundle
        chunks = [items.unpack(each, self._link.claim) for each in packed]
        if self._declining and not after_failure:
            return  # the supervisor takes these back when it hears of the failure
        self._declining, self._bundle_id = False, bundle_id
        self._origins = range(origins, origins + calls) if isinstance(origins, int) else memoryview(origins).cast("q")
        self.attempt = attempt
        sender = self._sender
        sender.begin(bundle_id, calls, allowance)
        try:
            if not sender.recalled:
                await self._make_calls(self._arguments(chunks))
        except Interrupted:
            pass
        except BaseException as error:
            self._fail(error, chunks)
            return
        del chunks  # so that their release goes with this frame
        sender.end()

    async def _answer(self, message: Message) -> None:
        """One request has no use for the journal, which would double the time of a small one."""
        _, _, bundle_id, number, packed = message
        self._declining, self._origins, self.attempt = False, (number,), 0
        self._sender.begin(bundle_id, 1, 1)
        try:
            if self._sender.recalled:
                stopper.stop_here()
            item = packed if isinstance(packed, bytes) else items.unpack(packed, self._link.claim)
            result = self._work.find_call()(items.decode_item(item, self._link.arena, copy=self._work.copies_items))
            del item
            result = await awaited(result) if self._work.is_async else outcome_of(result)
            self._link.send((protocol.ANSWER, self._sender.pack_answer(result)))
        except BaseException as error:
            self._fail(error, [])

    def _fail(self, error: BaseException, chunks: list[Chunk]) -> None:
        forks.end_if_fork(error)
        if stopper.is_stop(error):
            raise error
        self._report(undisguised(error), chunks)
        if stopper.delivered:
            raise Shutdown from None

    def _arguments(self, chunks: list[Chunk]) -> Iterable[Any]:
        arguments = items.decode_all(chunks, self._link.arena, copy=self._work.copies_items)
        if awaiting.calls_are_in_threads:
            arguments = _one_thread_at_a_time(iter(arguments))
        return arguments if self._work.batch is None else _batches(iter(arguments), self._work.batch)

    async def _make_calls(self, arguments: Iterable[Any]) -> None:
        call, sender = self._work.find_call(), self._sender
        if self._work.unbatch:
            (batch,) = arguments
            count = len(batch)  # before the call can change it
            returned = await awaited(call(batch)) if self._work.is_async else outcome_of(call(batch))
            await sender.pour(iter(results_in(returned, count)))
        elif self._work.is_generator:
            for argument in arguments:
                with self._timing:
                    await self._exhaust(call(argument))
                sender.end_generator_call()
        elif self._work.is_async:
            await self._exhaust(await awaited(call(argument)) for argument in arguments)
        else:
            await sender.pour(iter(arguments), call)

    async def _exhaust(self, results: Iterator[Any] | AsyncIterator[Any]) -> None:
        """Close a generator here and now however it ends, so that its `finally` runs, in this task."""
        if isinstance(results, AsyncIterator):
            try:
                await self._sender.pour_async(results)
            finally:
                if hasattr(results, "aclose"):
                    await results.aclose()
        else:
            try:
                await self._sender.pour(results)
            finally:
                if isinstance(results, Generator):
                    results.close()

    def _report(self, error: BaseException, chunks: list[Chunk]) -> None:
        at, after_stop = time.monotonic(), stopper.delivered
        with stopper:
            self._declining = True
            explain_missing_loop(error)
            result, self._sender.unencodable = self._sender.unencodable, NOTHING
            if result is not NOTHING and self._work.encoder is None:
                error.add_note(f"while pickling a result of type {type(result).__name__}")
            self._culprits_secrets.clear()
            item = self._describe_culprit(chunks, result)
            caught = capture(error, secrets=self._culprits_secrets)
            self._sender.send(protocol.GOING_ON)
            sort = protocol.RETRIED if isinstance(error, self._work.retry_on) else protocol.NOT_RETRIED
            sort = protocol.OF_THE_WHOLE_LIST if isinstance(error, OneForMany) else sort
            row, item = (error.place, error.row) if isinstance(error, Misfit) else (None, item)
            self._control.send(
                protocol.CALL_FAILED, self.index, sort, row, caught, at, after_stop, self.item_index, item
            )

    def _describe_culprit(self, chunks: list[Chunk], result: Any) -> str | None:
        batch = self._work.batch or 1
        argument = split_chunks(
            split_chunks(chunks, self._calls_done * (1 if self._work.unbatch else batch))[1], batch
        )[0]
        if not argument or not self._work.describes_items:
            return None
        batched = self._work.batch is not None
        return items.describe_encoded(argument, self._link.arena, batched=batched, secrets=self._culprits_secrets)


def _batches(arguments: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while batch := list(islice(arguments, size)):
        yield batch


def _one_thread_at_a_time(arguments: Iterator[Any]) -> Iterator[Any]:
    """Unpickling imports, and two threads that enter a package such as numpy by different modules break it."""
    while True:
        with _decoding:
            held = list(islice(arguments, 1))
        if not held:
            return
        yield held.pop()
