"""Which of a run's counts and drops belong to the items before a position."""

from bisect import bisect_left
from typing import NamedTuple

from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.chunk import Origins, source_index
from supervisor._core.drop import COUNTED
from supervisor._core.report import Totals
from supervisor._runtime.workers.counting import Marked


class _Pending(NamedTuple):
    origins: Origins  # of the calls
    marked: Marked

    def count_before(self, position: float) -> int:
        return bisect_left(self.marked.calls, position, key=lambda call: source_index(self.origins[call]))


class CommittedTotals:
    def __init__(self, totals: Totals) -> None:
        self.totals = totals
        self._pending: list[_Pending] = []
        self._lists: list[range] = []  # the positions that lie within a list which has been counted as a whole

    def note(self, bundle: Bundle, marked: Marked, *, is_one_list: bool) -> None:
        self._pending.append(_Pending(bundle.origins, marked))
        if is_one_list and any(marked.names[number][0] == COUNTED for number in set(marked.numbers)):
            self._lists.append(range(bundle.item_index + 1, source_index(bundle.origins[-1]) + 1))

    def may_commit_at(self, position: int) -> bool:
        return not any(position in each for each in self._lists)

    def advance(self, position: float) -> None:
        pending, self._pending = self._pending, []
        for each in pending:
            each.marked.add_to(self.totals, count := each.count_before(position))
            if count < len(each.marked.calls):
                names, *columns = each.marked
                self._pending.append(_Pending(each.origins, Marked(names, *(column[count:] for column in columns))))
        self._lists = [each for each in self._lists if each.stop > position]
