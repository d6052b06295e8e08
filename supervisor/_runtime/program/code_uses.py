"""What a function's code names, as its instructions show it."""

import dis
import functools
from collections.abc import Iterator, Mapping
from itertools import groupby, pairwise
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
    resets: frozenset[str]  # those that it makes None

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
        frozenset(_resets(steps)),
    )


def named_where_it_is_reset(name: object, namespace: Mapping[str, Any]) -> set[str]:
    """By the functions of a module or a class that make this variable None, as `configure(path)` may a connection."""
    members = (each.__func__ if type(each) in (classmethod, staticmethod) else each for each in [*namespace.values()])
    codes = (each.__code__ for each in members if type(each) is FunctionType and name in each.__code__.co_names)
    resetters = [uses for uses in map(uses_of, codes) if name in uses.resets]
    return {each for uses in resetters for each in uses.globals | uses.attributes if each != name and each in namespace}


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


def _resets(steps: list[dis.Instruction]) -> Iterator[str]:
    """What is stored on a line that has a None and calls nothing."""
    for _, on_a_line in groupby(steps, lambda each: each.positions and each.positions.lineno):
        line = list(on_a_line)
        loads = (each for each, then in pairwise(line) if each.opname == "LOAD_CONST" and "RETURN" not in then.opname)
        if any(each.argval is None for each in loads) and not any("CALL" in each.opname for each in line):
            yield from (each.argval for each in line if each.opname in _STORING)


def _texts_in(constant: object) -> Iterator[str]:
    for each in constant if isinstance(constant, tuple | frozenset) else [constant]:
        if isinstance(each, str) and each.isidentifier():
            yield each
