"""The futures through which a call's outcome reaches its caller."""

import asyncio
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError
from itertools import islice
from typing import Any, Protocol, TypeVar

from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.failure.blame import Evidence
from supervisor._core.failure.wording import where
from supervisor._core.options import name_of
from supervisor._core.report import Failure
from supervisor._runtime.group.findings import exception_for, log_failure
from supervisor._runtime.loop.embedding import refuse_fork
from supervisor._runtime.requests.router import Packed, Request
from supervisor._wire import items
from supervisor._wire.arena import Arena

T = TypeVar("T")

_WOULD_DEADLOCK = (
    "waiting here would block the thread that runs the pool, for ever: in a coroutine, use `await pool.run(...)` "
    "or `await asyncio.wrap_future(future)`; in a future's callback, do not wait"
)


class PoolFuture(Future[T]):
    """Refuses a wait that could never end. If its call can be killed, it can be cancelled while it runs."""

    def __init__(
        self,
        pool_thread: int | None,
        withdraw: Callable[[], object],
        before_a_result: Callable[[], object],
        *,
        killable: bool,
    ) -> None:
        super().__init__()
        self._pool_thread = pool_thread
        self._pid = os.getpid()
        self._withdraw = withdraw
        self._before_a_result = before_a_result
        self._killable = killable
        self._has_begun = False
        self.add_done_callback(_pass_on_cancellation)

    def begin(self) -> bool:
        """Note that a worker takes the call. False if it has been cancelled."""
        with self._condition:
            self._has_begun = not self.cancelled() and (self._killable or self.set_running_or_notify_cancel())
            return self._has_begun

    def running(self) -> bool:
        return self._has_begun and not self.done()

    def result(self, timeout: float | None = None) -> T:
        # The base class takes an exception that is falsy for none at all.
        error = self.exception(timeout)
        if error is None:
            self._before_a_result()
            return super().result()
        try:
            raise error
        finally:
            del self, error  # or they would be in a cycle with the traceback

    def exception(self, timeout: float | None = None) -> BaseException | None:
        if timeout is None or timeout > 0:
            self._refuse_deadlock()
        return super().exception(timeout)

    # `wait` and `as_completed` call no method of a future before they block. They do join this list.
    @property
    def _waiters(self) -> list[Any]:
        self._refuse_deadlock()
        return self._known_waiters

    @_waiters.setter
    def _waiters(self, waiters: list[Any]) -> None:
        self._known_waiters = waiters

    def _refuse_deadlock(self) -> None:
        if os.getpid() != self._pid and not self.done():
            refuse_fork(self._pid)
        if threading.get_ident() == self._pool_thread and not self.done():
            raise RuntimeError(_WOULD_DEADLOCK)


class AnyFuture(Protocol):
    def set_result(self, result: Any, /) -> None: ...
    def set_exception(self, error: BaseException, /) -> None: ...
    def cancel(self) -> bool: ...
    def cancelled(self) -> bool: ...


class FutureRequest(Request):
    """Errors leave its item and its arguments out: in a server they are its users' data."""

    def __init__(
        self, number: int, chunk: Chunk, future: AnyFuture, function: object = None, definitions: object = None
    ) -> None:
        self.number, self.chunk, self.future = number, chunk, future
        self.function = function  # a pool's
        self.definitions = definitions  # held for as long as a worker may have to read them

    @property
    def name(self) -> str | None:
        return None if self.function is None else name_of(self.function)

    def begin(self) -> bool:
        return self.future.begin() if isinstance(self.future, PoolFuture) else not self.future.cancelled()

    def succeed(self, packed: Packed, maker: str, arena: Arena | None) -> None:
        try:
            value = items.decode_item(packed, arena)
        except Exception as error:
            made = Failure(process=maker, kind="exception", message="", item_index=self.number, item=self.name)
            error.add_note(f"while unpickling a result that was made {where(made)}")
            settle(self.future, None, error.with_traceback(None))
        else:
            settle(self.future, value, None)

    def fail(self, evidence: Evidence, mark: int) -> None:
        evidence.failure.item = self.name
        if evidence.failure.kind != "exception":
            log_failure("warning", evidence.failure, "; replacing it")
        if not self.future.cancelled():
            settle(self.future, None, exception_for(evidence))

    def give_up(self, error: BaseException) -> None:
        settle(self.future, None, error)


def settle(future: AnyFuture, result: object, error: BaseException | None) -> None:
    try:
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)
    except (InvalidStateError, asyncio.InvalidStateError):
        pass  # it has just been cancelled


def results_in_order(calls: Iterator[Future[T]], ahead: int | None, timeout: float | None) -> Iterator[T]:
    """`Executor.map` as it is from Python 3.14 on. Taking a future from `calls` makes its call."""
    deadline = None if timeout is None else time.monotonic() + timeout
    waiting = deque(islice(calls, ahead))  # now, and not when the first result is asked for

    def results() -> Iterator[T]:
        try:
            while waiting:
                waiting[0].exception(None if deadline is None else deadline - time.monotonic())
                yield waiting.popleft().result()
                waiting.extend(islice(calls, 1))
        finally:
            while waiting:
                waiting.pop().cancel()  # the last first, or a worker that is set free would take the next

    return results()


def _pass_on_cancellation(future: Future[Any]) -> None:
    assert isinstance(future, PoolFuture)
    if future.cancelled():
        future.set_running_or_notify_cancel()  # which is what wakes `wait` and `as_completed`
        future._withdraw()
