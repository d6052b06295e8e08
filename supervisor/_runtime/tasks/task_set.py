"""The functions and commands of a group: starting them, and waiting until all are done."""

import asyncio
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from supervisor._core.failure.hangs import Notice
from supervisor._core.failure.whereabouts import Whereabouts
from supervisor._core.upkeep import Upkeep
from supervisor._runtime.group.group import Group
from supervisor._runtime.tasks.entry import Entry, Specs

if TYPE_CHECKING:
    from supervisor._runtime.tasks.hang_watch import HangWatch

_PLAIN = Upkeep()


class TaskSet:
    def __init__(self, group: Group) -> None:
        self.group = group
        self.entries: list[Entry] = []  # less some that have ended

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self.group.stop()
        await self.finish()

    def start(self, name: str, specs: Specs, upkeep: Upkeep = _PLAIN) -> Entry:
        self.entries = [each for each in self.entries if not each.has_ended]
        self.entries.append(Entry(self.group, name, specs, upkeep))
        return self.entries[-1]

    def signal_ranks(self, number: int) -> None:
        for task in (task for entry in self.entries for task in entry.tasks):
            if task.spec.rank is not None:
                task.send_signal(number)

    def hear_of_hang(self, notice: Notice) -> None:
        for watch in self._hang_watches():
            if watch.job == notice.job:
                watch.hear(notice)

    async def survey_ranks(self, native: bool) -> list[Whereabouts]:
        return [
            rank
            for ranks in await asyncio.gather(*(each.survey(native=native) for each in self._hang_watches()))
            for rank in ranks
        ]

    def _hang_watches(self) -> list["HangWatch"]:
        return [each.hang_watch for each in self.entries if each.hang_watch]

    def stop_work(self) -> None:
        """Stop all but the services, which the others may need as they clean up."""
        for entry in self._work():
            self.group.leave_incomplete()
            entry.stop()

    async def stop_in_order(self) -> None:
        """The work first, and then the services in reverse order."""
        for entry in [*self._work(), *reversed(self.entries)]:
            entry.stop()
            await entry.wait_until_ended()

    async def wait_for_work(self) -> None:
        """That of a pipeline in the same group too, which may need the services to its end."""
        while True:
            if entry := next(self._work(), None):
                await entry.wait_until_ended()
            elif child := next((c for c in self.group.children if not (c.spec.service or c.spec.errand)), None):
                await child.ended.wait()
            else:
                return

    def _work(self) -> Iterator[Entry]:
        return (each for each in self.entries if not (each.upkeep.service or each.has_ended))

    async def finish(self) -> None:
        """Wait for all but the services, stop those in reverse order, and close the group."""
        try:
            await self.wait_for_work()
            self.group.close()
            await self.stop_in_order()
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
