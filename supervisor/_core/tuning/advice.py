"""What has limited a run, and what to change, in one line."""

from collections.abc import Sequence
from typing import NamedTuple

from supervisor._core.text import counted

LONG_RUN_SECONDS = 5.0

_BUSY = 0.7
_NEARLY_ALL = 0.85
_MUCH = 0.25
_IN_PARTS = "put {part} into the sink's name, so that each worker reads and writes by itself"


class StageRecord(NamedTuple):
    """Over a whole run."""

    name: str
    busy: float  # the share of its lanes' time
    workers: int  # at the end
    most: int | None = None  # of its range, if it has one
    is_sink: bool = False
    share_of_max_rate: float = 0.0  # while it was not waiting
    waited: float = 0.0  # the share of the time in which it was held, or a retry was pausing


def advise(
    stages: Sequence[StageRecord], cpus_in_use: float, own_cpu: float, cpus: int, may_run_in_parts: bool = False
) -> str:
    for paced in (each for each in stages if each.share_of_max_rate >= _NEARLY_ALL and each.waited < _MUCH):
        return f"the limit was the max_rate of {_title(paced)}: raise it"
    if own_cpu >= _NEARLY_ALL:
        change = _IN_PARTS if may_run_in_parts else "make the items larger and fewer, or join stages"
        return f"the limit was the supervisor, which has one core: {change}"
    top = max(stages, key=lambda each: each.busy)
    facts = f"{_title(top)} was busy {min(top.busy, 1):.0%} of the time"
    if cpus_in_use >= _NEARLY_ALL * cpus:
        is_plumbing = may_run_in_parts and (top.is_sink or top.busy < _NEARLY_ALL)
        change = _IN_PARTS if is_plumbing else "make its calls cheaper, or add CPUs"
        return f"the limit was the {counted(cpus, 'CPU')}, and {facts}: {change}"
    if top.busy < _BUSY and (waiting := max(stages, key=lambda each: each.waited)).waited >= _MUCH:
        facts = f"it waited to try again for {min(waiting.waited, 1):.0%} of the time"
        return f"the limit was what {_title(waiting)} calls, as {facts}: set its max_rate, or get a higher limit"
    for paced in (each for each in stages if top.busy < _BUSY and each.share_of_max_rate >= _BUSY):
        return f"the limit was the max_rate of {_title(paced)}: raise it"
    if top.busy < _BUSY:
        change = _IN_PARTS if may_run_in_parts else "if work was waiting, move its slow part to a stage"
        return f"the limit was the source, as even {facts}: {change}"
    if top.is_sink:
        change = _IN_PARTS if may_run_in_parts else "write in larger batches, or to a faster place"
    elif top.most is None:
        change = f"raise its workers from {top.workers}, or let it choose with workers = [1, {8 * top.workers}]"
    elif top.workers == top.most:
        change = f"raise the top of its workers from {top.most}"
    else:
        change = f"more than {counted(top.workers, 'worker')} did not help or fit, so speed up what its calls wait for"
    return f"the limit was {_title(top)}, busy {min(top.busy, 1):.0%} of the time: {change}"


def _title(stage: StageRecord) -> str:
    return "the sink" if stage.is_sink else f"stage {stage.name}"
