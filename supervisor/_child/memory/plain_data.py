"""Telling data, which can be saved and compared, from a model or a client."""

import itertools
import sys
import zlib
from enum import Enum
from functools import cache
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

from supervisor._wire import pickling, shipping

_MODULES_OF_DATA = {
    "array",
    "collections",
    "datetime",
    "decimal",
    "fractions",
    "ipaddress",
    "pathlib",
    "uuid",
    "zoneinfo",
}
_CLASSES_OF_DATA = {
    *("builtins.complex", "builtins.range", "builtins.bytearray", "types.SimpleNamespace", "random.Random"),
    *("numpy.ndarray", "numpy.dtype", "numpy.generic"),
}
DEFINITIONS = (type, FunctionType, BuiltinFunctionType)


class Fingerprint(NamedTuple):
    size: int
    checksum: int


class _NotData(Exception):
    pass


def fingerprint_of(value: object) -> Fingerprint | None:
    """None unless it is data through and through."""
    if isinstance(value, DEFINITIONS):
        return None
    total = _Total()
    pickler = _OnlyData(total, pickling.PROTOCOL)
    pickler.fast = True  # or the bytes would depend on who else refers to a part
    try:
        pickler.dump(value)
    except Exception:
        return None
    return Fingerprint(total.size, total.checksum)


def dumps(value: object) -> bytes:
    parts = _Parts()
    _Saver(parts, pickling.PROTOCOL).dump(value)
    return b"".join(parts)


class _Parts(list[bytes]):
    write = list.append


class _Total:
    size = checksum = 0

    def write(self, data: Any) -> None:
        data = data.raw() if hasattr(data, "raw") else data
        self.size, self.checksum = self.size + len(data), zlib.crc32(data, self.checksum)


class _Saver(shipping.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is itertools.count:  # which tells where it is in no other way
            return itertools.count, tuple(map(int, repr(obj).removeprefix("count(")[:-1].split(",")))
        return super().reducer_override(obj)


class _OnlyData(_Saver):
    def reducer_override(self, obj: Any) -> Any:
        if obj is str:
            return NotImplemented
        if isinstance(obj, DEFINITIONS) or type(obj) is itertools.count:
            return NotImplemented if isinstance(obj, type) and _has_its_name(obj) else (str, (repr(obj),))
        if not is_data(type(obj)):  # type: ignore[arg-type]
            raise _NotData
        return NotImplemented


def _has_its_name(kind: type) -> bool:
    return getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is kind


@cache
def is_data(kind: type) -> bool:
    """The user's own classes count, as far as their attributes do."""
    package = kind.__module__.partition(".")[0]
    if package in _MODULES_OF_DATA or issubclass(kind, Enum | tuple) or hasattr(kind, "__dataclass_fields__"):
        return True
    if kind.__module__.startswith("numpy.random."):
        return True
    bases = kind.__mro__ if package == "numpy" and kind.__name__ != "memmap" else (kind,)
    if any(f"{package}.{each.__name__}" in _CLASSES_OF_DATA for each in bases):
        return True
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return package not in sys.stdlib_module_names and "site-packages" not in file and "dist-packages" not in file
