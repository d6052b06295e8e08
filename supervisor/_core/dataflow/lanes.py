"""A stage's workers as the ledger sees them, and the choice of one for a bundle."""

import math
from collections import deque
from enum import Enum, auto
from typing import Protocol

from supervisor._core.dataflow.bundle import Bundle, Progress


class Port(Protocol):
    """The ledger's only way to reach a worker."""

    def send(self, lane: "Lane", bundle: Bundle) -> None: ...

    def resume(self, lane: "Lane", allowance: int) -> None:
        """Let a waiting lane send `allowance` more results. None at all means: give the bundle up."""

    def nudge(self, lane: "Lane") -> None:
        """Have the lane report after its next result, and obey `lane.recalled` and `lane.abandoned`."""

    def peek(self, lane: "Lane") -> Progress | None:
        """Read what a silent lane has finished, without its help. None if it is not silent after all."""


class Watch(Enum):
    """How long a busy lane has been silent. It moves on by one at each tick."""

    HEARD = auto()
    QUIET = auto()
    NUDGED = auto()
    DORMANT = auto()  # all that it finished is in hand, and it will report by itself


class Lane:
    """One of a worker's `concurrency` places for a call in progress."""

    def __init__(self, worker: "Worker", index: int) -> None:
        self.worker = worker
        self.index = index
        self.bundles: deque[Bundle] = deque()
        self.watch = Watch.HEARD
        self.waiting = False  # for leave to send more results
        self.recalled = 0  # bundles up to this id start no further call
        self.abandoned = 0  # bundles up to this id also end a generator half way
        self.after_failure = False  # it declines all bundles until one says that the failure is known

    @property
    def under_recall(self) -> bool:
        return bool(self.bundles) and self.bundles[0].id <= self.recalled

    @property
    def unstarted_calls(self) -> int:
        return sum(each.calls - each.done for each in self.bundles if not each.dropped) - (not self.bundles[0].dropped)

    def nudge(self) -> None:
        self.watch = Watch.NUDGED
        self.worker.port.nudge(self)

    def recall(self) -> None:
        self.recalled = self.bundles[-1].id
        self.nudge()

    def abandon(self) -> None:
        self.abandoned = self.bundles[-1].id
        self.recall()


class Worker:
    def __init__(self, port: Port, index: int, lanes: int, depth: int, quota: float = math.inf) -> None:
        self.port = port
        self.index = index
        self.lanes = [Lane(self, each) for each in range(lanes)]
        self.idle = self.lanes[::-1]
        # Several lanes hide the round trip by themselves; a single one needs its next bundle at hand.
        self.room = depth if lanes == 1 else lanes
        self.quota = quota  # calls left before it is recycled
        self.calls_done = 0  # in the bundles that it no longer has
        self.retiring = False  # it takes only work that was handed back, which nobody else may be free for

    @property
    def is_idle(self) -> bool:
        return len(self.idle) == len(self.lanes)

    @property
    def is_spent(self) -> bool:
        return (self.retiring or self.quota <= 0) and self.is_idle

    def lane_for(self, position: float, *, fresh: bool, alone: bool) -> Lane | None:
        if self.room <= 0 or self.quota <= 0 or (fresh and self.retiring):
            return None
        if len(self.idle) == len(self.lanes):
            return self.idle[-1]
        lane = self.lanes[0]
        if alone or (lane.bundles and lane.bundles[0].alone):
            return None
        if self.idle:
            return self.idle[-1]
        last = lane.bundles[-1]
        # Behind a later bundle it could wait for ever: that one may be held back until this one is done.
        return None if lane.under_recall or last.dropped or last.position > position else lane


class Lanes:
    """Dicts serve as ordered sets, so that finding a worker costs the same however many there are."""

    def __init__(self, *, prefers_warm: bool = False) -> None:
        """`prefers_warm` chooses the idle worker that was last in use, and not the one that has waited longest."""
        self._prefers_warm = prefers_warm
        self.workers: dict[int, Worker] = {}
        self.busy: dict[Lane, None] = {}
        self.with_idle_lane: dict[Worker, None] = {}
        self._with_room: dict[Worker, None] = {}

    @property
    def has_room(self) -> bool:
        return bool(self._with_room)

    def add(self, worker: Worker) -> None:
        self.workers[worker.index] = worker
        self._file(worker)

    def remove(self, worker: Worker) -> None:
        del self.workers[worker.index]
        self._file(worker)

    def find(self, position: float, *, fresh: bool, alone: bool = False, index: int | None = None) -> Lane | None:
        if index is not None:
            worker = self.workers.get(index)
            return worker.lane_for(position, fresh=fresh, alone=alone) if worker else None
        for candidates in (
            reversed(self.with_idle_lane) if self._prefers_warm else self.with_idle_lane,
            self._with_room,
        ):
            for worker in candidates:
                if lane := worker.lane_for(position, fresh=fresh, alone=alone):
                    return lane
        return None

    def assign(self, lane: Lane, bundle: Bundle) -> None:
        worker = lane.worker
        if not lane.bundles:
            worker.idle.pop()
            self.busy[lane] = None
            lane.watch = Watch.HEARD
        elif lane.watch is Watch.DORMANT:
            lane.watch = Watch.NUDGED
        lane.bundles.append(bundle)
        worker.room -= 1
        worker.quota -= bundle.calls
        self._file(worker)

    def unassign(self, lane: Lane, bundle: Bundle) -> None:
        worker = lane.worker
        lane.bundles.remove(bundle)
        if not lane.bundles:
            worker.idle.append(lane)
            del self.busy[lane]
            lane.waiting = False
            if len(worker.lanes) > 1 and worker.is_idle:
                worker.idle = worker.lanes[::-1]  # so that a bundle which runs alone is always in lane 0
        worker.room += 1
        worker.calls_done += bundle.done
        worker.quota += bundle.calls - bundle.done
        self._file(worker)

    def _file(self, worker: Worker) -> None:
        """Move the worker to the back of the sets that it belongs in."""
        self.with_idle_lane.pop(worker, None)
        self._with_room.pop(worker, None)
        if worker.room > 0 and worker.quota > 0 and self.workers.get(worker.index) is worker:
            self._with_room[worker] = None
            if worker.idle:
                self.with_idle_lane[worker] = None
