"""Pickling a dataset for its workers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from types import ModuleType
from typing import IO, Any

from supervisor._child.loading.fetching import Recipe
from supervisor._wire import definitions, linux
from supervisor._wire.by_value.importable import is_importable
from supervisor._wire.by_value.shipper import Shipper

_MOST_DEPTH = 8


class _NotingShipper(Shipper):
    def __init__(self) -> None:
        super().__init__(into_main=True, shares_memory=True)
        self.modules: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, (*definitions.KINDS, ModuleType)) and is_importable(obj):
            self.modules.add(obj.__name__ if isinstance(obj, ModuleType) else obj.__module__)
        return super().reducer_override(obj)


def write_dataset(recipe: Recipe, initialise: Callable[[int], object] | None) -> tuple[IO[bytes], list[str]]:
    """A file in memory, and the modules that unpickling it will import."""
    shipper = _NotingShipper()
    try:
        data = shipper.ship((recipe, initialise))
    except Exception as error:
        parts = {"dataset": recipe.dataset, "collate_fn": recipe.collate, "worker_init_fn": initialise}
        raise TypeError(
            f"{_culprit_in(iter(parts.items()), set())} cannot be pickled for the workers ({error}): make it on first "
            "use or in worker_init_fn, leave it out in __getstate__, or pass multiprocessing_context='fork'"
        ) from error
    file = open(linux.memfd_create("supervisor dataset"), "w+b")  # noqa: SIM115
    file.write(data)
    file.seek(0)
    return file, sorted(shipper.modules)


def _culprit_in(parts: Iterator[tuple[str, Any]], seen: set[int]) -> str | None:
    for name, part in parts:
        if id(part) not in seen and not isinstance(part, str | bytes | int | float):
            try:
                _NotingShipper().ship(part)
            except Exception:
                inner = len(seen) < _MOST_DEPTH and _culprit_in(_parts_of(name, part), {*seen, id(part)})
                return inner or name
    return None


def _parts_of(name: str, whole: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(whole, Mapping | list | tuple):
        pairs = whole.items() if isinstance(whole, Mapping) else enumerate(whole)
        yield from ((f"{name}[{key!r}]", part) for key, part in pairs)
    elif all(getattr(type(whole), hook) is getattr(object, hook) for hook in ("__reduce__", "__reduce_ex__")):
        with suppress(Exception):
            state = whole.__getstate__()
            for attributes in state if isinstance(state, tuple) else [state]:
                yield from ((f"{name}.{key}", part) for key, part in (attributes or {}).items())
