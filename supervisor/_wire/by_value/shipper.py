"""The pickler for code. cloudpickle takes a function apart; this keeps the identity and the order that it loses."""

import copyreg
import dis
import functools
import io
import marshal
import struct
import weakref
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum
from os import urandom
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from supervisor._wire import definitions, pickling
from supervisor._wire.by_value import classes, contexts
from supervisor._wire.by_value.fingerprints import UNCHANGING, fingerprint
from supervisor._wire.by_value.importable import is_importable, is_named_wrapper
from supervisor._wire.by_value.mapped import reduce_mapped
from supervisor._wire.by_value.markers import MarkerFinder
from supervisor._wire.by_value.warning import warn_once
from supervisor._wire.definitions import Call, Reduced

_GLOBAL_OPERATIONS = frozenset({"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"})
_LATE_LOOKUPS = frozenset({"globals", "__subclasses__"})
_HOLD_NO_INSTANCES = (*definitions.KINDS, *UNCHANGING, BuiltinFunctionType)
_REDUCERS: dict[type, Any] = {
    CellType: definitions.reduce_cell,
    CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),  # cloudpickle drops the file's name
    functools.cached_property: lambda each: (type(each), (each.func,), {"attrname": each.attrname}),
    struct.Struct: lambda each: (struct.Struct, (each.format,)),
    weakref.WeakKeyDictionary: lambda each: (type(each), (dict(each),)),
    weakref.WeakValueDictionary: lambda each: (type(each), (dict(each),)),
}


class _Main(dict[str, Any]):
    """Stands for the receiver's `__main__`. cloudpickle puts `__package__` and its like into it."""

    def __reduce__(self) -> Reduced:
        return definitions.enter_main, (dict(self),)


class _Deferred(list[Call]):
    """Globals that are unpickled only when a class is whole, as they may hold its instances."""


class Shipper(cloudpickle.Pickler):  # type: ignore[misc]
    """With `into_main`, a script's functions get the receiver's `__main__` as their globals, and else a dict.

    `shares_memory` says whether mapped memory is shared or, with a warning, copied. None: no warning.
    """

    def __init__(self, *, into_main: bool, shares_memory: bool | None = None, warns: bool = True) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, pickling.PROTOCOL)
        self.definitions: list[Any] = []
        self.met: list[Any] = []  # those too that go by name, and modules
        self._into_main, self._warns = into_main, warns
        self._shares_memory = shares_memory
        self._markers = MarkerFinder()
        self._deferred: _Deferred | None = None
        self._names = {id(value): name for name, value in list(definitions.main_namespace().items())}
        self._named: list[tuple[str, Any, bytes | None]] = []
        if into_main:
            self.globals_ref[id(definitions.main_namespace())] = _Main()

    def ship(self, value: object) -> bytes:
        try:
            self.dump(Call(definitions.name_in_main, value, self._named))
        except Exception as error:
            if culprit := next(self._culprits(), None):
                error.add_note(f"{culprit} cannot be sent to another process: make it there, or in a module")
            raise
        return self._file.getvalue()

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind in _REDUCERS:
            return _REDUCERS[kind](obj)
        if issubclass(kind, (*definitions.KINDS, ModuleType)):
            self.met.append(obj)
            return self._reduce_definition(obj) if goes_by_value(obj) else super().reducer_override(obj)
        if callable(obj) and is_named_wrapper(obj):
            self.met.append(obj)
        if issubclass(kind, Enum) and goes_by_value(kind):
            return classes.reduce_member(obj)
        if (kind.__module__, kind.__name__) == ("annotationlib", "ForwardRef"):  # which holds its whole namespace
            return kind, (obj.__forward_arg__,)
        if kind is _Deferred:
            self._deferred = None
            return tuple, (list(obj),)
        if kind is io.TextIOWrapper and getattr(obj, "mode", "r").endswith("+"):  # cloudpickle would send its text
            raise TypeError(f"cannot pickle {obj.name!r}, which is open for writing")
        if self._shares_memory is not None and (reduced := reduce_mapped(obj, shares=self._shares_memory)):
            return reduced
        if (reduced := self._markers.reduce(obj)) is NotImplemented:
            return _reduce_instance(obj)
        if kind is ContextVar and self._into_main:
            return *reduced, _value_of(obj), None, None, contexts.take_in
        return reduced

    def _reduce_definition(self, definition: Any) -> Reduced:
        if isinstance(definition, ModuleType):
            state = {key: each for key, each in vars(definition).items() if key not in ("__builtins__", "__loader__")}
            return ModuleType, (definition.__name__,), state | {"__spec__": None}
        self.definitions.append(definition)
        if name := self._names.get(id(definition)):
            is_own_name = self._into_main and not getattr(definition, "__closure__", None)
            self._named.append((name, definition, definitions.token_of(definition) if is_own_name else None))
        if isinstance(definition, type):
            return self._reduce_class(definition)
        if isinstance(definition, FunctionType):
            return self._reduce_function(definition)
        state = {key: each for key, each in vars(definition).items() if key != "cache_parameters"}
        return pickling.make_cached, (definition.__wrapped__, definition.cache_parameters()), state

    def _reduce_class(self, cls: type) -> Reduced:
        edition = None
        if self._into_main:
            edition = (cls.__module__ == "__main__" and fingerprint(cls)) or urandom(8)
        if self._deferred is not None:
            return classes.reduce_class(cls, edition, None)
        self._deferred = _Deferred()
        return classes.reduce_class(cls, edition, self._deferred)

    def _reduce_function(self, function: FunctionType) -> Reduced:
        make, (code, namespace, *_), (attributes, slots), *rest = self._dynamic_function_reduce(_annotated(function))
        used, slots["__closure__"] = slots["__globals__"], None
        if self._into_main and self._warns and function.__globals__ is definitions.main_namespace():
            _warn_of_late_lookups(function, function.__code__)
        if self._deferred is not None:
            data = [name for name, each in used.items() if not isinstance(each, _HOLD_NO_INSTANCES)]
            self._deferred.append(Call(dict.update, namespace, {name: used.pop(name) for name in data}))
        return make, (code, namespace, None, None, function.__closure__), (attributes, slots), *rest

    def _culprits(self) -> Iterator[str]:
        functions = [each for each in reversed(self.definitions) if isinstance(each, FunctionType)]
        for function in sorted(functions, key=lambda each: each.__module__ != "__main__"):
            for name, value in _variables_of(function):
                if not isinstance(value, definitions.KINDS) and not can_be_shipped(value):
                    yield f"{name!r}, which {function.__code__.co_qualname} uses,"


