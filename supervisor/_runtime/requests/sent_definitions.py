"""The lambdas, local classes and definitions of `__main__` that a pool has sent, each pickled once.

A definition is pickled with the globals that it uses, and again only when one of those has changed.
"""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType, FunctionType
from typing import Any

from supervisor._child.program import pool_calls
from supervisor._core.dataflow.chunk import Chunk
from supervisor._runtime.program.program import Program
from supervisor._runtime.program.versions import Parcel
from supervisor._wire import items


@dataclass(slots=True)
class Sent:
    definition: object  # held, so that the ids which it is filed under stay its own
    parcel: Parcel
    chunk: Chunk  # a large one lies in the arena, where a worker reads it once
    reduced: tuple[Any, ...]  # what stands for it in a call


class SentDefinitions:
    """Threads that race may both pickle a definition, which does no harm."""

    def __init__(self, program: Program, pack: Callable[[bytes], Chunk], on_shipped: Callable[[], object]) -> None:
        self._program = program
        self._pack = pack
        self._on_shipped = on_shipped
        self._editions: dict[object, Sent] = {}
        self._numbers = itertools.count()
        self._lock = threading.RLock()

    def whole(self, definition: object) -> Sent:
        key = id(definition)
        return self._current(key) or self._make_edition(key, definition)

    def template_for(self, function: FunctionType) -> Sent:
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

    def _current(self, key: object) -> Sent | None:
        edition = self._editions.get(key)
        return edition if edition is not None and edition.parcel.seems_current() else None

    def _make_edition(self, key: object, definition: object) -> Sent:
        with self._program.still():
            parcel = self._program.versions.ship(definition)
            self._on_shipped()
        chunk = self._pack(parcel.data)
        arguments = (hash(key), next(self._numbers), parcel.versions, items.detach(chunk))
        edition = Sent(definition, parcel._replace(data=b""), chunk, (pool_calls.find_definition, arguments))
        with self._lock:
            self._editions[key] = edition
            if len(self._editions) > pool_calls.MAX_KEPT_DEFINITIONS:
                del self._editions[next(iter(self._editions))]
        return edition
