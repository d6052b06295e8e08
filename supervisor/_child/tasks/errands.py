"""Tasks of our own that have to run users' code, which the supervisor never does."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from supervisor._child import context
from supervisor._child.memory.accumulators import accumulators_of, may_be_fused
from supervisor._core.callables import is_class, is_generator, may_give_results
from supervisor._wire import items
from supervisor._wire.arena import Arena
from supervisor._wire.named import Named, resolve


def find_sorts(names: Iterable[Named]) -> tuple[list[str], list[str]]:
    """Imports every callable. Returns the tables of the generators, and the names of those that may be fused."""
    loaded = [(name, name.load()) for name in names]
    generators = [name.table for name, call in loaded if is_generator(call)]
    return generators, [name.reference for name, call in loaded if may_be_fused(call)]


def find_state(stages: Iterable[tuple[str, Any, Mapping[str, Any], bool]]) -> str | None:
    """The first stage that may remember, as a reason. Each is its name, callable, kwargs, and whether it is alone."""
    for name, named, kwargs, is_alone in stages:
        call = resolve(named)
        call = getattr(call, "func", call)
        kind = call if isinstance(call, type) else type(call)
        if callable(getattr(kind, "save_state", None)) or (
            is_class(call) and may_give_results(getattr(call, "close", None))
        ):
            return f"stage {name} has state"
        if is_alone and is_class(call):
            return (
                f"stage {name} is a class with one worker, which may have state (if it has none, give it more workers)"
            )
        if is_alone and (accumulators := accumulators_of(resolve(named), kwargs)):
            return (
                f"stage {name} has one worker, and remembers in {min(accumulators)} (if that does not matter, give it "
                "more workers)"
            )
    return None


def describe_call(packed: list[items.PackedChunk], batched: bool) -> str:
    """The `repr` of an item whose worker died."""
    assert context.this_process is not None
    fd = context.this_process.fds.get("arena")
    chunks = list(map(items.unpack_lent, packed))
    return items.describe_encoded(chunks, None if fd is None else Arena(fd), batched=batched)


def count_accelerators() -> int:
    if find_spec("torch") is None:
        return 0
    accelerator = import_module("torch").accelerator
    return accelerator.device_count() if accelerator.is_available() else 0
