"""What a stage's code remembers outside its own attributes, as in a global `seen = set()`.

A dict may well be a cache, which a restart is expected to clear. A set or a counter that begins empty, and a number
that the code adds to, are there to remember.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import pairwise
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from supervisor._child.imports import is_own_file
from supervisor._core.callables import is_plain_function

_MOST_DEPTH = 10  # of a name, in dots. What lies deeper is a tree of data, which may be huge


class Accumulator(NamedTuple):
    place: dict[str, Any]
    key: str

    def read(self) -> Any:
        return self.place.get(self.key)

    def restore(self, saved: Any) -> None:
        """In place if it can be, as others may hold the same object."""
        if _is_container(present := self.read()) and type(saved) is type(present):
            present.clear()
            present.update(saved)
        else:
            self.place[self.key] = saved


def may_be_fused(call: Any, kwargs: Mapping[str, Any] = {}) -> bool:
    return is_plain_function(call) and not accumulators_of(call, kwargs)


def accumulators_of(call: Any, kwargs: Mapping[str, Any] = {}) -> dict[str, Accumulator]:
    """Before its first call. Their names are the same in every run, and are no attribute's."""
    found: dict[str, Accumulator] = {}
    met: dict[int, object] = {}
    waiting = [*_among("kwargs", kwargs), ("stage", Accumulator({"": call}, ""))]
    while waiting:
        name, variable = waiting.pop()
        if id(value := variable.read()) in met:
            continue
        met[id(value)] = value
        if _is_container(value) and not value:
            found[name] = variable
        elif type(value) is FunctionType and _is_own(value.__globals__):
            found |= _numbers_added_to(value)
            waiting += _named_by(value)
        elif name.count(".") < _MOST_DEPTH:
            waiting += _inside(name, value)
    return found


def _is_container(value: object) -> bool:
    is_tally = type(value) is defaultdict and value.default_factory in (int, float, set, list)
    return is_tally or type(value) in (set, Counter)


def _is_own(module: Mapping[str, Any]) -> bool:
    name = module.get("__name__") or "__main__"
    return name == "__main__" or is_own_file(name, module.get("__file__"))


def _among(owner: str, values: Mapping[Any, Any]) -> list[tuple[str, Accumulator]]:
    place = values if type(values) is dict else dict(values)
    return [(f"{owner}.{key}", Accumulator(place, key)) for key in place]


def _inside(name: str, value: Any) -> list[tuple[str, Accumulator]]:
    kind = type(value)  # not `isinstance`, which would wake a lazy proxy
    if kind is partial:
        return _among(name, {"func": value.func, **dict(enumerate(value.args)), **value.keywords})
    if kind in (MethodType, staticmethod, classmethod):
        return _among(name, {"func": value.__func__, "self": getattr(value, "__self__", None)})
    if kind is FunctionType:  # a library's decorator
        return _among(name, {"wrapped": vars(value).get("__wrapped__")})
    is_a_class = issubclass(kind, type)
    found = []
    for each in (value if is_a_class else kind).__mro__:
        if _is_own(getattr(sys.modules.get(each.__module__), "__dict__", {"__name__": each.__module__})):
            found += _among(f"{each.__module__}.{each.__qualname__}", vars(each))
    with suppress(Exception):  # a proxy's `__dict__` is the program's code
        found += _among(name, object.__getattribute__(value, "__dict__")) if found and not is_a_class else []
    return found


def _named_by(function: FunctionType) -> Iterator[tuple[str, Accumulator]]:
    names = dict.fromkeys(name for code in _codes_in(function.__code__) for name in code.co_names)
    values = [function.__globals__.get(name) for name in names]
    for namespace in (function.__globals__, *(vars(each) for each in values if type(each) is ModuleType)):
        if _is_own(namespace):
            module = namespace.get("__name__", "__main__")
            yield from ((f"{module}.{name}", Accumulator(namespace, name)) for name in names if name in namespace)
    held = dict(enumerate(function.__defaults__ or ())) | (function.__kwdefaults__ or {})
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is empty
            held[name] = cell.cell_contents
    yield from _among(f"{function.__module__}.{function.__qualname__}", held)


def _numbers_added_to(function: FunctionType) -> dict[str, Accumulator]:
    namespace, found = function.__globals__, {}
    for code in _codes_in(function.__code__):
        if numbers := {name for name in code.co_names if type(namespace.get(name)) in (int, float)}:
            import dis

            for adding, storing in pairwise(dis.get_instructions(code)):
                if adding.argrepr in ("+=", "+") and storing.opname == "STORE_GLOBAL" and storing.argval in numbers:
                    found[f"{function.__module__}.{storing.argval}"] = Accumulator(namespace, storing.argval)
    return found


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)
