"""One place for a call in progress: it takes bundles, makes their calls, and says which one failed.

The same coroutines run in the main thread, in a thread of their own and in an event loop. Only the mailbox
knows which.
"""

import pickle
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextvars import Token
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from supervisor._child import awaiting, forks
from supervisor._child.awaiting import explain_missing_loop, is_pending
from supervisor._child.context import Process, this_lane
from supervisor._child.program.settings import make_setting
from supervisor._child.retry_after import seconds_to_wait
from supervisor._child.stopping import Shutdown, stopper
from supervisor._child.workers.journal import NOTHING, Encoder, Journal
from supervisor._child.workers.link import Link
from supervisor._child.workers.marks import Marks
from supervisor._child.workers.sender import Interrupted, Sender
from supervisor._child.workers.work import UNTIMED, OneForMany, Work
from supervisor._core.dataflow.chunk import Chunk, source_index, split_chunks
from supervisor._core.dataflow.policy import Role
from supervisor._core.dataflow.writes import Misfit
from supervisor._core.drop import COUNTED
from supervisor._wire import items, notes, protocol
from supervisor._wire.frames import Message
from supervisor._wire.page import LANE_BEATS, THREAD
from supervisor._wire.wrapper import capture, undisguised

if TYPE_CHECKING:
    from supervisor._child.workers.stopwatch import Stopwatch

Mailbox = Callable[[], Awaitable[Message | None]]

_decoding = threading.Lock()


