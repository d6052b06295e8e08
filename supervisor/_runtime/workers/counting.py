"""What a stage's calls have counted or dropped. A call's marks count once it has succeeded."""

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.report import Totals

Name = tuple[str, str, str]  # a key of the totals


class Marked(NamedTuple):
    """Marks of one bundle, in the order of its calls."""

    names: Sequence[Name]
    calls: Sequence[int]
    numbers: Sequence[int]  # among the names
    amounts: Sequence[int]

    def add_to(self, totals: Totals, end: int | None = None) -> None:
        numbers, amounts = self.numbers[:end], self.amounts[:end]
        if amounts.count(1) == len(amounts):  # as with drops, which may be most of the rows
            totals.update({self.names[number]: count for number, count in Counter(numbers).items()})
        else:
            for number, amount in zip(numbers, amounts, strict=True):
                totals[self.names[number]] += amount


OnMarks = Callable[[Bundle, Marked], None]


class LaneMarks:
    """Those that have come from one lane, for its present bundle."""

    def __init__(self) -> None:
        self.names: list[Name] = []
        self._bundle = self._received = 0
        self._words = array("q")

    def hear(self, bundle: int, first: int, data: bytes) -> None:
        """They are read from the page and sent as well, so some may be known."""
        if bundle != self._bundle:
            self._bundle, self._received, self._words = bundle, 0, array("q")
        if first <= self._received:
            new = array("q", data)[self._received - first :]
            self._words += new
            self._received += len(new)

    def take_before_failure(self, bundle_id: int, stages: Container[str]) -> Marked | None:
        """Those that these stages have made in the call that has then failed in a later one."""
        words, self._words = self._words if bundle_id == self._bundle else array("q"), array("q")
        marks = [(n, amount) for n, amount in zip(words[1::3], words[2::3], strict=True) if self.names[n][1] in stages]
        return Marked(self.names, [0] * len(marks), *zip(*marks, strict=True)) if marks else None

    def take(self, bundle: Bundle) -> Marked | None:
        """Those of its calls that are done."""
        if bundle.id != self._bundle or not (count := bisect_left(self._words[::3], bundle.done)):
            return None
        words, self._words = self._words[: 3 * count], self._words[3 * count :]
        return Marked(self.names, words[::3], words[1::3], words[2::3])
