"""A worker that runs parts, as the supervisor sees it."""

import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Protocol

from supervisor._child.workers.fused.step_page import STEP, StepPage
from supervisor._core.dataflow.lanes import Lane
from supervisor._core.failure.blame import Evidence
from supervisor._runtime.group.watchdog import Watchdog
from supervisor._runtime.loop.reactor import Reactor
from supervisor._runtime.workers.fused_process import InStepsProcess
from supervisor._runtime.workers.timeouts import declare_hung
from supervisor._wire import protocol
from supervisor._wire.frames import Message
from supervisor._wire.wrapper import Caught


class Overseer(Protocol):
    names: list[str]  # of the steps

    def hear_of_call(self, process: "PartProcess", message: Message) -> None: ...
    def hear_of_death(self, process: "PartProcess", evidence: Evidence) -> None: ...
    def held_by(self, process: "PartProcess") -> dict[str, Any]: ...


class InSteps(Hashable, Protocol):
    steps: StepPage
    is_suspended: bool

    @property
    def step_mark(self) -> object: ...
    def declare_hung(self, message: str) -> None: ...


def watchdogs_of_steps(
    reactor: Reactor, timeouts: Sequence[float | None], busy: Callable[[], Sequence[InSteps]]
) -> list[Watchdog[InSteps]]:
    def marks(step: int) -> dict[InSteps, object]:
        """One that is in another step is watched too, or the watchdog would fall asleep."""
        return {each: each.step_mark if each.steps.words[STEP] == step else object() for each in busy()}

    return [
        Watchdog(reactor, timeout, partial(marks, step), partial(declare_hung, timeout))
        for step, timeout in enumerate(timeouts)
        if timeout is not None
    ]


class PartProcess(InStepsProcess):
    is_timed_here = True

    def __init__(self, overseer: Overseer, *arguments: Any) -> None:
        self._overseer = overseer
        super().__init__(overseer.names, *arguments)

    @property
    def is_lost(self) -> bool:
        """With its node, so that its page may be out of date."""
        return False

    @property
    def step_mark(self) -> object:
        return self.mark(self.worker.lanes[0])

    def mark(self, lane: Lane) -> object:
        return super().mark(lane), self.steps.words.tobytes()

    def held(self) -> dict[str, Any]:
        return self._overseer.held_by(self)

    def evidence_of(self, caught: Caught, index: int | None, item: str | None) -> Evidence:
        self.output.catch_up()
        return super()._evidence(caught, time.monotonic(), False, index, item)

    def _hear_besides_results(self, message: Message) -> None:
        if message[0] == protocol.PART_CALL:
            self._overseer.hear_of_call(self, message[1:])
        else:
            super()._hear_besides_results(message)

    def _evidence(self, caught: Caught, at: float, after_stop: bool, index: int | None, item: str | None) -> Evidence:
        """For what is no call's failure, such as a constructor's."""
        return super()._evidence(caught, at, after_stop, None, None)

    def _on_death(self, evidence: Evidence) -> None:
        evidence.failure.stage = self.stage
        self._overseer.hear_of_death(self, evidence)
        self._trace_failure(evidence)
