"""Encoded items, in a form that the supervisor can count and cut without decoding them."""

from array import array
from collections.abc import Callable, Sequence
from itertools import compress

# What the table holds, one 64-bit word per item.
INTS = 0  # the item itself; the table may also be a range
TEXT = 1  # the size of its UTF-8 in the payload
PICKLES = 2  # the size of its pickle in the payload
RAW = 3  # the size of its bytes in the payload
SHARED = 4  # the offset of its slot in the arena; such a chunk has one item
JSON = 5  # as TEXT, but the item is what that line parses to
END = 6  # an `End`, for a file sink. It is no item of the user's
# A size of 0 in PICKLES or RAW stands for DROP.

# So that limits in bytes also bound a great many tiny items.
_WEIGHT_PER_ITEM = 64
_NO_SIZE = bytes(8)

Origins = Sequence[int]
"""For each item, the index of the source item that it comes from.

The second and later results of one call have the complement, `~index`. So an origin that is not negative marks
a clean cut: a source restarted at that index gives exactly this item and those after it.
"""


def source_index(origin: int) -> int:
    return origin if origin >= 0 else ~origin


def join_origins(parts: Sequence[Origins]) -> Origins:
    joined = parts[0]
    for taken, part in enumerate(parts[1:], start=1):
        if not (type(joined) is range and type(part) is range and joined.stop == part.start):
            words = array("q", joined)
            for rest in parts[taken:]:
                words.extend(rest)
            return memoryview(words)
        joined = range(joined.start, part.stop)
    return joined


class Slot:
    """A claim on a piece of the arena. Dropping the last reference calls `release`, in whatever thread."""

    __slots__ = ("_release", "offset", "size")

    def __init__(self, offset: int, size: int, release: Callable[[int], None]) -> None:
        self.offset = offset
        self.size = size
        self._release = release

    def __del__(self) -> None:
        self._release(self.offset)


class Chunk:
    __slots__ = ("arrived", "count", "kind", "maker", "origins", "payload", "slot", "table", "weight")

    def __init__(self, kind: int, table: memoryview | range, payload: memoryview, slot: Slot | None = None) -> None:
        self.kind = kind
        self.table = table
        self.payload = payload
        self.slot = slot
        self.count = len(table)
        self.weight = self.count * _WEIGHT_PER_ITEM + (len(payload) if slot is None else slot.size)
        self.origins: Origins = ()
        self.arrived = 0.0
        self.maker = ""  # the name of the process

    def split(self, count: int) -> "tuple[Chunk, Chunk]":
        """The first `count` items and the rest, neither of them empty. Nothing is copied."""
        table, payload = self.table, self.payload
        size = 0 if self.kind == INTS else sum(table[:count])
        head = Chunk(self.kind, table[:count], payload[:size])
        tail = Chunk(self.kind, table[count:], payload[size:])
        head.origins, tail.origins = self.origins[:count], self.origins[count:]
        head.arrived = tail.arrived = self.arrived
        head.maker = tail.maker = self.maker
        return head, tail

    def without_drops(self) -> "Chunk | None":
        if self.kind not in (PICKLES, RAW) or _NO_SIZE not in bytes(self.table):
            return self
        table = array("q", filter(None, self.table))
        kept = Chunk(self.kind, memoryview(table), self.payload)
        kept.origins, kept.maker = memoryview(array("q", compress(self.origins, self.table))), self.maker
        return kept if table else None


def split_chunks(chunks: Sequence[Chunk], count: int) -> tuple[list[Chunk], list[Chunk]]:
    """The chunks of the first `count` items, and those of the rest."""
    for index, chunk in enumerate(chunks):
        if count == 0:
            return [*chunks[:index]], [*chunks[index:]]
        if count < chunk.count:
            head, tail = chunk.split(count)
            return [*chunks[:index], head], [tail, *chunks[index + 1 :]]
        count -= chunk.count
    return [*chunks], []