def _value_of(variable: ContextVar[Any]) -> contexts.Sent:
    with suppress(LookupError):
        return variable.get(), fingerprint(variable.get())
    return ()


def _reduce_instance(obj: Any) -> Any:
    """Its class need not have been written to be unpickled. That calls `__new__` with no arguments, and then asks the
    empty instance for `__setstate__`, which a `__getattr__` seldom survives."""
    kind: Any = type(obj)
    has_own_way = kind.__reduce__ is not object.__reduce__ or kind.__reduce_ex__ is not object.__reduce_ex__
    if has_own_way or kind in copyreg.dispatch_table or hasattr(kind, "__setstate__"):
        return pickling.reduce_value(obj)
    new = kind.__new__
    needs_arguments = type(new) is FunctionType and new.__code__.co_argcount - len(new.__defaults__ or ()) > 1
    if not (needs_arguments or hasattr(kind, "__getattr__")):
        return pickling.reduce_value(obj)
    make, arguments, *rest = obj.__reduce_ex__(pickling.PROTOCOL)
    if needs_arguments and arguments == (kind,):
        make = definitions.make_instance
    return make, arguments, *rest, definitions.set_state


def _annotated(function: FunctionType) -> FunctionType:
    """A twin whose annotations have been worked out, if that is still to do."""
    if getattr(function, "__annotate__", None) is None:
        return function
    twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    for name in ("__name__", "__qualname__", "__module__", "__doc__", "__kwdefaults__", "__dict__"):
        setattr(twin, name, getattr(function, name))
    twin.__annotations__ = definitions.annotations_of(function)
    return twin


def can_be_shipped(value: object) -> bool:
    try:
        Shipper(into_main=False).dump(value)
    except Exception:
        return False
    return True


def _warn_of_late_lookups(function: FunctionType, code: CodeType) -> None:
    """Only what code names is sent with it, and such a lookup need not fail when it finds less."""
    for how in _LATE_LOOKUPS.intersection(code.co_names):
        warn_once(
            f"{function.__qualname__} uses {how}(), but another process gets only what the code that it runs names; "
            "refer to the rest in a dict or a list, or move the code to a module"
        )
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _warn_of_late_lookups(function, constant)


def _globals_in(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in _GLOBAL_OPERATIONS)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _globals_in(constant)


def _variables_of(function: FunctionType) -> Iterator[tuple[str, object]]:
    yield from ((name, function.__globals__.get(name)) for name in _globals_in(function.__code__))
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            yield name, cell.cell_contents


def goes_by_value(definition: Any) -> bool:
    if isinstance(definition, type) and not definition.__flags__ & definitions.HEAP_TYPE:
        return False
    module = definition.__name__ if isinstance(definition, ModuleType) else definition.__module__
    asked_for = cloudpickle.list_registry_pickle_by_value()
    return not is_importable(definition) or any(f"{module}.".startswith(f"{each}.") for each in asked_for)
