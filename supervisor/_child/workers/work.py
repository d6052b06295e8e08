"""A stage's callable, built, and the one way in which its calls are made."""

import pickle
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol

from supervisor._child.awaiting import awaited, outcome_of
from supervisor._child.workers.stepping import one_step_at_a_time
from supervisor._core import callables
from supervisor._core.dataflow.policy import Role
from supervisor._wire.named import resolve

if TYPE_CHECKING:
    from supervisor._core.options import Stage

Call = Callable[[Any], Any]

UNTIMED = nullcontext()


class Results(Protocol):
    """Where they go."""

    async def pour(self, values: Iterator[Any], call: Call | None = None) -> None:
        """The values, or what `call` makes of them."""

    async def pour_async(self, results: AsyncIterator[Any]) -> None: ...

    def end_generator_call(self) -> None: ...


class OneForMany(ValueError):
    """The call sums its list up. On single items it would seem to work, so they are not tried apart."""


class Work:
    """Making one imports the callable. `build` it on the event loop, if it `is_async`."""

    def __init__(self, stage: "Stage", role: Role) -> None:
        self.stage, self.role = stage, role
        self.call = self._declared = resolve(stage.call)
        self.is_async = role is not Role.SOURCE and callables.is_async(self.call)
        self.is_generator = role is Role.SOURCE or callables.is_generator(self.call)
        self.retry_on = (BaseException,) if stage.retry_on is None else tuple(map(resolve, stage.retry_on))  # type: ignore[arg-type]
        self._close: Callable[[], object] = lambda: None

    def build(self) -> None:
        call, self._close = callables.build(self._declared, self.stage.kwargs)
        if self.is_generator and self.role is Role.REQUESTS:
            call, self._close = one_step_at_a_time(call, self._close, is_async=self.is_async)
            self.is_generator = False
        is_lazy_sink = self.role is Role.CALL_SINK and callables.wraps_generator(self._declared)
        self.call = (lambda item: _run_through(call(item))) if is_lazy_sink else call

    def update(self, parcel: bytes) -> None:
        """Between passes. For a class, all that counts is what unpickling does to it and to `__main__`."""
        new, kwargs = pickle.loads(parcel)
        if not callables.is_class(self._declared):
            self.call = callables.build(new, kwargs)[0]

    async def close(self) -> None:
        await self.finished(self._close())

    async def finished(self, returned: Any) -> Any:
        return await awaited(returned) if self.is_async else outcome_of(returned)

    async def make_calls(
        self, call: Call, items: Iterable[Any], results: Results, timing: AbstractContextManager[None] = UNTIMED
    ) -> None:
        """`call` is ours, or stands in for it. `timing` goes around each call of a generator."""
        arguments = items if self.stage.batch is None else _batches(iter(items), self.stage.batch)
        if self.stage.unbatch:
            (batch,) = arguments
            count = len(batch)  # before the call can change it
            await results.pour(iter(_one_for_each(await self.finished(call(batch)), count)))
        elif self.is_generator:
            for argument in arguments:
                with timing:
                    await exhaust(call(argument), results)
                results.end_generator_call()
        elif self.is_async:
            await exhaust((await awaited(call(argument)) for argument in arguments), results)
        else:
            await results.pour(iter(arguments), call)


async def exhaust(values: Iterator[Any] | AsyncIterator[Any], results: Results) -> None:
    """Close a generator here and now however it ends, so that its `finally` runs, in this task."""
    if isinstance(values, AsyncIterator):
        try:
            await results.pour_async(values)
        finally:
            if hasattr(values, "aclose"):
                await values.aclose()
    else:
        try:
            await results.pour(values)
        finally:
            if isinstance(values, Generator):
                values.close()


def _batches(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while batch := list(islice(items, size)):
        yield batch


def _one_for_each(returned: Any, count: int) -> Sequence[Any]:
    is_array = bool(getattr(returned, "shape", ())) and not hasattr(returned, "columns")
    if not is_array and (not isinstance(returned, Sequence) or isinstance(returned, str | bytes | bytearray)):
        raise TypeError(f"with unbatch, the call must return a sequence or an array, not {type(returned).__name__}")
    if len(returned) != count:
        kind = OneForMany if len(returned) == 1 and count > 2 else ValueError
        raise kind(f"with unbatch, the call must return one result for each item: {count}, not {len(returned)}")
    return returned  # type: ignore[no-any-return]


def _run_through(results: object) -> object:
    """Nobody else would run a sink's generator that a decorator has hidden."""

    async def run_through(results: AsyncGenerator[object, None]) -> None:
        async for _ in results:
            pass

    if isinstance(results, Generator):
        return deque(results, maxlen=0)
    return run_through(results) if isinstance(results, AsyncGenerator) else results
