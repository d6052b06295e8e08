"""Noticing that a job's ranks have stopped making progress. `hangs` has the rules."""

import asyncio
import math
import time
from collections.abc import Sequence
from typing import NoReturn

from supervisor._child.waiting import stand_by
from supervisor._core.failure import hangs
from supervisor._core.failure.hangs import Age, Ages, Notice
from supervisor._core.failure.whereabouts import Whereabouts
from supervisor._core.stall import StallClock, sampling_period
from supervisor._core.text import describe_duration
from supervisor._runtime.group.group import Group
from supervisor._runtime.loop.log import log
from supervisor._runtime.tasks.rank import Rank

_SHORTEST_PERIOD = 0.05


class HangWatch:
    """For this node's ranks of one job, and one start of them."""

    def __init__(self, group: Group, ranks: Sequence[Rank]) -> None:
        spec = self._spec = ranks[0].spec
        assert spec.job is not None
        self.job = spec.job
        self._group = group
        self._ranks = ranks
        self._hang_timeout = spec.hang_timeout or math.inf
        self._stall_after = min(spec.stall_after, self._hang_timeout)
        self._quiet = StallClock(1.0)
        self._shared = Ages()
        self._heard = Age.BRIEF
        self._last_stacks = ""
        self._inspecting = asyncio.Lock()  # a process has one file for its answers

    async def run(self) -> NoReturn:
        inspected = 0
        while self._spec.role != "command" and not any(each.has_been_interrupted for each in self._ranks):
            await self._sample()
            # Should another timeout end the job, it will be too late to ask.
            clocks = [self._quiet, *(each.progress.silence for each in self._ranks)]
            if inspected < (inspected := sum(each.seconds >= self._other_timeout / 2 for each in clocks)):
                await self.survey(native=False)
            elif self._group.share_ages is not None:
                self._share(self._ages())
            elif (age := hangs.age_of_job([self._ages()])) != self._heard:
                ranks = await self.survey(native=False) if age else []
                await self._sample()
                if age == hangs.age_of_job([self._ages()]):
                    self.hear(hangs.notice_of(self.job, age, ranks))
        await stand_by()

    def note_end(self) -> None:
        """Ranks on other nodes may yet wait for these."""
        if self._spec.role != "command" and all(each.record.ended == "finished" for each in self._ranks):
            self._share(Ages(quiet=Age.OVERDUE, idle=Age.OVERDUE, have_ended=True))

    async def survey(self, *, native: bool) -> list[Whereabouts]:
        """With `native`, py-spy looks at one of those that stand in the same place."""
        async with self._inspecting:
            await asyncio.gather(*(each.inspect() for each in self._ranks))
        found = {each: each.whereabouts() for each in self._ranks}
        if native:
            firsts = {(it.state, it.spot.stack or each, *it.workers): each for each, it in reversed(found.items())}
            spied = await asyncio.gather(*(each.with_native_frames(found[each]) for each in firsts.values()))
            found.update(zip(firsts.values(), spied, strict=True))
        return list(found.values())

    def hear(self, notice: Notice) -> None:
        self._heard = notice.age
        if any(each.has_been_interrupted for each in self._ranks):
            return
        if notice.age is Age.BRIEF:
            if any(not each.ended.is_set() for each in self._ranks):
                log("info", f"{self._subject} making progress again")
            return
        is_overdue = notice.age is Age.OVERDUE
        lasted = describe_duration(self._hang_timeout if is_overdue and self._spec.hang_timeout else self._stall_after)
        # A job that evaluates on one rank comes here in every epoch.
        stacks = "" if is_overdue or notice.stacks == self._last_stacks else f"\n{notice.stacks}"
        self._last_stacks = notice.stacks
        log(
            "error" if is_overdue else "warning",
            f"{self._subject} stuck: no progress for {lasted}; {notice.summary}{stacks}",
        )
        for rank in self._ranks:
            if is_overdue and rank.spec.rank == notice.rank:
                rank.declare_hung(notice.charge)

    @property
    def _subject(self) -> str:
        return "the ranks are" if self.job == "worker process" else f"the ranks of {self.job} are"

    @property
    def _other_timeout(self) -> float:
        timeouts = [self._spec.timeout, *(each.progress.sample.timeout for each in self._ranks)]
        return min(filter(None, timeouts), default=math.inf)

    async def _sample(self) -> None:
        period = max(sampling_period(min(self._stall_after, self._other_timeout)), _SHORTEST_PERIOD)
        for rank in self._ranks:
            rank.ask_for_sample()
        began = time.monotonic()
        await asyncio.sleep(period)
        elapsed = min(time.monotonic() - began, 2 * period)  # if we were held up, the ranks may have been too
        self._quiet.note([each.note_progress(elapsed) for each in self._ranks], elapsed)

    def _ages(self) -> Ages:
        if not (quiet := self._age(self._quiet.seconds)):
            return Ages()
        living = [each for each in self._ranks if not each.ended.is_set()]
        waits = [each.progress.seconds_in_call for each in living if each.whereabouts().state == "waiting"]
        # Copies of a server are idle whenever there is nothing to do.
        is_one_job = self._spec.hang_timeout or all(each.progress.sample.groups for each in living)
        idle = min((each.progress.idle.seconds for each in living), default=0) if is_one_job else 0
        return Ages(quiet, self._age(max(waits, default=0)), self._age(idle))

    def _age(self, seconds: float) -> Age:
        return Age((seconds >= self._stall_after) + (seconds >= self._hang_timeout))

    def _share(self, ages: Ages) -> None:
        if self._group.share_ages is not None and ages != self._shared:
            self._shared = ages
            self._group.share_ages(self.job, ages)
