"""Calls that need a worker again, and in which parts a list that has failed runs to find its guilty items."""

import heapq
from bisect import insort

from supervisor._core.dataflow.bundle import Bundle, Halves
from supervisor._core.dataflow.reorder import Reorderer

# Among very many suspects, one more crash costs less than trying them all one by one.
_SUSPECTS_TOGETHER = 64


class Reruns:
    def __init__(self, order: Reorderer) -> None:
        self.bundles: list[Bundle] = []  # a heap
        self.pinned: list[Bundle] = []  # in order. They wait for their own workers, and hold up no other
        self._order = order

    def add(self, bundle: Bundle) -> None:
        heapq.heappush(self.bundles, bundle) if bundle.pin is None else insort(self.pinned, bundle)

    def add_rest(self, bundle: Bundle, calls: int) -> None:
        """All of the bundle after so many calls."""
        self.add(self._order.split(bundle, calls))

    def add_alone(self, call: Bundle) -> None:
        """Run a suspect again at no charge, with nothing beside it."""
        call.alone = 1 if call.alone or call.calls <= _SUSPECTS_TOGETHER else _SUSPECTS_TOGETHER
        self.add(call)

    def take(self, calls: int) -> Bundle:
        """The first bundle, cut to at most so many calls."""
        bundle = heapq.heappop(self.bundles)
        if (size := min(calls, bundle.alone or calls)) < bundle.calls:
            self.add_rest(bundle, size)
        return bundle

    def forget_dropped(self) -> None:
        self.bundles = sorted(bundle for bundle in self.bundles if not bundle.dropped)
        self.pinned = [bundle for bundle in self.pinned if not bundle.dropped]

    def try_apart(self, call: Bundle, *, has_raised: bool) -> bool:
        """Whether a failed call was a list, whose items now run again in parts and at no charge."""
        halves, call.halves = call.halves, None
        waits = call.calls > 1 and has_raised and halves is not None
        if halves is not None:
            self._divide(halves.note_failed(call.calls, call if waits else None), halves)
        if call.calls == 1 or waits:
            return waits
        self._halve(call) if has_raised else self._run_singly(call)
        return True

    def halve_rows(self, call: Bundle, retries: int) -> None:
        """Of a sink's batch. Only a row that is alone gets retries again."""
        rows = call.item_count // 2
        rest = self._order.add_behind(call, call.split_list(rows))
        rest.position = call.position + rows / call.batch  # still before the next call
        for half in (call, rest):
            half.attempt = 0 if half.item_count == 1 else retries
            self.add(half)

    def single_out(self, call: Bundle, place: int) -> Bundle:
        """The item at that place of a call's list, as a call. Those around it run again."""
        if place:
            self.add(call)
            call = self._order.add_behind(call, call.split_list(place))
        if call.item_count > 1:
            self.add(self._order.add_behind(call, call.split_list(1)))
        return call

    def note_done(self, bundle: Bundle, calls: int) -> None:
        if bundle.halves is not None:
            self._divide(bundle.halves.note_done(calls), bundle.halves)

    def note_given_up(self, call: Bundle) -> None:
        if call.halves is not None:
            self._divide(call.halves.note_failed(call.calls, None), call.halves)

    def _divide(self, calls: list[Bundle], halves: Halves) -> None:
        for call in (each for each in calls if not each.dropped):
            self._halve(call) if halves.only_one_has_failed else self._run_singly(call)

    def _halve(self, call: Bundle) -> None:
        call.halves = Halves(call.calls)
        self.add_rest(call, call.calls // 2)
        self.add(call)

    def _run_singly(self, call: Bundle) -> None:
        while call.calls > 1:
            self.add_rest(call, call.calls - 1)
        self.add(call)
