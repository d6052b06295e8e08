"""Memory that a process shares with a file or with others, so that writes to a copy of it would be lost."""

import mmap
import os
import sys
import weakref
from typing import Any

from supervisor._wire.by_value.warning import warn_once
from supervisor._wire.definitions import Call

_maps: "weakref.WeakValueDictionary[tuple[str, int, int, str], Any]" = weakref.WeakValueDictionary()
_places: "weakref.WeakKeyDictionary[mmap.mmap, tuple[str, int] | None]" = weakref.WeakKeyDictionary()


def reduce_mapped(obj: Any, *, shares: bool) -> tuple[Any, ...] | None:
    """None if it is to be copied. That is warned of, unless it is ordinary memory."""
    if shares and (reduced := reduce_shared(obj)):
        return reduced
    numpy = sys.modules.get("numpy")
    if _is_shared_tensor(obj):
        _warn("a tensor in shared memory")
    if not (numpy and isinstance(obj, numpy.ndarray) and obj.size):
        return None
    owner = _owner_of(obj)
    place = _place_of(owner) if isinstance(owner, mmap.mmap) else None
    if place is None and not _is_raw_array(owner):
        return None
    if not (shares and is_shared_array(obj) and type(obj) in (numpy.ndarray, numpy.memmap)):
        if obj.flags.writeable:
            _warn("an array in mapped memory")
        return None
    memory = owner if place is None else Call(_map_file, (*place, len(owner), "r+" if obj.flags.writeable else "r"))
    return _view, (memory, type(obj), obj.shape, obj.dtype, obj.ctypes.data - _address_of(owner), obj.strides)


def is_shared_array(array: Any) -> bool:
    """Whether another process can have the same memory: a file's, a `SharedMemory`'s or a `multiprocessing.Array`'s."""
    if isinstance(owner := _owner_of(array), mmap.mmap):
        return (place := _place_of(owner)) is not None and os.path.isfile(place[0])
    return _is_raw_array(owner)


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


def _owner_of(array: Any) -> Any:
    while isinstance(array, sys.modules["numpy"].ndarray | memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    return array


def _is_raw_array(owner: object) -> bool:
    return type(getattr(owner, "_wrapper", None)).__module__ == "multiprocessing.heap"


def _address_of(memory: Any) -> int:
    return int(sys.modules["numpy"].frombuffer(memory, "u1").ctypes.data)


def _place_of(mapping: mmap.mmap) -> tuple[str, int] | None:
    """Its file and its offset there, which only the kernel knows. None if it is private."""
    if mapping not in _places:
        address = _address_of(mapping)
        with open("/proc/self/maps", "rb") as listing:
            for span, rights, offset, _, _, *path in (line.rstrip(b"\n").split(maxsplit=5) for line in listing):
                first, end = (int(each, 16) for each in span.split(b"-"))
                if first <= address < end:
                    place = os.fsdecode(b"".join(path)), int(offset, 16) + address - first
                    _places[mapping] = place if rights.endswith(b"s") else None
    return _places[mapping]


def _map_file(place: tuple[str, int, int, Any]) -> Any:
    import numpy

    if (whole := _maps.get(place)) is None:
        whole = _maps[place] = numpy.memmap(place[0], "u1", place[3], place[1], place[2])
    return whole


def _view(memory: Any, kind: Any, shape: Any, dtype: Any, start: int, strides: Any) -> Any:
    import numpy

    array = numpy.ndarray.__new__(kind, shape, dtype, memory, start, strides)
    if kind is numpy.memmap:
        vars(array).update(vars(memory))  # which its `flush` needs
    return array
