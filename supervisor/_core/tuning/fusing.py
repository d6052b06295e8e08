"""Which neighbouring stages run in one process."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from supervisor._core.options import Stage

# What follows when a call fails is each stage's own, as are its callable and its name.
_OF_THE_PROCESS = ("timeout", "outage_after", "recycle_after", "recycle_above", "env")


def may_share_workers(one: "Stage", other: "Stage") -> bool:
    """As far as their options go, and apart from the number."""
    return all(map(_takes_single_calls, (one, other))) and all(
        getattr(one, each) == getattr(other, each) for each in _OF_THE_PROCESS
    )


def group_sizes(stages: Sequence["Stage"], are_plain: Sequence[bool]) -> tuple[int, ...]:
    """How many stages each worker set runs. `are_plain` says which of them are plain functions."""
    sizes: list[int] = []
    for at, stage in enumerate(stages):
        before = stages[at - 1]
        if (
            at
            and are_plain[at - 1]
            and are_plain[at]
            and before.workers == stage.workers
            and may_share_workers(before, stage)
        ):
            sizes[-1] += 1
        else:
            sizes.append(1)
    return tuple(sizes)


def _takes_single_calls(stage: "Stage") -> bool:
    is_special = stage.batch or stage.max_rate or stage.preload or stage.concurrency > 1
    return (
        stage.fuse and not (is_special or isinstance(stage.workers, tuple)) and stage.key is None and stage.ray is None
    )
