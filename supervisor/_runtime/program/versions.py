"""Keeping workers that last in step with a script that goes on.

A parcel is whole in itself, and each global in it has a version. A worker that has that version already keeps its
own object, with all that it has done to it: its initializer may have put a model where the script has None.
"""

import _thread
import importlib
import pickle
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from operator import getitem
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

from supervisor._child.program import parcels
from supervisor._child.program.copied_generators import make_inherited_own, sort_of
from supervisor._child.program.parcels import Version
from supervisor._child.program.variables import ATTRIBUTE, UNBOUND, Path, find_variable, kind_of
from supervisor._core.limits import MIB
from supervisor._runtime.program.code_uses import uses_of
from supervisor._runtime.program.generator_copies import GeneratorCopies
from supervisor._runtime.program.inheritance import Inheritance
from supervisor._runtime.program.reach import Reach, is_own, own_module_of
from supervisor._runtime.program.unnamed import Unnamed
from supervisor._runtime.program.watches import Watch, attributes_in
from supervisor._wire import definitions
from supervisor._wire.by_value.fingerprints import UNCHANGING
from supervisor._wire.by_value.importable import is_a, is_importable
from supervisor._wire.by_value.shipper import Shipper, can_be_shipped, goes_by_value
from supervisor._wire.definitions import Call, Reduced

_FUNCTION_ATTRIBUTES = ("__name__", "__qualname__", "__module__", "__defaults__", "__kwdefaults__", "__dict__")
NEW_LOCKS = {_thread.LockType: threading.Lock, _thread.RLock: threading.RLock}
_Place = tuple[str, object, Callable[[], object]]


class Parcel(NamedTuple):
    data: bytes  # for `pickle.loads`
    versions: dict[str, Version]
    watches: list[Watch]
    homes: list[Watch]  # of the modules' variables that it refers to
    is_inherited: bool = False

    def is_bound(self) -> bool:
        return all(map(Watch.is_bound, (*self.watches, *self.homes)))

    def seems_current(self) -> bool:
        """A change in place to a large value takes a look to find."""
        return all(map(Watch.seems_to_hold, self.watches)) and all(map(Watch.is_bound, self.homes))


class Versions:
    """What one pipeline's or pool's workers have been sent."""

    def __init__(self, generators: GeneratorCopies, inheritance: Inheritance | None) -> None:
        self.inheritance = inheritance
        self.generators = generators
        self.reach = Reach()
        self.watches = weakref.WeakSet[Watch]()  # those that a parcel may still have
        self.context_variables: tuple[ContextVar[Any], ...] = ()  # that have been sent
        self.sends_their_values = True  # unless each request brings its own
        self._latest: dict[str, Watch] = {}

    def ship(
        self, value: object, parts: Mapping[str, object] = {}, outdated: Parcel | None = None, *, is_local: bool = True
    ) -> Parcel:
        """`parts` of the value are given versions too, under these names. They are sent anew if `outdated` saw a
        change in something else that they may use, such as another module's global."""
        if outdated and not all(each.holds() for each in outdated.watches if each.place is None):
            for name in parts.keys() & self._latest.keys():
                self._latest[name].is_superseded = True
        return self._ship(value, parts, None, is_local=is_local)

    def ship_variable(self, path: Path, value: object) -> Parcel:
        if is_a(value, UNCHANGING) and not is_a(value, ModuleType) and sys.getsizeof(value) < MIB:
            return Parcel(pickle.dumps(value), {}, [], [])
        return self._ship(value, {}, path, is_local=True)

    def _ship(self, value: object, parts: Mapping[str, object], variable: Path | None, *, is_local: bool) -> Parcel:
        """Once more, as long as a pickle shows that its code needs more, or has a copy of a module's variable."""
        places, unnamed = _places_in(parts), Unnamed()
        if self.inheritance is not None:
            for each in [*definitions.main_namespace().values(), *parts.values(), *([value] if variable else [])]:
                self.inheritance.offer(each)
        while True:
            shipper = _IdentifyingShipper(self, places, value, variable, is_local=is_local)
            for name in parts:
                shipper.watch(name, parts, partial(parts.get, name))
            try:
                data = shipper.ship(Call(getitem, (value, *unnamed.steps()), 0) if unnamed else value)
            except Exception:
                if variable is not None or not (is_local and self._find_homes_for(shipper)):
                    raise
                continue
            self.reach.meet(shipper.met)
            has_copies = variable is None and is_local and not self.reach.homes.keys().isdisjoint(shipper.copied)
            if not unnamed.add(shipper.definitions, self.reach) and not has_copies:
                return shipper.parcel_of(data, unnamed.globals)

    def latest(self, name: str, place: object, read: Callable[[], object]) -> Watch:
        earlier = self._latest.get(name)
        if earlier is None or not (earlier.place is place and earlier.holds()):
            watch = self._latest[name] = Watch(name, place, name, read)
            self.watches.add(watch)
            if earlier is not None:
                watch.supersede(earlier)
        return self._latest[name]

    def _find_homes_for(self, shipper: "_IdentifyingShipper") -> bool:
        """As after `from database import connection`: the worker's import makes one of its own."""
        known = len(self.reach.homes)
        for module in [each for each in list(sys.modules.values()) if is_own(each)]:
            for name, each in list(vars(module).items()):
                if id(each) in shipper.copied and id(each) not in self.reach.homes and not can_be_shipped(each):
                    self.reach.add((module.__name__, (ATTRIBUTE, name)))
                    self.reach.spread()
        return len(self.reach.homes) > known


