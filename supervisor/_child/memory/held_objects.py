"""Noticing that calls change an object which is no plain data, such as another library's Bloom filter."""

import sys
import zlib
from contextlib import suppress
from functools import cached_property
from pickle import Pickler
from types import MethodType
from typing import Any

from supervisor._child.memory.plain_data import DEFINITIONS, Fingerprint, is_data
from supervisor._wire import pickling

_LOCKS = {"_thread", "threading", "asyncio"}
_CONNECTIONS = {"_io", "_socket", "concurrent", "http", "mmap", "queue", "socket", "sqlite3", "ssl", "subprocess"}
# Their models change as they are used, and may be on a GPU.
_FRAMEWORKS = {"jax", "jaxlib", "keras", "spacy", "tensorflow", "tokenizers", "torch", "transformers"}
_BYTES_FOR_AN_OBJECT = 2048  # so many take as long to compare


class _Enough(Exception):
    pass


class _ClientOrModel(Exception):
    pass


def outline_of(value: object, most_bytes: int) -> Fingerprint | None:
    """Of the data in it, as far as `most_bytes`. None for a client or a model, and for what cannot be looked into."""
    total = _Total(most_bytes)
    try:
        with suppress(_Enough):
            _Outliner(total).dump(value)
    except Exception:
        return None
    return Fingerprint(total.size, total.checksum)


class _Total:
    size = checksum = 0

    def __init__(self, most: int) -> None:
        self._most = most

    def write(self, data: Any) -> None:
        data = memoryview(data.raw() if hasattr(data, "raw") else data)[: self._most]
        self.checksum = zlib.crc32(data, self.checksum)
        self.spend(len(data))

    def spend(self, size: int) -> None:
        self.size += size
        if self.size > 2 * self._most:
            raise _Enough


class _Outliner(Pickler):
    def __init__(self, total: _Total) -> None:
        super().__init__(total, pickling.PROTOCOL)
        self.fast = True  # or the bytes would depend on who else refers to a part
        self._total = total
        self._seen: dict[int, object] = {}

    def reducer_override(self, obj: Any) -> Any:
        if obj is str:
            return NotImplemented
        kind, package = type(obj), _package_of(obj)
        if issubclass(kind, (*DEFINITIONS, MethodType)) or id(obj) in self._seen:
            return str, ()
        if package in _LOCKS or package in _CONNECTIONS or package in _FRAMEWORKS:
            raise _ClientOrModel
        if package in sys.stdlib_module_names and not is_data(kind):  # type: ignore[arg-type]
            return str, ()
        self._total.spend(_BYTES_FOR_AN_OBJECT)
        self._seen[id(obj)] = obj
        if not kind.__dictoffset__ or (
            _has_own_pickling(kind) and _LOCKS.isdisjoint(map(_package_of, vars(obj).values()))
        ):
            return NotImplemented
        items = [*obj.items()] if issubclass(kind, dict) else [*obj] if issubclass(kind, list | set) else None
        attributes = {name: value for name, value in vars(obj).items() if _may_be_state(kind, name, value)}
        return str, (items, attributes)


def _has_own_pickling(kind: type) -> bool:
    """That leaves out what it fills as it is read."""
    return any(name in vars(base) for base in kind.__mro__[:-1] for name in ("__reduce__", "__getstate__"))


def _may_be_state(kind: type, name: str, value: object) -> bool:
    if _package_of(value) in _LOCKS:
        return not is_data(kind)  # it makes a client of a library's object, but not of the user's own
    return "cache" not in name.lower() and not isinstance(getattr(kind, name, None), cached_property)


def _package_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]
