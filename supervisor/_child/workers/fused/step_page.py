"""Memory in which a worker of several stages shows where it is, so that the supervisor knows even once it is dead.

Its *steps* are its stages, numbered from 0, and for a part then its sink. Only the worker writes.
"""

import marshal
import mmap
import os
from collections.abc import Callable, Sequence
from typing import Any

from supervisor._core.limits import KIB, MIB
from supervisor._wire import linux, pickling, shipping

# Its step, the number of its first line or row, how many calls of that line came before, and its items.
# It is the same whenever the part runs.
CallId = tuple[int, int, int, int]

STEP = 0
NUMBER = 1  # of the line or row that the call's item comes from, within the part
EARLIER = 2  # calls that the step has had for that line
ITEMS = 3  # of the call
ATTEMPT = 4
KEPT_SIZE = 5  # of the pickle of its argument. 0 if that is not there
COUNTS = 6  # for each step, the items that it has done in this part and the results that it has dropped

# In place of a step.
IDLE, READING, WAITING = -1, -2, -3

_WORD = 8
_PART_SPACE = 16 * KIB
_KEPT_SPACE = 256 * MIB  # of which only what is written to costs memory


class StepPage:
    def __init__(self, memory: "mmap.mmap | bytearray", start: int, part_space: int) -> None:
        self._memory, self._start, self._part_end = memory, start, start + part_space
        self.words = memoryview(memory)[:start].cast("q")
        self._kept = memoryview(memory)[self._part_end :]

    @classmethod
    def of_file(cls, fd: int, steps: int) -> "StepPage":
        return cls(linux.map_memory(fd, 0, _size_for(steps)), _words_size(steps), _PART_SPACE)

    @classmethod
    def of_copy(cls, copy: Sequence[bytes]) -> "StepPage":
        return cls(bytearray().join(copy), len(copy[0]), len(copy[1]))

    @classmethod
    def blank(cls, steps: int) -> "StepPage":
        (page := cls.of_copy([bytes(_words_size(steps)), b""])).end()
        return page

    def copy(self, *, with_item: bool) -> tuple[bytes, bytes, bytes]:
        """For another machine."""
        return self.words.tobytes(), marshal.dumps(self.part), self.kept if with_item else b""

    def of_one_moment(self) -> "StepPage":
        """A copy of a living worker's. It has the item only if that is small, and stayed while it was read."""
        words = self.words.tobytes()
        size = memoryview(words).cast("q")[KEPT_SIZE]
        kept = bytes(self._kept[:size]) if size <= MIB else b""
        has_stayed = bytes(self._kept[: len(kept)]) == kept and self.words.tobytes() == words
        return self.of_copy((words, marshal.dumps(self.part), kept if has_stayed else b""))

    @property
    def counts(self) -> list[int]:
        return self.words[COUNTS:].tolist()

    @property
    def call(self) -> CallId:
        return self.words[STEP], self.words[NUMBER], self.words[EARLIER], self.words[ITEMS]

    @property
    def part(self) -> tuple[str, str, str, int] | None:
        """Its name, its file, what that is numbered in, and the offset from which lines are counted."""
        try:
            return marshal.loads(self._memory[self._start : self._part_end])  # type: ignore[no-any-return]
        except (ValueError, EOFError, TypeError):  # it has had none, or is just beginning one
            return None

    @property
    def kept(self) -> bytes:
        return bytes(self._kept[: self.words[KEPT_SIZE]])

    def begin(self, name: str, path: str, unit: str, offset: int) -> None:
        data = marshal.dumps((name, path, unit, offset))
        self._memory[self._start : self._start + len(data)] = data

    def end(self) -> None:
        self._memory[: self._start] = bytes(self._start)
        self.words[STEP] = IDLE

    def keep(self, pickled: bytes) -> None:
        self.words[KEPT_SIZE] = 0  # it may be read, or the worker killed, half way
        if (size := len(pickled)) <= _KEPT_SPACE:
            self._kept[:size] = pickled
            self.words[KEPT_SIZE] = size

    def keeper_of_values(self) -> Callable[[object, int], None]:
        """Gives what shows a step with its item. That is pickled in place, so a large one is copied only once."""
        memory: Any = self._memory
        words, start, pickler = self.words, self._part_end, shipping.Pickler(memory, pickling.PROTOCOL)

        def keep(item: object, step: int) -> None:
            words[KEPT_SIZE] = 0
            memory.seek(start)
            try:
                pickler.dump(item)
                words[KEPT_SIZE] = memory.tell() - start
            except Exception:  # it need have no pickle, since it never leaves the process
                pass
            pickler.memo = {}
            words[STEP] = step

        return keep


def create_step_file(steps: int) -> int:
    fd = linux.memfd_create("supervisor steps")
    try:
        os.ftruncate(fd, _size_for(steps))
        os.pwrite(fd, IDLE.to_bytes(_WORD, "little", signed=True), 0)
    except BaseException:
        os.close(fd)
        raise
    return fd


def _size_for(steps: int) -> int:
    return _words_size(steps) + _PART_SPACE + _KEPT_SPACE


def _words_size(steps: int) -> int:
    return _WORD * (COUNTS + 2 * steps)
