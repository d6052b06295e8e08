"""Measuring a whole run, to say afterwards what has limited it."""

import math
import os
import time
from collections.abc import Sequence

from supervisor._core.tuning.advice import LONG_RUN_SECONDS, StageRecord, advise
from supervisor._runtime.loop.machine import usable_cpus
from supervisor._runtime.workers.fused_process import StepGauge
from supervisor._runtime.workers.worker_set import WorkerSet


class BottleneckFinder:
    """Make it as the work begins, and `stop` it when that ends."""

    def __init__(self, stages: Sequence[WorkerSet], *, may_run_in_parts: bool = False) -> None:
        self._may_run_in_parts = may_run_in_parts
        self._began, self._times = time.monotonic(), os.times()
        self._offered = {each: each.worker_seconds() for each in stages}
        self._records: list[StageRecord] = []

    def stop(self) -> None:
        seconds = time.monotonic() - self._began
        if seconds >= LONG_RUN_SECONDS:
            self._records = [self._record(each, seconds) for each in self._offered]

    def advice(self) -> str | None:
        """Once every process has been reaped, which is when their CPU time is known."""
        if not self._records:
            return None
        seconds, spent = time.monotonic() - self._began, [a - b for a, b in zip(os.times(), self._times, strict=True)]
        return advise(
            self._records, sum(spent[:4]) / seconds, sum(spent[:2]) / seconds, usable_cpus(), self._may_run_in_parts
        )

    def _record(self, stage: WorkerSet, seconds: float) -> StageRecord:
        ledger, policy = stage.ledger, stage.ledger.policy
        return StageRecord(
            name=stage.spec.stages[
                max(range(len(stage.spec.stages)), key=lambda step: StepGauge(stage, step).busy_seconds)
            ],
            busy=ledger.busy_seconds / policy.stage.concurrency / (stage.worker_seconds() - self._offered[stage]),
            workers=stage.size,
            most=policy.least_workers and len(stage.spec.names),
            is_sink=policy.is_sink,
            share_of_max_rate=ledger.pacer.calls
            / max(seconds - ledger.pacer.waited, 1)
            / (policy.stage.max_rate or math.inf),
            waited=ledger.pacer.waited / seconds,
        )
