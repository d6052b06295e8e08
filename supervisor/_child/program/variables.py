"""Giving the variables of the program's own modules the values that they have in the program.

One whose import has given it that value keeps its own object. So does one that the program has not changed since,
whatever this worker has done to it.
"""

import _thread
import gc
import importlib
import pickle
import sys
from collections.abc import Callable, MutableMapping
from functools import partial, reduce
from types import FunctionType
from typing import Any, NamedTuple, NoReturn

from supervisor._child.imports import is_own_file
from supervisor._child.program import setup_entries
from supervisor._child.program.parcels import Version, merge
from supervisor._wire import definitions
from supervisor._wire.by_value.fingerprints import count_clearings, examine
from supervisor._wire.by_value.importable import is_a, is_named_wrapper

# A module's name, and then the steps to the variable: each is one of these, with a name, a key or an index.
ATTRIBUTE, ITEM, CELL, CACHED_RESULT, DISPATCH, OPTION, CLEARINGS, SUBCLASSES = range(8)
Step = tuple[int, Any]
Path = tuple[Any, ...]

UNBOUND = "unbound"
_LOCKS = ("lock", "RLock")

# What a variable's `data` is, where it is no pickle. One that goes in parts has a variable for each.
OWN, OWN_OR_REFUSED, IN_PARTS, DELETED = range(4)


class Variable(NamedTuple):
    path: Path
    version: Version
    kind: str
    fingerprint: bytes | None
    data: bytes | str | int  # a pickle, the file that has one, or one of the above
    empty: bytes | None = None  # a pickle of it without its parts, for a worker that has none of its kind
    is_early: bool = False  # it may be set before the import that brought its module has ended


_due: dict[str, dict[Path, Variable]] = {}  # by module
_versions: dict[Path, Version] = {}
in_thread_locals: dict[Path, tuple[object, object]] = {}  # each holder and value. Replaced, never changed
_of_another_kind: set[Path] = set()
_empty_in_the_program: set[int] = set()  # the ids of caches
_subclasses: dict[type, object] = {}
_undoing: dict[Path, Callable[[], object]] = {}  # for when the program takes back a patch, or clears a cache


def expect(variables: list[Variable]) -> None:
    _due.clear()
    for path in _undoing.keys() - {each.path for each in variables}:
        _undoing.pop(path)()
        _versions.pop(path, None)
    for each in variables:
        if _versions.get(each.path) != each.version:
            _due.setdefault(each.path[0], {})[each.path] = each


def are_due(module: str) -> bool:
    return module in _due


def set_early(module: str) -> None:
    """For the module that imports this one, which may open a connection with a value that the program has set."""
    for variable in [each for each in _due.get(module, {}).values() if each.is_early]:
        _set(variable)


def set_all() -> bool:
    """Returns whether there were any."""
    were_any = False
    while modules := [name for name in _due if name in sys.modules]:  # setting one may import another
        were_any = True
        for name in modules:
            while _due[name]:
                _set_if_due(next(iter(_due[name])))
            del _due[name]
    return were_any


def find_variable(path: Path, kind: str) -> object:
    """What a pickle has in place of an object that is one."""
    found: object = importlib.import_module(path[0])
    for length in range(2, len(path) + 1):
        _set_if_due(path[:length])
        found = read(found, path[length - 1])
    return found if kind_of(found) == kind else Refused(path, kind)


def read(holder: Any, step: Step) -> Any:
    """In the program, it runs none of the user's code."""
    how, key = step
    try:
        if how == ITEM:
            return dict.__getitem__(holder, key) if isinstance(holder, dict) else holder[key]
        if how == CELL:
            return holder.__closure__[key].cell_contents
        if how == CACHED_RESULT:
            return holder() if holder.cache_info().currsize or definitions.fills_main else UNBOUND
        if how == SUBCLASSES:  # the same object for as long as they are the same
            now = tuple(type.__subclasses__(holder))
            if _subclasses.get(holder) != now:
                _subclasses[holder] = now
            return _subclasses[holder]
        if how == CLEARINGS:
            return count_clearings(holder)
        if how == OPTION:  # which a worker's object may make on first use
            return getattr(holder, key)
        if how == DISPATCH:  # the dict in which `singledispatch` has its functions
            return gc.get_referents(holder.registry)[0]
        return holder.__func__ if key == "__func__" else namespace_of(holder)[key]
    except Exception:
        return UNBOUND


