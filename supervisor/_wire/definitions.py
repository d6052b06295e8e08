"""Sending functions and classes that the other side cannot import: lambdas, closures, those of `__main__`.

They go by value, through cloudpickle. But a class that came back by value would overwrite the original, so each
gets a token, by which a process that has the class already finds its own.
"""

import functools
import io
import marshal
import os
import pickle
import sys
import weakref
from types import CodeType, FunctionType
from typing import Any

_token_of: "weakref.WeakKeyDictionary[type, bytes]" = weakref.WeakKeyDictionary()
_class_of: "weakref.WeakValueDictionary[bytes, type]" = weakref.WeakValueDictionary()
_pickle_of: "weakref.WeakKeyDictionary[type, bytes]" = weakref.WeakKeyDictionary()
_received: set[type] = set()

# Set in a child, whose `__main__` is ours to fill. That lets users' code pickle these by name, as
# `multiprocessing` does.
fills_main = False
main_was_filled = False
# Set in a child whose results go only to the process that its classes came from.
answers_the_sender = False


class _MainNamespace(dict[str, Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        return main_namespace, ()


class _Parcel:
    def __init__(self, data: bytes) -> None:
        self.data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self.data,)


def ship(value: object) -> bytes:
    """Pickle `value` with all the definitions that it needs. Plain `pickle.loads` reads the result."""
    return ship_and_list(value, into_main=False)[0]


def ship_and_list(value: object, *, into_main: bool) -> tuple[bytes, list[type | FunctionType]]:
    """With `into_main`, functions of `__main__` get the receiver's `__main__` as globals, not a dict of their own."""
    file = io.BytesIO()
    pickler = _by_value_pickler()(file, value)
    if into_main:
        pickler.globals_ref[id(main_namespace())] = _MainNamespace()
    pickler.dump(value)
    if not pickler.definitions:
        return file.getvalue(), []
    pickler.dump([(each, _token(each) if isinstance(each, type) else None) for each in pickler.definitions])
    return pickle.dumps(_Parcel(file.getvalue()), pickle.HIGHEST_PROTOCOL), pickler.definitions


def main_namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def is_importable(definition: type | FunctionType) -> bool:
    if definition.__module__ == "builtins":  # pickle has its own names for the likes of NoneType
        return True
    found: Any = None if definition.__module__ == "__main__" else sys.modules.get(definition.__module__)
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is definition


def reduce_definition(definition: type | FunctionType) -> tuple[Any, ...]:
    if not isinstance(definition, type):
        return pickle.loads, (ship(definition),)
    if answers_the_sender and definition in _received:
        return _find_class, (_token(definition), b"")
    return _reduce_class(definition)


def _reduce_class(cls: type) -> tuple[Any, ...]:
    if cls not in _pickle_of:
        _pickle_of[cls] = ship(cls)
    return _find_class, (_token(cls), _pickle_of[cls])


def _token(cls: type) -> bytes:
    if cls not in _token_of:
        _remember(cls, os.urandom(16))
    return _token_of[cls]


def _remember(cls: type, token: bytes) -> None:
    _token_of[cls] = token
    _class_of[token] = cls


def _find_class(token: bytes, pickled: bytes) -> Any:
    return _class_of[token] if token in _class_of else pickle.loads(pickled)


def _unpack(data: bytes) -> Any:
    global main_was_filled
    unpickler = pickle.Unpickler(io.BytesIO(data))
    value = unpickler.load()
    for definition, token in unpickler.load():
        if token is not None and token not in _class_of:
            _remember(definition, token)
            _received.add(definition)
        if fills_main and definition.__module__ == "__main__" and definition.__qualname__.isidentifier():
            setattr(sys.modules["__main__"], definition.__qualname__, definition)
            main_was_filled = True
    return value


@functools.cache
def _by_value_pickler() -> Any:
    import cloudpickle

    class ByValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
        def __init__(self, file: io.BytesIO, root: object) -> None:
            super().__init__(file, pickle.HIGHEST_PROTOCOL)
            self.definitions: list[type | FunctionType] = []
            self._root_was_received = isinstance(root, type) and root in _received

        def reducer_override(self, obj: object) -> Any:
            if type(obj) is CodeType:  # cloudpickle would drop the file's name, which tracebacks need
                return marshal.loads, (marshal.dumps(obj),)
            if isinstance(obj, type) and obj in _received and not self._root_was_received:
                return _reduce_class(obj)
            reduced = super().reducer_override(obj)
            by_value = reduced is not NotImplemented and isinstance(obj, type | FunctionType)
            if by_value and obj.__module__ != "builtins":
                self.definitions.append(obj)  # type: ignore[arg-type]
            return reduced

    return ByValuePickler
