"""The items that wait between one stage and the next."""

from collections import deque

from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.dataflow.feeds.feed import Feed, Supply
from supervisor._core.dataflow.policy import Policy
from supervisor._core.dataflow.sizing import BUNDLE_WEIGHT
from supervisor._core.limits import MIB

_MAX_WEIGHT = 32 * MIB


class Backlog(Feed):
    def __init__(self, least: int = 1) -> None:
        self.chunks: deque[Chunk] = deque()
        self.weight = 0
        self._least = least  # the taker can do nothing with fewer
        self.wanted = least
        self.is_dry = False  # nothing more will come until these are through
        self.is_blocked = False  # it takes no more, whatever it has

    @property
    def full(self) -> bool:
        has_enough = self.count >= self._least and (self.count >= self.wanted or self.weight >= _MAX_WEIGHT)
        return has_enough or self.is_blocked

    @property
    def oldest_arrival(self) -> float:
        return self.chunks[0].arrived

    @property
    def first_origin(self) -> int | None:
        return self.chunks[0].origins[0] if self.chunks else None

    def add(self, chunk: Chunk, now: float) -> None:
        chunk.arrived = now
        self.chunks.append(chunk)
        self.count += chunk.count
        self.weight += chunk.weight

    def gives_short_batch(self, policy: Policy) -> bool:
        """After a cut, a serial loop would not have made that call. But what came before has to be written."""
        is_made_anyway = policy.is_sink or policy.counts_singly or policy.stage.batch_wait is not None
        return self.is_dry or self.supply is Supply.ENDED or (self.supply is Supply.CUT and is_made_anyway)

    def take_bundle(self, most: int, now: float) -> list[Chunk]:
        return self.take(most, BUNDLE_WEIGHT)

    def take(self, most: int, weight: float = float("inf")) -> list[Chunk]:
        """Up to `most` items. Once they have `weight`, stop at the next multiple of `least`."""
        taken = []
        count = 0
        while self.chunks and count < most:
            chunk = self.chunks.popleft()
            if count + chunk.count > most:
                chunk, rest = chunk.split(most - count)
                self.chunks.appendleft(rest)
            taken.append(chunk)
            count += chunk.count
            self.weight -= chunk.weight
            weight -= chunk.weight
            if weight <= 0:
                most = min(most, count + -count % self._least)
        self.count -= count
        return taken

    def put_back(self, chunks: list[Chunk]) -> None:
        self.chunks.extendleft(reversed(chunks))
        self.count += sum(chunk.count for chunk in chunks)
        self.weight += sum(chunk.weight for chunk in chunks)

    def clear(self) -> None:
        self.chunks.clear()
        self.count = self.weight = 0
