"""Where a cgroup kills all its processes at once for want of memory, ending the largest child before that."""

from collections.abc import Callable, Iterable
from typing import Protocol

from supervisor._core.limits import MIB
from supervisor._core.text import describe_size
from supervisor._runtime.loop.machine import room_before_a_group_kill
from supervisor._runtime.loop.reactor import Reactor, Timer

_SHARE_KEPT_FREE, _LEAST_KEPT_FREE, _MOST_KEPT_FREE = 0.05, 16 * MIB, 512 * MIB
_FASTEST_GROWTH = 8192 * MIB  # a second, by which the next look comes in time
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.005, 1.0


class Child(Protocol):
    @property
    def memory(self) -> int: ...
    def end_for_memory(self, message: str) -> None: ...


class MemoryWatch:
    """It does nothing in any other cgroup, where the kernel kills one process and we live to name it."""

    def __init__(self, reactor: Reactor, children: Callable[[], Iterable[Child]]) -> None:
        self._children = children
        self._timer = Timer(reactor, self._look)
        if room_before_a_group_kill() is not None:
            self._timer.set(_SHORTEST_PAUSE)

    def close(self) -> None:
        self._timer.cancel()

    def _look(self) -> None:
        if (room := room_before_a_group_kill()) is None:
            return
        limit, free = room
        kept_free = min(max(_SHARE_KEPT_FREE * limit, _LEAST_KEPT_FREE), _MOST_KEPT_FREE)
        self._timer.set(min(max((free - kept_free) / _FASTEST_GROWTH, _SHORTEST_PAUSE), _LONGEST_PAUSE))
        if free < kept_free and (sizes := {child: child.memory for child in self._children()}):
            self._end_largest(sizes, limit, kept_free)

    def _end_largest(self, sizes: dict[Child, int], limit: int, kept_free: float) -> None:
        largest = max(sizes, key=sizes.__getitem__)
        if sizes[largest] >= kept_free:  # or its end would hardly help
            largest.end_for_memory(
                f"was killed: out of memory, at {describe_size(sizes[largest])}. At its limit of "
                f"{describe_size(limit)}, the kernel would have killed the whole container"
            )
