"""What goes into one write of a file sink, and where its shards end."""

from array import array

from supervisor._core.dataflow.batches import Batches
from supervisor._core.dataflow.chunk import END, Chunk, source_index, split_chunks
from supervisor._core.dataflow.feeds.backlog import Backlog
from supervisor._core.dataflow.feeds.feed import Supply
from supervisor._core.dataflow.policy import Policy
from supervisor._core.dataflow.sizing import BUNDLE_WEIGHT
from supervisor._core.dataflow.writes import End


class Gathering(Backlog):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._policy = policy
        self._shards = policy.shards
        self._batches = Batches()
        self._rows = policy.shards.rows_before if policy.shards else 0  # in the open shard
        self._opened_at = 0.0
        self._last_origin = 0
        self._is_end_owed = policy.hears_the_end
        self.shuts_between_shards = False  # then it takes any number of rows, so that the stages can run empty

    @property
    def is_shut(self) -> bool:
        return self.shuts_between_shards and self.supply is Supply.OPEN and not (self._rows or self._is_end_next)

    @property
    def full(self) -> bool:
        return super().full and not self.is_shut

    @property
    def deadline(self) -> float | None:
        wait = self._shards.wait if self._shards and self._rows else None
        return None if wait is None else self._opened_at + wait

    @property
    def may_end(self) -> bool:
        return not self.count and (self._shards is not None or self._is_end_owed)

    def begin(self, batches: Batches, now: float) -> None:
        self._batches, self._opened_at = batches, now

    def gives_short_batch(self, policy: Policy) -> bool:
        """With `batch_wait`, a compressor gets enough to do its work."""
        has_enough = policy.stage.batch_wait is None or self.weight >= BUNDLE_WEIGHT
        return has_enough or self._is_end_next or super().gives_short_batch(policy)

    def end_what_is_due(self, now: float, *, is_at_cut: bool) -> None:
        """If it `may_end` something."""
        if self._is_shard_due(now, is_ending=self.supply is not Supply.OPEN, is_dry=self.is_dry):
            if is_at_cut:
                self._end(End.SHARD, now)
        elif self._is_end_owed and self.supply is Supply.ENDED:
            self._is_end_owed = False
            self._end(End.OUTPUT, now)

    def take_bundle(self, most: int, now: float) -> list[Chunk]:
        if self._is_end_next:
            return self.take(1)
        is_due, batches = self._is_shard_due(now), self._batches
        rows = self.take(
            most if is_due or not self._shards else min(most, self._shards.rows - self._rows), BUNDLE_WEIGHT
        )
        length = (batches.first_cut(rows) if self._policy.ordered else 0) if is_due else batches.length_for(rows)
        if length is not None:
            rows, rest = split_chunks(rows, length)
            self.put_back(rest)
        if not rows:
            self._end(End.SHARD, now)
            return self.take(1)
        self._opened_at = self._opened_at if self._rows else now
        self._rows, self._last_origin = self._rows + sum(chunk.count for chunk in rows), rows[-1].origins[-1]
        return rows

    def _is_shard_due(self, now: float, *, is_ending: bool = False, is_dry: bool = False) -> bool:
        """If so, it ends at the next item's boundary."""
        if self._shards is None or not self._rows:
            return False
        is_late = (deadline := self.deadline) is not None and now >= deadline
        return is_ending or is_late or self._rows >= self._shards.rows or (is_dry and self._shards.commits_only_whole)

    def _end(self, what: End, now: float) -> None:
        end = Chunk(END, memoryview(array("q", [what])), memoryview(b""))
        end.origins, end.arrived = memoryview(array("q", [~source_index(self._last_origin)])), now
        self.put_back([end])
        self._rows = 0

    @property
    def _is_end_next(self) -> bool:
        return bool(self.chunks) and self.chunks[0].kind == END
