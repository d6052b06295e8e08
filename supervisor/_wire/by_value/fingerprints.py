"""Noticing that a value has been changed in place, or differs from what another process's import has made."""

import pickle
import sys
import weakref
from _blake2 import blake2b
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from supervisor._wire import definitions, pickling
from supervisor._wire.by_value.classes import attributes_of
from supervisor._wire.by_value.importable import is_importable
from supervisor._wire.by_value.mapped import is_shared_array

UNCHANGING = (ModuleType, bytes, complex, float, int, range, str, type(None))
_LARGE_BYTES = 1 << 16
_TAKES_ANY_KEYWORDS = 0x08  # of a code's flags

_clearings: "weakref.WeakKeyDictionary[Any, tuple[int, int]]" = weakref.WeakKeyDictionary()


class Examined(NamedTuple):
    fingerprint: bytes | None  # None if it is too deep, or another thread is changing it
    size: int
    met: list[Any]  # its functions, classes and modules, and the objects that were asked for


def fingerprint(value: object) -> bytes | None:
    return examine(value).fingerprint


def examine(value: Any, *, opens_it: bool = False, is_wanted: Callable[[object], object] | None = None) -> Examined:
    """With `opens_it`, a function counts by its code even if it has a name."""
    if type(value) is FunctionType and not (opens_it or any(_variables(value))):
        return Examined(b"", 0, [value])
    digest = _Digest()
    pickler = _Pickler(digest, pickling.PROTOCOL, buffer_callback=lambda buffer: digest.write(buffer.raw()))
    pickler.met, pickler.is_wanted = {}, is_wanted
    try:
        pickler.opened = (value, *_functions_in(value)) if opens_it else ()
        pickler.dump(value)
    except Exception:
        return Examined(None, digest.size, list(pickler.met.values()))
    return Examined(digest.result(), digest.size, list(pickler.met.values()))


def can_count_clearings(cached: Any) -> bool:
    is_cached = type(cached) is definitions.CachedFunction and type(cached.__wrapped__) is FunctionType
    return is_cached and not cached.__wrapped__.__code__.co_flags & _TAKES_ANY_KEYWORDS


def count_clearings(cached: Any) -> int:
    """Its misses that have left no entry only grow, until it is cleared. A call that does not fit adds one, so that
    the clearing of an empty cache shows too."""
    last, count = _clearings.get(cached, (0, 0))
    if (now := (info := cached.cache_info()).misses - info.currsize) <= 0:
        with suppress(TypeError):
            cached(**{"no such parameter": None})
    count += now < last
    _clearings[cached] = max(now, 1), count
    return _clearings[cached][1]


class _Digest:
    """OpenSSL's hash is the faster, but to load it costs a worker 2 MiB. So only a large value gets it."""

    def __init__(self) -> None:
        self.size = 0
        self._start = bytearray()
        self._hash: Any = None

    def write(self, data: bytes | memoryview) -> None:
        self.size += len(data)
        if self._hash is None and self.size > _LARGE_BYTES:
            from hashlib import sha256

            self._hash = sha256(self._start)
        if self._hash is None:
            self._start += data
        else:
            self._hash.update(data)

    def result(self) -> bytes:
        return bytes((self._hash or blake2b(self._start, digest_size=32)).digest())


class _Pickler(pickle.Pickler):
    """Its pickles are never loaded. What cannot be pickled counts by its class, and what is shared by its address."""

    met: dict[int, Any]
    opened: tuple[object, ...]
    is_wanted: Callable[[object], object] | None

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if obj is int:
            return NotImplemented
        if issubclass(kind, (*definitions.KINDS, ModuleType)):
            self.met[id(obj)] = obj
            return self._reduce_definition(obj)
        if kind is CodeType:
            return int, (obj.co_code, obj.co_names, obj.co_consts)
        if kind is CellType:
            return int, (), definitions.reduce_cell(obj)[2:3]
        if kind is ContextVar:
            return int, (), [obj.get(None)]
        if functions := _functions_in(obj):
            return int, (), functions
        self.met[id(kind)] = kind
        if self.is_wanted is not None and self.is_wanted(obj):
            self.met[id(obj)] = obj
        try:
            return self._reduce_instance(obj)
        except Exception:
            is_shared = kind.__module__.startswith("multiprocessing.")  # so another import's will not do
            return int, (kind.__qualname__, is_shared and id(obj))

    def _reduce_definition(self, definition: Any) -> Any:
        if isinstance(definition, ModuleType):
            return int, (object.__getattribute__(definition, "__dict__").get("__name__"),)
        is_function, name = type(definition) is FunctionType, f"{definition.__module__} {definition.__qualname__}"
        if is_importable(definition) and not (is_function and any(each is definition for each in self.opened)):
            return int, (name,)
        is_scripts = (
            definition.__globals__ is definitions.main_namespace()
            if is_function
            else definition.__module__ == "__main__"
        )
        return (
            int,
            (id(definition) if is_scripts else definition.__code__ if is_function else name,),
            _variables(definition),
        )

    def _reduce_instance(self, obj: Any) -> Any:
        kind = type(obj)
        if kind.__module__.partition(".")[0] in ("numpy", "torch") and _is_shared(obj):
            address = (
                obj.data_ptr() if hasattr(obj, "data_ptr") else obj.ctypes.data
            )  # another import's is not the same
            return int, (kind.__qualname__, str(getattr(obj, "filename", None) or address), tuple(obj.shape))
        if kind.__base__ is object and hasattr(obj, "__dict__") and not is_importable(kind):
            return int, (), [kind, object.__getstate__(obj)]  # the script's own hooks may be costly
        reduced = pickling.reduce_value(obj)
        reduced = obj.__reduce_ex__(pickling.PROTOCOL) if reduced is NotImplemented else reduced
        return (int, (reduced,)) if isinstance(reduced, str) else (int, reduced[1], *reduced[2:5])


def _is_shared(obj: Any) -> bool:
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if torch and isinstance(obj, torch.Tensor):
        return bool(obj.is_cpu and obj.layout is torch.strided and obj.is_shared())
    return bool(numpy and isinstance(obj, numpy.ndarray) and obj.size and is_shared_array(obj))


def _functions_in(value: object) -> list[Any]:
    if type(value) is property:
        return [value.fget, value.fset]
    return [value.__func__] if type(value) in (classmethod, staticmethod) else []  # type: ignore[attr-defined]


def _variables(definition: Any) -> list[Any]:
    if isinstance(definition, type):
        own = attributes_of(definition).items()
        return [definition.__bases__, {key: each for key, each in own if _counts(key, each)}]
    if isinstance(definition, FunctionType):
        return [definition.__closure__, definition.__defaults__, definition.__kwdefaults__, vars(definition)]
    is_scripts = definition.__module__ == "__main__"  # a module's is followed in parts
    return [definition.__wrapped__, is_scripts and can_count_clearings(definition) and count_clearings(definition)]


def _counts(name: str, attribute: object) -> bool:
    """Not caches, such as an enum's `_value2member_map_`."""
    return not name.endswith("_") or callable(attribute)
