"""Neighbouring plain functions as one call. Whatever fails is tried again from its own step, with that step's item."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from time import perf_counter_ns
from typing import Any

from supervisor._child import forks
from supervisor._child.awaiting import is_pending, outcome_of
from supervisor._child.stopping import Shutdown, stopper
from supervisor._child.workers.fused.step_page import COUNTS, STEP, StepPage
from supervisor._child.workers.work import UNTIMED, Call, Results, Work
from supervisor._core.drop import Drop
from supervisor._wire.protocol import Assignment


class FusedWork(Work):
    """On its page, each step's count is the nanoseconds that it has taken."""

    def __init__(self, names: Sequence[str], pickles: Sequence[bytes], steps_fd: int) -> None:
        self._page = StepPage.of_file(steps_fd, len(pickles))
        self.names, self.shown_step = names, self._page.words
        self.assignments: list[Assignment] = []
        self._works: list[Work] = []
        for step, pickled in enumerate(pickles):
            self._page.words[STEP] = step  # so that a failure to import it has its name
            self.assignments.append(assignment := pickle.loads(pickled))
            self._works.append(Work(assignment.stage, assignment.role))
        self._page.words[STEP] = 0
        super().__init__(self._works[0].stage, self._works[0].role)

    @property
    def present(self) -> Work:
        return self._works[self.step]

    @property
    def step(self) -> int:
        return self._page.words[STEP]

    def own_item(self) -> bytes | None:
        return self._page.kept if self.step != self.first_step else None

    def build(self) -> None:
        for work in self._works:
            work.build()
        self.call = self._through_the_steps()

    def update(self, parcel: bytes) -> None:
        for work, own in zip(self._works, pickle.loads(parcel), strict=True):
            if own is not None:
                work.update(own)

    async def make_calls(
        self, call: Call, items: Iterable[Any], results: Results, timing: AbstractContextManager[None] = UNTIMED
    ) -> None:
        words, first = self._page.words, self.first_step

        def each_at_the_first_step() -> Iterator[Any]:
            """Also while it is decoded."""
            words[STEP] = first
            for item in items:
                yield item
                words[STEP] = first

        await results.pour(each_at_the_first_step(), call)

    def _through_the_steps(self) -> Callable[[Any], Any]:
        words, keep = self._page.words, self._page.keeper_of_values()
        steps = [(step, work, COUNTS + 2 * step) for step, work in enumerate(self._works)]

        def call(item: Any) -> Any:
            began, first = perf_counter_ns(), self.first_step
            for step, work, spent in steps[first:] if first else steps:
                if step != first:
                    if forks.is_fork or stopper.delivered:  # a call that has swallowed its Shutdown may return anything
                        forks.end_if_fork()
                        raise Shutdown
                    keep(item, step)
                item = work.call(item)
                if is_pending(item):
                    item = outcome_of(item)
                words[spent] += (ended := perf_counter_ns()) - began
                began = ended
                if type(item) is Drop:
                    break
            return item

        return call
