"""Having one of a stage's workers work out, by their keys, who gets the items that wait."""

from collections.abc import Mapping

from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.dataflow.feeds.routed_backlog import RoutedBacklog
from supervisor._core.dataflow.ledger import Ledger
from supervisor._runtime.workers.worker_process import WorkerProcess
from supervisor._wire import protocol

_MOST_ITEMS = 1024  # in one question


class Routing:
    def __init__(self, ledger: Ledger, backlog: RoutedBacklog, processes: Mapping[int, WorkerProcess]) -> None:
        self._ledger = ledger
        self._backlog = backlog
        self._processes = processes
        self._asked: WorkerProcess | None = None
        self._clearings = 0

    def look(self) -> None:
        workers = self._ledger.lanes.workers
        if self._asked is None and workers and (chunks := self._backlog.unrouted):
            least_busy = max(workers.values(), key=lambda each: each.room)
            self._asked, self._clearings = self._processes[least_busy.index], self._backlog.clearings
            self._asked.ask(protocol.ROUTE, self._asked.copies_of(_singly(chunks)), self._ledger.policy.workers)

    def hear(self, routes: list[int]) -> None:
        self._asked = None
        if self._clearings == self._backlog.clearings:
            self._backlog.route(routes)

    def note_end(self, process: WorkerProcess) -> None:
        if process is self._asked:
            self._asked = None


def _singly(chunks: list[Chunk]) -> list[Chunk]:
    singles: list[Chunk] = []
    for chunk in chunks:
        rest = chunk
        while rest.count > 1 and len(singles) < _MOST_ITEMS:
            first, rest = rest.split(1)
            singles.append(first)
        if len(singles) >= _MOST_ITEMS:
            break
        singles.append(rest)
    return singles
