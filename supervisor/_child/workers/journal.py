"""Writing results into the status page, each as it is when its call returns."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from supervisor._child import forks
from supervisor._child.stopping import Shutdown, stopper
from supervisor._core.dataflow.chunk import INTS, PICKLES, RAW, TEXT
from supervisor._core.drop import Drop
from supervisor._wire import items
from supervisor._wire.arena import Region
from supervisor._wire.items import PackedChunk
from supervisor._wire.page import ATTENTION, BUNDLE, CALLS_SENT, COUNT, ENDS_COUNT, FIRST, KIND, LaneArea

Call = Callable[[Any], Any]
Encoder = Callable[[Any], bytes]

NOTHING: Any = object()
_NEVER_SEEN = -1


class Journal:
    """The results that a lane has not sent yet. They are all of one kind."""

    def __init__(self, area: LaneArea, region: Region | None, encoder: Encoder | None, *, shared: bool) -> None:
        self._area = area
        self._words = area.words
        self._payload = area.open_payload()
        # A call that swallows its Shutdown may return anything. With this view gone, `pour` cannot record that.
        self._table = area.table[:]
        stopper.on_delivery.append(self._table.release)
        forks.on_fork += self._table.release, self._payload.close  # nor what a fork returns
        self._region = region
        self._encoder = encoder
        self._shared = shared
        self.encode = encoder or items.small_pickler()
        self._kind = PICKLES
        self.on_drop: Callable[[Drop], int] = lambda _: 0  # gives its size
        # Where the supervisor cannot read the page, every result has to be sent at once.
        self._seen = 0 if shared else _NEVER_SEEN

    @property
    def results(self) -> int:
        """How many the bundle has had."""
        return self._words[FIRST] + self._words[COUNT]

    @property
    def must_be_sent(self) -> bool:
        words = self._words
        return words[ATTENTION] != self._seen or max(words[COUNT], words[ENDS_COUNT]) >= self._area.capacity

    def begin(self, bundle_id: int) -> None:
        words = self._words
        words[FIRST] = words[CALLS_SENT] = 0
        words[BUNDLE] = bundle_id

    def pay_attention(self) -> None:
        """Take a nudge as answered. The caller then sends, and looks for a recall before its next call."""
        if self._shared:
            self._seen = self._words[ATTENTION]

    def is_other_kind(self, result: Any) -> bool:
        return self._kind in (INTS, TEXT) and self._kind != _kind_for(result)

    def end_call(self) -> None:
        """Note the end of a generator."""
        forks.end_if_fork()
        if stopper.delivered:
            raise Shutdown
        count = self._words[ENDS_COUNT]
        self._area.ends[count] = self.results
        self._words[ENDS_COUNT] = count + 1

    def pour(self, values: Iterator[Any], call: Call | None, most: int) -> Any:
        """Add up to `most` values, or what `call` makes of them, and stop early when the journal must be sent.

        Returns a result that was taken but did not fit, for `put`; or NOTHING. These two loops are the whole
        cost per item, and each step in them has been timed.
        """
        words, table, seen = self._words, self._table, self._seen
        first = words[COUNT] + 1
        numbered = zip(range(first, min(first + most, self._area.capacity + 1)), values, strict=False)
        if self._kind == INTS:
            for count, value in numbered:
                result = value if call is None else call(value)
                if type(result) is not int:
                    return result
                try:
                    table[count] = result
                except ValueError:
                    return result
                words[COUNT] = count
                if words[ATTENTION] != seen:
                    break
            return NOTHING
        write, encode = self._payload.write, self._encoding()
        only = str if self._kind == TEXT else None
        for count, value in numbered:
            result = value if call is None else call(value)
            if only is not None and type(result) is not only:
                return result
            try:
                table[count] = self.on_drop(result) if type(result) is Drop else write(encode(result))
            except Exception:
                return result
            words[COUNT] = count
            if words[ATTENTION] != seen:
                break
        return NOTHING

    def put(self, result: Any, *, mixed: bool = False) -> bool:
        """Add one result if it fits. `mixed` says that results differ in type, so only pickles will do."""
        forks.end_if_fork()
        if stopper.delivered:
            raise Shutdown
        words = self._words
        count = words[COUNT] + 1
        if count == 1:
            self._kind = words[KIND] = RAW if self._encoder else PICKLES if mixed else _kind_for(result)
        elif self.is_other_kind(result):
            return False
        try:
            if self._kind == INTS:
                self._area.table[count] = result
            elif type(result) is Drop:
                self._area.table[count] = self.on_drop(result)
            else:
                self._area.table[count] = self._payload.write(self._encoding()(result))
        except Exception:
            return False
        words[COUNT] = count
        return True

    def pack_alone(self, result: Any) -> PackedChunk:
        """Encode a result that an empty journal refuses. If it cannot be encoded, this is what raises."""
        if self._encoder is None:
            return items.pack_alone(result, self._region)
        return items.pack_bytes(RAW, self._encoder(result))

    def pack_together(self, results: Sequence[Any]) -> PackedChunk | None:
        return items.pack_together(results) if self._encoder is None else None

    def contents(self) -> tuple[int, PackedChunk | None, int, bytes]:
        """Results sent before, the unsent ones, generator calls finished, and where the latest of those ended."""
        words, area = self._words, self._area
        count, ends = words[COUNT], words[ENDS_COUNT]
        payload = memoryview(self._payload)[: self._payload.tell()]
        chunk = (self._kind, area.table[1 : count + 1], payload, 0) if count else None
        return words[FIRST], chunk, words[CALLS_SENT] + ends, area.ends[:ends].tobytes() if ends else b""

    def mark_sent(self, extra_results: int) -> None:
        words = self._words
        count, ends = words[COUNT], words[ENDS_COUNT]
        # In this order, a page that a crash leaves half way never claims more than was done.
        words[COUNT] = words[ENDS_COUNT] = 0
        words[FIRST] += count + extra_results
        words[CALLS_SENT] += ends
        self._payload.seek(0)

    def _encoding(self) -> Encoder:
        return str.encode if self._kind == TEXT else self.encode


def _kind_for(result: Any) -> int:
    if type(result) is int and -(2**63) <= result < 2**63:
        return INTS
    return TEXT if type(result) is str else PICKLES
