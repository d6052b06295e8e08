"""Which definitions this process has, of those that go by value: lambdas, closures, all that a script defines.

A copy that came back must not stand in for the original. So each class, each function of `__main__` and each marker
(an object that has nothing but its identity) gets a token, by which a process that has it already finds its own.
"""

import functools
import io
import os
import pickle
import sys
import weakref
from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from supervisor._wire import inherited

Reduced = tuple[Any, ...]

CachedFunction: Any = type(functools.cache(len))
KINDS = (type, FunctionType, CachedFunction)
UNFILLED = b"unfilled"
IMMUTABLE_TYPE, HEAP_TYPE = 1 << 8, 1 << 9  # of a class's `__flags__`

# The classes that came from elsewhere, each with the edition of its attributes. That is None if it came with an item.
received: dict[type, bytes | None] = {}
markers: dict[int, Reduced] = {}  # by id
# In a worker, by name: the kind of each value that the program has set inside another, and could not send.
not_sent: dict[str, str] = {}
# Set in a child, whose `__main__` is ours to fill.
fills_main = False
# Set in a child whose results go only to the process that its classes came from.
answers_the_sender = False

_token_of: "weakref.WeakKeyDictionary[Any, bytes]" = weakref.WeakKeyDictionary()
_by_token: "weakref.WeakValueDictionary[bytes, Any]" = weakref.WeakValueDictionary()
_pickle_of: "weakref.WeakKeyDictionary[Any, bytes]" = weakref.WeakKeyDictionary()
_marker_by_token: dict[bytes, object] = {}


class Call:
    """Unpickles as what the call returns."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._reduced = function, args

    def __reduce__(self) -> Reduced:
        return self._reduced


def reduce_definition(definition: Any, ship: Callable[[object], bytes]) -> Reduced:
    """For one that is part of an item."""
    if definition not in received and (as_inherited := inherited.reduce_class(definition)):
        return as_inherited
    if not isinstance(definition, type) and definition not in _token_of:
        return pickle.loads, (ship(definition),)
    if answers_the_sender and received.get(definition):
        return _find_class, (token_of(definition), b"")
    if definition not in _pickle_of:
        _pickle_of[definition] = ship(definition)
    return _find_class, (token_of(definition), _pickle_of[definition])


def begin_pass() -> None:
    """The classes that travel with items may have changed since the last one."""
    _pickle_of.clear()
    received.update({cls: UNFILLED for cls, edition in received.items() if edition is None})


def main_namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def annotations_of(definition: Any) -> dict[str, Any]:
    """Its own. From Python 3.14 they are worked out on demand, and one that names what only a type checker
    has is given as text."""
    if sys.version_info >= (3, 14):
        import annotationlib

        found = annotationlib.get_annotations(definition, format=annotationlib.Format.FORWARDREF)
        if unknown := {name for name, each in found.items() if "ForwardRef(" in repr(each)}:
            texts = annotationlib.get_annotations(definition, format=annotationlib.Format.STRING)
            found |= {name: texts[name] for name in unknown}
        return found
    return dict(
        vars(definition).get("__annotations__", {}) if isinstance(definition, type) else definition.__annotations__
    )


def token_of(definition: object) -> bytes:
    if definition not in _token_of:
        remember(definition, os.urandom(16))
    return _token_of[definition]


def remember(definition: object, token: bytes) -> None:
    _token_of[definition] = token
    _by_token[token] = definition


def known_by(token: bytes) -> Any:
    return _by_token.get(token)


def add_marker(marker: object, make: Callable[..., object], *args: object) -> Reduced:
    """`make(*args)` gives one to a process that has none."""
    token = os.urandom(16)
    _marker_by_token[token] = marker
    return markers.setdefault(id(marker), (_find_marker, (token, make, *args)))


def reduce_marker(marker: object) -> Any:
    """An instance that has been given attributes is no longer just a marker."""
    reduced = markers[id(marker)]
    return NotImplemented if reduced[1][1] is make_instance and getattr(marker, "__dict__", None) else reduced


def reduce_cell(cell: CellType) -> Reduced:
    """So that two closures over one variable still share it."""
    try:
        return make_cell, (), {"cell_contents": cell.cell_contents}, None, None, set_attributes
    except ValueError:  # its variable has no value yet
        return make_cell, ()


# What pickles name


def make_cell() -> CellType:
    return CellType()


def make_instance(cls: type) -> object:
    return object.__new__(cls)


def set_attributes(target: object, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(target, name, value)


def set_state(target: object, state: Any) -> None:
    """As pickle does for an object without `__setstate__`."""
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        object.__getattribute__(target, "__dict__").update(attributes)
    for name, value in slots.items():
        object.__setattr__(target, name, value)


def enter_main(about: dict[str, Any]) -> dict[str, Any]:
    main_namespace().update(about)
    return main_namespace()


def name_in_main(value: Any, named: list[tuple[str, Any, bytes | None]]) -> Any:
    """This lets users' code pickle these by name, as `multiprocessing` does."""
    for name, definition, token in named:
        if token is not None:
            remember(definition, token)
        if fills_main and (token is not None or name not in main_namespace()):
            main_namespace()[name] = definition
    return value


def _find_marker(token: bytes, make: Callable[..., object], *args: object) -> object:
    if token not in _marker_by_token:
        marker = _marker_by_token[token] = make(*args)
        markers[id(marker)] = _find_marker, (token, make, *args)
    return _marker_by_token[token]


def _find_class(token: bytes, pickled: bytes) -> Any:
    known = _by_token.get(token)
    return pickle.loads(pickled) if known is None or received.get(known) == UNFILLED else known


def _unpack(data: bytes) -> Any:
    """Only stored items name this."""
    unpickler = pickle.Unpickler(io.BytesIO(data))
    value = unpickler.load()
    for definition, token in unpickler.load():
        if token is not None and token not in _by_token:
            remember(definition, token)
    return value
