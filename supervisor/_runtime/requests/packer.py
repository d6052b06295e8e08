"""Encoding requests, in the thread that makes them."""

import importlib
import io
import pickle
import threading
from collections.abc import Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any

from supervisor._child.workers import pool_calls
from supervisor._child.workers.pool_calls import Invocation
from supervisor._core.dataflow.chunk import Chunk, Slot
from supervisor._runtime.requests.sent_definitions import Edition, SentDefinitions
from supervisor._runtime.workers.arena_owner import ArenaOwner
from supervisor._wire import definitions, items, pickling, shipping
from supervisor._wire.arena import Arena, Region, Unwritten
from supervisor._wire.by_value.importable import is_importable
from supervisor._wire.by_value.mapped import reduce_mapped, reduce_shared

_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__")


class Packer:
    """Any thread may `pack`."""

    def __init__(self, arena_owner: ArenaOwner) -> None:
        self._arena_owner = arena_owner
        self._base = arena_owner.open_region(lambda _: None)
        self._region = None if arena_owner.arena is None else _ArgumentRegion(arena_owner.arena, self._base)
        self._claim = self._region.claim if self._region else None
        self._sent = SentDefinitions(self._pack_parcel)
        self._last_importable: FunctionType | None = None

    def pack(self, call: Invocation, *, shares_memory: bool = False) -> tuple[Chunk, list[Edition]]:
        """The call, and the definitions that it points to. Keep those for as long as a worker may read it."""
        if data := self._pickle_plainly(call):
            if len(data) < items.LARGE:
                return items.chunk_of(data), []
            return items.unpack(items.pack_alone(call, self._region, lambda *_: data), self._claim), []
        editions: list[Edition] = []

        def dumps(value: object, buffer_callback: shipping.BufferCallback | None) -> bytes:
            file = io.BytesIO()
            pickler = _CallPickler(file, pickling.PROTOCOL, buffer_callback=buffer_callback)
            pickler.sent, pickler.editions, pickler.shares_memory = self._sent, editions, shares_memory
            pickler.dump(value)
            return file.getvalue()

        return items.unpack(items.pack_alone(call, self._region, dumps), self._claim), editions

    def pack_item(self, item: object) -> Chunk:
        """For a stage, which has its code already."""
        if type(item) in items.SCALARS and len(data := pickle.dumps(item, pickling.PROTOCOL)) < items.LARGE:
            return items.chunk_of(data)
        return items.unpack(items.pack_alone(item, self._region), self._claim)

    def collect(self) -> None:
        if self._region is not None:
            self._region.collect()

    def close(self) -> None:
        self._sent.clear()
        if self._region is not None:
            self._region.close()
        self._arena_owner.close_region(self._base)

    def _pickle_plainly(self, call: Invocation) -> bytes | None:
        """If it is clear at a glance that this will do. It takes a third of the time."""
        function, args, kwargs = call
        if function is not self._last_importable:
            if type(function) is not FunctionType or not is_importable(function):
                return None
            self._last_importable = function
        if not items.SCALARS.issuperset(map(type, (*args, *kwargs.values()) if kwargs else args)):
            return None
        try:
            return pickle.dumps(call, pickling.PROTOCOL)
        except pickle.PicklingError:  # its name has been bound to another since
            return None

    def _pack_parcel(self, parcel: bytes) -> Chunk:
        return items.unpack(items.pack_alone(parcel, self._region), self._claim)


class _CallPickler(shipping.Pickler):
    """Code is pickled once, in `sent`. What differs from one closure to the next is pickled as arguments are."""

    sent: SentDefinitions
    editions: list[Edition]
    shares_memory: bool

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, definitions.KINDS):
            return NotImplemented if is_importable(obj) else self._reduce_definition(obj)
        if type(obj) is Edition:
            self.editions.append(obj)
            return obj.reduced
        if type(obj) is CellType:
            return definitions.reduce_cell(obj)
        if isinstance(obj, ModuleType):
            return (importlib.import_module, (obj.__name__,)) if is_importable(obj) else self._reduce_definition(obj)
        if reduced := reduce_mapped(obj, shares=True) if self.shares_memory else reduce_shared(obj):
            self.editions.append(obj)  # it is lent only for as long as it lives
            return reduced
        return super().reducer_override(obj)

    def _reduce_definition(self, definition: object) -> Any:
        if (
            not isinstance(definition, FunctionType)
            or definitions.main_namespace().get(definition.__qualname__) is definition
        ):
            return self.reducer_override(self.sent.edition_of(definition))
        arguments = (self.sent.template_for(definition), definition.__closure__)
        attributes = {name: getattr(definition, name) for name in _FUNCTION_ATTRIBUTES}
        return pool_calls.make_function, arguments, attributes, None, None, definitions.set_attributes


class _ArgumentRegion(Region):
    """Where large arguments go. The arena's owner cannot count these slots, as it works only in the loop's thread."""

    def __init__(self, arena: Arena, base: int) -> None:
        super().__init__(arena, base)
        self._gate = threading.RLock()
        self._is_closed = False
        self._released: list[int] = []

    def claim(self, offset: int, size: int) -> Slot:
        return Slot(offset, size, self._released.append)

    def store(self, parts: Sequence[bytes | memoryview | Unwritten]) -> tuple[int, int]:
        with self._gate:
            if self._is_closed:  # the arena's descriptor may be somebody else's by now
                raise OSError("the pool has closed")
            self._collect()
            return super().store(parts)

    def collect(self) -> None:
        """Give back the memory that a burst of calls has left, unless a thread is storing, and so doing that."""
        if self._released and self._gate.acquire(blocking=False):
            try:
                self._collect()
            finally:
                self._gate.release()

    def close(self) -> None:
        with self._gate:
            self._is_closed = True

    def _collect(self) -> None:
        while self._released and not self._is_closed:
            self.free([self._released.pop()])
