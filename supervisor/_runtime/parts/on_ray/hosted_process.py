"""A worker of parts on another node, as the supervisor sees it. Its host tells what its pages would."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from supervisor._child.on_ray.messages import DIED, GUEST, STEPS
from supervisor._child.workers.fused.step_page import StepPage
from supervisor._core.failure.blame import Evidence
from supervisor._core.report import Kind
from supervisor._runtime.loop.descriptors import Descriptors
from supervisor._runtime.on_ray.actor_process import ActorProcess
from supervisor._runtime.parts.on_ray.shipped_code import Code
from supervisor._runtime.parts.part_process import PartProcess
from supervisor._wire.frames import Message


class Hosting(NamedTuple):
    """What every host is told."""

    code: Code
    timeouts: Sequence[float | None]  # by step
    environments: Sequence[Mapping[str, str]]


class HostedProcess(PartProcess, ActorProcess):
    takes_long_bundles = False  # nothing could be recalled in time
    is_timed_here = False
    _death: tuple[Kind, str] | None = None

    @property
    def is_lost(self) -> bool:
        return self._loss is not None

    def _open_steps(self, fds: Descriptors, count: int) -> StepPage:
        return StepPage.blank(count)

    def _hear(self, message: Message) -> None:
        if message[0] == STEPS:
            self.steps = StepPage.of_copy(message[1:])
        elif message[0] == GUEST:
            self.record.pid = message[1]
        elif message[0] == DIED:
            self._death, self.has_told_all = message[1:], True
        else:
            super()._hear(message)

    def _explain_exit(self, status: int, peak_memory: int, at: float) -> Evidence:
        return (
            super()._explain_exit(status, peak_memory, at) if self._death is None else self._new_failure(*self._death)
        )
