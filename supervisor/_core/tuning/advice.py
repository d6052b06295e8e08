"""What has limited a run, and what to change, in one line."""

from collections.abc import Sequence
from typing import NamedTuple

from supervisor._core.text import counted

LONG_RUN_SECONDS = 5.0

_BUSY = 0.7
_NEARLY_ALL = 0.85
_MUCH = 0.25


class StageRecord(NamedTuple):
    """Over a whole run."""

    name: str
    busy: float  # the share of its lanes' time
    workers: int  # at the end
    most: int | None = None  # of its range, if it has one
    is_sink: bool = False
    share_of_max_rate: float = 0.0  # while it was not waiting
    waited: float = 0.0  # the share of the time in which it was held, or a retry was pausing


def advise(stages: Sequence[StageRecord], cpus_in_use: float, own_cpu: float, cpus: int) -> str:
    for paced in (each for each in stages if each.share_of_max_rate >= _NEARLY_ALL and each.waited < _MUCH):
        return f"the limit was the max_rate of {_title(paced)}: raise it"
    if own_cpu >= _NEARLY_ALL:
        return "the limit was the supervisor, which has one core: make the items larger and fewer, or join stages"
    top = max(stages, key=lambda each: each.busy)
    facts = f"{_title(top)} was busy {min(top.busy, 1):.0%} of the time"
    if cpus_in_use >= _NEARLY_ALL * cpus:
        return f"the limit was the {counted(cpus, 'CPU')}, and {facts}: make its calls cheaper, or add CPUs"
    if top.busy < _BUSY and (waiting := max(stages, key=lambda each: each.waited)).waited >= _MUCH:
        facts = f"it waited to try again for {min(waiting.waited, 1):.0%} of the time"
        return f"the limit was what {_title(waiting)} calls, as {facts}: set its max_rate, or get a higher limit"
    for paced in (each for each in stages if top.busy < _BUSY and each.share_of_max_rate >= _BUSY):
        return f"the limit was the max_rate of {_title(paced)}: raise it"
    if top.busy < _BUSY:
        return f"the limit was the source, as even {facts}: if work was waiting, move its slow part to a stage"
    if top.is_sink:
        change = "write in larger batches, or to a faster place"
    elif top.most is None:
        change = f"raise its workers from {top.workers}, or let it choose with workers = [1, {8 * top.workers}]"
    elif top.workers == top.most:
        change = f"raise the top of its workers from {top.most}"
    else:
        change = f"more than {counted(top.workers, 'worker')} did not help or fit, so speed up what its calls wait for"
    return f"the limit was {_title(top)}, busy {min(top.busy, 1):.0%} of the time: {change}"


def _title(stage: StageRecord) -> str:
    return "the sink" if stage.is_sink else f"stage {stage.name}"
