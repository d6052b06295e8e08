"""The lambdas, local classes and definitions of `__main__` that a pool has sent, each pickled once.

A definition is pickled with the globals that it uses, and again only when one of those has changed.
"""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import TYPE_CHECKING, Any

from supervisor._child.workers import pool_calls
from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.limits import KIB
from supervisor._wire import items

if TYPE_CHECKING:
    from supervisor._wire.by_value.versions import Parcel, Versions

_WATCHED_BYTES = 32 * KIB  # of one global; each call pays for looking


@dataclass(slots=True)
class Edition:
    definition: object  # held, so that the ids which it is filed under stay its own
    parcel: "Parcel"
    chunk: Chunk  # a large one lies in the arena, where a worker reads it once
    reduced: tuple[Any, ...]  # what stands for it in a call


class SentDefinitions:
    """Threads that race may both pickle a definition, which does no harm."""

    def __init__(self, pack: Callable[[bytes], Chunk]) -> None:
        self._pack = pack
        self._editions: dict[object, Edition] = {}
        self._versions: Versions | None = None
        self._numbers = itertools.count()
        self._lock = threading.RLock()

    def edition_of(self, definition: object) -> Edition:
        key = id(definition)
        return self._current(key) or self._make_edition(key, definition)

    def template_for(self, function: FunctionType) -> Edition:
        """The code and globals of a function, which all that one `def` or `lambda` makes have in common."""
        code, namespace = function.__code__, function.__globals__
        key = (id(code), id(namespace))
        if edition := self._current(key):
            return edition
        template = FunctionType(code, namespace, closure=tuple(CellType() for _ in code.co_freevars))
        template.__qualname__ = "<template>"  # so that it is never taken for the function of its name
        return self._make_edition(key, template)

    def clear(self) -> None:
        with self._lock:
            self._editions.clear()
            self._versions = None

    def _current(self, key: object) -> Edition | None:
        edition = self._editions.get(key)
        return edition if edition is not None and edition.parcel.is_current() else None

    def _make_edition(self, key: object, definition: object) -> Edition:
        from supervisor._wire.by_value.versions import Versions  # which imports cloudpickle

        with self._lock:
            versions = self._versions = self._versions or Versions(_WATCHED_BYTES)
        parcel = versions.ship(definition)
        chunk = self._pack(parcel.data)
        arguments = (hash(key), next(self._numbers), parcel.versions, items.detach(chunk))
        edition = Edition(definition, parcel._replace(data=b""), chunk, (pool_calls.find_definition, arguments))
        with self._lock:
            self._editions[key] = edition
            if len(self._editions) > pool_calls.MAX_KEPT_DEFINITIONS:
                del self._editions[next(iter(self._editions))]
        return edition
