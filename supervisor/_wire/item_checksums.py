"""Running checksums of a `call` source's items, by which a later run knows that it passes over the same ones.

Any item may become the last that is committed, and a note for each would cost more than most items do. So the source
writes them into shared memory, a word for each item of its run. They are stored, so their form can never change.
"""

import mmap
import os
import pickle
import sys
import zlib
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from supervisor._wire import definitions, linux
from supervisor._wire.pickling import reduce_value

_WORD = 8
_WINDOW = 8 * mmap.PAGESIZE
_WRITTEN = 1 << 32
_LANDMARK_BITS = 10


def landmarks(after: int, last: int) -> Iterator[int]:
    """The counts whose checksums are kept, to say where items differ: all up to 1,024, then ever fewer."""
    while (after := (after | ((1 << max(after.bit_length() - _LANDMARK_BITS, 0)) - 1)) + 1) <= last:
        yield after


def checksum_function() -> Callable[[object, int], int]:
    """From an item and the checksum before it. The order within a set or a dict does not count."""
    import msgspec

    encode = msgspec.msgpack.Encoder(order="deterministic").encode

    def checksum(item: object, before: int) -> int:
        try:
            return zlib.crc32(encode(item), before)
        except Exception:
            return zlib.crc32(b"%d" % _checksum_of_object(item), before)

    return checksum


def _checksum_of_object(item: object) -> int:
    for kind in (_SortingPickler, _Pickler):  # the first cannot follow a cycle
        try:
            return kind().checksum_of(item)
        except Exception:
            continue
    return 0  # it cannot be sent either, and that error says more


def _checksum_of_storage(storage: Any) -> int:
    torch = sys.modules["torch"]
    return _checksum_of_object(torch.empty(0, dtype=torch.uint8).set_(storage.cpu())) if storage.nbytes() else 0


class _Pickler(pickle.Pickler):
    def __init__(self) -> None:
        super().__init__(SimpleNamespace(write=self._add), 5)
        self._checksum = 0

    def checksum_of(self, item: object) -> int:
        self.dump(item)
        return self._checksum

    def persistent_id(self, obj: Any) -> Any:
        if type(obj).__module__ == "torch.storage":  # whose pickle has its address in it
            return _checksum_of_storage(getattr(obj, "_untyped_storage", obj))  # as `untyped()` warns
        return obj.__qualname__ if isinstance(obj, definitions.KINDS) else None

    def reducer_override(self, obj: Any) -> Any:
        return reduce_value(obj)

    def _add(self, data: Any) -> None:
        self._checksum = zlib.crc32(data.raw() if isinstance(data, pickle.PickleBuffer) else data, self._checksum)


class _SortingPickler(_Pickler):
    def __init__(self) -> None:
        super().__init__()
        self.fast = True  # or it would matter which equal strings are one object

    def persistent_id(self, obj: Any) -> Any:
        if isinstance(obj, set | frozenset | dict):
            members = obj.items() if isinstance(obj, dict) else obj
            return sorted(_SortingPickler().checksum_of(each) for each in members)
        return super().persistent_id(obj)


class ChecksumWriter:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._size = self._next = 0
        self._words = memoryview(b"")

    def add(self, checksum: int) -> None:
        if self._next == len(self._words):
            linux.allocate(self._fd, self._size, _WINDOW)
            self._words = memoryview(linux.map_memory(self._fd, self._size, _WINDOW)).cast("q")
            self._size, self._next = self._size + _WINDOW, 0
        self._words[self._next] = checksum | _WRITTEN
        self._next += 1


class ChecksumReader:
    """For a run that starts after `first` items. The source gets `fd`."""

    def __init__(self, first: int) -> None:
        self.fd = linux.memfd_create("supervisor checksums")
        self._first = first

    def of_first(self, count: int) -> int | None:
        """None if the source passes nothing over, as it has `start` or `ack`."""
        data = os.pread(self.fd, _WORD, self._offset(count))
        word = memoryview(data).cast("q")[0] if data else 0
        return word ^ _WRITTEN if word else None

    def forget_before(self, count: int) -> None:
        if size := self._offset(count) // mmap.PAGESIZE * mmap.PAGESIZE:
            linux.deallocate(self.fd, 0, size)

    def close(self) -> None:
        os.close(self.fd)

    def _offset(self, count: int) -> int:
        return (count - self._first - 1) * _WORD
