"""What a function's code names, as its instructions show it."""

import dis
import functools
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

_GLOBAL = frozenset({"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"})
_ATTRIBUTE = frozenset({"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR", "IMPORT_FROM"})
_STORING = frozenset({"STORE_GLOBAL", "STORE_ATTR"})

# With these, code may get at a name that it does not spell: any of its own module, of one that it holds, or any module.
FINDS_GLOBALS = frozenset({"globals", "eval", "exec", "modules", "_getframe"})
FINDS_ATTRIBUTES = frozenset({"getattr", "setattr", "vars", "dir", "__dict__", "getmembers", "attrgetter"})
FINDS_MODULES = frozenset({"import_module", "__import__", "modules"})


class Uses(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]  # with the texts that could be the name of one
    imports: frozenset[str]
    stores: frozenset[str]
    resets: frozenset[str]  # the globals that it sets to None

    @property
    def finds_globals(self) -> bool:
        """`model.eval()` and `model.modules()` do not."""
        return bool(FINDS_GLOBALS & self.globals) or (
            "sys" in self.globals and bool(FINDS_GLOBALS & self.attributes - {"eval"})
        )

    @property
    def finds_attributes(self) -> bool:
        return not FINDS_ATTRIBUTES.isdisjoint(self.globals | self.attributes)

    @property
    def finds_modules(self) -> bool:
        return bool(
            FINDS_MODULES & (self.globals | self.attributes) - ({"modules"} if "sys" not in self.globals else set())
        )


@functools.lru_cache(4096)
def uses_of(code: CodeType, *, with_its_functions: bool = True) -> Uses:
    steps = list(_instructions(code) if with_its_functions else dis.get_instructions(code))
    texts = (text for each in steps if each.opname == "LOAD_CONST" for text in _texts_in(each.argval))
    return Uses(
        frozenset(each.argval for each in steps if each.opname in _GLOBAL),
        frozenset([*(each.argval for each in steps if each.opname in _ATTRIBUTE), *texts]),
        frozenset(each.argval for each in steps if each.opname == "IMPORT_NAME"),
        frozenset(each.argval for each in steps if each.opname in _STORING),
        frozenset(then.argval for each, then in pairwise(steps) if _is_none(each) and then.opname == "STORE_GLOBAL"),
    )


def set_when_it_is_reset(name: object, namespace: dict[str, Any]) -> set[str]:
    """The globals that a function sets as it makes this one None, as `configure(path)` does with a connection."""
    functions = (each for each in list(namespace.values()) if type(each) is FunctionType)
    codes = (each.__code__ for each in functions if each.__globals__ is namespace and name in each.__code__.co_names)
    return {other for uses in map(uses_of, codes) if name in uses.resets for other in uses.stores - uses.resets}


def frame_of(source: object) -> FrameType | None:
    """That of a generator which has not ended."""
    return getattr(source, "gi_frame", None) or getattr(source, "ag_frame", None)


def named_by(source: object) -> list[object]:
    """For one that is read in the program: what may be, or lead to, the classes of its items."""
    if (frame := frame_of(source)) is None:
        return [type(source)]
    return [*frame.f_locals.values(), *map(frame.f_globals.get, uses_of(frame.f_code).globals)]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_none(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_CONST" and step.argval is None


def _texts_in(constant: object) -> Iterator[str]:
    for each in constant if isinstance(constant, tuple | frozenset) else [constant]:
        if isinstance(each, str) and each.isidentifier():
            yield each
