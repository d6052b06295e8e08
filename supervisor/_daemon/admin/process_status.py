"""What each process of a run is doing, and how fast."""

import time
from collections.abc import Callable
from typing import Any

from supervisor._core.failure.wording import gist
from supervisor._core.lifecycle import State
from supervisor._core.tuning.samples import Window
from supervisor._runtime.group.group import Member
from supervisor._runtime.tasks.entry import Entry
from supervisor._runtime.tasks.task import Task
from supervisor._runtime.tasks.task_set import TaskSet


class ProcessStatus:
    def __init__(self, task_set: TaskSet) -> None:
        self._task_set = task_set
        self._group = task_set.group
        self._window = Window(time.monotonic(), dict[int, int | None]())

    def sample(self) -> tuple[float, dict[int, int | None]]:
        """Rates are over the last few seconds if this is called while work goes on."""
        return self._window.add(time.monotonic(), {each.serial: each.status()[2] for each in self._group.children})

    def read(self, held_by: Callable[[Member], dict[str, Any]] = lambda _: {}) -> list[dict[str, Any]]:
        seconds, earlier = self.sample()
        entries = {task.serial: (entry, task) for entry in self._task_set.entries for task in entry.tasks}
        waiting = [task for entry, task in entries.values() if entry.is_between_starts]
        return [
            {
                "name": child.spec.name,
                "stage": child.spec.stage,
                "pid": child.record.pid,
                "state": state,
                "item_index": item,
                "rate": None if calls is None else (calls - (earlier.get(child.serial) or 0)) / seconds,
                "memory": 0 if child.ended.is_set() else child.memory,
                "item": None,
                "busy_seconds": None,
                "stalled": False,
                **dict.fromkeys(["health", "restarts", "last_failure", "last_failed_at"]),
                **(_upkeep_of(*entries[child.serial]) if child.serial in entries else held_by(child)),
            }
            for child in (*self._group.children, *waiting)
            if not child.spec.errand
            for state, item, calls in [child.status()]
        ]


def _upkeep_of(entry: Entry, task: Task) -> dict[str, Any]:
    is_healthy = False if entry.is_between_starts else task.is_healthy
    facts = {
        "health": entry.upkeep.health and {None: "unknown", True: "healthy", False: "unhealthy"}[is_healthy],
        "restarts": entry.restarts,
        "last_failure": entry.last_failure and gist(entry.last_failure),
        "last_failed_at": entry.last_failed_at,
    }
    if entry.is_between_starts:
        return facts | {"state": "restarting", "pid": None}
    return facts | {"state": "starting"} if task.state is State.RUNNING and not entry.is_ready else facts
