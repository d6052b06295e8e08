"""What a stage's options mean to its ledger."""

from dataclasses import dataclass
from typing import NamedTuple


class Shards(NamedTuple):
    """When a sink's file ends and another begins."""

    rows: int
    wait: float | None = None
    commits_only_whole: bool = False
    rows_before: int = 0  # that an earlier run has left in the open one


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Policy:
    workers: int = 1
    concurrency: int = 1
    ordered: bool = True
    round_robin: bool = False
    batch: int = 1
    batch_wait: float | None = None
    takes_what_waits: bool = False  # `batch` is only the most, and bytes limit it too
    unbatch: bool = False  # a bundle is one list, and each of its items counts as a call
    retries: int = 0
    retry_backoff: float = 0
    max_rate: float | None = None
    max_skipped: float = 0
    single_calls: bool = False  # no bundle has more than one
    is_sink: bool = False  # no short batch is kept from it: what came before a failure has to be written
    passes_drops_on: bool = False  # a sink's receipts look like them, and a request needs its answer
    shards: Shards | None = None
    hears_the_end: bool = False  # of its output

    @property
    def lanes(self) -> int:
        return self.workers * self.concurrency

    @property
    def stretch(self) -> int:
        """Many workers get longer bundles and fewer looks, so that the supervisor has no more to do than for 32."""
        return min(max(self.workers // 32, 1), 32)

    @property
    def items_per_call(self) -> int:
        return 1 if self.unbatch else self.batch
