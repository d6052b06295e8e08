"""Opening a parcel, and keeping what this worker has of the same version."""

import copyreg
import io
import pickle
import sys
from collections import deque
from contextlib import suppress
from enum import Enum
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from supervisor._child.program import setup_entries
from supervisor._wire import definitions

Version = tuple[int, int]  # that of an object, and that of its contents

_classes: set[type] = set()
_versions: dict[str, Version] = {}
_objects: dict[str, "_Kept"] = {}


class _Kept(NamedTuple):
    version: Version
    latest: object
    first: object  # which a class stage may still hold, so it is kept up to date too


def has(versions: dict[str, Version]) -> bool:
    return versions.items() <= _versions.items()


def unpack(data: bytes, versions: dict[str, Version]) -> Any:
    main, unpickler = definitions.main_namespace(), _Unpickler(io.BytesIO(data))
    own = {name: main[name] for name, _ in versions.items() & _versions.items() if name in main}
    unpickler.objects, unpickler.changed = dict(_objects), []
    try:
        value = unpickler.load()
    finally:
        main.update(own)
    for kept, copy in unpickler.changed:  # now that each copy is whole
        merge(kept, copy)
    for name, each in unpickler.objects.items():
        if each is not _objects.get(name):
            setup_entries.arrive(name, each.first)
    _objects.update(unpickler.objects)
    _versions.update(versions)
    return value


def fill_main(variables: dict[str, object]) -> None:
    definitions.main_namespace().update(variables)


def keep_classes(classes: list[type]) -> None:
    """`__subclasses__()` alone would not."""
    _classes.update(classes)


def make_function(code: CodeType, namespace: dict[str, Any], closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, namespace, closure=closure)


class _Unpickler(pickle.Unpickler):
    objects: dict[str, _Kept]
    changed: list[tuple[object, object]]

    def persistent_load(self, identity: tuple[Any, ...]) -> object:
        if len(identity) == 1:
            return identity[0]
        name, version, copy = identity
        kept = self.objects.get(name)
        if kept is None or kept.version[0] != version[0] or type(copy) is FunctionType:
            if kept is None or kept.version != version:
                self.objects[name] = _Kept(version, copy, copy)
        elif kept.version != version:
            self.changed.append((kept.first, copy))
            self.objects[name] = _Kept(version, kept.first if type(copy) in (dict, list, set) else copy, kept.first)
        return self.objects[name].latest


def merge(own: Any, copy: Any) -> bool:
    """Give an object the contents of another, if that can be done."""
    kind, numpy, torch = type(own), sys.modules.get("numpy"), sys.modules.get("torch")
    if own is copy or kind is not type(copy):
        return own is copy
    if kind is FunctionType:
        return _merge_function(own, copy)
    if kind is definitions.CachedFunction:
        own.cache_clear()
    if isinstance(own, type | Enum | definitions.CachedFunction):
        return False
    setup_entries.carry_over(own, copy)
    if numpy and kind is numpy.ndarray:
        fits = (own.shape, own.dtype) == (copy.shape, copy.dtype) and own.flags.writeable
        return bool(fits and numpy.copyto(own, copy) is None)
    if torch and isinstance(own, torch.Tensor):
        own.data = copy.data
    elif isinstance(own, dict | set | list | deque | bytearray):
        own.clear()
        own.update(copy) if isinstance(own, dict | set) else own.extend(copy)
    elif all(
        each is object or (each.__flags__ & definitions.HEAP_TYPE and not each.__flags__ & definitions.IMMUTABLE_TYPE)
        for each in kind.__mro__
    ):
        for name in copyreg._slotnames(kind):  # type: ignore[attr-defined]
            with suppress(AttributeError):
                object.__setattr__(own, name, object.__getattribute__(copy, name))
    else:
        return False
    if hasattr(own, "__dict__"):
        object.__setattr__(own, "__dict__", vars(copy))
    return True


def _merge_function(own: FunctionType, copy: FunctionType) -> bool:
    if own.__globals__ is not copy.__globals__ or own.__code__.co_freevars != copy.__code__.co_freevars:
        return False
    own.__code__, own.__defaults__, own.__kwdefaults__ = copy.__code__, copy.__defaults__, copy.__kwdefaults__
    vars(own).update(vars(copy))
    for ours, theirs in zip(own.__closure__ or (), copy.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is empty
            ours.cell_contents = theirs.cell_contents
    return True
