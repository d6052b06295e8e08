"""What a worker is sent of each variable that its code reaches in the program's own modules."""

import _thread
import os
import pickle
import sys
import weakref
from collections.abc import Collection
from types import FunctionType, SimpleNamespace
from typing import Any, NamedTuple

from supervisor._child.program import variables
from supervisor._child.program.copied_generators import sort_of
from supervisor._child.program.variables import (
    ATTRIBUTE,
    CELL,
    DELETED,
    IN_PARTS,
    ITEM,
    OPTION,
    OWN,
    Path,
    Step,
    Variable,
    kind_of,
)
from supervisor._core.limits import MIB
from supervisor._runtime.program.own_making import names_made_from
from supervisor._runtime.program.reach import own_module_of, public_parts_of
from supervisor._runtime.program.versions import NEW_LOCKS, Parcel, Versions
from supervisor._runtime.program.watches import Watch, attributes_in
from supervisor._wire import definitions, linux
from supervisor._wire.by_value.importable import is_a, is_importable
from supervisor._wire.definitions import Call

_MOST_PARTS, _MOST_DEPTH, _MOST_OPTIONS_DEEP = 1000, 8, 2
_KEEP_THINGS_RUNNING = ("logging", "queue", "socket", "threading")


class _Pickled(NamedTuple):
    watch: Watch
    variable: Variable
    parcel: Parcel | None = None
    file: object = None


class _File:
    """A large pickle. Most workers never read it, since their import has made the same."""

    def __init__(self, data: bytes) -> None:
        fd = linux.memfd_create("supervisor variable")
        weakref.finalize(self, os.close, fd)
        with open(fd, "wb", closefd=False) as file:
            file.write(data)
        self.path = f"/proc/{os.getpid()}/fd/{fd}"


class ModuleVariables:
    """`environment` names the variables that workers are given. What an import makes of those is each worker's own."""

    def __init__(self, versions: Versions, environment: Collection[str], *, is_local: bool) -> None:
        self._versions, self._reach = versions, versions.reach
        self._environment = environment
        self._is_local = is_local
        self._pickled: dict[Path, _Pickled] = {}

    def are_current(self) -> bool:
        """As far as the watches have found."""
        watches = self._reach.watches
        return len(watches) == len(self._pickled) and all(map(self._is_current, watches))

    def collect(self) -> tuple[list[Variable], object]:
        """With what has to be kept for as long as a worker may read them."""
        own_making = names_made_from(self._environment)
        self._reach.spread()
        for _ in range(_MOST_DEPTH * 2):  # pickling one may reach others; and a thread may keep changing one
            for path in [each for each in self._reach.watches if not self._is_current(each)]:
                if (watch := self._reach.watches.get(path)) is not None:
                    self._pickled[path] = self._pickle(path, watch, own_making)
            self._reach.spread()
            if all(map(self._is_current, self._reach.watches)):
                break
        self._pickled = {path: self._pickled[path] for path in self._reach.watches if path in self._pickled}
        own = {
            path
            for path, each in self._pickled.items()
            if each.variable.data in (OWN, IN_PARTS) and not each.watch.contents and path not in self._reach.in_parts
        }
        sent = [self._as_sent(each, own) for each in self._pickled.values()]
        sent += (Variable(path, (at, at), "", None, DELETED) for path, at in self._reach.deleted.items())
        return [each for each in sent if each is not None], [each.file for each in self._pickled.values()]

    def watches_of_the_script(self) -> set[Watch]:
        """Of the globals that its functions use, where a module holds those."""
        return {watch for each in self._pickled.values() if each.parcel for watch in each.parcel.watches}

    def clear(self) -> None:
        self._pickled.clear()

    def _is_current(self, path: Path) -> bool:
        known = self._pickled.get(path)
        is_same = known is not None and known.watch is self._reach.watches[path] and not known.watch.is_superseded
        return is_same and (known.parcel is None or known.parcel.is_bound())  # type: ignore[union-attr]

    def _pickle(self, path: Path, watch: Watch, own_making: Collection[str]) -> _Pickled:
        value, earlier = watch.value, self._pickled.get(path)
        version = watch.version
        if earlier is not None and earlier.watch is watch:  # what has changed is a global that a function in it uses
            version = (version[0], watch.new_version())
        variable = Variable(path, version, kind_of(value), None, OWN)
        if path in self._reach.in_parts:
            watch.leave_alone(has_parts=False)
            return _Pickled(watch, variable._replace(data=IN_PARTS))
        options = sum(how == OPTION for how, _ in path[1:])
        parts = _parts_of(value) if len(path) < _MOST_DEPTH and options < _MOST_OPTIONS_DEEP else None
        watch.is_an_option = bool(options)
        is_own_making = bool(own_making) and any(key in own_making for _, key in parts or ())
        if not is_own_making and path[-1][1] in own_making and earlier is None and not callable(value):
            return _Pickled(watch, variable._replace(kind=""))
        # Only an option is replaced inside a library's object, and never all that is in one of its parts.
        has_options = path[-1][0] == OPTION and bool(parts and parts[0][0] == OPTION)
        goes_in_parts = is_own_making or has_options or is_a(value, _thread._local)
        try:
            parcel = None if goes_in_parts else self._versions.ship_variable(path, value)
        except Exception:
            parcel = None
        watch.take_fingerprint()  # what an object's own pickling hook has done is no change
        if parcel is not None:
            return self._whole(watch, variable, parcel)
        watch.leave_alone(has_parts=bool(parts is not None and (not parts or parts[0][0] != OPTION)))
        self._reach.add_what_the_import_reads(path[0])
        for step in parts or ():
            self._reach.add((*path, step))
        empty = _empty_like(value, has_parts=parts is not None)
        return _Pickled(watch, variable._replace(data=OWN if parts is None else IN_PARTS, empty=empty))

    def _whole(self, watch: Watch, variable: Variable, parcel: Parcel) -> _Pickled:
        met, data = watch.examined.met, parcel.data
        is_plain = not any(is_a(each, definitions.KINDS) and _is_users(each) for each in met)
        has_generator = any(map(sort_of, met))
        needs_no_comparing = has_generator or bool(parcel.versions) or parcel.is_inherited
        is_small = len(data) < MIB
        # Only a process that has kept its user's rights lets others open its descriptors.
        file = (
            _File(data) if not is_small and self._is_local and os.stat("/proc/self/fd").st_uid == os.getuid() else None
        )
        variable = variable._replace(
            fingerprint=None if needs_no_comparing else watch.examined.fingerprint,
            data=data if file is None else file.path,
            # A later import may add to a list or a set what the program's has already.
            is_early=is_plain and is_small and not (needs_no_comparing or is_a(watch.value, list | set)),
        )
        return _Pickled(watch, variable, parcel._replace(data=b""), file)

    def _as_sent(self, pickled: _Pickled, own: set[Path]) -> Variable | None:
        variable = pickled.variable
        *holder, (how, name) = path = variable.path
        if not variable.kind:
            return None
        if type(pickled.watch.value) is bool and how == ATTRIBUTE:
            # A function that sets it along with a connection keeps in it whether there is one.
            beside = {
                each[-1][1] for each in own if each[:-1] == tuple(holder) and not self._pickled[each].variable.empty
            }
            if any(name in stores and not beside.isdisjoint(stores) for stores in self._reach.stores):
                return None
        if variable.data == IN_PARTS and variable.empty is not None:
            below = (self._pickled[each].variable for each in own if each[: len(path)] == path)
            variable = variable if all(each.empty for each in below) else variable._replace(empty=None)
        is_made_by_none = (
            how == ATTRIBUTE
            and not pickled.watch.is_an_option
            and not any(name in stores for stores in self._reach.stores)
        )
        if is_a(variable.data, int) and is_made_by_none and path not in self._reach.in_parts:
            return variable._replace(data=variables.OWN_OR_REFUSED)
        return variable


