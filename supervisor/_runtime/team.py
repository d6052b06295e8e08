"""The functions and commands of a group: waiting until one is ready, and until all are done."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from supervisor._core.lifecycle import State
from supervisor._runtime.group import Group
from supervisor._runtime.spec import Spec
from supervisor._runtime.task import Errand, Task

_FIRST_PROBE_PAUSE = 0.01
_LONGEST_PROBE_PAUSE = 0.5


class Team:
    def __init__(self, group: Group) -> None:
        self.group = group
        self._tasks: list[Task] = []

    def start(self, spec: Spec) -> Task:
        self._tasks = [task for task in self._tasks if not task.ended.is_set()]
        self._tasks.append(Task(self.group, spec))
        return self._tasks[-1]

    async def wait_until_ready(self, task: Task, probe: list[str] | None) -> None:
        """Also returns if the task ends or is stopped first."""
        await task.started.wait()
        pause = _FIRST_PROBE_PAUSE
        while probe is not None and task.state is State.RUNNING:
            spec = Spec(
                name=f"ready check of {task.spec.name}",
                role="command",
                settings=probe,
                env=task.spec.env,
                cwd=task.spec.cwd,
                errand=True,
            )
            check = Errand(self.group, spec)
            await check.ended.wait()
            if check.record.ended == "finished":
                return
            for evidence in check.failures:
                if evidence.pickled is not None:  # it cannot be run at all
                    self.group.fail(evidence)
            with suppress(TimeoutError):
                await asyncio.wait_for(task.ended.wait(), pause)
            pause = min(2 * pause, _LONGEST_PROBE_PAUSE)
        if probe is not None and task.state is State.GONE:
            await task.ended.wait()

    async def wait_for_work(self) -> None:
        while task := next((each for each in self._tasks if not (each.spec.service or each.ended.is_set())), None):
            await task.ended.wait()

    async def finish(self) -> None:
        """Wait for all but the services, stop those in reverse order, and close the group."""
        try:
            await self.wait_for_work()
            self.group.close()
            for task in reversed(self._tasks):
                task.stop()
                await task.ended.wait()
        except BaseException:
            self.group.stop()
            raise
        finally:
            await self.group.wait_closed()


def command_line(what: str, command: Any, *more: Any) -> list[str]:
    if isinstance(command, str | bytes) or not isinstance(command, Sequence) or not command:
        raise TypeError(f"{what} must be a list, such as ['redis-server', '--port', '7000'], not {command!r}")
    for word in (*command, *more):
        if not isinstance(word, str | bytes | os.PathLike):
            raise TypeError(f"{what} must consist of strings and paths, not {word!r}")
    return [os.fsdecode(word) for word in (*command, *more)]


def environment(env: Mapping[str, str]) -> dict[str, str]:
    for name, value in env.items():
        if not isinstance(name, str) or not isinstance(value, str | os.PathLike):
            raise TypeError(f"env must map strings to strings, not {name!r} to {value!r}")
    return {str(name): str(os.fspath(value)) for name, value in env.items()}
