"""Noticing that a variable no longer has what was sent."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import BuiltinFunctionType, MappingProxyType, ModuleType
from typing import Any

from supervisor._child.program.copied_generators import sort_of
from supervisor._child.program.variables import namespace_of
from supervisor._core.limits import KIB
from supervisor._runtime.program.code_uses import named_where_it_is_reset
from supervisor._wire import definitions
from supervisor._wire.by_value.fingerprints import UNCHANGING, Examined, examine
from supervisor._wire.by_value.importable import is_a, is_importable

_CHEAP_BYTES = 32 * KIB
_MOST_ENTRIES_AT_A_GLANCE = 64
_versions = itertools.count(time.monotonic_ns())  # a fork of a worker has that one's versions already
_moment = threading.local()


@contextmanager
def one_moment() -> Iterator[None]:
    """None of the program's code runs meanwhile, so a large value need be examined only once."""
    if hasattr(_moment, "large"):
        yield
        return
    _moment.large = {}
    try:
        yield
    finally:
        del _moment.large


def examined_now(value: object, *, opens_it: bool = False) -> Examined:
    large = getattr(_moment, "large", {})
    if id(value) in large:
        return large[id(value)][1]  # type: ignore[no-any-return]
    examined = examine(value, opens_it=opens_it, is_wanted=sort_of)
    if examined.size > _CHEAP_BYTES:
        large[id(value)] = value, examined
    return examined


class Watch:
    """`place` and `key` say where the variable is, if `place` is a mapping."""

    def __init__(
        self, name: str, place: Any, key: object, read: Callable[[], object], *, of_a_module: bool = False
    ) -> None:
        self.name, self.place, self.key, self._read = name, place, key, read
        self.is_of_a_module = of_a_module
        self.value: Any = read()
        # That the program has made it None again cannot be seen, but what is set along with it can.
        may_be_reset = self.value is None and place is not None and is_a(key, str)
        self.neighbours = named_where_it_is_reset(key, place) if may_be_reset else set()
        self._of_neighbours = self._read_neighbours()
        self.take_fingerprint()
        self.version = (version := next(_versions), version)
        self.is_superseded = False
        self.is_restless = type(self.value) is ContextVar  # it has been changed in place before, or is made to be
        self.is_relied_on = of_a_module  # since the last look
        self.is_an_option = False  # inside a library's object, which the library too may change
        self.is_sent_whole = True  # else what is inside it has watches of its own, or is each worker's own

    def take_fingerprint(self) -> None:
        self.examined = self._examine()
        contents: Any = self.value if type(self.value) in (dict, list, set) else attributes_in(self.value)
        self.length: int | None = len(contents) if contents is self.value is not None else None
        is_small = contents is not None and len(contents) <= _MOST_ENTRIES_AT_A_GLANCE
        self.contents: Any = (contents, contents.copy()) if is_small else None
        # It can change only by being bound anew, or by getting a first entry.
        is_empty = type(self.value) in (dict, MappingProxyType) and not self.value
        self.is_bare = is_empty or self.examined.fingerprint is None

    @staticmethod
    def new_version() -> int:
        return next(_versions)

    def supersede(self, earlier: "Watch") -> None:
        earlier.is_superseded = True
        if earlier.value is self.value:
            self.version, self.is_restless = (earlier.version[0], self.version[1]), True

    @property
    def is_looked_at_always(self) -> bool:
        return self.is_restless or not (self.is_of_a_module or self.examined.size > _CHEAP_BYTES)

    def is_bound(self) -> bool:
        is_bound = not self.is_superseded and self._read() is self.value
        if is_bound and self.neighbours:
            return list(map(id, self._read_neighbours())) == list(map(id, self._of_neighbours))
        return is_bound

    def holds(self) -> bool:
        if not self.is_sent_whole:
            return self.is_bound() and Glance([self]).finds_no_change()
        fingerprint = None if is_a(self.value, UNCHANGING) else self.examined.fingerprint
        return self.is_bound() and (fingerprint is None or fingerprint == self._examine().fingerprint)

    def seems_to_hold(self) -> bool:
        self.is_relied_on = True
        return self.holds() if self.is_looked_at_always else self.is_bound()

    def has_changed_unseen(self) -> bool:
        """Given that it has changed. A generator's draws in the program make no worker's numbers wrong."""
        is_unseen = self.is_relied_on and not self.is_looked_at_always and Glance([self]).finds_no_change()
        return is_unseen and self.is_bound() and not self.is_an_option and not any(map(sort_of, self.examined.met))

    def leave_alone(self, *, has_parts: bool) -> None:
        self.is_sent_whole, self.is_restless = False, False
        if not has_parts:
            self.contents = self.length = None

    def _read_neighbours(self) -> list[object]:
        values = [self.place.get(name) for name in self.neighbours]
        small = (each for each in values if type(each) is dict and len(each) <= _MOST_ENTRIES_AT_A_GLANCE)
        return [*values, *(entry for each in small for entry in list(each.values()))]

    def _examine(self) -> Examined:
        if self.is_of_a_module:  # whose fingerprint a worker compares with that of its own
            return examined_now(self.value, opens_it=True)
        value = self.value
        is_fixed = is_a(value, UNCHANGING) or (is_a(value, definitions.KINDS) and is_importable(value))
        is_built_in = type(value) is BuiltinFunctionType and is_a(value.__self__, ModuleType)
        return Examined(None, 0, []) if is_fixed or is_built_in else examined_now(value)


class Glance:
    """Sees in a microsecond or two whether many variables are bound as they were, and small ones hold the same."""

    def __init__(self, watches: Iterable[Watch] = ()) -> None:
        self._bindings: list[tuple[Any, object, object]] = []
        self._contents, self._copies = list[Any](), list[Any]()
        self._readings: list[tuple[Callable[[], object], object]] = []
        for each in watches:
            if each.place is not None and not each.neighbours:
                self.add_binding(each.place, each.key, each.value)
            elif each.is_of_a_module or each.neighbours:
                self.add_reading(each.is_bound)
            if each.contents:
                self._contents.append(each.contents[0])
                self._copies.append(each.contents[1])
            elif each.length is not None:
                self.add_length(each.value, each.length)

    def add_watch(self, watch: Watch) -> None:
        """One of a parcel's."""
        if watch.is_bare and is_a(watch.place, dict) and watch.key in watch.place and not watch.neighbours:
            self.add_binding(watch.place, watch.key, watch.value)
            if watch.examined.fingerprint is not None:
                self.add_length(watch.value, 0)
        else:
            self.add_reading(watch.seems_to_hold)

    def add_binding(self, place: Any, key: object, value: object) -> None:
        self._bindings.append((place, key, value))

    def add_length(self, sized: Any, length: int) -> None:
        self.add_reading(sized.__len__, length)

    def add_reading(self, read: Callable[[], object], expected: object = True) -> None:
        self._readings.append((read, expected))

    def finds_no_change(self) -> bool:
        try:  # a pool asks before every call, and generators or `map` would take twice as long
            for place, key, value in self._bindings:
                if place[key] is not value:
                    return False
            for read, expected in self._readings:
                if read() != expected:
                    return False
            return self._contents == self._copies
        except Exception:  # a variable is gone, or a new array has been asked whether it is equal
            return False


def attributes_in(value: object) -> dict[str, Any] | None:
    if is_a(value, (*UNCHANGING, type)):
        return None
    try:
        return namespace_of(value)  # type: ignore[no-any-return]
    except Exception:  # it has none, or is a proxy
        return None