def _is_users(definition: Any) -> bool:
    return not is_importable(definition) or own_module_of(definition) is not None


def _parts_of(value: Any) -> list[Step] | None:
    """Of one that cannot go whole."""
    parts: list[Step] | None = None
    if is_a(value, dict):
        parts = [(ITEM, key) for key in value if is_a(key, str | int)]
    elif type(value) is list:
        parts = [(ITEM, index) for index in range(len(value))]
    elif type(value) is FunctionType:
        parts = [(CELL, index) for index in range(len(value.__closure__ or ()))]
    elif is_a(value, classmethod | staticmethod):
        parts = [(ATTRIBUTE, "__func__")]
    elif is_a(value, SimpleNamespace | _thread._local) or _has_users_attributes(type(value)):
        parts = [(ATTRIBUTE, name) for name in attributes_in(value) or ()]
    elif type(value).__module__.partition(".")[0] not in sys.stdlib_module_names and not _is_users(type(value)):
        parts = public_parts_of(value) or None
    return parts if parts is None or len(parts) <= _MOST_PARTS else None


def _has_users_attributes(cls: type) -> bool:
    bases = (each.__module__.partition(".")[0] for each in cls.__mro__)
    return _is_users(cls) and not any(each in _KEEP_THINGS_RUNNING for each in bases)


def _empty_like(value: Any, *, has_parts: bool) -> bytes | None:
    kind = type(value)
    if kind in NEW_LOCKS:
        return pickle.dumps(Call(NEW_LOCKS[kind]))
    if has_parts and kind in (dict, SimpleNamespace):
        return pickle.dumps(kind())
    if (
        has_parts
        and is_importable(kind)
        and own_module_of(kind)
        and kind.__base__ is object
        and attributes_in(value) is not None
    ):
        return pickle.dumps(Call(definitions.make_instance, kind))
    return None
