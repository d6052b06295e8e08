"""A stage's callable, built, and the one way in which its calls are made."""

import pickle
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol

from supervisor._child import context
from supervisor._child.awaiting import awaited, outcome_of
from supervisor._child.imports import import_own
from supervisor._child.program import setup_entries
from supervisor._child.workers.stepping import one_step_at_a_time
from supervisor._core import callables
from supervisor._core.dataflow.policy import Role
from supervisor._core.drop import Drop
from supervisor._wire.named import resolve
from supervisor._wire.protocol import Traits

if TYPE_CHECKING:
    from supervisor._child.memory.accumulators import Accumulator
    from supervisor._child.memory.remembering import Remembered
    from supervisor._core.options import Stage

Call = Callable[[Any], Any]

UNTIMED = nullcontext()
_NO_TABLES_FROM_GENERATORS = "batch_format cannot be used with a generator: return one table, of any number of rows"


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

    first_step = 0  # for the present bundle, if it is several stages'
    names: Sequence[str | None] = ()  # of those
    shown_step: Sequence[int] = (0,)  # its first word is the one that it is in

    def __init__(self, stage: "Stage", role: Role, *, keeps_state: bool = False) -> None:
        self.stage, self.role = stage, role
        self.call = self._declared = resolve(stage.call)
        self.is_async = role is not Role.SOURCE and callables.is_async(self.call)
        self.is_generator = role is Role.SOURCE or callables.is_generator(self.call)
        if stage.batch_format is not None and self.is_generator:
            raise TypeError(_NO_TABLES_FROM_GENERATORS)
        self.is_generator |= stage.batch_format is not None
        self.retry_on = (BaseException,) if stage.retry_on is None else tuple(map(resolve, stage.retry_on))  # type: ignore[arg-type]
        self.remembered: Remembered | None = None
        self.digest: Callable[[Any], bytes] | None = None  # of an item's key, if that decides who gets it
        self.is_closed = False  # at the end of a pass
        self._keeps_state = keeps_state
        self._is_alone = stage.workers == 1 or stage.key is not None
        self._accumulators: dict[str, Accumulator] = {}
        if keeps_state and self._is_alone and role in (Role.STAGE, Role.CALL_SINK):
            from supervisor._child.memory.accumulators import accumulators_of

            self._accumulators = accumulators_of(self._declared, stage.kwargs)
        self._instance: Any = None
        self._close: Callable[[], object] = lambda: None

    @property
    def present(self) -> "Work":
        """That of the stage whose call is in progress."""
        return self

    def own_item(self) -> bytes | None:
        """The pickle of that call's item, if that is none of the bundle's. It is empty if there is none."""
        return None

    @property
    def traits(self) -> Traits:
        """Once it is built."""
        instance, remembered = self._instance, self.remembered
        is_sink = self.role is Role.CALL_SINK
        flushes = is_sink and callable(getattr(instance, "flush", None))
        close = getattr(instance, "close", None) if callables.is_class(self._declared) else None
        return Traits(
            is_watched=remembered is not None,
            saves_state=callables.saves_state(instance),
            may_remember=remembered is not None and (not remembered.is_cheap_to_watch or remembered.has_state),
            closes_with_results=self.role is Role.STAGE and callables.may_give_results(close),
            flushes=flushes,
            may_hold_rows=is_sink and callable(close) and not flushes,
        )

    def build(self) -> None:
        with setup_entries.noting_changes() if callables.is_class(self._declared) else nullcontext():
            call, self._close = callables.build(self._declared, self.stage.kwargs)
        self.is_closed = False
        if self.role in (Role.STAGE, Role.CALL_SINK):
            self._look_at(call if callables.is_class(self._declared) else self._declared)
        if self.role is Role.STAGE and not self._is_alone and callables.names_drop(self._declared):
            self._warn_of_own_sets(call)
        if self.is_generator and self.role is Role.REQUESTS:
            call, self._close = one_step_at_a_time(call, self._close, is_async=self.is_async)
            self.is_generator = False
        if self.stage.batch_format is not None:
            call = self._taking_tables(call)
        is_lazy_sink = self.role is Role.CALL_SINK and callables.wraps_generator(self._declared)
        self.call = (lambda item: _run_through(call(item))) if is_lazy_sink else self._with_key_check(call)

    def _taking_tables(self, call: Call) -> Call:
        """It gives the rows of what the stage returns. `on_tables` gives that as it is."""
        from supervisor._child.formats.tables import converting

        on_tables = self.on_tables = converting.on_tables(call, self.stage.batch_format or "")

        def rows_of(returned: Any) -> Iterator[Any]:
            table = converting.table_returned(returned)
            yield from [table] if type(table) is Drop else table.to_pylist()

        async def rows_of_async(rows: list[Any]) -> AsyncIterator[Any]:
            for row in rows_of(await awaited(on_tables(rows))):
                yield row

        return rows_of_async if self.is_async else lambda rows: rows_of(outcome_of(on_tables(rows)))

    def _look_at(self, instance: Any) -> None:
        if callables.is_class(self._declared) or callables.saves_state(instance) or hasattr(instance, "flush"):
            self._instance = instance
        elif not self._accumulators:
            return
        if self._keeps_state and (self._is_alone or self.traits.closes_with_results):
            from supervisor._child.memory.remembering import Remembered

            self.remembered = Remembered(self._instance, self.finished, self._accumulators)

    def _warn_of_own_sets(self, call: Call) -> None:
        """It looks like a filter for duplicates, which would let those through that different workers get."""
        from supervisor._child.memory.accumulators import accumulators_of

        names = [name for name, each in accumulators_of(call).items() if type(each.read()) is set]
        if names and context.this_process is not None and context.this_process.identity.index == 0:
            import_own("logging").getLogger("supervisor").warning(
                f"each worker has its own {names[0].rpartition('.')[2]}, and will not know what the others have seen; "
                "to drop every duplicate, give the stage one worker or a key, or use Unique"
            )

    def _with_key_check(self, call: Call) -> Call:
        """An item without a key fails in the same way however many workers there are."""
        if self.stage.key is None or (callables.drops_duplicates(self._declared) and self.stage.workers == 1):
            return call
        from supervisor._child.memory.item_keys import digester

        digest = self.digest = digester(self.stage.key)
        return call if self.stage.batch else lambda item: digest(item) and call(item)

    def update(self, parcel: bytes) -> None:
        """Between passes. For a class, all that counts is what unpickling does to it and to `__main__`."""
        changed = pickle.loads(parcel)
        has_generators_under_way = self.role is Role.REQUESTS and callables.is_generator(self._declared)
        if changed and not callables.is_class(self._declared) and not has_generators_under_way:
            call = callables.build(*changed)[0]
            self.call = self._with_key_check(self._taking_tables(call) if self.stage.batch_format else call)

    async def flush(self) -> None:
        if self.role is Role.CALL_SINK and callable(flush := getattr(self._instance, "flush", None)):
            await self.finished(flush())

    async def close(self) -> None:
        if not self.is_closed and (last := await self._flush_and_close()) is not None:
            await self.finished(_run_through(last))  # or a generator's code would never run

    async def close_for_results(self) -> Iterator[Any] | AsyncIterator[Any]:
        last = await self._flush_and_close()
        if isinstance(last, AsyncGenerator) and not self.is_async:
            return iter(list(outcome_of(_all_of(last))))
        return last if isinstance(last, Generator | AsyncGenerator) else iter(() if last is None else (last,))

    async def _flush_and_close(self) -> Any:
        self.is_closed = True
        try:
            await self.flush()
        finally:
            last = await self.finished(self._close())
        return last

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
            await results.pour(iter(one_for_each(await self.finished(call(batch)), count)))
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


async def _all_of(results: AsyncIterator[Any]) -> list[Any]:
    return [each async for each in results]


def _batches(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while batch := list(islice(items, size)):
        yield batch


def one_for_each(returned: Any, count: int) -> Sequence[Any]:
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
