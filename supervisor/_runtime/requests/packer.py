"""Encoding requests, in the thread that makes them."""

import pickle
import threading
from collections.abc import Sequence

from supervisor._core.dataflow.chunk import Chunk, Slot
from supervisor._runtime.workers.arena_owner import ArenaOwner
from supervisor._wire import items, pickling, shipping
from supervisor._wire.arena import Arena, Region, Unwritten


class Packer:
    """Any thread may `pack`."""

    def __init__(self, arena_owner: ArenaOwner) -> None:
        self._arena_owner = arena_owner
        self._base = arena_owner.open_region(lambda _: None)
        self._region = None if arena_owner.arena is None else _ArgumentRegion(arena_owner.arena, self._base)
        self._claim = self._region.claim if self._region else None
        self.collect = self._region.collect if self._region else lambda: None

    def pack_item(self, item: object, dumps: shipping.Dumps = shipping.dumps) -> Chunk:
        if type(item) in items.SCALARS and len(data := pickle.dumps(item, pickling.PROTOCOL)) < items.LARGE:
            return items.chunk_of(data)
        return self.pack(item, dumps)

    def close(self) -> None:
        if self._region is not None:
            self._region.close()
        self._arena_owner.close_region(self._base)

    def pack(self, value: object, dumps: shipping.Dumps = shipping.dumps) -> Chunk:
        return items.unpack(items.pack_alone(value, self._region, dumps), self._claim)

    def pack_for_all(self, data: bytes) -> Chunk:
        """In the arena however small, so that a call need only point to it."""
        return self.pack(data if self._region is None else data.ljust(items.LARGE))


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
