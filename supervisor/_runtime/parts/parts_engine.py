"""An engine whose one stage runs parts, and that times and measures the user's stages within it."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from supervisor._child.parts.part import Result
from supervisor._child.workers.fused.step_page import STEP
from supervisor._core.dataflow.policy import Policy
from supervisor._core.tuning.samples import Window
from supervisor._runtime.group.group import Group
from supervisor._runtime.parts.part_failures import PartFailures
from supervisor._runtime.parts.part_process import PartProcess, watchdogs_of_steps
from supervisor._runtime.pipeline.engine import Engine
from supervisor._runtime.pipeline.layout import Layout
from supervisor._runtime.pipeline.stats import StageStats
from supervisor._runtime.workers.trace import Trace
from supervisor._runtime.workers.worker_spec import Backend, WorkerSpec


class PartsEngine(Engine):
    """`policies` are those of the steps."""

    def __init__(
        self, group: Group, layout: Layout, policies: Sequence[Policy], malformed_allowed: float, trace: Trace | None
    ) -> None:
        self.failures = PartFailures(group, policies, malformed_allowed)
        ((policy, spec),) = layout.stages
        spec = replace(spec, backend=self._backend_for(spec))
        super().__init__(group, replace(layout, stages=[(policy, spec)]), trace=trace)
        self._workers = self.failures.worker_set = self.worker_sets[1]
        self.parts = 0  # that the run is to do
        self._ended = [0] * 2 * len(policies)  # the counts of the parts that have
        self._counts = list(self._ended)
        self._window = Window(time.monotonic(), self._counts)
        self._seen_in = Counter[int]()  # how often a worker was, by step
        self._watchdogs = watchdogs_of_steps(group.reactor, [each.stage.timeout for each in policies], self._timed)

    def note_result(self, result: Result) -> None:
        self._ended = [before + more for before, more in zip(self._ended, result.counts, strict=True)]

    def pump(self) -> None:
        super().pump()
        if not self.group.is_closing and self._workers.ledger.lanes.busy:
            for watchdog in self._watchdogs:
                watchdog.wake()

    def stats(self) -> dict[str, StageStats]:
        """Those of the user's stages and the sink."""
        pages = [each.steps for each in self._processes]
        found = map(sum, zip(self._ended, *(each.counts for each in pages), strict=True))
        self._counts = list(map(max, self._counts, found))  # which never fall, not even while a result is on its way
        seconds, earlier = self._window.add(time.monotonic(), self._counts)
        self._seen_in.update(busy := Counter(each.words[STEP] for each in pages))
        busiest = max(self._seen_in, key=self._seen_in.__getitem__, default=None)
        return {
            name: StageStats(
                done=self._counts[2 * step],
                skipped=self.failures.skipped_items[step],
                dropped=self._counts[2 * step + 1],
                workers=self._workers.size,
                busy=busy[step],
                queued=0,
                rate=(self._counts[2 * step] - earlier[2 * step]) / seconds,
                bottleneck=step == busiest,
            )
            for step, name in enumerate(self.failures.names)
        }

    def progress(self) -> Iterator[tuple[str, StageStats, int | None]]:
        for name, stats in self.meter.read().items():
            yield name, replace(stats, done=min(stats.done, self.parts), bottleneck=False), self.parts
        yield from ((name, stats, None) for name, stats in self.stats().items())

    @property
    def _processes(self) -> list[PartProcess]:
        return [each for each in self._workers.processes.values() if isinstance(each, PartProcess)]

    def _timed(self) -> list[PartProcess]:
        busy = (each for each in self._processes if each.is_timed_here and each.worker.lanes[0].bundles)
        return [] if self.group.is_closing else list(busy)

    def _backend_for(self, spec: WorkerSpec) -> Backend:
        return replace(spec.backend, make_worker=partial(PartProcess, self.failures))