class _IdentifyingShipper(Shipper):
    """Sends each object that has a version as that version and a copy, for the worker to choose between.

    One that is a module's variable goes as the way to it. That never leads in a circle: it is an earlier one.
    """

    def __init__(
        self, versions: Versions, places: dict[int, _Place], root: object, variable: Path | None, *, is_local: bool
    ) -> None:
        super().__init__(into_main=True, shares_memory=is_local, warns=False)
        self.copied: set[int] = set()  # of the places' objects
        self._versions, self._places, self._root, self._variable = versions, places, root, variable
        self._inheritance, self._is_inherited = versions.inheritance if is_local else None, False
        self._homes = versions.reach.homes if is_local else {}
        self._named_watches: dict[str, Watch] = {}
        self._used_homes: list[Watch] = []
        self._users_locks: set[int] = set()  # in a module's variable. A library's may guard a connection
        self._copies_wanted = Counter[int]()

    def watch(self, name: str, place: object, read: Callable[[], object]) -> Watch:
        if name not in self._named_watches:
            self._named_watches[name] = self._versions.latest(name, place, read)
        return self._named_watches[name]

    def persistent_id(self, obj: object) -> object:
        if id(obj) in self._homes and self._may_refer_to(path := self._homes[id(obj)]):
            self._used_homes.append(self._versions.reach.watches[path])
            return (Call(find_variable, path, kind_of(obj)),)
        if id(obj) in self._places and not (obj is self._root and self._variable is not None):
            self.copied.add(id(obj))
            if self._copies_wanted[id(obj)]:
                self._copies_wanted[id(obj)] -= 1
            elif not is_a(obj, type):
                watch = self.watch(*self._places[id(obj)])
                if watch.examined.fingerprint is not None or type(obj) is CellType:
                    self._copies_wanted[id(obj)] += 1
                    return watch.name, watch.version, obj
        return self._inheritance and self._refer_to_the_fork(obj, self._inheritance)

    def _refer_to_the_fork(self, obj: object, inheritance: Inheritance) -> tuple[Call] | None:
        """Its classes and functions go along, for the sake of their globals."""
        if is_a(obj, definitions.KINDS):
            inheritance.offer(obj)
        if type(obj) is FunctionType and not is_importable(obj):
            for name in uses_of(obj.__code__).globals:
                inheritance.offer(obj.__globals__.get(name))
        if (found := inheritance.find(obj)) is None:
            return None
        self._is_inherited |= obj is self._root
        self.met += found.examined.met
        sent = [each for each in found.examined.met if is_a(each, definitions.KINDS) and each.__module__ == "__main__"]
        recipes = [(each, self._versions.generators.recipe_for(each.target)) for each in found.generators]
        return (Call(getitem, (found.reference, sent, Call(make_inherited_own, recipes)), 0),)

    def reducer_override(self, obj: Any) -> Any:
        is_of_a_variable = self._variable is not None and type(obj) is FunctionType
        if is_of_a_variable and own_module_of(obj) and (self._is_defined_here(obj) or goes_by_value(obj)):
            reduced = self._reduce_function_of_a_module(obj)
        elif type(obj) in NEW_LOCKS and id(obj) in self._users_locks:
            reduced = NEW_LOCKS[type(obj)], ()
        elif type(obj) is ContextVar:
            self._versions.context_variables = tuple({*self._versions.context_variables, obj})
            reduced = super().reducer_override(obj)[: None if self._versions.sends_their_values else 2]
        else:
            if self._variable is not None and own_module_of(type(obj)):
                self._users_locks.update(map(id, (attributes_in(obj) or {}).values()))
            reduced = self._versions.generators.reduce(obj) if sort_of(obj) else super().reducer_override(obj)
        if id(obj) in self._places and reduced is not NotImplemented and len(reduced) == 6:
            self._copies_wanted[id(obj)] += obj is not self._root or self._variable is None  # by what sets its state
        return reduced

    def parcel_of(self, data: bytes, unnamed: Mapping[str, object]) -> Parcel:
        main, others = definitions.main_namespace(), dict[object, tuple[str, Callable[[], object]]]()
        for each in self._named_watches.values():
            each.take_fingerprint()  # what an object's own pickling hook has done is no change
        for name in unnamed:
            self.watch(name, main, partial(main.get, name, UNBOUND))
        for definition in self.definitions:
            if is_a(definition, type) and id(definition) not in self._places:
                others[definition] = definition.__qualname__, partial(_itself, definition)
            elif is_a(definition, type):
                self.watch(*self._places[id(definition)])
            for name, cell in _cells_of(definition):
                if id(cell) not in self._places:
                    others[id(cell)] = name, partial(_contents, cell)
            for name in uses_of(definition.__code__).globals if is_a(definition, FunctionType) else ():
                read = partial(definition.__globals__.get, name, UNBOUND)
                if definition.__globals__ is main:
                    self.watch(name, main, read)
                else:
                    others[id(definition.__globals__), name] = name, read
        unversioned = [Watch(name, None, None, read) for name, read in others.values()]
        self._versions.watches.update(unversioned)
        versions = {name: each.version for name, each in self._named_watches.items()}
        watches = [*self._named_watches.values(), *unversioned]
        return Parcel(
            pickle.dumps(Call(parcels.unpack, data, versions)), versions, watches, self._used_homes, self._is_inherited
        )

    def _may_refer_to(self, path: Path) -> bool:
        if self._variable is None:
            return True
        is_related = path == self._variable[: len(path)] or self._variable == path[: len(self._variable)]
        return (
            not is_related
            and next(each for each in self._versions.reach.watches if each in (path, self._variable)) == path
        )

    def _is_defined_here(self, function: FunctionType) -> bool:
        assert self._variable is not None
        is_root = function is self._root or getattr(self._root, "__func__", None) is function
        return is_root and function.__module__ == self._variable[0]

    def _reduce_function_of_a_module(self, function: FunctionType) -> Reduced:
        """With the globals of the worker's own import. Its code goes too, as the file may have been edited since."""
        self._users_locks.update(id(_contents(cell)) for _, cell in _cells_of(function))
        namespace = Call(vars, Call(importlib.import_module, function.__globals__["__name__"]))
        return reduce_function(function, parcels.make_function, function.__code__, namespace)


def reduce_function(function: FunctionType, make: Callable[..., FunctionType], *arguments: object) -> Reduced:
    """`make` gets its closure after the arguments."""
    attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES}
    return make, (*arguments, function.__closure__), attributes, None, None, definitions.set_attributes


def _places_in(parts: Mapping[str, object]) -> dict[int, _Place]:
    main, places = definitions.main_namespace(), dict[int, _Place]()
    for name, each in [*main.items(), *parts.items()]:
        if not is_a(each, UNCHANGING):
            namespace = parts if name in parts else main
            places.setdefault(id(each), (name, namespace, partial(namespace.get, name, UNBOUND)))
            for variable, cell in _cells_of(each):
                places.setdefault(id(cell), (f"{name}.{variable}", cell, partial(_contents, cell)))
    return places


def _cells_of(value: object) -> list[tuple[str, CellType]]:
    if type(value) is not FunctionType:
        return []
    return list(zip(value.__code__.co_freevars, value.__closure__ or (), strict=True))


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


def _itself(value: object) -> object:
    return value
