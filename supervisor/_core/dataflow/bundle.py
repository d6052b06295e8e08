"""A run of consecutive calls, and what has come back from them."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

from supervisor._core.dataflow.chunk import END, Chunk, Origins, join_origins, source_index, split_chunks


class Progress(NamedTuple):
    """A worker's account of a bundle. Counts run from the bundle's start, so hearing one twice does no harm."""

    bundle: int
    first: int  # results before `chunk`
    chunk: Chunk | None
    done: int  # calls finished
    ends: Sequence[int]  # of a generator: how many results there were as each of the last calls finished


class Bundle:
    id = 0  # new each time that it is sent
    attempt = 0
    step = failed_step = 0  # of fused stages: whose items these are, and who has tried so often
    pin: int | None = None  # the index of the only worker that may have it
    alone = 0  # for suspects in a crash: how many may run together, with nothing beside them
    halves: "Halves | None" = None  # if it is part of a list that has raised
    done = received = received_before_call = 0
    finished = False
    dropped = False  # still with a worker, but no longer wanted

    def __init__(self, position: float, items: list[Chunk], batch: int, origins: Origins | None = None) -> None:
        if origins is None:
            origins = items[0].origins if len(items) == 1 else join_origins([chunk.origins for chunk in items])
            if batch > 1:
                origins = memoryview(array("q", origins[::batch]))
        self.position = position  # calls before it in its stage; for part of a sink's batch, a fraction more
        self.items = items
        self.batch = batch
        self.origins = origins  # one per call
        self.calls = len(origins)
        self.results: list[Chunk] = []

    def __lt__(self, other: "Bundle") -> bool:
        return self.position < other.position

    @property
    def item_index(self) -> int:
        return source_index(self.origins[0])

    @property
    def next_origin(self) -> int:
        """That of the first thing that it has yet to give. A generator may be half way through an item."""
        origin = self.origins[self.done]
        return origin if self.received == self.received_before_call else ~source_index(origin)

    @property
    def item_count(self) -> int:
        return sum(chunk.count for chunk in self.items if chunk.kind != END)

    def split(self, calls: int) -> "Bundle":
        """Keep the first `calls` calls, and return the others as a new bundle."""
        self.items, items = split_chunks(self.items, calls * self.batch)
        rest = Bundle(self.position + calls, items, self.batch, self.origins[calls:])
        rest.alone, rest.halves, rest.pin = self.alone, self.halves, self.pin
        rest.step = rest.failed_step = self.step
        if calls == 0:
            rest.attempt, rest.failed_step = self.attempt, self.failed_step
        if calls == self.done:
            # What a generator's interrupted call has yielded must not be delivered again.
            rest.received = self.received - self.received_before_call
        self.origins, self.calls = self.origins[:calls], calls
        return rest

    def split_list(self, items: int) -> "Bundle":
        """Of its one call's list, keep so many items, and return the others as a call of their own."""
        self.items, rest = split_chunks(self.items, items)
        return Bundle(self.position + items, rest, self.batch)

    def absorb(self, progress: Progress, *, generator: bool) -> Chunk | None:
        """Take note of `progress`, and return those of its results that are new, with their origins."""
        _, first, chunk, done, ends = progress
        if first > self.received or (generator and done - len(ends) > self.done):
            # Accounts before this one were ignored, as all are during a stop. It only says which call was reached.
            self.done = max(self.done, done)
            return None
        if chunk is not None:
            seen = self.received - first
            if seen >= chunk.count:
                chunk = None
            else:
                if seen:
                    chunk = chunk.split(seen)[1]
                start = self.received
                self.received += chunk.count
                chunk.origins = (
                    self._spread_origins(start, done, ends) if generator else self.origins[start : self.received]
                )
        if done > self.done:
            self.done = done
            self.received_before_call = ends[-1] if generator else done
        return chunk

    def _spread_origins(self, start: int, done: int, ends: Sequence[int]) -> Origins:
        origins = array("q")
        call_start = self.received_before_call
        new_ends = ends[len(ends) - (done - self.done) :] if done > self.done else ()
        for origin, end in zip(self.origins[self.done :], (*new_ends, self.received), strict=False):
            if start == call_start < end:
                origins.append(origin)
                start += 1
            if start < end:
                origins.extend(array("q", [~source_index(origin)]) * (end - start))
                start = end
            call_start = end
        return memoryview(origins)


class Halves:
    """The two halves of a list that has raised, until both have had their turn."""

    def __init__(self, items: int) -> None:
        self._items_left = items
        self._failures = 0
        self._waiting: list[Bundle] = []

    @property
    def only_one_has_failed(self) -> bool:
        return self._failures == 1

    def note_done(self, items: int) -> list[Bundle]:
        """Returns the parts that have failed, once all is known."""
        self._items_left -= items
        if self._items_left > 0:
            return []
        waiting, self._waiting = self._waiting, []
        return waiting

    def note_failed(self, items: int, part: Bundle | None) -> list[Bundle]:
        """A `part` waits for the outcome of the other half."""
        self._failures += 1
        self._waiting += [part] if part is not None else []
        return self.note_done(items)
