"""Pickling for what plain `pickle` gets wrong or does slowly: exceptions, tensors, managers' proxies.

Skipped items are stored as these pickles. So the functions that they name, here and elsewhere in this folder, must
keep their names and arguments in every release.
"""

import copyreg
import ctypes
import functools
import io
import pickle
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, MemberDescriptorType, MethodDescriptorType
from typing import Any

from supervisor._core.limits import MIB
from supervisor._core.migrations import MOVED_MODULES
from supervisor._wire import definitions

PROTOCOL = 5

# torch cannot resize a view of our memory. Below this size, a copy costs little.
LEAST_TENSOR_VIEW = MIB

# Set by the interpreter, and no part of what the exception says.
_PASSING_MEMBERS = frozenset({"__suppress_context__", "__weakref__"})


def load_stored(data: bytes, buffers: list[bytearray]) -> Any:
    """An item that this release, or an earlier one, has stored."""
    return _StoredUnpickler(io.BytesIO(data), buffers=buffers).load()


class _StoredUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(MOVED_MODULES.get(module, module), name)


def reduce_value(obj: Any) -> Any:
    if isinstance(obj, BaseException):
        return _reduce_exception(obj)
    if type(obj).__name__ in ("Tensor", "Parameter") and type(obj).__module__ in ("torch", "torch.nn.parameter"):
        return _reduce_tensor(obj)
    if "multiprocessing.managers" in sys.modules and isinstance(obj, sys.modules["multiprocessing.managers"].BaseProxy):
        return _rebuild_proxy, (bytes(obj._authkey), *obj.__reduce__())
    return NotImplemented


def make_cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _rebuild_proxy(key: bytes, rebuild: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Its manager expects that key, as do those of the proxies that it will hand out."""
    from multiprocessing import current_process

    if definitions.fills_main:
        current_process().authkey = key
    *others, options = arguments
    return rebuild(*others, {**options, "authkey": key})


def _reduce_exception(error: BaseException) -> Any:
    """Copy the exception's state and bypass its `__init__`, which need not accept its own `args`."""
    cls = type(error)
    is_registered = cls in copyreg.dispatch_table and cls.__module__ != "builtins"
    if is_registered or not all(map(_is_built_in, (cls.__reduce__, cls.__reduce_ex__))):
        return NotImplemented
    members = {}
    for base in cls.__mro__:
        if base is BaseExceptionGroup:
            continue
        for name, member in vars(base).items():
            if isinstance(member, MemberDescriptorType) and name not in _PASSING_MEMBERS:
                value = getattr(error, name, None)
                unset = value is None and (base.__module__ == "builtins" or not hasattr(error, name))
                if not unset and (base, name) != (AttributeError, "obj"):
                    members[name] = value
    group = (error.message, error.exceptions) if isinstance(error, BaseExceptionGroup) else ()
    state = (error.args, members, vars(error))
    return _new_exception, (cls, group), state, None, None, _set_exception_state


def _is_built_in(method: object) -> bool:
    return isinstance(method, MethodDescriptorType) and method.__objclass__.__module__ == "builtins"


def _new_exception(cls: type[BaseException], group: tuple[Any, ...]) -> BaseException:
    if group:
        return BaseExceptionGroup.__new__(cls, *group)  # type: ignore[type-var]
    native: Any = cls
    while not isinstance(native.__new__, BuiltinFunctionType):
        native = native.__base__
    return native.__new__(cls)  # type: ignore[no-any-return]


def _set_exception_state(error: BaseException, state: tuple[Any, dict[str, Any], dict[str, Any]]) -> None:
    args, members, attributes = state
    for name, value in {"args": args, **members}.items():
        BaseException.__setattr__(error, name, value)
    vars(error).update(attributes)


def _reduce_tensor(tensor: Any) -> Any:
    """Offer a plain CPU tensor's memory as a buffer, as numpy does. Any other is left to torch."""
    torch = sys.modules["torch"]
    if tensor.is_leaf and tensor.grad is not None:  # which torch would leave out
        return *tensor.__reduce_ex__(PROTOCOL), {"grad": tensor.grad}, None, None, definitions.set_attributes
    if type(tensor) is not torch.Tensor or tensor.requires_grad:
        return NotImplemented
    if tensor.is_quantized or tensor.is_nested or vars(tensor) or not tensor.numel():
        return NotImplemented
    if not tensor.is_cpu or tensor.layout is not torch.strided or any(getattr(tensor, "names", ())):
        return NotImplemented
    dense = tensor.resolve_conj().resolve_neg()
    if not dense.is_contiguous() and not dense.permute(dense.dim_order()).is_contiguous():
        dense = dense.clone()  # which keeps the order of the dimensions
    # Not by way of numpy, after which its storage could never be resized.
    memory = (ctypes.c_ubyte * (dense.numel() * dense.element_size())).from_address(dense.data_ptr())
    memory.tensor = dense
    return _rebuild_tensor, (pickle.PickleBuffer(memory), dense.dtype, tuple(dense.shape), dense.stride())


def reduce_to_tensor(memory: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    return _rebuild_tensor, (pickle.PickleBuffer(memory), dtype, shape, None)


def _rebuild_tensor(memory: Any, dtype: Any, shape: tuple[int, ...], strides: tuple[int, ...] | None = None) -> Any:
    flat = sys.modules["torch"].frombuffer(memory, dtype=dtype)
    if len(memory) < LEAST_TENSOR_VIEW:
        flat = flat.clone()
    return flat.reshape(shape) if strides is None else flat.new_empty(0).set_(flat.untyped_storage(), 0, shape, strides)
