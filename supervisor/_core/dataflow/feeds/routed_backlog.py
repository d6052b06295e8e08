"""The backlog of a stage whose `key` says which worker gets an item. Only a worker can work that out."""

from collections import deque
from collections.abc import Iterable

from supervisor._core.dataflow.chunk import Chunk, split_chunks
from supervisor._core.dataflow.feeds.backlog import Backlog

_NOBODY = -1


class RoutedBacklog(Backlog):
    def __init__(self) -> None:
        super().__init__()
        self.clearings = 0  # routes that were asked for before one are of no use
        self._routes: deque[int] = deque()  # of its first items

    @property
    def next_pin(self) -> int:
        return self._routes[0] if self._routes else _NOBODY

    @property
    def unrouted(self) -> list[Chunk]:
        return split_chunks(list(self.chunks), len(self._routes))[1] if self.count > len(self._routes) else []

    def route(self, workers: Iterable[int]) -> None:
        self._routes.extend(workers)

    def take_bundle(self, most: int, now: float) -> list[Chunk]:
        self._routes.popleft()
        return self.take(1)

    def clear(self) -> None:
        super().clear()
        self._routes.clear()
        self.clearings += 1
