"""A stage in its place: what its options come to there."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from supervisor._core.options import Stage

_SINGLE_CALLS_DEPTH = 16  # its bundles are single calls, so a worker needs more of them at hand


class Role(Enum):
    SOURCE = auto()
    STAGE = auto()
    CALL_SINK = auto()
    FILE_SINK = auto()  # `batch` is only the most that it takes
    REQUESTS = auto()  # each item fails alone, and goes to its own caller


class Shards(NamedTuple):
    """When a sink's file ends and another begins."""

    rows: int
    wait: float | None = None
    commits_only_whole: bool = False
    rows_before: int = 0  # that an earlier run has left in the open one


class Policy(NamedTuple):
    stage: "Stage"
    role: Role = Role.STAGE
    workers: int = 1  # that it has now
    ordered: bool = True
    round_robin: bool = False
    shards: Shards | None = None
    hears_the_end: bool = False  # of its output
    fused: Sequence["Policy"] = ()  # if its workers run several stages: that of each, its own first

    def of_step(self, step: int) -> "Policy":
        return self.fused[step] if self.fused else self

    @property
    def is_sink(self) -> bool:
        return self.role in (Role.CALL_SINK, Role.FILE_SINK)

    @property
    def least_workers(self) -> int | None:
        """If they come and go with the load."""
        return self.stage.workers[0] if isinstance(self.stage.workers, tuple) else None

    @property
    def lanes(self) -> int:
        return self.workers * self.stage.concurrency

    @property
    def depth(self) -> int | None:
        """The bundles that a worker holds, unless its backend decides. No request may wait behind another."""
        if self.role in (Role.SOURCE, Role.REQUESTS):
            return 1
        return _SINGLE_CALLS_DEPTH if self.round_robin or self.routes else None

    @property
    def routes(self) -> bool:
        """Whether an item's key decides which worker gets it."""
        return self.stage.key is not None and self.workers > 1

    @property
    def stretch(self) -> int:
        """Many workers get longer bundles and fewer looks, so that the supervisor has no more to do than for 32."""
        return min(max(self.workers // 32, 1), 32)

    @property
    def batch(self) -> int:
        return self.stage.batch or 1

    @property
    def counts_singly(self) -> bool:
        """Whether a bundle is one list, each of whose items counts as a call."""
        return self.stage.unbatch

    @property
    def items_per_call(self) -> int:
        return 1 if self.stage.unbatch else self.stage.batch or 1

    @property
    def max_skipped(self) -> float:
        return (
            math.inf if self.role is Role.REQUESTS else self.stage.max_skipped if self.stage.on_error == "skip" else 0
        )

    @property
    def survives_deaths(self) -> bool:
        return self.role is not Role.FILE_SINK and bool(self.stage.retries or self.max_skipped or self.stage.unbatch)

    @property
    def is_timed(self) -> bool:
        """Whether time alone may let a call start."""
        return bool(self.stage.batch_wait or self.has_pauses or self.stage.max_rate or self.shards)

    @property
    def has_pauses(self) -> bool:
        return any(each.stage.retry_backoff for each in self.fused or [self])