class Lane:
    def __init__(
        self,
        index: int,
        process: Process,
        link: Link,
        work: Work,
        mailbox: Mailbox,
        encoder: Encoder | None,
        *,
        copies_items: bool = False,
    ) -> None:
        self.index = index
        self._control = process.control
        self._link = link
        self._stages = work.names or [process.identity.stage]
        self._work = work
        self._copies_items = copies_items
        self._encoder = encoder
        self._next_bundle = self._next_answer = mailbox
        self._stopwatch: Stopwatch | None = None
        if "trace" in process.fds:
            self._time_calls(process.fds["trace"])
        self._area = process.page.lanes[index]
        journal = Journal(self._area, link.region, encoder, shared=process.page.shared)
        self._sender = Sender(index, link, self._area, journal, self._ask, generator=work.is_generator)
        self._queued: deque[Message] = deque()
        self._declining = False
        self._origins: Sequence[int] = ()
        self._bundle_id = self._attempt = self._tried_step = 0
        self._culprits_secrets: set[str] = set()
        self._places: Sequence[notes.Places] = ()
        self._tokens: list[Token[Any]] = []  # of the last request's context
        self._marks = Marks(index, link, self._area, work.shown_step, generator=work.is_generator)
        self._is_counting = False
        self._has_marks = work.role in (Role.STAGE, Role.CALL_SINK)
        if self._has_marks:
            self._sender.before_sending.append(self._marks.send)
        if work.role is Role.STAGE:
            journal.on_drop = self._marks.add_drop
        if work.remembered is not None and not work.traits.may_remember:
            self._sender.before_sending.append(self._watch_state)

    def _time_calls(self, fd: int) -> None:
        from supervisor._child.workers.stopwatch import WAIT_FOR_ROOM, WAIT_FOR_WORK, Stopwatch

        stopwatch = self._stopwatch = Stopwatch(fd, self.index, lambda: (self.item_index, self.attempt))
        self._next_bundle = stopwatch.timed_wait(self._next_bundle, WAIT_FOR_WORK)
        self._next_answer = stopwatch.timed_wait(self._next_answer, WAIT_FOR_ROOM)

    @property
    def item_index(self) -> int | None:
        call = self._calls_done
        return source_index(self._origins[call]) if call < len(self._origins) else None

    @property
    def attempt(self) -> int:
        return self._attempt if self._work.shown_step[0] == self._tried_step else 0

    @property
    def stage(self) -> str | None:
        return self._stages[self._work.shown_step[0]]

    @property
    def place(self) -> str | None:
        return None if (index := self.item_index) is None else notes.place_among(self._places, index)

    def count(self, name: str, amount: int) -> None:
        if self._is_counting:
            self._marks.add(self._calls_done, COUNTED, name, amount)

    def _watch_state(self) -> None:
        """The supervisor hears that there is state before it gets the results that have led to it."""
        if self._work.remembered is not None and self._work.remembered.has_state:
            self._link.send((protocol.REMEMBERS,))
            self._sender.before_sending.remove(self._watch_state)

    def send(self, *message: object) -> None:
        """It arrives before the result of the call in progress."""
        with stopper:
            self._link.send(message)

    def beat(self) -> None:
        self._area.words[LANE_BEATS] += 1

    async def serve(self) -> None:
        this_lane.set(self)
        self._area.words[THREAD] = threading.get_ident()
        try:
            while bundle := (self._queued.popleft() if self._queued else await self._next_bundle()):
                await (self._answer(bundle) if bundle[0] == protocol.CALL else self._run(bundle))
                self._origins = ()
                self._link.send_releases()  # a failed call's, now that its traceback is gone
        finally:
            # Stopped with no bundle since its failure: so that failure has ended the run.
            self._control.has_failed |= self._declining and stopper.requested and self._work.role is not Role.REQUESTS

    @property
    def _calls_done(self) -> int:
        return self._area.generator_calls_done if self._work.is_generator else self._area.calls_done

    async def _ask(self) -> int:
        while message := await self._next_answer():
            if message[0] == protocol.RESUME:
                return message[2]  # type: ignore[no-any-return]
            self._queued.append(message)
        raise Shutdown

    async def _do_chore(self, message: Message) -> None:
        if message[0] == protocol.PLACES:
            self._places = message[2]
            return
        if message[0] == protocol.CONTEXT:
            self._enter_context(message[2])
            return
        from supervisor._child.workers.chores import Chores

        await Chores(self._link, self._work, self._encoder, partial(setattr, self, "_origins")).do(message)

    def _enter_context(self, pickled: bytes) -> None:
        for token in self._tokens:
            token.var.reset(token)
        variables, settings = pickle.loads(pickled)
        self._tokens = [variable.set(value) for variable, value in variables.items()]
        for name, value in settings.items():
            make_setting(name, pickle.loads(value))

    async def _run(self, bundle: Message) -> None:
        if bundle[0] != protocol.BUNDLE:
            await self._do_chore(bundle)
            return
        _, _, bundle_id, packed, calls, origins, attempt, allowance, after_failure, steps = bundle
        chunks = [items.unpack(each, self._link.claim) for each in packed]
        if self._declining and not after_failure:
            return  # the supervisor takes these back when it hears of the failure
        self._declining, self._bundle_id = False, bundle_id
        self._origins = range(origins, origins + calls) if isinstance(origins, int) else memoryview(origins).cast("q")
        self._attempt, (self._work.first_step, self._tried_step) = attempt, steps
        sender = self._sender
        if self._work.is_closed:  # by the pass before
            self._work.build()
        self._marks.begin()
        sender.begin(bundle_id, calls, allowance)
        self._is_counting = self._has_marks
        try:
            if not sender.recalled:
                await self._make_calls(self._items_in(chunks))
        except Interrupted:
            pass
        except BaseException as error:
            self._fail(error, chunks)
            return
        finally:
            self._is_counting = False
        del chunks  # so that their release goes with this frame
        sender.end()

    async def _answer(self, message: Message) -> None:
        """One request has no use for the journal, which would double the time of a small one."""
        _, _, bundle_id, number, packed = message
        self._declining, self._origins, self._attempt = False, (number,), 0
        try:
            self._sender.begin_answer(bundle_id)
            item = packed if isinstance(packed, bytes) else items.unpack(packed, self._link.claim)
            result = self._work.call(items.decode_item(item, self._link.arena, copy=self._copies_items))
            del item
            result = self._sender.pack_answer(await self._work.finished(result) if is_pending(result) else result)
            self._link.send((protocol.ANSWER, result))
        except BaseException as error:
            self._fail(error, [])

    def _fail(self, error: BaseException, chunks: list[Chunk]) -> None:
        forks.end_if_fork(error)
        if stopper.is_stop(error):
            raise error
        try:
            self._report(undisguised(error), chunks)
            if stopper.delivered:
                raise Shutdown
        except BaseException as stop:
            if stopper.is_stop(stop):
                stop.__context__ = None  # or the error is reported again, without its item's secrets
            raise

    def _items_in(self, chunks: list[Chunk]) -> Iterable[Any]:
        decoded = items.decode_all(chunks, self._link.arena, copy=self._copies_items)
        return _one_thread_at_a_time(iter(decoded)) if awaiting.calls_are_in_threads else decoded

    async def _make_calls(self, decoded: Iterable[Any]) -> None:
        work, stopwatch = self._work, self._stopwatch
        call = stopwatch.timed(work.call, is_async=work.is_async) if stopwatch and not work.is_generator else work.call
        await work.make_calls(call, decoded, self._sender, stopwatch or UNTIMED)

    def _report(self, error: BaseException, chunks: list[Chunk]) -> None:
        at, after_stop = time.monotonic(), stopper.delivered
        with stopper:
            self._declining = True
            explain_missing_loop(error)
            result, self._sender.unencodable = self._sender.unencodable, NOTHING
            if result is not NOTHING and self._encoder is None:
                error.add_note(f"while pickling a result of type {type(result).__name__}")
            self._culprits_secrets.clear()
            detail: float | None
            detail, item = (error.place, error.row) if isinstance(error, Misfit) else (None, None)
            item = item or self._describe_culprit(chunks, result)
            caught = capture(error, secrets=self._culprits_secrets)
            self._sender.send(protocol.GOING_ON)
            sort = protocol.RETRIED if isinstance(error, self._work.present.retry_on) else protocol.NOT_RETRIED
            sort = protocol.OF_THE_WHOLE_LIST if isinstance(error, OneForMany) else sort
            heeds_headers = bool(self._work.present.stage.retries)
            if self._has_marks and (wait := seconds_to_wait(error, heeds_headers=heeds_headers)) is not None:
                sort, detail = protocol.ASKED_TO_WAIT, wait
            self._control.send(
                protocol.CALL_FAILED, self.index, sort, detail, caught, at, after_stop, self.item_index, item
            )

    def _describe_culprit(self, chunks: list[Chunk], result: Any) -> str | None:
        if (pickled := self._work.own_item()) is not None:
            own = [items.chunk_of(pickled)]
            return items.describe_encoded(own, None, batched=False, secrets=self._culprits_secrets) if pickled else None
        stage = self._work.stage
        batch = stage.batch or 1
        _, rest = split_chunks(chunks, self._calls_done * (1 if stage.unbatch else batch))
        argument, _ = split_chunks(rest, batch)
        if not argument or self._work.role is Role.REQUESTS:  # in a server, they are its users' data
            return None
        batched = stage.batch is not None
        return items.describe_encoded(argument, self._link.arena, batched=batched, secrets=self._culprits_secrets)


def _one_thread_at_a_time(arguments: Iterator[Any]) -> Iterator[Any]:
    """Unpickling imports, and two threads that enter a package such as numpy by different modules break it."""
    while True:
        with _decoding:
            held = list(islice(arguments, 1))
        if not held:
            return
        yield held.pop()
