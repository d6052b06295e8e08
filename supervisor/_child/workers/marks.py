"""What a lane's calls count, and why they drop. Like results, these go through the page, so a crash loses none."""

import threading
from collections.abc import Sequence

from supervisor._child import forks
from supervisor._child.workers.link import Link
from supervisor._core.drop import DROPPED, Drop, reason_of
from supervisor._wire import protocol
from supervisor._wire.page import BUNDLE, CALLS_SENT, COUNT, ENDS_COUNT, FIRST, MARKS_COUNT, MARKS_SENT, LaneArea

_MOST_NAMES = 1000
_OTHERS = "others"


class Marks:
    """Each is three words: the call's place in its bundle, the number of a kind and a name, and an amount."""

    def __init__(self, lane: int, link: Link, area: LaneArea, shown_step: Sequence[int], *, generator: bool) -> None:
        self._shown_step = shown_step
        self._lane = lane
        self._link = link
        self._words, self._marks = area.words, area.marks
        self._numbers: dict[tuple[str, str, int], int] = {}
        self._done = (
            (CALLS_SENT, ENDS_COUNT) if generator else (FIRST, COUNT)
        )  # the words that add up to a call's place
        self._last_drop: Drop | None = None
        self._its_number = self._its_step = 0
        self._lock = threading.Lock()  # a call may count in threads of its own

    def begin(self) -> None:
        self._words[MARKS_COUNT] = self._words[MARKS_SENT] = 0

    def add(self, call: int, kind: str, name: str, amount: int) -> None:
        if forks.is_fork:
            return
        with self._lock:
            if (number := self._numbers.get((kind, name, self._shown_step[0]))) is None:
                number = self._introduce(kind, name)
            if (at := self._words[MARKS_COUNT]) == len(self._marks):
                self._send()
                at = 0
            marks = self._marks
            marks[at], marks[at + 1], marks[at + 2] = call, number, amount
            self._words[MARKS_COUNT] = at + 3

    def add_drop(self, drop: Drop) -> int:
        """For the journal. A filter may drop most rows, so a drop like the last takes a short way."""
        words, marks, (sent, unsent) = self._words, self._marks, self._done
        with self._lock:
            is_like_the_last = drop is self._last_drop and self._shown_step[0] == self._its_step
            if is_like_the_last and (at := words[MARKS_COUNT]) < len(marks):
                marks[at], marks[at + 1], marks[at + 2] = words[sent] + words[unsent], self._its_number, 1
                words[MARKS_COUNT] = at + 3
                return 0
        self.add(words[sent] + words[unsent], DROPPED, reason := reason_of(drop), 1)
        if (number := self._numbers.get((DROPPED, reason, self._shown_step[0]))) is not None:
            self._last_drop, self._its_number, self._its_step = drop, number, self._shown_step[0]
        return 0

    def send(self) -> None:
        if self._words[MARKS_COUNT]:
            with self._lock:
                self._send()

    def _introduce(self, kind: str, name: str) -> int:
        """A name that is made from the row must not fill the supervisor's memory."""
        new = kind, name if len(self._numbers) < _MOST_NAMES else _OTHERS, self._shown_step[0]
        if new not in self._numbers:
            self._numbers[new] = len(self._numbers)
            self._link.send((protocol.MARK_NAME, self._lane, kind, str.__str__(new[1]), new[2]))
        return self._numbers[new]

    def _send(self) -> None:
        words = self._words
        count = words[MARKS_COUNT]
        self._link.send((protocol.MARKS, self._lane, words[BUNDLE], words[MARKS_SENT], self._marks[:count].tobytes()))
        words[MARKS_COUNT] = 0
        words[MARKS_SENT] += count
