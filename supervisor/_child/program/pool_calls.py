"""A pool's one stage, whose items are calls; what those are rebuilt with, and the definitions kept from them."""

import pickle
from collections.abc import Callable
from functools import cache
from importlib import import_module
from types import CellType, FunctionType
from typing import Any, TypeVar

from supervisor._child import context
from supervisor._child.awaiting import outcome_of
from supervisor._child.program import parcels, snapshot
from supervisor._wire import items
from supervisor._wire.arena import Arena
from supervisor._wire.items import PackedChunk

T = TypeVar("T")
Invocation = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]
# With the names of a module and its function, as `pickle` goes through `__import__` for one, at both ends.
InvocationByName = tuple[str, str, tuple[Any, ...], dict[str, Any]]

MAX_KEPT_DEFINITIONS = 256

_kept: dict[int, tuple[int, Any]] = {}  # key to edition and definition, the oldest first
_module_named = cache(import_module)


class Invoker:
    def __init__(self, setup: PackedChunk | None) -> None:
        if setup is not None:
            outcome_of(self(read_shared(setup)))

    def __call__(self, invocation: Invocation | InvocationByName) -> Any:
        if len(invocation) == 4:
            module, name, args, kwargs = invocation
            return getattr(_module_named(module), name)(*args, **kwargs)
        function, args, kwargs = invocation
        return function(*args, **kwargs)


def call_each(function: Callable[..., T], rows: list[tuple[Any, ...]]) -> list[T]:
    return [outcome_of(function(*row)) for row in rows]


def begin_as_a_standard_worker(
    numbers: list[int], initializer: Callable[..., object] | None, *arguments: Any
) -> object:
    """Scripts name their files by `current_process()`, and pick a GPU by its number modulo that of the workers."""
    import multiprocessing

    this = context.this_process
    assert this is not None
    number = numbers[this.identity.index] + 1000 * len(numbers) * this.generation  # clear of later pools' numbers
    vars(multiprocessing.current_process()).update(_name=f"PoolWorker-{number}", _identity=(number,))
    return initializer and initializer(*arguments)


def find_definition(key: int, edition: int, versions: dict[str, parcels.Version], parcel: PackedChunk) -> Any:
    """A function or class that went by value. `versions` are those of the globals in its parcel."""
    kept_edition, definition = _kept.get(key, (None, None))
    if kept_edition != edition or not parcels.has(versions):
        definition = pickle.loads(read_shared(parcel))
        _kept[key] = edition, definition
        if len(_kept) > MAX_KEPT_DEFINITIONS:
            del _kept[next(iter(_kept))]
    return definition


def follow(edition: int, packed: PackedChunk) -> None:
    """Each call begins with this."""
    if edition > snapshot.follower.snapshot.edition:
        snapshot.take_in(edition, read_shared(packed))


def function_like(template: FunctionType, closure: tuple[CellType, ...] | None) -> FunctionType:
    return parcels.make_function(template.__code__, template.__globals__, closure)


def read_shared(packed: PackedChunk) -> Any:
    """A copy of something that the supervisor keeps for all its workers."""
    assert context.this_process is not None
    fd = context.this_process.fds.get("arena")
    chunk = items.unpack_lent(packed)
    (value,) = items.decode(chunk, None if fd is None else Arena(fd), copy=True)
    return value
