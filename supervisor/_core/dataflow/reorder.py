"""Passing a stage's results on, in order if that is wanted."""

from collections import deque

from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.dataflow.feeds.backlog import Backlog
from supervisor._core.limits import MIB

# How far a stage may run ahead of an item that is stuck.
_MAX_HELD_WEIGHT = 64 * MIB
_MAX_BUNDLES_PER_LANE = 256


class Reorderer:
    """Knows every bundle of a stage whose results have not all been passed on."""

    def __init__(self, downstream: Backlog, *, ordered: bool, lanes: int) -> None:
        self.downstream = downstream
        self._ordered = ordered
        self._lanes = lanes
        self._held_weight = 0
        self._held_chunks = 0
        self.bundles: deque[Bundle] = deque()

    def set_lanes(self, lanes: int) -> None:
        self._lanes = lanes

    @property
    def has_room(self) -> bool:
        """Whether a new bundle may start."""
        return not self.downstream.full and self.has_window

    @property
    def has_window(self) -> bool:
        return len(self.bundles) < _MAX_BUNDLES_PER_LANE * self._lanes and not self._holds_too_much

    def has_room_for(self, bundle: Bundle) -> bool:
        """Whether a bundle under way may send more. The first never waits for those behind it."""
        return not self.downstream.full and (bundle is self.bundles[0] or not self._holds_too_much)

    @property
    def _holds_too_much(self) -> bool:
        return self._held_weight >= _MAX_HELD_WEIGHT and self._held_chunks >= 2 * self._lanes

    def split(self, bundle: Bundle, calls: int) -> Bundle:
        return self.add_behind(bundle, bundle.split(calls))

    def add_behind(self, bundle: Bundle, rest: Bundle) -> Bundle:
        self.bundles.insert(self.bundles.index(bundle) + 1, rest)
        return rest

    def add(self, bundle: Bundle, results: Chunk, now: float) -> None:
        if not self._ordered or bundle is self.bundles[0]:
            self.downstream.add(results, now)
        else:
            bundle.results.append(results)
            self._held_weight += results.weight
            self._held_chunks += 1

    def finish(self, bundle: Bundle, now: float) -> None:
        bundle.finished = True
        bundle.items = []
        if not self._ordered:
            self.bundles.remove(bundle)
            return
        while self.bundles and self.bundles[0].finished:
            self.bundles.popleft()
            if self.bundles:
                for results in self._let_go(self.bundles[0]):
                    self.downstream.add(results, now)

    def drop(self, bundle: Bundle) -> None:
        """Only where order does not matter."""
        bundle.dropped = True
        self.bundles.remove(bundle)

    def drop_after(self, last: Bundle | None) -> None:
        """Forget every bundle after `last`, or all of them."""
        while self.bundles and self.bundles[-1] is not last:
            bundle = self.bundles.pop()
            bundle.dropped = True
            self._let_go(bundle)

    def _let_go(self, bundle: Bundle) -> list[Chunk]:
        results, bundle.results = bundle.results, []
        self._held_weight -= sum(chunk.weight for chunk in results)
        self._held_chunks -= len(results)
        return results
