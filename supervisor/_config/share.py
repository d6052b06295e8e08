"""`--share`: which of a job's shares this run is, as it is given or as a scheduler's variables say."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

MOST_SHARES = 100_000


class Share(NamedTuple):
    number: int | None  # from 1. None if it has to take the first that no other task of its `array` has
    total: int
    array: str | None = None  # the scheduler's name for this attempt at the job
    task: int | None = None  # its id in that

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

    @property
    def name(self) -> str:
        """For files."""
        return f"{self.number}-of-{self.total}"

    @property
    def slurm_id(self) -> str | None:
        """As `squeue` shows it."""
        return None if self.array is None else f"{self.array}_{self.task}"


def share_of_run(spelled: str, *, is_fresh: bool, is_partial: bool) -> Share:
    """Raises ValueError."""
    if is_fresh:
        raise ValueError("--fresh would undo what the other shares have done; remove the output's folder instead")
    if is_partial:
        raise ValueError("--share does not go with --only-skipped; give one share's --state-dir in its place")
    try:
        return share_of(spelled, os.environ)
    except ValueError as error:
        raise ValueError(f"--share: {error}") from None


def advice_for_array(share: Share | None) -> str:
    """For a run that has met another, which may be a task of its own array."""
    is_lone_task = share is None and "SLURM_ARRAY_TASK_ID" in os.environ
    return ". To spread a job over this Slurm array, give --share auto" * is_lone_task


def share_of(spelled: str, variables: Mapping[str, str]) -> Share:
    """Raises ValueError. Schedulers count from 0 or from 1, and either covers the job: 0/16 is 16/16."""
    if (found := re.fullmatch(r"(\d+)/(\d+)|auto(?:/(\d+))?", spelled.strip(), re.ASCII)) is None:
        raise ValueError(f"it must be such as 3/16, or auto, not {spelled!r}")
    if found[1] is None:
        share = _from_scheduler(variables, int(found[3]) if found[3] else None)
    else:
        share = Share(int(found[1]), int(found[2]))
    if not 1 <= share.total <= MOST_SHARES:
        raise ValueError(f"a job has from 1 to {MOST_SHARES:,} shares, not {share.total:,}")
    if (share.number or 0) > share.total:
        raise ValueError(f"there is no share {share.number} of {share.total}")
    return share._replace(number=share.total) if share.number == 0 else share


def _from_scheduler(variables: Mapping[str, str], total: int | None) -> Share:
    def number(name: str, default: int | None = None) -> int:
        if not (text := variables.get(name, str(default))).isdecimal():
            raise ValueError(f"auto needs {name} to be a number, and it is {variables.get(name)!r}")
        return int(text)

    if "SLURM_ARRAY_TASK_ID" in variables:
        task, array = number("SLURM_ARRAY_TASK_ID"), variables.get("SLURM_ARRAY_JOB_ID")
        if total is not None:
            return Share(task % max(total, 1), total, array, task)
        count, first, last = (number(f"SLURM_ARRAY_TASK_{each}") for each in ("COUNT", "MIN", "MAX"))
        if last - first + 1 == count:  # as auto/N has it, so that a task can be run again with that
            return Share(task % max(count, 1), count, array, task)
        # Slurm does not list the ids of an array such as 1,4,9, and calls its step 1.
        step = (last - first) or 1 if count <= 2 else number("SLURM_ARRAY_TASK_STEP", 1) or 1
        is_even = first + (count - 1) * step == last
        return Share((task - first) // step + 1 if is_even else None, count, array, task)
    if "JOB_COMPLETION_INDEX" in variables:
        if total is None and "JOB_COMPLETIONS" not in variables:
            raise ValueError(
                "Kubernetes does not tell a pod how many completions its Job has: write auto/16, or set JOB_COMPLETIONS"
            )
        return Share(number("JOB_COMPLETION_INDEX") + 1, number("JOB_COMPLETIONS") if total is None else total)
    raise ValueError(
        "auto needs a Slurm array (sbatch --array) or an indexed Kubernetes Job; elsewhere, write such as 3/16"
    )
