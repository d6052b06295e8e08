"""A call is judged by what it returns, not by its looks: a coroutine or an asyncio future is awaited."""

import atexit
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from supervisor._child.imports import import_own
from supervisor._child.stopping import stopper

calls_are_in_threads = False  # then the loop has a thread too, so that they can share what is bound to it
watched: Callable[[Any], Awaitable[Any]] = lambda coroutine: coroutine  # noqa: E731  # as it takes turns there
around_a_task: Callable[[], AbstractContextManager[None]] = nullcontext  # that this thread runs

_NEVER_PENDING = frozenset({type(None), bool, int, float, str, bytes, list, tuple, dict})  # the full test is slow
_loop: Any = None  # one for all calls, as a connection that one has opened is of no use on another
_lock = threading.Lock()


def is_pending(value: object) -> bool:
    kind = type(value)
    return kind not in _NEVER_PENDING and (isinstance(value, Coroutine) or hasattr(kind, "_asyncio_future_blocking"))


async def awaited(value: Any) -> Any:
    """For code on an event loop."""
    while is_pending(value):
        value = await (value if isinstance(value, Coroutine) else _on_this_loop(value))
    return value


def outcome_of(value: Any) -> Any:
    """For code that blocks."""
    if not is_pending(value):
        return value
    if not calls_are_in_threads:
        with around_a_task():
            return stopper.run_async(awaited(value), _shared_loop().run_until_complete)
    result, error = import_own("asyncio").run_coroutine_threadsafe(_caught(value), _shared_loop()).result()
    if error is not None:
        raise error
    return result


def explain_missing_loop(error: BaseException) -> None:
    if type(error) is RuntimeError and error.args == ("no running event loop",):
        error.add_note("a plain function is called outside the event loop: to start tasks, make it `async def`")


async def _caught(value: Any) -> tuple[Any, BaseException | None]:
    """A SystemExit would end the loop under the other calls."""
    try:
        return await watched(awaited(value)), None
    except BaseException as error:
        return None, error


def _on_this_loop(future: Any) -> Any:
    async def result() -> Any:
        return await future

    asyncio, loop = import_own("asyncio"), future.get_loop()
    if future.done() or loop is asyncio.get_running_loop():
        return future
    if loop.is_running():
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(result(), loop))
    return asyncio.to_thread(loop.run_until_complete, future)


def _shared_loop() -> Any:
    global _loop
    with stopper, _lock:
        if _loop is None:
            _loop = import_own("asyncio").new_event_loop()
            if calls_are_in_threads:
                threading.Thread(target=_loop.run_forever, name="event loop", daemon=True).start()
            else:
                atexit.register(_loop.close)
    return _loop
