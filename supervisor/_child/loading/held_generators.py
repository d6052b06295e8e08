"""Finding the random generators that a dataset holds: in its parts, or in globals that its own code names."""

import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from supervisor._child.loading.generators import global_generators, random_generator_kinds

_MOST_PARTS = 20_000
_LONG = 32  # a longer container is taken for data, unless its first item is an object with attributes
_PLAIN = frozenset({bool, bytes, float, int, str, type(None)})


def generators_held_by(*holders: object) -> list[Any]:
    """In an order that is the same for every copy. The global ones are left out."""
    kinds, found, parts = random_generator_kinds(), [], list(holders)
    behind_modules = vars(random)["_inst"], getattr(sys.modules.get("numpy.random.mtrand"), "_rand", None)
    seen = set(map(id, (*global_generators(), *behind_modules)))
    for part in parts:
        if id(part) in seen:
            continue
        seen.add(id(part))
        if not issubclass(type(part), kinds):
            if len(parts) < _MOST_PARTS:
                parts += (each for each in _parts_of(part) if type(each) not in _PLAIN)
        elif not isinstance(part, random.SystemRandom):
            found.append(part)
    return found


def _parts_of(whole: Any) -> Iterable[Any]:
    kind = type(whole)
    if issubclass(kind, dict | list | tuple):
        contents = iter(dict.values(whole)) if issubclass(kind, dict) else _items_of(whole)
        some = list(islice(contents, _LONG + 1))
        return some if len(some) <= _LONG else [*some, *islice(contents, _MOST_PARTS // 10)] if _state(some[0]) else []
    if kind is FunctionType:
        return _variables_of(whole)
    if kind is MethodType:
        return whole.__self__, whole.__func__
    if kind is BuiltinMethodType:
        return [whole.__self__]
    if kind is partial:
        return whole.func, whole.args, whole.keywords
    if issubclass(kind, ModuleType):
        return []
    if issubclass(kind, type):
        return [*vars(whole).values(), *whole.__bases__] if _is_users(whole) else []
    return [*_state(whole), kind]


def _items_of(sequence: Any) -> Iterator[Any]:
    return list.__iter__(sequence) if issubclass(type(sequence), list) else tuple.__iter__(sequence)


def _state(whole: object) -> list[Any]:
    """Without running any of its code."""
    try:
        return list(object.__getattribute__(whole, "__dict__").values())
    except (AttributeError, TypeError):
        return []


def _is_users(cls: type) -> bool:
    functions = (each for each in vars(cls).values() if type(each) is FunctionType)
    return not all(map(_is_installed, functions))


def _is_installed(function: FunctionType) -> bool:
    return "/lib/python3" in function.__code__.co_filename


def _variables_of(function: FunctionType) -> list[Any]:
    found = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            found.append(cell.cell_contents)
    codes = [] if _is_installed(function) else [function.__code__]
    for code in codes:
        found += map(function.__globals__.get, code.co_names)
        codes += (each for each in code.co_consts if type(each) is type(code))
    return [*found, function.__defaults__]
