"""Memory that a process shares with a file or with others, so that writes to a copy of it would be lost."""

import mmap
import os
import sys
import weakref
from typing import Any

from supervisor._wire.by_value.warning import warn_once

_maps: "weakref.WeakValueDictionary[tuple[str, str, int, int], Any]" = weakref.WeakValueDictionary()


def reduce_mapped(obj: Any, *, shares: bool) -> tuple[Any, ...] | None:
    """None if it is to be copied. That is warned of, unless it is ordinary memory."""
    if shares and (reduced := reduce_shared(obj)):
        return reduced
    numpy = sys.modules.get("numpy")
    if _is_shared_tensor(obj):
        _warn("a tensor in shared memory")
    if not (numpy and isinstance(obj, numpy.ndarray) and obj.size):
        return None
    whole = obj
    while isinstance(whole.base, numpy.ndarray):
        whole = whole.base
    if not isinstance(getattr(whole.base, "obj", whole.base), mmap.mmap) or getattr(whole, "mode", "") == "c":
        return None
    path = str(getattr(whole, "filename", None) or "")
    if not (shares and os.path.isfile(path) and type(obj) in (numpy.ndarray, numpy.memmap)):
        if obj.flags.writeable:
            _warn("an array in mapped memory")
        return None
    start = obj.ctypes.data - whole.ctypes.data
    return _map_array, (
        (path, "r+" if obj.flags.writeable else "r", whole.offset, whole.nbytes),
        type(obj),
        obj.shape,
        obj.dtype,
        start,
        obj.strides,
    )


def reduce_shared(obj: Any) -> tuple[Any, ...] | None:
    """For what was made to be shared between processes. Keep it for as long as the pickle may be loaded."""
    if _is_shared_tensor(obj):
        from supervisor._wire.by_value.borrowed import reduce_shared_tensor

        return reduce_shared_tensor(obj)
    if _may_be_of_multiprocessing(type(obj)):
        from supervisor._wire.by_value.borrowed import reduce_of_multiprocessing

        return reduce_of_multiprocessing(obj)
    return None


def _is_shared_tensor(obj: Any) -> bool:
    torch = sys.modules.get("torch")
    is_dense = torch and isinstance(obj, torch.Tensor) and obj.is_cpu and obj.layout is torch.strided
    return bool(is_dense and not (obj.is_nested or obj.is_quantized) and obj.is_shared())


def _may_be_of_multiprocessing(kind: type) -> bool:
    """Its raw values and arrays are plain ctypes objects."""
    modules = (str(each.__module__) for each in kind.__mro__)
    return "multiprocessing" in sys.modules and any(
        each.startswith(("multiprocessing.", "_ctypes")) for each in modules
    )


def _warn(what: str) -> None:
    warn_once(
        f"{what} is sent as a copy, so what another process writes to it stays there; "
        "return the values, or pass a numpy.memmap of a file on this machine"
    )


def _map_array(place: tuple[str, Any, int, int], kind: Any, shape: Any, dtype: Any, start: int, strides: Any) -> Any:
    import numpy

    if (whole := _maps.get(place)) is None:
        whole = _maps[place] = numpy.memmap(place[0], "u1", place[1], place[2], place[3])
    array = numpy.ndarray.__new__(kind, shape, dtype, whole, start, strides)
    if kind is numpy.memmap:
        vars(array).update(vars(whole))  # which its `flush` needs
    return array
