"""One `[[process]]` or one `spawn`, over all its starts: a task, or ranks that start and end together."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from supervisor._child.waiting import Changes, first_of, stand_by
from supervisor._core.failure import hangs
from supervisor._core.failure.blame import Evidence
from supervisor._core.report import Failure
from supervisor._core.restart import RestartBudget, Run
from supervisor._core.upkeep import Upkeep
from supervisor._runtime.group.findings import log_failure
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.loop.log import log
from supervisor._runtime.tasks.probes import wait_until_ready, watch_health
from supervisor._runtime.tasks.task import Task

if TYPE_CHECKING:
    from supervisor._runtime.tasks.hang_watch import HangWatch

Specs = Callable[[int], list[Spec]]  # for the start after so many restarts


class Entry:
    """Making one starts it. A failure that it may not start again after is the group's, in the same turn of the loop.

    New `specs` and `upkeep` hold from the next start on.
    """

    def __init__(self, group: Group, name: str, specs: Specs, upkeep: Upkeep) -> None:
        self.group = group
        self.name = name
        self.specs = specs
        self.upkeep = upkeep
        self.tasks: list[Task] = []  # of the last start
        self.hang_watch: HangWatch | None = None  # if those are ranks
        self.restarts = 0
        self.last_failure: Failure | None = None
        self.last_failed_at: float | None = None  # by the wall clock
        self.is_ready = self.has_ended = False
        self._budget = RestartBudget()
        self._first_failure: Evidence | None = None  # of those that the budget still counts
        self._earlier_pid: int | None = None
        self._is_wanted = True
        self._changes = Changes()
        self._start()
        group.hold_open(self, self._changes.note)
        self._life = asyncio.create_task(self._live())
        self._life.add_done_callback(self._end)

    @property
    def pid(self) -> int | None:
        """Of the last task that has had one."""
        return (self.tasks[0].record.pid if self.tasks else None) or self._earlier_pid

    @property
    def is_between_starts(self) -> bool:
        return not self.has_ended and all(each.ended.is_set() for each in self.tasks)

    async def wait_until_ready(self) -> None:
        """Or until it has ended for good, which is what a setup is waited for."""

        def is_up() -> bool:
            # With no probe it had only to start, even if we heard of its failure in the same breath.
            return self.is_ready or (self.upkeep.ready is None and self._pause is not None and self.pid is not None)

        await self._until(lambda: self.has_ended or (is_up() and not self.upkeep.setup))

    async def wait_until_ended(self) -> None:
        await self._until(lambda: self.has_ended)
        await self._tasks_ended()

    def stop(self) -> None:
        self._is_wanted = False
        self._changes.note()
        _stop(self.tasks)

    async def restart(self) -> bool:
        """On request, so at once and at no charge. Whether it is then ready."""
        restarts, self._restart_is_requested = self.restarts, self._may_go_on
        if not self._restart_is_requested:
            return False
        self._changes.note()
        _stop(self.tasks)
        await self._until(lambda: self.has_ended or (self.restarts > restarts and (self.is_ready or self._has_failed)))
        has_finished = all(each.record.ended == "finished" for each in self.tasks)
        return self.restarts > restarts and (self.is_ready or has_finished) and not self.group.is_stopping

    # One start

    def _start(self) -> None:
        from supervisor._runtime.tasks.hang_watch import HangWatch  # a pipeline alone needs nothing of ranks
        from supervisor._runtime.tasks.rank import Rank

        self._has_failed = False
        self._held: list[Evidence] = []  # what the group has not been told
        self._pause: float | None = None  # before the next start, once this one has failed
        self._began, self._restart_is_requested, self.is_ready = time.monotonic(), False, False
        self.tasks, upkeep = [], self.upkeep
        for spec in self.specs(self.restarts):
            spec = replace(spec, service=upkeep.service, stop_signal=upkeep.stop_signal, grace=upkeep.grace)
            self.tasks.append((Task if spec.rank is None else Rank)(self.group, spec, self._on_failure))
        ranks = [each for each in self.tasks if isinstance(each, Rank)]
        self.hang_watch = HangWatch(self.group, ranks) if ranks else None

    async def _probe(self) -> None:
        upkeep = self.upkeep
        for task in self.tasks:
            await task.started.wait()
        if upkeep.ready is not None:
            probe, timeout = upkeep.ready, upkeep.ready_timeout
            waits = (first_of(wait_until_ready(each, probe, timeout), _has_finished(each)) for each in self.tasks)
            if not all(await asyncio.gather(*waits)):
                await stand_by()
        self.is_ready = not self._has_failed
        self._changes.note()
        if upkeep.health is not None:
            limits = upkeep.health_interval, upkeep.health_failures
            await asyncio.gather(*(watch_health(each, upkeep.health, *limits) for each in self.tasks))
        await stand_by()

    def _on_failure(self, evidence: Evidence, patience: float) -> None:
        self._held.append(evidence)
        if not (self._has_failed or evidence.after_stop):
            self._has_failed, self._run, self.is_ready = True, Run(time.monotonic() - self._began, self.is_ready), False
            self._changes.note()
            if self._may_go_on and (pause := self._budget.pause(self.upkeep.restart, self._run)) is not None:
                self._pause = pause
            elif self._may_go_on:
                self._give_up()
        if self._pause is not None and patience:
            self.group.reactor.call_later(patience, partial(_stop, self.tasks))
        elif self._pause is not None:
            _stop(self.tasks)
        elif self._has_failed or not self._may_go_on:
            while self._held:
                self.group.fail(self._held.pop(0), patience)

    def _give_up(self) -> None:
        policy = self.upkeep.restart
        if (restarts := self._budget.charge(policy, self._run)) and self._first_failure is not None:
            log("error", f"{self.name} is given up after {self._budget.describe_spent(policy, self._run, restarts)}")
            self.group.findings.add(self._first_failure)

    async def _tasks_ended(self) -> None:
        for task in self.tasks:
            await task.ended.wait()

    # From one start to the next

    @property
    def _may_go_on(self) -> bool:
        group = self.group
        return self._is_wanted and not (self.has_ended or group.is_stopping or group.findings.has_failed)

    async def _live(self) -> None:
        while True:
            watch = self.hang_watch
            await first_of(self._tasks_ended(), self._probe(), *([watch.run()] if watch else []))
            self.is_ready = False
            if watch is not None:
                watch.note_end()
            if self._pause is not None:
                await self._pause_after(
                    hangs.explain(self._held, self.group.findings.sightings).evidence[0], self._pause
                )
            if not (self._may_go_on and (self._pause is not None or self._restart_is_requested)):
                return
            self.restarts, self._earlier_pid = self.restarts + 1, self.pid
            self.group.findings.forget_sightings(self.name)
            self._start()

    async def _pause_after(self, cause: Evidence, pause: float) -> None:
        policy = self.upkeep.restart
        restarts = self._budget.charge(policy, self._run)
        self._first_failure = self._first_failure if restarts else cause
        self.last_failure, self.last_failed_at = cause.failure, time.time()
        log_failure("error", cause.failure)
        if self._may_go_on:
            log("warning", f"{self.name}: {policy.describe_restart(restarts, pause)}", process=self.name)
            self.group.findings.on_restart(cause.failure)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._until(lambda: self._restart_is_requested or not self._may_go_on)

    def _end(self, life: "asyncio.Task[None]") -> None:
        self.has_ended = True
        self._changes.note()
        if life.cancelled():  # along with all of the loop's tasks
            if self._pause is not None:
                self.group.leave_incomplete()
        elif isinstance(error := life.exception(), Exception):
            self.group.fail_by_itself(error)
        self.group.let_close(self)

    async def _until(self, condition: Callable[[], object]) -> None:
        async for _ in self._changes:
            if condition():
                return


def _stop(tasks: list[Task]) -> None:
    for task in tasks:
        task.stop()


async def _has_finished(task: Task) -> bool:
    await task.ended.wait()
    return task.record.ended == "finished"
