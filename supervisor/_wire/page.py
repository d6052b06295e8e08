"""The status page: memory that one child shares with the supervisor.

A worker writes each result here as it finishes, before it sends them on together. So the supervisor can tell
which item a worker is in, and collect the results before it, when the worker is dead or stuck holding the GIL.
Every word has one writer, and nothing is locked.
"""

import mmap
import os

from supervisor._core.limits import KIB, MAX_BUNDLE_CALLS, MIB
from supervisor._wire import linux

# The page's words, written by the child.
BEATS = 0
RUNNING_LANE = 1  # of coroutines: 1 + the lane whose code is running
STEPS = 2  # of coroutines: how often a lane has been resumed
SAMPLE = 3  # of a loader's worker: 1 + the place in its batch of the sample that is being loaded

# A lane's words, written by the worker. The first five describe what it has not sent yet.
BUNDLE = 0
FIRST = 1  # results sent
COUNT = 2  # results in the table, which starts at 1
KIND = 3
CALLS_SENT = 4
ENDS_COUNT = 5  # calls that a generator has finished since
LANE_BEATS = 6
THREAD = 7
# Written by the supervisor, in a cache line of their own.
ATTENTION = 8  # changes when the lane should report after its next result
RECALLED = 9
ABANDONED = 10
# Written by the worker again: the words of its marks that it has sent, and that it has not.
MARKS_SENT = 16
MARKS_COUNT = 17

_WORD = 8
_LANE_WORDS = 24
_MARKS_WORDS = 3 * 256
_STACK_SPACE = MIB


class LaneArea:
    def __init__(self, fd: int | None, memory: memoryview, offset: int, capacity: int, payload_size: int) -> None:
        self._fd, self._payload_offset = fd, offset + _tables_size(capacity)
        words = memory[offset : self._payload_offset].cast("q")
        self.capacity = capacity
        self.words = words[:_LANE_WORDS]
        self.table = words[_LANE_WORDS : _LANE_WORDS + capacity + 1]
        self.ends = words[_LANE_WORDS + capacity + 1 : -_MARKS_WORDS]
        self.marks = words[-_MARKS_WORDS:]
        self.payload = memory[self._payload_offset : self._payload_offset + payload_size]

    def open_payload(self) -> mmap.mmap:
        """The payload as a file, for the worker to write to."""
        return linux.map_memory(self._fd, self._payload_offset, len(self.payload))

    @property
    def calls_done(self) -> int:
        """For a lane whose calls have one result each."""
        return self.words[FIRST] + self.words[COUNT]

    @property
    def generator_calls_done(self) -> int:
        return self.words[CALLS_SENT] + self.words[ENDS_COUNT]


class Page:
    """With no descriptor it is private memory, and each end sees only its own words."""

    def __init__(self, fd: int | None, lanes: int) -> None:
        self.shared = fd is not None
        self.stack_offset = _stack_offset(lanes)
        self._memory = linux.map_memory(fd, 0, self.stack_offset + _STACK_SPACE)
        memory = memoryview(self._memory)
        self.words = memory[: mmap.PAGESIZE].cast("q")
        capacity, payload_size = _lane_shape(lanes)
        lane_size = _tables_size(capacity) + payload_size
        offsets = range(mmap.PAGESIZE, self.stack_offset, lane_size)
        self.lanes = [LaneArea(fd, memory, offset, capacity, payload_size) for offset in offsets]

    def read_stacks(self) -> str:
        """What `faulthandler` has written."""
        end = self._memory.find(b"\0", self.stack_offset)
        return self._memory[self.stack_offset : end].decode(errors="backslashreplace")


def create_page_file(lanes: int) -> int:
    fd = linux.memfd_create("supervisor status")
    try:
        if linux.may_refuse_memory():
            linux.allocate(fd, 0, _stack_offset(lanes) + mmap.PAGESIZE)
        os.ftruncate(fd, _stack_offset(lanes) + _STACK_SPACE)
    except BaseException:
        os.close(fd)
        raise
    return fd


def _lane_shape(lanes: int) -> tuple[int, int]:
    return (MAX_BUNDLE_CALLS, 256 * KIB) if lanes == 1 else (1000, 64 * KIB)


def _tables_size(capacity: int) -> int:
    size = (_LANE_WORDS + 2 * capacity + 1 + _MARKS_WORDS) * _WORD
    return size + -size % mmap.PAGESIZE


def _stack_offset(lanes: int) -> int:
    capacity, payload_size = _lane_shape(lanes)
    return mmap.PAGESIZE + lanes * (_tables_size(capacity) + payload_size)
