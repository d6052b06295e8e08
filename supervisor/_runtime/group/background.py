"""An event loop in a thread of its own, for the blocking API."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from supervisor._runtime.group.group import Group
from supervisor._runtime.group.guard_start import Guard
from supervisor._runtime.loop.embedding import refuse_fork, refuse_green_threads

T = TypeVar("T")
# Not a concurrent future, which takes an exception that is falsy for none at all.
Outcomes = SimpleQueue[tuple[Any, BaseException | None]]


class Background:
    """`run` what starts a group in it, and `end` it; or `wait` until its owner has closed it."""

    def __init__(self) -> None:
        refuse_green_threads()
        try:
            import uvloop
        except RuntimeError as error:  # it imports the standard executors, which refuse at that time
            raise RuntimeError(
                "the main thread has ended: start processes sooner, or let it join this thread"
            ) from error

        self._pid = os.getpid()
        self.loop = uvloop.new_event_loop()
        self._group: Group | None = None
        self._guard: Guard | None = None
        self._is_ending = False
        self._has_ended = threading.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._thread = threading.Thread(target=self._serve, name="supervisor loop", daemon=True)
        self._thread.start()
        self.thread_id = self._thread.ident

    @property
    def is_current_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def fork(self) -> None:
        """In the program's thread: fork for the next group now, so that its children have this thread's state.

        `new_group(forks=True)` alone forks in the loop's thread, and loses thread-local settings like torch's no_grad.
        """
        self._guard = Guard(forks=True)

    def new_group(self, *, guard: Guard | None = None, **options: Any) -> Group:
        """In its own thread."""
        guard, self._guard = guard or self._guard, None
        self._group = Group(guard=guard, **options)
        return self._group

    def run(self, function: Callable[[], Awaitable[T]]) -> T:
        """Wait for a coroutine in the loop. If the wait is interrupted, the coroutine goes on."""
        refuse_fork(self._pid)
        return _outcome_in(self._begin(function))  # type: ignore[no-any-return]

    def call_soon(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop has closed, and with it all that the callback was about
            self.loop.call_soon_threadsafe(callback)

    def end(self, ending: Callable[[], Awaitable[None]] | None = None) -> None:
        """Await `ending`, by default a stop of the group, and close. Returns when no process is left."""

        async def end_and_close() -> None:
            try:
                await (ending or self.stop_group)()
            finally:
                self.loop.call_soon(self.loop.stop)

        if os.getpid() == self._pid and not self._is_ending:  # a fork has no such thread, and no say
            self._is_ending, outcomes = True, self._begin(end_and_close)
            if not self.is_current_thread:  # else the collector ran there, and it cannot wait for itself
                self.wait()
                _outcome_in(outcomes)

    async def stop_group(self) -> None:
        if self._group is not None:
            self._group.stop()
            await self._group.wait_closed()

    def close(self) -> None:
        self.call_soon(self.loop.stop)

    def wait(self) -> None:
        wait_or_kill(self._has_ended, lambda: self.call_soon(self._kill_group))
        self._thread.join()

    def _kill_group(self) -> None:
        if self._group is not None:
            self._group.kill()

    def _begin(self, function: Callable[[], Awaitable[Any]]) -> Outcomes:
        outcomes: Outcomes = SimpleQueue()

        async def relay() -> None:
            try:
                outcomes.put((await function(), None))
            except BaseException as error:
                outcomes.put((None, error))

        def start() -> None:
            task = self.loop.create_task(relay())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

        self.loop.call_soon_threadsafe(start)
        return outcomes

    def _serve(self) -> None:
        try:
            self.loop.run_forever()
            while self._tasks:
                for task in self._tasks:
                    task.cancel()
                self.loop.run_until_complete(asyncio.wait([*self._tasks]))  # the set may empty before this begins
            # Such as a stream's, which is about to tell its reader of the end.
            if others := asyncio.all_tasks(self.loop):
                self.loop.run_until_complete(asyncio.wait(others, timeout=1))
        finally:
            self.loop.close()
            if self._guard is not None:
                self._guard.dismiss()
            self._has_ended.set()


def wait_or_kill(has_ended: threading.Event, kill: Callable[[], object]) -> None:
    """A Ctrl-C during the wait kills the processes, and still waits for them."""
    try:
        has_ended.wait()
    except KeyboardInterrupt:
        kill()
        has_ended.wait()
        raise


def _outcome_in(outcomes: Outcomes) -> Any:
    result, error = outcomes.get()
    if error is not None:
        raise error.with_traceback(None)  # the loop's frames would only be noise
    return result
