"""The state of a stage's object: what its `save_state` gives, or else the data that its calls have changed."""

import pickle
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from supervisor._child.memory.accumulators import Accumulator
from supervisor._child.memory.held_objects import outline_of
from supervisor._child.memory.plain_data import Fingerprint, dumps, fingerprint_of
from supervisor._core.callables import saves_state
from supervisor._wire.named import BadName

_CHEAP_BYTES = 16 * 1024  # so much is compared in a few microseconds
_OUTLINED_BYTES = 8 * 1024 * 1024
_CONTAINERS = (list, dict, set, deque)
_UNCHANGING = frozenset({type(None), bool, int, float, str, bytes, frozenset})
_REMEDY = "give the class save_state() and load_state(state); if it has nothing to remember, let them do nothing"

Finish = Callable[[Any], Awaitable[Any]]  # awaits what a method has returned, if need be


class CannotSave(Exception):
    pass


class Remembered:
    """Make it as soon as the constructor has returned."""

    def __init__(self, instance: Any, finish: Finish, accumulators: Mapping[str, Accumulator]) -> None:
        self._instance = instance
        self._accumulators = accumulators
        self._finish = finish
        self.is_explicit = saves_state(instance)
        if self.is_explicit and not callable(getattr(instance, "load_state", None)):
            raise BadName(f"{type(instance).__name__} has save_state(), so it needs load_state(state) too")
        self._first = {} if self.is_explicit else self._attributes()
        self._fingerprints = {name: _fingerprint_at_first(value) for name, value in self._first.items()}
        self._outlines = {
            name: (outline_of(value, _OUTLINED_BYTES), _OUTLINED_BYTES)
            for name, value in self._first.items()
            if self._fingerprints[name] is None and type(value) not in _UNCHANGING and not saves_state(value)
        }
        self._changed: set[str] = set()  # for good: changing back is a change too

    @property
    def is_cheap_to_watch(self) -> bool:
        watched = *self._fingerprints.values(), *(outline for outline, _ in self._outlines.values())
        return sum(each.size for each in watched if each) <= _CHEAP_BYTES

    @property
    def has_state(self) -> bool:
        if self.is_explicit:
            return True
        try:
            attributes = self._attributes()
            return any(map(saves_state, attributes.values())) or bool(self._find_changes(attributes))
        except (CannotSave, RuntimeError):  # the latter: another thread is adding an attribute
            return True

    async def save(self) -> bytes | None:
        """None if there is nothing to save."""
        if self.is_explicit:
            values, parts = {}, {"": self._instance}
        else:
            attributes = self._attributes()
            values = {name: attributes[name] for name in sorted(self._find_changes(attributes)) if name in attributes}
            parts = {name: value for name, value in attributes.items() if saves_state(value)}
            self._check_flags(values, attributes)
        states = {name: await self._finish(part.save_state()) for name, part in parts.items()}
        try:
            return dumps((values, states)) if values or any(each is not None for each in states.values()) else None
        except Exception as error:
            remedy = "let save_state() return plain data" if self.is_explicit else _REMEDY
            raise CannotSave(f"it cannot be pickled ({error}); {remedy}") from None

    async def load(self, saved: bytes) -> None:
        values, states = pickle.loads(saved)
        instance = self._instance
        if self.is_explicit != ("" in states):
            how = "without" if self.is_explicit else "by"
            raise BadName(
                f"the state of {type(instance).__name__} was saved {how} save_state(), so it cannot be loaded now; "
                "change the class back, or start over with --fresh"
            )
        for name, value in values.items():
            if name in self._accumulators:
                self._accumulators[name].restore(value)
            elif "." not in name:  # else the code no longer has that accumulator
                is_of_the_class = name not in getattr(instance, "__dict__", {name}) and name in vars(type(instance))
                setattr(type(instance) if is_of_the_class and isinstance(value, _CONTAINERS) else instance, name, value)
        self._changed.update(values)
        for name, state in states.items():
            await self._finish((getattr(instance, name) if name else instance).load_state(state))

    def _attributes(self) -> dict[str, Any]:
        instance, found = self._instance, {}
        for kind in reversed(type(instance).__mro__[:-1]):
            for name, value in vars(kind).items():
                is_slot = type(value).__name__ == "member_descriptor"
                if (
                    not name.startswith("__")
                    and (is_slot or isinstance(value, _CONTAINERS))
                    and hasattr(instance, name)
                ):
                    found[name] = getattr(instance, name)
        found |= getattr(instance, "__dict__", {})
        own = set(map(id, found.values()))
        for name, accumulator in self._accumulators.items():
            if not isinstance(value := accumulator.read(), _CONTAINERS) or (
                id(value) not in own and _holds_data(value)
            ):
                found[name] = value
        return found

    def _find_changes(self, attributes: dict[str, Any]) -> set[str]:
        for name, value in attributes.items():
            before = self._fingerprints.get(name)
            is_the_same = name in self._first and value is self._first[name]
            if saves_state(value):
                continue
            if is_the_same and before is None:
                if name in self._outlines:
                    self._check_unchanged(name, value)
                continue
            if name in self._changed and isinstance(value, _CONTAINERS):
                continue  # it may be large, and pickling it will tell the rest
            if (now := fingerprint_of(value)) is None:
                if isinstance(value, _CONTAINERS) or (is_the_same and name in self._changed):
                    raise CannotSave(f"its calls have put more than plain data into {name}; {_REMEDY}")
                self._check_unchanged(name, value)
                self._changed.discard(name)  # a client that is made at the first call will be made again
            elif now != before:
                self._changed.add(name)
        return self._changed

    def _check_unchanged(self, name: str, value: object) -> None:
        """It cannot be told from a model with a cache, so bringing it back could undo the user's change of model."""
        if name not in self._outlines:  # a call has made it, and we may be looking after every bundle
            self._outlines[name] = outline_of(value, _CHEAP_BYTES), _CHEAP_BYTES
            return
        before, most_bytes = self._outlines[name]
        if before is not None and outline_of(value, most_bytes) not in (before, None):
            what = f"{name}, a {type(value).__name__}"
            raise CannotSave(f"its calls have changed {what}, which is no plain data; {_REMEDY}")

    def _check_flags(self, values: dict[str, Any], attributes: dict[str, Any]) -> None:
        """With `is_loaded` and without the model, the object would be broken."""
        flags = [name for name, value in values.items() if value is True]
        for name, value in attributes.items() if flags else ():
            if name not in values and value is not self._first.get(name) and fingerprint_of(value) is None:
                raise CannotSave(f"its calls have set {flags[0]}, and {name}, which is no plain data; {_REMEDY}")


def _fingerprint_at_first(value: object) -> Fingerprint | None:
    """None for what need not be looked into while it stays the same object."""
    return None if type(value) in _UNCHANGING or saves_state(value) else fingerprint_of(value)


def _holds_data(container: Any) -> bool:
    """Unlike a set of tasks or connections, which belong to this process."""
    return fingerprint_of(next(iter(container.items() if isinstance(container, dict) else container), 0)) is not None
