"""A class by value: first an empty one, and then its attributes, which may refer to it.

The attributes already hold what its metaclass and its bases' hooks have made of it. So those that went by value too
do not run again. Stored items name the functions here.
"""

import abc
import sys
import types
from contextlib import ExitStack
from enum import Enum, EnumType
from typing import Any

from supervisor._wire import definitions
from supervisor._wire.definitions import UNFILLED, Call, Reduced, received

_MADE_WITH_THE_CLASS = frozenset({"member_descriptor", "getset_descriptor", "_abc_data", "CField"})
# pickle's own cache; and Python 3.14's lazy annotations, whose function has all of the class's body in its closure
_LEFT_OUT = ("__slotnames__", "__annotate__", "__annotate_func__", "__annotations_cache__")
_METHODS = (types.FunctionType, classmethod, staticmethod, property)
_NEEDED_AT_ONCE = ("__module__", "__slots__", "__orig_bases__")
_PLAIN = (str, int, float, type(None))


def reduce_class(cls: type, edition: bytes | None, last: object) -> Reduced:
    """`last` is unpickled once the class is whole."""
    attributes = attributes_of(cls)
    if annotations := definitions.annotations_of(cls):
        attributes["__annotations__"] = annotations
    # A library's `__init_subclass__` does run again, and often files the class under a name that it declares.
    is_hooked = type(cls) in (type, abc.ABCMeta)
    first = {
        key: each for key, each in attributes.items() if key in _NEEDED_AT_ONCE or (is_hooked and type(each) in _PLAIN)
    }
    # Instances among the other attributes need these, to be built and hashed.
    methods = {key: each for key, each in attributes.items() if isinstance(each, _METHODS)}
    virtual = [each() for each in abc._get_dump(cls)[0]] if "_abc_impl" in vars(cls) else []  # type: ignore[attr-defined]
    steps = Call(_fill, cls, edition, methods), Call(_finish, cls, edition, attributes, virtual), last
    arguments = (
        definitions.token_of(cls),
        type(cls),
        cls.__name__,
        cls.__bases__,
        first | {"__qualname__": cls.__qualname__},
    )
    return _make_class, arguments, steps, None, None, _do_nothing


def attributes_of(cls: type) -> dict[str, Any]:
    attributes = {key: each for key, each in vars(cls).items() if type(each).__name__ not in _MADE_WITH_THE_CLASS}
    return {key: each for key, each in attributes.items() if key not in _LEFT_OUT}


def reduce_member(member: Enum) -> Reduced:
    """Its class may still be empty, and cannot be asked for it."""
    native: Any = type(member)._member_type_  # type: ignore[attr-defined]
    if native.__new__ is object.__new__:
        arguments = ()
    else:
        arguments = native.__getnewargs__(member) if hasattr(native, "__getnewargs__") else native.__reduce__(member)[1]
    recipe = type(member), member._name_, member._value_, native, arguments
    return _make_member, recipe, vars(member), None, None, _fill_member


def _make_class(token: bytes, meta: type, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> type:
    cls: type | None = definitions.known_by(token)
    if cls is not None:
        return cls
    hooks = _hooks_of(meta, bases)
    try:
        cls = _new_class(meta, name, bases, namespace, [each for each in hooks if each[0] in received])
    except Exception:  # a module's hook wants the keywords of the class statement, which nothing has kept
        skipped = [each for each in hooks if each[0].__module__.partition(".")[0] not in sys.stdlib_module_names]
        cls = _new_class(meta, name, bases, namespace, skipped)
    definitions.remember(cls, token)
    received[cls] = UNFILLED
    return cls


def _new_class(
    meta: type, name: str, bases: tuple[type, ...], namespace: dict[str, Any], skipped: list[tuple[type, str]]
) -> type:
    with ExitStack() as restoring:
        for owner, hook in skipped:
            restoring.callback(type.__setattr__, owner, hook, vars(owner)[hook])
            type.__delattr__(owner, hook)
        if issubclass(meta, EnumType) or meta.__name__ == "_TypedDictMeta":  # which refuse the classes that they made
            return type.__new__(meta, name, bases, namespace)
        return types.new_class(name, bases, {"metaclass": meta}, lambda body: body.update(namespace))


def _hooks_of(meta: type, bases: tuple[type, ...]) -> list[tuple[type, str]]:
    hooks = [(each, name) for each in meta.__mro__ for name in ("__prepare__", "__new__", "__init__")]
    hooks += [(each, "__init_subclass__") for base in bases for each in base.__mro__]
    return [(owner, name) for owner, name in dict.fromkeys(hooks) if name in vars(owner)]


def _fill(cls: type, edition: bytes | None, attributes: dict[str, Any]) -> bool:
    """An original stays as it is. So does a copy, with what this process has done to it, until the original changes."""
    if cls not in received or (received[cls] != UNFILLED and edition in (None, received[cls])):
        return False
    native: Any = next(each for each in type(cls).__mro__ if isinstance(each.__setattr__, types.WrapperDescriptorType))
    for name, value in attributes.items():
        if name in vars(cls) and not name.startswith("_"):
            native.__delattr__(cls, name)  # for the sake of their order
        native.__setattr__(cls, name, value)
    return True


def _finish(cls: Any, edition: bytes | None, attributes: dict[str, Any], virtual_subclasses: list[type]) -> None:
    if _fill(cls, edition, attributes):
        received[cls] = edition
        for each in virtual_subclasses:
            abc.ABCMeta.register(cls, each)


def _make_member(cls: Any, name: str, value: object, native: Any, arguments: tuple[Any, ...]) -> Any:
    if "_member_map_" in vars(cls):
        return cls[name] if name in cls._member_map_ else cls(value)
    member = native.__new__(cls, *arguments)
    vars(member).update(_name_=name, _value_=value)
    return member


def _fill_member(member: Enum, attributes: dict[str, Any]) -> None:
    vars(member).update(attributes | vars(member))


def _do_nothing(*_: object) -> None:
    pass