def namespace_of(holder: Any) -> Any:
    """`vars`, without waking a lazy module or a proxy."""
    is_native = is_a(holder, type | _thread._local)
    return vars(holder) if is_native else object.__getattribute__(holder, "__dict__")


def kind_of(value: object) -> str:
    return f"function {value.__code__.co_qualname}" if type(value) is FunctionType else type(value).__qualname__


def name_of_variable(path: Path) -> str:
    shapes = {
        ATTRIBUTE: ".{}",
        ITEM: "[{!r}]",
        CELL: ".__closure__[{}]",
        CACHED_RESULT: "()",
        DISPATCH: ".registry",
        OPTION: ".{}",
        CLEARINGS: ".cache_clear",
        SUBCLASSES: ".__subclasses__()",
    }
    return "".join([path[0], *(shapes[how].format(key) for how, key in path[1:])])


class Refused:
    """In place of what the program has made since the import, and cannot send. Any use of it raises."""

    __slots__ = ("_message",)

    def __init__(self, path: Path, kind: str) -> None:
        self._message = (
            f"the program has set {name_of_variable(path)} to a {kind}, which cannot be sent to a worker: "
            "make it on import, on first use, or in an initializer or a class stage's constructor"
        )

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise RuntimeError(self._message)

    __getattr__ = __call__ = __bool__ = __iter__ = __getitem__ = __setitem__ = __enter__ = __exit__ = _refuse
    __str__ = __len__ = __contains__ = __next__ = __aenter__ = __aexit__ = _refuse


class Undecided(Refused):
    """In place of a context variable's value, in a batch whose requests differ in it."""

    __slots__ = ()

    def __init__(self, name: str) -> None:
        self._message = f"the requests of this batch differ in the context variable {name}: put its value into the item"

    __eq__ = __hash__ = __repr__ = __reduce_ex__ = Refused._refuse


def _set_if_due(path: Path) -> None:
    if (variable := _due.get(path[0], {}).pop(path, None)) is not None:
        _set(variable)
        _versions[path] = variable.version
        _note_if_empty(path)
        if all(how in (ATTRIBUTE, ITEM) for how, _ in path[1:]):
            setup_entries.arrive(path, reduce(read, path[1:], sys.modules[path[0]]))
        _note_if_of_a_thread(variable)


def _note_if_of_a_thread(variable: Variable) -> None:
    global in_thread_locals
    module, *steps, last = variable.path
    if steps and last[0] == ATTRIBUTE and not isinstance(variable.data, int):
        holder = reduce(read, steps, sys.modules[module])
        if is_a(holder, _thread._local):
            in_thread_locals = in_thread_locals | {variable.path: (holder, read(holder, last))}


def _note_if_empty(path: Path) -> None:
    if "cache" in str(path[-1][1]).lower() and is_a(
        found := reduce(read, path[1:], sys.modules[path[0]]), MutableMapping
    ):
        _empty_in_the_program.discard(id(found)) if found else _empty_in_the_program.add(id(found))


