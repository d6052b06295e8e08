"""The life of a pool or a shared pipeline on its event loop, and the way in from every other thread."""

import asyncio
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from supervisor._core.dataflow.policy import Policy
from supervisor._core.failure.wording import headline
from supervisor._core.report import Overloaded
from supervisor._runtime.group.background import Background
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.guard_start import Guard
from supervisor._runtime.loop.reactor import wait_through_cancellation
from supervisor._runtime.program.look_budget import LookBudget
from supervisor._runtime.requests.futures import AnyFuture, FutureRequest, PoolFuture, settle
from supervisor._runtime.requests.packer import Packer
from supervisor._runtime.requests.router import Router
from supervisor._runtime.workers.arena_owner import ArenaOwner
from supervisor._runtime.workers.worker_spec import WorkerSpec

SHUT_DOWN = "cannot schedule new futures after shutdown"

_GRACE = 5.0


class Runner(ABC):
    """`start` it: in the background, or else on the running loop. Plain methods are for any thread."""

    noun: str
    look_budget: LookBudget
    cancels_running: bool  # whether a future can be cancelled once a worker has its request

    def __init__(self, max_pending: float, *, kills: bool, background: Background | None, forks: bool = False) -> None:
        self.background = background
        self.loop = background.loop if background else asyncio.get_running_loop()
        self.thread = background.thread_id if background else threading.get_ident()
        self.pid = os.getpid()
        self.cause: BaseException | None = None  # of its breaking
        self.refusal: Callable[[], BaseException] | None = None
        self.refused = 0
        self.has_started = threading.Event()  # set at the end, if not before
        self.has_ended = threading.Event()
        self.started = asyncio.Event()
        self.lock = threading.RLock()  # no request may be admitted behind the decision to close
        self._ended = asyncio.Event()
        self._out_of_work = asyncio.Event()
        self._group: Group | None = None
        self.arena_owner = ArenaOwner()
        self.packer = Packer(self.arena_owner)
        try:
            self.router = Router(self.loop, self.arena_owner, self._lay_out(), max_pending=max_pending, kills=kills)
            self._guard = Guard(forks=True) if forks else None  # now, as the program is
        except Exception:
            self.arena_owner.close()
            raise
        self.router.on_idle = self._note_idle

    def start(self) -> None:
        self.loop.call_soon_threadsafe(self._begin)

    @abstractmethod
    def _lay_out(self) -> Sequence[tuple[Policy, WorkerSpec]]: ...

    @abstractmethod
    def take_up_changes(self) -> None:
        """Of the program, before a request."""

    @abstractmethod
    def _make_request(self, number: int, future: AnyFuture, call: Any) -> FutureRequest:
        """Raises, with a note, if the call cannot be pickled."""

    # Requests

    async def run(self, call: Any) -> Any:
        number = next(self.router.numbers)
        if asyncio.get_running_loop() is self.loop:
            self._accept(number, future := self.loop.create_future(), call)
        else:
            future = asyncio.wrap_future(self._submit(number, call))
        try:
            result = await future
        except asyncio.CancelledError:
            self.router.withdraw(number)
            raise
        finally:
            del future  # or it would be in a cycle with its exception's traceback
        self.look_budget.before_a_result()
        return result

    def submit(self, call: Any) -> PoolFuture[Any]:
        return self._submit(next(self.router.numbers), call)

    def refuse_fork(self) -> None:
        if os.getpid() != self.pid:
            raise RuntimeError(f"this {self.noun} was started before a fork: make one in each process, after the fork")

    def _submit(self, number: int, call: Any) -> PoolFuture[Any]:
        future = PoolFuture[Any](
            self.thread,
            partial(self.router.withdraw, number),
            self.look_budget.before_a_result,
            killable=self.cancels_running,
        )
        self._accept(number, future, call)
        return future

    def _accept(self, number: int, future: AnyFuture, call: Any) -> None:
        router = self.router
        if self.refusal is not None or len(router.admitted) >= router.max_pending or os.getpid() != self.pid:
            self.refuse_fork()
            self._check_room()
        self.take_up_changes()
        try:
            request = self._make_request(number, future, call)
        except Exception as error:
            settle(future, None, error.with_traceback(None))  # those frames hold the arguments
            return
        with self.lock:
            if self.refusal is not None or len(router.admitted) >= router.max_pending:  # the room has gone since
                self._check_room()
            is_at_home = threading.get_ident() == self.thread
            is_news = not (is_at_home and router.start_at_once(request)) and router.admit(request)
        if is_news:
            # Under load, the clients that a batch has answered ask again in one turn of the loop, and go together.
            first = router.stages[0].ledger
            may_go_now = is_at_home and not (first.policy.stage.batch and first.lanes.busy)
            (router.call if may_go_now else router.soon)(router.hand_out)

    def _check_room(self) -> None:
        if self.refusal is not None:
            raise self.refusal()
        if len(self.router.admitted) >= (most := self.router.max_pending):
            self.refused += 1
            raise Overloaded(f"the {self.noun} has {most} requests pending, which is its max_pending")

    # Ending

    def shut_down(self, *, cancel_queued: bool = False) -> None:
        """Take no more requests, and end when those that somebody waits for are done."""
        self._refuse(partial(RuntimeError, SHUT_DOWN))
        if cancel_queued:
            self._cancel_queued()
        self.router.soon(self.router.expect_no_more)

    def stop(self, *, kill: bool = False) -> None:
        """Take no more requests, and interrupt those in progress."""

        def interrupt() -> None:
            if (group := self._group) is not None:
                group.reactor.call(self._cancel_queued)
                group.reactor.call(group.kill if kill else group.stop)

        self._refuse(partial(RuntimeError, SHUT_DOWN))
        with suppress(RuntimeError):  # the loop has closed, after we did
            self.loop.call_soon_threadsafe(interrupt)

    async def wait_until_ended(self) -> None:
        """A cancellation stops the requests, and is passed on when no process is left."""
        try:
            await self._ended.wait()
        except asyncio.CancelledError:
            self.stop()
            await wait_through_cancellation(self._ended)
            raise

    def _refuse(self, refusal: Callable[[], BaseException]) -> None:
        with self.lock:
            self.refusal = self.refusal or refusal

    def _cancel_queued(self) -> None:
        """A stream goes on to what it has admitted."""
        for request in list(self.router.admitted.values()):
            if isinstance(request, FutureRequest) and not request.has_begun and request.client is None:
                if isinstance(request.future, PoolFuture):
                    request.future.cancel()
                else:
                    self.router.withdraw(request.number)
                    self.loop.call_soon_threadsafe(request.future.cancel)

    # In the loop

    def _begin(self) -> None:
        try:
            group = self._group = (self.background.new_group if self.background else Group)(
                grace=_GRACE, guard=self._guard
            )
        except Exception as error:
            self._break(error, f"the {self.noun} could not start: {error}")
            self._end()
            return
        self.router.open(group)
        group.on_stop.append(partial(self._on_stop, group))
        self._task = self.loop.create_task(self._serve(group), name=f"supervisor {self.noun}")

    async def _serve(self, group: Group) -> None:
        try:
            await self.router.start_workers()
            if not group.is_stopping:
                self._announce_start()
            await self._out_of_work.wait()
            group.close()
            self.router.dismiss_workers()
        except Exception as error:
            self._break(error, f"the {self.noun} could not start: {error}")
        finally:
            if not group.is_closing:  # also when the loop is being torn down, and cancels every task
                group.stop()
            try:
                await group.wait_closed()
            finally:
                if not group.reactor.is_in_fork:
                    self._end()

    def _note_idle(self) -> None:
        self.packer.collect()
        if self.refusal is not None and not self.router.admitted:
            self._out_of_work.set()

    def _on_stop(self, group: Group) -> None:
        self._out_of_work.set()
        cause = group.report.root_cause
        reason = f"the {self.noun} was stopped" if cause is None else f"the {self.noun} is broken: {headline(cause)}"
        self._break(group.findings.error(), reason)

    def _break(self, cause: BaseException | None, reason: str) -> None:
        def broken() -> BrokenExecutor:
            error = BrokenExecutor(reason)
            error.__cause__ = cause
            return error

        if self.cause is None:
            self.cause = cause
        self._refuse(broken)
        self.router.close(broken)

    def _announce_start(self) -> None:
        self.started.set()
        self.has_started.set()

    def _end(self) -> None:
        self.router.close(partial(RuntimeError, SHUT_DOWN))
        for stage in self.router.stages:
            stage.ledger.abandon()
        self.packer.close()
        self.arena_owner.close()
        self._announce_start()
        self._ended.set()
        with self.lock:
            self.has_ended.set()
        if self.background is not None:
            self.background.close()
