"""The dispatching process: a worker whose one item is the source, and whose results are the source's items."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Generator, Iterable, Sized
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from supervisor._child import forks
from supervisor._child.awaiting import awaited, is_pending, outcome_of
from supervisor._child.context import Process
from supervisor._child.formats.in_lists import InLists
from supervisor._child.stopping import stopper
from supervisor._child.workers.journal import NOTHING
from supervisor._child.workers.lane import Lane
from supervisor._child.workers.link import Link
from supervisor._child.workers.mailboxes import OnlyMailbox
from supervisor._child.workers.program_items import GivenUp, ProgramItems
from supervisor._child.workers.sender import Interrupted
from supervisor._child.workers.work import UNTIMED, Work, exhaust
from supervisor._core.callables import has_ack
from supervisor._core.checks import check_count
from supervisor._core.dataflow.chunk import Chunk
from supervisor._wire import items, protocol
from supervisor._wire.named import BadName
from supervisor._wire.protocol import Assignment
from supervisor._wire.wrapper import undisguised

if TYPE_CHECKING:
    from supervisor._child.workers.acknowledger import Acknowledger

_MAX_PENDING = 1000
# With their iterators, but not their subclasses, which may run user code.
_READY_MADE = {kind for empty in (range(0), list[Any](), ()) for kind in (type(empty), type(iter(empty)))}


class SourceLane(Lane):
    def __init__(self, process: Process, link: Link, work: Work, assignment: Assignment) -> None:
        self._max_pending, self._most_items = assignment.max_pending, assignment.most_items
        self._only_mailbox, self._process = OnlyMailbox(link), process
        super().__init__(0, process, link, work, self._only_mailbox.next_message, assignment.load_encoder())

    @property
    def item_index(self) -> None:
        return None

    async def _make_calls(self, arguments: Iterable[Any]) -> None:
        (source,) = arguments
        with self._stopwatch or UNTIMED:
            await self._open_and_dispatch(source)
        self._sender.end_generator_call()

    async def _exhaust(self, source: Any) -> None:
        await exhaust(source, self._sender)

    async def _open_and_dispatch(self, source: Any) -> None:
        if isinstance(source, ProgramItems):
            try:
                for some in source.lists(self._process.fds["sources"]):
                    await self._sender.pour_ready(some)
            except GivenUp:
                raise Interrupted from None
            return
        if callable(source) and not isinstance(source, Iterable | AsyncIterable):
            source = source()
        if isinstance(source, AsyncIterable) or is_pending(source):
            self._only_mailbox.in_event_loop = True
            try:
                stopper.run_async(self._dispatch(source))
            finally:
                self._only_mailbox.in_event_loop = False
        else:
            await self._dispatch(source)

    async def _dispatch(self, source: Any) -> None:
        source = await awaited(source)
        if not isinstance(source, Iterable | AsyncIterable) and not hasattr(source, "__getitem__"):
            raise TypeError(f"the source must return an iterable or yield items, but returned {items.describe(source)}")
        if isinstance(source, Sized) and self._most_items is None:
            with suppress(Exception):  # some datasets define it only to raise
                self._control.send(protocol.TOTAL, len(source))
        if self._most_items is not None:
            await self._dispatch_first(source, self._most_items)
        elif isinstance(source, InLists):
            self._process.handles_only_files = True
            for some in source.lists:
                await self._sender.pour_ready(some, source.parse)
        elif has_ack(source):
            await self._dispatch_and_acknowledge(source)
        elif self._max_pending is not None:
            raise BadName("source: max_pending is for a source that has an ack method, and this one has none")
        elif type(source) in _READY_MADE:
            await self._sender.pour_ready(source)
        else:
            await self._exhaust(aiter(source) if isinstance(source, AsyncIterable) else iter(source))

    async def _dispatch_first(self, source: Any, count: int) -> None:
        async def first(rest: AsyncIterator[Any]) -> AsyncIterator[Any]:
            for _ in range(count):
                if (item := await anext(rest, NOTHING)) is NOTHING:
                    return
                yield item

        is_async = isinstance(source, AsyncIterable)
        try:
            await self._exhaust(first(aiter(source)) if is_async else islice(source, count))
        finally:
            if has_ack(source) and hasattr(source, "close"):
                await awaited(source.close()) if is_async else outcome_of(source.close())

    async def _dispatch_and_acknowledge(self, source: Any) -> None:
        from supervisor._child.workers.acknowledger import Acknowledger

        max_pending: Any = self._max_pending or getattr(source, "max_pending", _MAX_PENDING)
        check_count("the source's max_pending", max_pending)
        acknowledger = Acknowledger(source, self._control)
        try:
            self._link.send((protocol.ACKNOWLEDGES, self._bundle_id, max_pending, acknowledger.rejects))
            with suppress(Interrupted):
                await self._pour_while_there_is_room(source, acknowledger, max_pending)
            self._link.send((protocol.EXHAUSTED, self._bundle_id))
        except BaseException as error:
            forks.end_if_fork(error)
            if stopper.is_stop(error):
                raise
            self._report(undisguised(error), [])  # now, as closing waits for the supervisor's answer to it
            raise Interrupted from None
        finally:
            await acknowledger.close()

    async def _pour_while_there_is_room(self, source: Any, acknowledger: "Acknowledger", max_pending: int) -> None:
        is_async = isinstance(source, AsyncIterable)
        rest: Any = aiter(source) if is_async else iter(source)
        try:
            while not acknowledger.is_exhausted and await acknowledger.wait_for_room(max_pending):
                if self._sender.recalled:
                    return
                await self._exhaust((acknowledger.take_async if is_async else acknowledger.take)(rest, max_pending))
                self._sender.send(protocol.GOING_ON)
        finally:
            if isinstance(rest, AsyncGenerator | Generator):
                await rest.aclose() if isinstance(rest, AsyncGenerator) else rest.close()

    def _describe_culprit(self, chunks: list[Chunk], result: Any) -> str | None:
        return None if result is NOTHING else items.describe(result)