def _set(variable: Variable) -> None:
    path, data = variable.path, variable.data
    if any(path[:length] in _of_another_kind for length in range(2, len(path))):
        return
    holder: Any = sys.modules[path[0]]
    for step in path[1:-1]:
        holder = read(holder, step)
    if holder is UNBOUND or (data == OWN and path[-1][0] == CACHED_RESULT):
        return
    if data == DELETED:
        if read(holder, path[-1]) is not UNBOUND:
            delattr(holder, path[-1][1])
        return
    if path[-1][0] == CLEARINGS:
        if path in _versions:
            holder.cache_clear()
        return
    if path[-1][0] == SUBCLASSES:  # loading them imports their modules
        if not isinstance(data, int):
            _subclasses[holder] = _load(variable, None)
        return
    if path[-1][0] == DISPATCH:
        holder._clear_cache()
    own = read(holder, path[-1])
    if path[-1][0] == CACHED_RESULT:
        _undoing[path] = holder.cache_clear
    elif (
        len(path) <= 3
        and own is not UNBOUND
        and not is_own_file(path[0], getattr(sys.modules[path[0]], "__file__", ""))
    ):
        _undoing.setdefault(path, partial(_write, holder, path[-1], own))
    if isinstance(data, int):
        _of_another_kind.discard(path)
        if kind_of(own) != variable.kind and variable.empty is not None:
            _write(holder, path[-1], pickle.loads(variable.empty))
        elif kind_of(own) != variable.kind:
            _of_another_kind.add(path)
            if data == OWN_OR_REFUSED:
                _write(holder, path[-1], Refused(path, variable.kind))
            elif path[-1][0] != ATTRIBUTE and variable.kind not in _LOCKS:
                definitions.not_sent[name_of_variable(path)] = variable.kind
    elif variable.fingerprint is None or variable.fingerprint != _fingerprint(own):
        copy = _load(variable, own)
        is_same_object = (
            path[-1][0] in (CACHED_RESULT, DISPATCH, OPTION) or _versions.get(path, (None,))[0] == variable.version[0]
        )
        if path in _versions:
            _clear_caches_that_read(path)
        if copy is not own and not ((is_same_object or _is_same_definition(own, copy)) and merge(own, copy)):
            _write(holder, path[-1], copy)


def _clear_caches_that_read(path: Path) -> None:
    """As a program does that changes it. That it has cleared an empty dict cannot be seen."""
    namespace = vars(sys.modules[path[0]])
    for each in [each for each in namespace.values() if type(each) is FunctionType or is_named_wrapper(each)]:
        names = getattr(getattr(vars(each).get("__wrapped__", each), "__code__", None), "co_names", ())
        if path[1][1] in names and path[1][1] != each.__qualname__:
            beside = (namespace.get(name) for name in names if "cache" in name.lower() and name != path[1][1])
            for cache in (vars(each).get("cache"), *beside):
                if is_a(cache, MutableMapping) and id(cache) in _empty_in_the_program:
                    cache.clear()


def _fingerprint(value: object) -> bytes | None:
    return examine(value, opens_it=True).fingerprint


def _load(variable: Variable, own: object) -> object:
    try:
        if isinstance(variable.data, bytes):
            return pickle.loads(variable.data)
        with open(variable.data, "rb") as file:
            return pickle.load(file)
    except Exception as error:
        if kind_of(own) == variable.kind and not isinstance(error, OSError) and variable.path not in _versions:
            return own  # so it is no more to be sent than one that does not pickle
        error.add_note(f"while giving {name_of_variable(variable.path)} the value that it has in the program")
        raise


def _is_same_definition(own: Any, copy: Any) -> bool:
    """Other modules have imported it by name."""
    are_functions = type(own) is type(copy) is FunctionType
    return are_functions and kind_of(own) == kind_of(copy) and "<" not in own.__qualname__


def _write(holder: Any, step: Step, value: object) -> None:
    how, key = step
    if how == ITEM:
        holder[key] = value
    elif how == CELL:
        holder.__closure__[key].cell_contents = value
    elif how == ATTRIBUTE and isinstance(holder, type):
        type.__setattr__(holder, key, value)
    elif how in (ATTRIBUTE, OPTION) and key != "__func__":
        vars(holder)[key] = value
