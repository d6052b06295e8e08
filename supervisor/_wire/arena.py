"""Shared memory for large items.

A pipeline has one nameless, sparse file. Each process writes to a region of its own, and others read the item
where it lies. Only offsets pass through the supervisor.
"""

import ctypes
import mmap
import os
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

from supervisor._core.dataflow.chunk import Slot
from supervisor._core.limits import MIB
from supervisor._wire import linux

REGION_SIZE = 1 << 40  # the first region stays empty, so no slot's offset is 0

_WINDOW = 64 * MIB
_MAX_WARM_BYTES = 128 * MIB
_MIN_WARM_SLOTS = 4
_ALIGNMENT = 64
_MADV_POPULATE_WRITE = 23

_views: WeakValueDictionary[int, Any] = WeakValueDictionary()
_forking = threading.local()


class Arena:
    """One process's access to the file, mapped in large windows as they are needed."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._windows: dict[tuple[int, int], mmap.mmap] = {}

    def window_for(self, offset: int, size: int) -> tuple[mmap.mmap, int]:
        """A mapping that holds these bytes, and where in it they start."""
        start = offset - offset % _WINDOW
        key = (start, max(_WINDOW, offset + size - start))
        if key not in self._windows:
            self._windows[key] = linux.map_memory(self.fd, *key)
        return self._windows[key], offset - start

    def forget_region(self, base: int) -> None:
        """Let the region's windows be unmapped once the last view of them is gone."""
        for key in list(self._windows):
            if base <= key[0] < base + REGION_SIZE:
                self._windows.pop(key, None)

    def read(self, slot: Slot, *, copy: bool) -> list[memoryview]:
        """The parts stored in a slot. Unless they are copies, they keep it claimed for as long as they live."""
        view = None
        if not copy:
            with suppress(OSError):  # no address space left for another window
                # Whatever is built on a memoryview keeps the exporter alive, but not the memoryview.
                owner = (ctypes.c_ubyte * slot.size).from_buffer(*self.window_for(slot.offset, slot.size))
                owner.slot = slot  # type: ignore[attr-defined]
                _views[id(owner)] = owner
                view = memoryview(owner).cast("B")
        if view is None:
            view = self.copy_out(slot.offset, slot.size)
        (count,) = struct.unpack_from("q", view)
        sizes = struct.unpack_from(f"{count}q", view, 8)
        return [view[start : start + size] for start, size in zip(_layout(sizes), sizes, strict=False)]

    def copy_out(self, offset: int, size: int) -> memoryview:
        view, filled = memoryview(bytearray(size)), 0
        while filled < size:
            filled += os.preadv(self.fd, [view[filled:]], offset + filled) or size
        return view

    def copy_in(self, offset: int, data: memoryview) -> None:
        written = 0
        while written < len(data):
            written += os.pwrite(self.fd, data[written:], offset + written)


class Unwritten(bytearray):
    """Stands in a pickle for a buffer of `size` bytes, which `write` makes where it is to lie."""

    size: int
    write: Callable[[memoryview], object]
    is_refused = False  # as there is no room, so it has to be made after all


class Region:
    """Hands out one process's slots. Freed ones are reused while their pages are still warm."""

    def __init__(self, arena: Arena, base: int) -> None:
        self._arena = arena
        self._lock = threading.Lock()
        self._top = base
        self._end = base + REGION_SIZE
        self._used: dict[int, int] = {}  # offset to size
        self._warm: dict[int, int] = {}  # offset to size, the oldest first
        self._warm_bytes = 0
        self._cold: dict[int, list[int]] = {}  # size to offsets

    def store(self, parts: Sequence[bytes | memoryview | Unwritten]) -> tuple[int, int]:
        """Copy the parts into a slot and return its offset and size. OSError if there is no memory for it."""
        sizes = [part.size if type(part) is Unwritten else len(part) for part in parts]
        starts = _layout(sizes)
        size = _size_class(starts[-1])
        with self._lock:
            offset = self._reuse(size) or self._allocate(size)
            self._used[offset] = size
        window, base = self._arena.window_for(offset, size)
        struct.pack_into(f"{len(sizes) + 1}q", window, base, len(sizes), *sizes)
        for start, part in zip(starts, parts, strict=False):
            if type(part) is Unwritten:
                part.write(memoryview(window)[base + start : base + start + part.size])
            else:
                window[base + start : base + start + len(part)] = part
        return offset, size

    def free(self, offsets: Sequence[int]) -> None:
        with self._lock:
            for offset in offsets:
                self._free(offset)

    def _free(self, offset: int) -> None:
        self._warm[offset] = self._used.pop(offset)
        self._warm_bytes += self._warm[offset]
        while self._warm_bytes > _MAX_WARM_BYTES and len(self._warm) > _MIN_WARM_SLOTS:
            oldest = next(iter(self._warm))
            size = self._warm.pop(oldest)
            self._warm_bytes -= size
            linux.deallocate(self._arena.fd, oldest, size)
            self._cold.setdefault(size, []).append(oldest)

    def _reuse(self, size: int) -> int | None:
        for offset in reversed(self._warm):
            if self._warm[offset] == size:
                self._warm_bytes -= self._warm.pop(offset)
                return offset
        return None

    def _allocate(self, size: int) -> int:
        cold = self._cold.setdefault(size, [])
        if not cold:
            if self._top % _WINDOW + size > _WINDOW:
                self._top += -self._top % _WINDOW
            if self._top + size > self._end:
                raise OSError("the region is full")
            cold.append(self._top)
            self._top += size
        window, start = self._arena.window_for(cold[-1], size)
        linux.allocate(self._arena.fd, cold[-1], size)
        with suppress(OSError):  # before Linux 5.14, each page is faulted in by itself
            window.madvise(_MADV_POPULATE_WRITE, start, size)
        return cold.pop()


def _layout(sizes: Sequence[int]) -> list[int]:
    """Where each part starts, after a header of their sizes; and where the last one ends."""
    starts = []
    position = 8 * (len(sizes) + 1)
    for size in sizes:
        position += -position % _ALIGNMENT
        starts.append(position)
        position += size
    return [*starts, position]


def _size_class(size: int) -> int:
    """Round up by at most an eighth, so that items of similar sizes share slots."""
    step = max(1 << max(size.bit_length() - 4, 0), mmap.PAGESIZE)
    return size + -size % step


def _before_fork() -> None:
    """A fork inherits the views, so their slots stay claimed until it has closed a pipe by its exit or exec."""
    _forking.held = None
    if views := [each() for each in _views.valuerefs()]:
        _forking.held = (*os.pipe(), views)


def _hold_views_for_the_fork() -> None:
    def wait_for_its_end() -> None:
        os.read(ours, 1)
        os.close(ours)
        views.clear()

    if _forking.held is not None:
        (ours, theirs, views), _forking.held = _forking.held, None
        os.close(theirs)
        threading.Thread(target=wait_for_its_end, name="supervisor views", daemon=True).start()


os.register_at_fork(before=_before_fork, after_in_parent=_hold_views_for_the_fork)
