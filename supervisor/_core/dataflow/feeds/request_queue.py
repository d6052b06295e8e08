"""The requests that wait for one stage. Until a worker is free they stay here, where they can be cancelled."""

from collections import OrderedDict, defaultdict, deque

from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.dataflow.feeds.feed import Feed, Supply
from supervisor._core.dataflow.policy import Policy


class Queued:
    """A request, as far as its queue knows it."""

    stage = 0
    client: object = None  # the stream that it is of, whose requests share one turn
    pin: int | None = None  # the index of the only worker that may have it
    deadline: float | None = None
    queued_at = 0.0
    is_wanted = True  # any thread may clear it
    is_running = has_begun = False

    def __init__(self, number: int, chunk: Chunk) -> None:
        self.number, self.chunk = number, chunk

    def begin(self) -> bool:
        """A worker is about to get it. False if it has just been cancelled."""
        return True


class RequestQueue(Feed):
    def __init__(self) -> None:
        self.pins: dict[int, deque[Queued]] = {}
        self.batch_sizes = defaultdict[int, int](int)
        self._turns = OrderedDict[object, list[Queued]]()

    @property
    def oldest_arrival(self) -> float:
        return next(iter(self._turns.values()))[0].queued_at

    @property
    def size(self) -> int:
        return self.count + sum(map(len, list(self.pins.values())))

    def add(self, request: Queued) -> None:
        if request.pin is None:
            self._turns.setdefault(request.client or request, []).append(request)
            self.count += 1
        else:
            self.pins.setdefault(request.pin, deque()).append(request)

    def remove(self, request: Queued) -> None:
        """With all others of its stream that are not pinned."""
        if request.pin is not None and request in (pinned := self.pins.get(request.pin, deque())):
            pinned.remove(request)
            if not pinned:
                del self.pins[request.pin]
        self.count -= len(self._turns.pop(request.client or request, ()))

    def gives_short_batch(self, policy: Policy) -> bool:
        return not policy.stage.batch_wait or self.supply is not Supply.OPEN

    def take_bundle(self, most: int, now: float) -> list[Chunk]:
        chunks: list[Chunk] = []
        while self.count and len(chunks) < most:
            owner, waiting = self._turns.popitem(last=False)
            request = waiting.pop(0)  # a stream has only its window here
            if waiting:
                self._turns[owner] = waiting
            self.count -= 1
            if begins(request, now):
                chunks.append(request.chunk)
        if chunks:
            self.batch_sizes[len(chunks)] += 1
        return chunks

    def take_pinned(self, pin: int, now: float, *, only_in_turn: bool) -> list[Chunk]:
        waiting, chunks = self.pins[pin], list[Chunk]()
        while waiting and not chunks:
            if only_in_turn and self.count and self.oldest_arrival < waiting[0].queued_at:
                break
            if begins(request := waiting.popleft(), now):
                chunks.append(request.chunk)
        if not waiting:
            del self.pins[pin]
        return chunks

    def clear(self) -> None:
        self._turns.clear()
        self.pins.clear()
        self.count = 0


def begins(request: Queued, now: float) -> bool:
    """If it is still wanted. One whose deadline has passed is left to its timer."""
    if not request.is_wanted or (request.deadline is not None and request.deadline <= now) or not request.begin():
        return False
    request.has_begun = request.is_running = True
    request.chunk.origins = range(request.number, request.number + 1)
    return True
