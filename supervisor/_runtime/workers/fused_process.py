"""Workers that run several stages, as the supervisor sees them."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from supervisor._child.workers.fused.step_page import COUNTS, STEP, StepPage, create_step_file
from supervisor._core.dataflow.lanes import Lane
from supervisor._core.dataflow.policy import Policy
from supervisor._core.drop import DROPPED
from supervisor._core.failure.blame import Evidence
from supervisor._runtime.loop.descriptors import Descriptors
from supervisor._runtime.workers.worker_process import WorkerProcess
from supervisor._wire.wrapper import Caught

if TYPE_CHECKING:
    from supervisor._runtime.workers.worker_set import WorkerSet


class InStepsProcess(WorkerProcess):
    """Its page shows which stage it is in. `names` are those of its steps."""

    def __init__(self, names: Sequence[str], *arguments: Any) -> None:
        self._names = names
        super().__init__(*arguments)

    @property
    def stage(self) -> str | None:
        return self._names[step] if (step := self.steps.words[STEP]) >= 0 else None

    def _open_more(self, fds: Descriptors) -> None:
        super()._open_more(fds)
        self.steps = self._open_steps(fds, len(self._names))

    def _open_steps(self, fds: Descriptors, count: int) -> StepPage:
        return StepPage.of_file(fds.give("steps", create_step_file(count)), count)

    def _evidence(self, caught: Caught, at: float, after_stop: bool, index: int | None, item: str | None) -> Evidence:
        evidence = super()._evidence(caught, at, after_stop, index, item)
        evidence.failure.stage = self.stage
        return evidence

    def _on_end(self) -> None:
        super()._on_end()
        self.steps = StepPage.of_copy(self.steps.copy(with_item=False))  # it is in cycles, and an item may lie there


class FusedProcess(InStepsProcess):
    @property
    def step(self) -> int:
        return max(self.steps.words[STEP], 0)

    @property
    def stage(self) -> str:
        return self._names[self.step]

    def seconds_in(self, step: int) -> float:
        return self.steps.words[COUNTS + 2 * step] / 1e9

    def mark(self, lane: Lane) -> object:
        return super().mark(lane), self.step

    def held(self) -> dict[str, Any]:
        return {"stage": self.stage}

    def name_of_step(self, step: int) -> str:
        return self._names[step]

    def last_item(self) -> bytes:
        return self.steps.kept

    def _on_death(self, evidence: Evidence) -> None:
        evidence.failure.stage = self.stage
        super()._on_death(evidence)


class StepGauge:
    """One of a worker set's fused stages, as a `Meter` reads it."""

    def __init__(self, worker_set: "WorkerSet", step: int) -> None:
        self._set, self._ledger, self._step = worker_set, worker_set.ledger, step

    @property
    def policy(self) -> Policy:
        return self._ledger.policy

    @property
    def done(self) -> int:
        """The ledger's are those that have left the worker, at whichever step."""
        skipped_later = sum(count for step, count in self._ledger.skipped_by_step.items() if step > self._step)
        return self._ledger.done - sum(map(self._dropped_at, range(self._step))) + skipped_later

    @property
    def skipped(self) -> int:
        return self._ledger.skipped_by_step[self._step]

    @property
    def dropped(self) -> int:
        return self._dropped_at(self._step)

    @property
    def queued(self) -> int:
        return 0 if self._step else self._ledger.queued

    @property
    def busy_lanes(self) -> Collection[Lane]:
        return [lane for lane in self._ledger.lanes.busy if self._set.processes[lane.worker.index].step == self._step]

    @property
    def busy_seconds(self) -> float:
        living = sum(each.seconds_in(self._step) for each in self._set.processes.values())
        return self._set.seconds_by_step[self._step] + living

    def _dropped_at(self, step: int) -> int:
        name = self._set.spec.fused[step]
        return sum(total for (kind, stage, _), total in self._set.totals.items() if (kind, stage) == (DROPPED, name))
