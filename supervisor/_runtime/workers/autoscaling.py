"""Growing and shrinking the worker sets that have a range: measuring them, and doing as `_core.tuning` decides."""

import math
import time
from collections.abc import Callable, Sequence

from supervisor._core.dataflow.feeds.feed import Supply
from supervisor._core.tuning.load import Load, Occupancy
from supervisor._core.tuning.scaling import TICK_SECONDS, Room, Scaler, Workers
from supervisor._runtime.group.group import Group
from supervisor._runtime.loop.log import log
from supervisor._runtime.loop.machine import cpu_seconds_of, memory_room, usable_cpus
from supervisor._runtime.loop.reactor import Timer
from supervisor._runtime.workers.worker_process import WorkerProcess
from supervisor._runtime.workers.worker_set import WorkerSet


class Autoscaling:
    """`note` every change of the ledgers. It has a timer only while a stage is busy or above its least.

    A server knows which workers are half way through a generator.
    """

    def __init__(
        self,
        group: Group,
        worker_sets: Sequence[WorkerSet],
        may_shrink: Callable[[WorkerSet], bool] = lambda _: True,
    ) -> None:
        self._group = group
        self._worker_sets = worker_sets
        self._may_shrink = may_shrink
        self._spent = dict.fromkeys(worker_sets, (0.0, 0.0))  # on a CPU, and waiting for one
        self._seen: dict[WorkerProcess, tuple[float, float]] = {}
        self._ranged = {
            each: Occupancy(each.ledger, time.monotonic()) for each in worker_sets if each.ledger.policy.least_workers
        }
        self._scalers: dict[WorkerSet, Scaler] = {}
        self._timer = Timer(group.reactor, self._on_tick)

    def note(self, now: float) -> None:
        for occupancy in self._ranged.values():
            occupancy.note(now)
        if not self._timer.is_set and any(
            each.ledger.lanes.busy or each.size != each.ledger.policy.least_workers for each in self._ranged
        ):
            self._scalers = self._scalers or {
                each: Scaler(each.ledger.policy.least_workers or 1, len(each.spec.names), each.size, load)
                for each, load in self._measure().items()
            }
            self._timer.set(TICK_SECONDS)

    def close(self) -> None:
        self._timer.cancel()

    def _on_tick(self) -> None:
        group = self._group
        if group.is_closing or group.findings.has_failed or group.stop_is_expected:
            return
        self.note(time.monotonic())
        room = Room(usable_cpus(), *memory_room())
        for worker_set, load in self._measure().items():
            scaler, before, workers = self._scalers[worker_set], worker_set.size, self._workers_of(worker_set)
            if (decision := scaler.decide(load, workers, room)) is None:
                continue
            stage, size = worker_set.spec.stage, decision.size
            log("info", f"stage {stage}: from {before} to {size} workers: {decision.reason}", stage=stage, workers=size)
            room = room._replace(free_memory=room.free_memory - max(size - before, 0) * workers.memory)
            try:
                worker_set.resize(size)
            except OSError as error:
                log("warning", f"stage {stage} stays at {worker_set.size} workers: {error}", stage=stage)
                scaler.give_up_growing(worker_set.size)
            worker_set.pump()

    def _measure(self) -> dict[WorkerSet, Load]:
        seen, self._seen = self._seen, {}
        for worker_set in self._worker_sets:
            cpu, delayed = self._spent[worker_set]
            for process in worker_set.processes.values():
                if process.ready.is_set() and (now := cpu_seconds_of(process.record.pid or 0)):
                    then = seen.get(process, now)  # so that its start does not count
                    cpu, delayed, self._seen[process] = cpu + now[0] - then[0], delayed + now[1] - then[1], now
            self._spent[worker_set] = cpu, delayed
        all_cpu = time.process_time() + sum(cpu for cpu, _ in self._spent.values())
        return {
            each: occupancy.load._replace(cpu=self._spent[each][0], delayed=self._spent[each][1], all_cpu=all_cpu)
            for each, occupancy in self._ranged.items()
        }

    def _workers_of(self, worker_set: WorkerSet) -> Workers:
        ledger = worker_set.ledger
        is_ending = ledger.feed.supply is not Supply.OPEN
        return Workers(
            ready=len(ledger.lanes.workers),
            concurrency=ledger.policy.stage.concurrency,
            start_seconds=worker_set.start_seconds,
            memory=max((each.memory for each in worker_set.processes.values()), default=0),
            calls_left=math.ceil(ledger.queued / ledger.policy.batch) if is_ending else math.inf,
            may_go=self._may_shrink(worker_set),
        )
