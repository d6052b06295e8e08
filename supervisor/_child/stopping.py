"""Turning the request to stop into `Shutdown` or a cancellation: once, and only where that is safe."""

import _thread
import ctypes
import signal
import sys
import threading
import time
from collections.abc import Callable, Coroutine
from types import FrameType
from typing import Any, NoReturn, TypeVar

from supervisor._child import signals
from supervisor._child.imports import import_own

T = TypeVar("T")

_ASKING_AGAIN_SECONDS = 0.001


class Shutdown(BaseException):
    """Raised in a child that is asked to stop: at most once, in its main thread, and never during `close()`."""


class _Stopper:
    def __init__(self) -> None:
        self.requested = False
        self.delivered = False
        self.signalled = False
        self.stop_signal: int = signal.SIGTERM  # any other is left to users' code, or to its default action
        self.on_request: Callable[[BaseException | None, FrameType | None], None] = lambda *_: None
        self.on_delivery: list[Callable[[], None]] = []
        self._thread = 0  # the main one, unless the backend keeps that for itself
        self._armed = False
        self._shields = 0
        self._cancel: Callable[[], object] | None = None

    def install(self) -> None:
        self._thread = threading.get_ident()
        signals.handle(signal.SIGTERM, self.on_signal)
        sys.unraisablehook = self._on_unraisable

    def arm(self) -> None:
        self._thread, self._armed = threading.get_ident(), True
        self._deliver()

    def disarm(self) -> None:
        self._armed = False

    def stop_here(self) -> NoReturn:
        """The request came by a socket, ahead of its signal."""
        self.requested = self.delivered = True
        raise Shutdown

    def is_stop(self, error: BaseException) -> bool:
        if type(error) is RuntimeError and error.__cause__:  # as Python 3.11 wraps what `__set_name__` raises
            error = error.__cause__
        cancelled = self.delivered and type(error).__name__ == "CancelledError"
        interrupted = self.stop_signal == signal.SIGINT and isinstance(error, KeyboardInterrupt)
        return cancelled or interrupted or (self.requested and isinstance(error, Shutdown))

    def __enter__(self) -> None:
        """Put the stop off until the block ends."""
        if threading.get_ident() == self._thread:
            self._shields += 1

    def __exit__(self, *_: object) -> None:
        if threading.get_ident() == self._thread:
            self._shields -= 1
            self._deliver()

    def run_async(self, coroutine: Coroutine[Any, Any, T], run: Callable[[Any], T] | None = None) -> T:
        """Run an event loop, a new one by default, in which a stop cancels the coroutine."""

        async def cancellable() -> T:
            loop, task = asyncio.get_running_loop(), asyncio.current_task()

            def cancel() -> None:
                if self._shields and not task.done():  # it has begun to close since the stop came
                    loop.call_later(_ASKING_AGAIN_SECONDS, cancel)
                elif self._armed:
                    task.cancel()

            self._cancel = lambda: loop.call_soon_threadsafe(cancel)
            self._shields -= 1
            try:
                self._deliver()
                return await coroutine
            finally:
                self._shields += 1
                self._cancel = None

        with self:  # a loop that is half made or half closed cannot be interrupted
            asyncio = import_own("asyncio")
            return (run or asyncio.run)(cancellable())

    def on_signal(self, _: int, frame: FrameType | None) -> None:
        self.requested = self.signalled = True
        if frame is not None and frame.f_code is self._on_unraisable.__code__:
            return
        if self._armed and not self._shields and not self.delivered:
            self.on_request(sys.exception(), frame)
        self._deliver()

    def _on_unraisable(self, unraisable: "sys.UnraisableHookArgs") -> None:
        """A `Shutdown` inside a finalizer or a weak reference's callback goes no further, so it has to come again."""
        if unraisable.exc_type is Shutdown and self.signalled:
            self.delivered = False
            _thread.start_new_thread(self._ask_until_delivered, ())
        else:
            sys.__unraisablehook__(unraisable)

    def _ask_until_delivered(self) -> None:
        while self._armed and not self.delivered:
            signal.pthread_kill(self._thread, signal.SIGTERM)
            time.sleep(_ASKING_AGAIN_SECONDS)

    def _deliver(self) -> None:
        if self.requested and self._armed and not self._shields and not self.delivered:
            self.delivered = True
            for callback in self.on_delivery:
                callback()
            if self._cancel is not None:
                self._cancel()
            elif threading.get_ident() == self._thread:
                raise Shutdown
            else:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), ctypes.py_object(Shutdown))


stopper = _Stopper()
