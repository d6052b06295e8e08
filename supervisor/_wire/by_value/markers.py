"""Objects whose identity is all that counts, such as `MISSING = object()`. Stored items name the functions here."""

import _thread
import importlib
import sys
from collections.abc import Iterable
from contextlib import suppress
from contextvars import Context, ContextVar
from types import FunctionType
from typing import Any

from supervisor._wire import definitions
from supervisor._wire.by_value.importable import is_importable
from supervisor._wire.definitions import add_marker, make_instance

# These cannot be copied at all. The other side's own will do, if a module makes it.
_NOT_COPIED = frozenset({_thread.LockType, _thread.RLock, _thread._local, ContextVar})
_HOLDS_STATE = frozenset({"__dict__", "__slots__", "__getstate__", "__reduce_ex__"})


class MarkerFinder:
    def __init__(self) -> None:
        self._homes: dict[int, tuple[str, str]] = {}
        self._searched: set[str] = set()

    def reduce(self, obj: Any) -> Any:
        """NotImplemented unless it is one."""
        kind = type(obj)
        if id(obj) in definitions.markers:
            return definitions.reduce_marker(obj)
        if kind is object or kind in _NOT_COPIED:
            home = self._home(obj, list(sys.modules))
            if kind is object:
                return add_marker(obj, _from_module, *home, kind) if home else add_marker(obj, make_instance, kind)
            if home:
                return add_marker(obj, _from_module, *home)
            return add_marker(obj, _make_variable, obj.name, _default_of(obj)) if kind is ContextVar else NotImplemented
        if isinstance(kind.__reduce__, FunctionType):
            # A NewType, for one, pickles as its name, which leads nowhere if a script has made it.
            if getattr(obj, "__module__", None) == "__main__" and isinstance(obj.__reduce__(), str):
                return add_marker(obj, _make_named, kind, getattr(obj, "__dict__", {}))
        elif kind.__base__ is object and vars(kind).keys() & _HOLDS_STATE == {"__dict__"} and not vars(obj):
            if home := self._home(obj, [kind.__module__]):
                return add_marker(obj, _from_module, *home, kind)
            if kind.__module__ == "__main__" and any(each is obj for each in definitions.main_namespace().values()):
                return add_marker(obj, make_instance, kind)
        return NotImplemented

    def has_home(self, obj: object) -> bool:
        home = self._home(obj, [] if self._searched else list(sys.modules))
        return home is not None and vars(sys.modules[home[0]]).get(home[1]) is obj

    def _home(self, obj: object, modules: Iterable[str]) -> tuple[str, str] | None:
        """The first module to have been imported that holds it, and its name there."""
        for name in (
            each for each in modules if each not in self._searched and each not in ("__main__", "__mp_main__")
        ):
            self._searched.add(name)
            with suppress(AttributeError, KeyError):
                for key, value in list(object.__getattribute__(sys.modules[name], "__dict__").items()):
                    self._homes.setdefault(id(value), (name, key))
        home = self._homes.get(id(obj))
        return home if home and is_importable(sys.modules[home[0]]) else None


def reduce_if_named(obj: object) -> Any:
    """For a bare `object()` in an item or a result: the other side's own, if a module has a name for it."""
    global _finder
    if _finder[0] != len(sys.modules):
        _finder = len(sys.modules), MarkerFinder()
    return _finder[1].reduce(obj) if _finder[1].has_home(obj) else NotImplemented


_finder = 0, MarkerFinder()


def _default_of(variable: ContextVar[Any]) -> dict[str, Any]:
    with suppress(LookupError):
        return {"default": Context().run(variable.get)}
    return {}


def _from_module(module: str, name: str, kind: type | None = None) -> object:
    found = importlib.import_module(module)
    return getattr(found, name) if kind is None or hasattr(found, name) else make_instance(kind)


def _make_variable(name: str, default: dict[str, Any]) -> ContextVar[Any]:
    return ContextVar(name, **default)


def _make_named(cls: type, attributes: dict[str, Any]) -> object:
    marker = make_instance(cls)
    for name, value in attributes.items():
        object.__setattr__(marker, name, value)
    return marker
