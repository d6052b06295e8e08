"""Timing one stage's calls and saves, and its processes that a signal has suspended."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from supervisor._core.dataflow.lanes import Lane
from supervisor._core.dataflow.ledger import Ledger
from supervisor._core.lifecycle import State
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.watchdog import PAUSED, Watchdog
from supervisor._runtime.workers.worker_process import WorkerProcess
from supervisor._runtime.workers.worker_spec import WorkerSpec


class Hang(NamedTuple):
    lane: Lane
    mark: object  # as the timeout ran out


class Timeouts:
    def __init__(self, group: Group, ledger: Ledger, processes: Mapping[int, WorkerProcess], spec: WorkerSpec) -> None:
        self.hung: dict[WorkerProcess, Hang] = {}  # for `find_suspects`
        self._group = group
        self._ledger, self._lanes = ledger, ledger.lanes
        self._processes = processes
        self._calls: Watchdog[Lane] | None = None
        self._saves: Watchdog[WorkerProcess] | None = None
        self._suspensions: Watchdog[WorkerProcess] | None = None
        self.set_limits(spec)
        group.on_stop.append(self.stop)

    def set_limits(self, spec: WorkerSpec) -> None:
        self.stop()
        self._calls = self._saves = self._suspensions = None
        reactor, timeout = self._group.reactor, self._ledger.policy.stage.timeout
        if timeout is not None:
            on_stall = partial(self._on_stalled_call, timeout)
            self._calls = Watchdog(reactor, timeout + spec.backend.slack, self._marks, on_stall)
            on_stalled_save = partial(_declare_save_hung, timeout)
            self._saves = Watchdog(reactor, timeout + spec.backend.slack, self._saving, on_stalled_save)
            self.watch_saving()  # a reload may come in the middle of one
        if limit := timeout or spec.longest_timeout:
            self._suspensions = Watchdog(reactor, limit, self._suspended, partial(declare_hung, limit))

    def watch_calls(self) -> None:
        if self._calls is not None and self._lanes.busy:
            self._calls.wake()

    def watch_saving(self) -> None:
        if self._saves is not None and self._saving():
            self._saves.wake()

    def watch_suspended(self) -> None:
        if self._suspensions is not None and not self._group.is_closing:
            self._suspensions.wake()

    def stop(self) -> None:
        for watchdog in (self._calls, self._saves, self._suspensions):
            if watchdog is not None:
                watchdog.cancel()

    def close(self) -> None:
        """The group may go on for long."""
        self.stop()
        if self.stop in self._group.on_stop and not self._group.is_stopping:
            self._group.on_stop.remove(self.stop)

    def _marks(self) -> dict[Lane, object]:
        lanes = self._lanes.busy
        return {lane: PAUSED if lane.waiting else self._processes[lane.worker.index].mark(lane) for lane in lanes}

    def _saving(self) -> dict[WorkerProcess, object]:
        return {each: each.mark_of_saving() for each in self._processes.values() if each.is_saving}

    def _suspended(self) -> dict[WorkerProcess, object]:
        timed = self._calls is not None  # then one that is in a call is already being watched
        return {
            each: True
            for each in self._processes.values()
            if each.is_suspended
            and not (timed and any(lane.bundles and not lane.waiting for lane in each.worker.lanes))
        }

    def _on_stalled_call(self, timeout: float, lane: Lane) -> None:
        process = self._processes[lane.worker.index]
        if process.state is State.RUNNING:
            blocking = process.lane_blocking_the_loop(timeout / 2)
            lane = blocking if blocking is not None and blocking.bundles else lane
            self.hung[process] = Hang(lane, process.mark(lane))
            declare_hung(timeout, process)


def _declare_save_hung(seconds: float, process: WorkerProcess) -> None:
    method = "flush" if process.traits.flushes else "save_state"
    process.declare_hung(f"timed out after {seconds:g} s in {method}()")


def declare_hung(seconds: float, process: Any) -> None:
    how = ", suspended by a signal" if process.is_suspended else ""
    process.declare_hung(f"timed out after {seconds:g} s{how}")
