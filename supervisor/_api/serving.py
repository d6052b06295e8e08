"""What `Pool` and `SharedPipeline` share: how they start and end."""

import asyncio
import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Generic, Literal, Self, TypeVar

from supervisor._runtime.group.background import Background, wait_or_kill
from supervisor._runtime.group.findings import raise_as_it_was
from supervisor._runtime.requests.runner import SHUT_DOWN, Runner

R = TypeVar("R", bound=Runner)

# Leaving a block with any other exception waits for the calls, as with every executor.
_INTERRUPTIONS = (KeyboardInterrupt, asyncio.CancelledError)

_in_the_background: "weakref.WeakSet[Runner]" = weakref.WeakSet()


class Serving(Generic[R]):
    """Under `async with` it runs on the caller's event loop; otherwise in a thread of its own, from its first use."""

    def __init__(self, make_runner: Callable[..., R]) -> None:
        self._make_runner = make_runner
        self._runner: R | None = None
        self._is_shut_down = False
        self._lock = threading.RLock()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. The workers exit when those already made are done."""
        with self._lock:
            runner, self._is_shut_down = self._runner, self._is_shut_down or self._runner is None
        if runner is None or runner.pid != os.getpid():
            return
        if wait and not runner.has_ended.is_set() and threading.get_ident() == runner.thread:
            raise RuntimeError(
                f"shutdown() would block the thread that runs the {runner.noun}, for ever: "
                "leave the `async with` block, or use shutdown(wait=False)"
            )
        runner.shut_down(cancel_queued=cancel_futures)
        if wait:
            _wait_until_ended(runner)

    def __enter__(self) -> Self:
        runner = self._runner or self._start_in_the_background()
        if runner.background is None:
            raise RuntimeError(f"this {runner.noun} has been entered already, with `async with`")
        try:
            runner.has_started.wait()
            _raise_if_broken(runner)
        except BaseException:
            runner.stop()
            _wait_until_ended(runner)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> Literal[False]:
        if self._runner is not None and self._runner.pid == os.getpid() and isinstance(error, _INTERRUPTIONS):
            self._runner.stop()
        self.shutdown()
        if self._runner is not None and error is None:
            self._runner.look_budget.check()
        return False

    async def __aenter__(self) -> Self:
        with self._lock:
            if self._runner is not None:
                raise RuntimeError(
                    f"this {self._runner.noun} has been started already: `async with` must be its first use"
                )
            runner = self._start(None)
        try:
            await runner.started.wait()
            _raise_if_broken(runner)
        except BaseException:
            runner.stop()
            await runner.wait_until_ended()
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        assert self._runner is not None
        if self._runner.pid != os.getpid():
            return
        if isinstance(error, _INTERRUPTIONS):
            self._runner.stop()
        else:
            self._runner.shut_down()
        await self._runner.wait_until_ended()
        if error is None:
            self._runner.look_budget.check()

    def _start_in_the_background(self) -> R:
        with self._lock:
            if self._runner is not None:
                return self._runner
            background = Background()
            try:
                runner = self._start(background)
            except BaseException:
                background.end()
                raise
            _in_the_background.add(runner)
            return runner

    def _start(self, background: Background | None) -> R:
        if self._is_shut_down:
            raise RuntimeError(SHUT_DOWN)
        runner = self._runner = self._make_runner(background=background)
        runner.start()
        weakref.finalize(self, _let_go, runner).atexit = False
        return runner


def _raise_if_broken(runner: Runner) -> None:
    if runner.cause is not None:
        raise_as_it_was(runner.cause)


def _wait_until_ended(runner: Runner) -> None:
    try:
        wait_or_kill(runner.has_ended, partial(runner.stop, kill=True))
    finally:
        if runner.background is not None and runner.has_ended.is_set() and not runner.background.is_current_thread:
            runner.background.wait()


def _let_go(runner: Runner) -> None:
    if runner.pid == os.getpid():
        runner.shut_down()


@atexit.register
def _finish_calls() -> None:
    """As with every executor, the program ends when the calls that it has made are done. Ctrl-C does not wait."""
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for runner in list(_in_the_background):
        if runner.pid == os.getpid():
            if was_interrupted:
                runner.stop()
            runner.shut_down()
            _wait_until_ended(runner)
