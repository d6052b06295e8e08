"""Telling the kinds of callable apart, without the cost of importing `inspect`."""

from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType
from typing import Any, TypeVar

T = TypeVar("T")

UNIQUE = "supervisor:Unique"

_GENERATOR = 0x20
_COROUTINE = 0x80
_ASYNC_GENERATOR = 0x200


def is_class(call: Any) -> bool:
    """Whether `call` has to be built first. `int` or `Path` is simply called on each item."""
    call = _bare(call)
    return isinstance(call, type) and any("__call__" in vars(base) for base in call.__mro__)


def build(call: Any, kwargs: Mapping[str, Any]) -> tuple[Callable[[Any], Any], Callable[[], Any]]:
    """What a stage calls with each item, and what it calls at the end."""
    if is_class(call):
        instance = call(**kwargs)
        return instance, lambda: getattr(instance, "close", lambda: None)()
    return partial(call, **kwargs) if kwargs else call, lambda: None


def is_async(call: Any) -> bool:
    return bool(_flags(call) & (_COROUTINE | _ASYNC_GENERATOR))


def is_generator(call: Any) -> bool:
    return bool(_flags(call) & (_GENERATOR | _ASYNC_GENERATOR))


def is_plain_function(call: Any) -> bool:
    """It gives one result for each item, with no event loop, and is no object that might remember."""
    bare = _bare(call)
    is_function = isinstance(bare, FunctionType | BuiltinFunctionType | MethodDescriptorType | type)
    return is_function and not (is_class(call) or is_async(call) or is_generator(call) or wraps_generator(call))


def names_drop(call: Any) -> bool:
    return "DROP" in getattr(_code_of(call), "co_names", ())


def may_give_results(close: Any) -> bool:
    """Whether a method yields, or has a `return` with a value. Calling it to find out would close its object."""
    if (code := getattr(close, "__code__", None)) is None or is_generator(close):
        return code is not None
    import dis

    before = None
    for step in dis.get_instructions(code):
        if step.opname == "RETURN_CONST" and step.argval is not None:
            return True
        is_none = before is not None and before.opname == "LOAD_CONST" and before.argval is None
        if step.opname == "RETURN_VALUE" and (step.is_jump_target or not is_none):
            return True
        before = step
    return False


def saves_state(instance: Any) -> bool:
    return callable(getattr(type(instance), "save_state", None))


def drops_duplicates(call: Any) -> bool:
    """Whether it is `Unique`: the class, an instance, or its name in a file."""
    return getattr(call, "drops_duplicates", None) is True or getattr(call, "reference", None) == UNIQUE


def has_ack(source: Any) -> bool:
    """Whether a source, or the class of one, wants to hear what became of its items."""
    kind = source if isinstance(source, type) else type(source)
    return callable(getattr(kind, "ack", None)) or callable(getattr(source, "__dict__", {}).get("ack"))


def wraps_generator(call: Any) -> bool:
    """Whether a decorator has hidden one."""
    call = _bare(call)
    inner = getattr(call.__call__ if isinstance(call, type) else call, "__wrapped__", None)
    return not is_generator(call) and inner is not None and (is_generator(inner) or wraps_generator(inner))


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine whose awaits all block. This lets one piece of code serve with and without a loop."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError("a coroutine suspended where there is no event loop")


def _bare(call: Any) -> Any:
    while isinstance(call, partial):
        call = call.func
    return call


def _flags(call: Any) -> int:
    return getattr(_code_of(call), "co_flags", 0)


def _code_of(call: Any) -> Any:
    call = _bare(call)
    return getattr(call, "__code__", None) or getattr(getattr(call, "__call__", None), "__code__", None)  # noqa: B004
