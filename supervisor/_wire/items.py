"""Turning items into chunks and back."""

import functools
import io
import pickle
import reprlib
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from types import SimpleNamespace
from typing import Any

from supervisor._core.dataflow.chunk import END, INTS, JSON, PICKLES, RAW, SHARED, TEXT, Chunk, Slot
from supervisor._core.dataflow.writes import End
from supervisor._core.failure.hiding import hide
from supervisor._core.failure.secret_values import SEARCHED_CHARACTERS, secrets_in
from supervisor._core.limits import KIB, MAX_ITEM_BYTES, MIB
from supervisor._core.text import describe_size, shorten
from supervisor._wire import pickling, shipping
from supervisor._wire.arena import Arena, Region, Unwritten

# From this size on, a frame of its own costs an item less than two trips through sockets.
LARGE = 32 * KIB
SCALARS = frozenset({bool, bytes, float, int, str, type(None)})  # which plain pickle does in a third of the time
_MAX_TEXT_TOGETHER = 8 * MIB

PackedChunk = tuple[int, Any, Any, int]  # kind, table, payload, size of the slot
# A table that is a range goes as a tuple of its start, stop and step.
PackedItem = bytes | PackedChunk  # a small pickle needs no table

_ONE_WORD = struct.Struct("q")
_SHOWN_OF_A_PART = 300


class TooLarge(Exception):
    """The item has a buffer that belongs in the arena."""


def small_pickler() -> Callable[[object], bytes]:
    """Gives a function for one thread, which raises TooLarge if an item has a buffer that belongs in the arena."""
    parts: list[bytes] = []
    pickler = shipping.Pickler(SimpleNamespace(write=parts.append), pickling.PROTOCOL, buffer_callback=_refuse_large)

    def dumps(item: object) -> bytes:
        try:
            pickler.dump(item)
            return b"".join(parts)
        finally:
            parts.clear()
            pickler.memo = {}  # `clear_memo` would sweep a table as large as the largest item ever needed

    return dumps


def pack(chunk: Chunk) -> PackedChunk:
    if isinstance(chunk.table, range):
        return _pack_range(chunk.table)
    return chunk.kind, chunk.table, chunk.payload, chunk.slot.size if chunk.slot else 0


def detach(chunk: Chunk) -> PackedChunk:
    """A chunk in a form that pickles. It holds no claim on its slot."""
    kind, table, payload, slot_size = pack(chunk)
    return kind, table if type(table) is tuple else bytes(table), bytes(payload), slot_size


def count_of(packed: PackedChunk) -> int:
    table = packed[1]
    return len(range(*table) if type(table) is tuple else table)


def unpack(packed: PackedChunk, claim: Callable[[int, int], Slot] | None = None) -> Chunk:
    kind, table, payload, slot_size = packed
    if type(table) is tuple:
        return Chunk(kind, range(*table), memoryview(payload))
    words = memoryview(table).cast("B").cast("q")
    slot = claim(words[0], slot_size) if claim and kind == SHARED else None
    return Chunk(kind, words, memoryview(payload), slot)


def unpack_lent(packed: PackedChunk) -> Chunk:
    """One whose slot the supervisor keeps claimed for us."""
    return unpack(packed, lambda offset, size: Slot(offset, size, lambda _: None))


def chunk_of(pickled: bytes) -> Chunk:
    return Chunk(PICKLES, _table_of_one(len(pickled)), memoryview(pickled))


@functools.lru_cache(1024)
def _table_of_one(size: int) -> memoryview:
    return memoryview(_ONE_WORD.pack(size)).cast("q")


def pack_bytes(kind: int, data: bytes) -> PackedChunk:
    check_size(len(data))
    return kind, _table_of_one(len(data)), data, 0


def pack_alone(item: object, region: Region | None, dumps: shipping.Dumps = shipping.dumps) -> PackedChunk:
    """Encode an item as a chunk of its own: in the arena if it is large and there is room."""
    buffers: list[memoryview | Unwritten] = []

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        memory = buffer.raw()
        if is_large := _is_large(memory):
            buffers.append(memory.obj if type(memory.obj) is Unwritten else memory)
        return not is_large

    data = dumps(item, keep_in_band if region else None)
    check_size(len(data) + sum(each.size if type(each) is Unwritten else len(each) for each in buffers))
    if region and (buffers or len(data) >= LARGE):
        try:
            offset, size = region.store([data, *buffers])
        except OSError:
            for each in buffers:
                if type(each) is Unwritten:
                    each.is_refused = True
            return pack_bytes(PICKLES, dumps(item, None) if buffers else data)
        return SHARED, _words([offset]), b"", size
    return pack_bytes(PICKLES, data)


def pack_item(item: object, region: Region | None, dumps: Callable[[object], bytes]) -> PackedItem:
    """As `pack_alone`, for an item that no ledger will hold. `dumps` is a `small_pickler`."""
    try:
        data = pickle.dumps(item, pickling.PROTOCOL) if type(item) in SCALARS else dumps(item)
    except TooLarge:
        return pack_alone(item, region)
    return data if len(data) < LARGE else pack_alone(item, region, lambda *_: data)


def pack_together(items: Sequence[Any]) -> PackedChunk | None:
    """Encode many items in one go, if all are whole numbers or all are short texts."""
    if isinstance(items, range):
        return _pack_range(items)
    types = set(map(type, items))
    with suppress(struct.error, UnicodeEncodeError):
        if types == {int}:
            return INTS, _words(items), b"", 0
        if types == {str} and sum(map(len, items)) <= _MAX_TEXT_TOGETHER:
            text = "".join(items)
            return TEXT, _words(list(map(len, items if text.isascii() else map(str.encode, items)))), text.encode(), 0
    return None


def check_size(size: int) -> None:
    if size > MAX_ITEM_BYTES:
        limit = describe_size(MAX_ITEM_BYTES)
        raise ValueError(f"an item of {describe_size(size)} is above the limit of {limit}: send it in parts")


def decode(chunk: Chunk, arena: Arena | None, *, copy: bool = False) -> Iterable[Any]:
    """The chunk's items. Each is unpickled only when it is reached, so an error points at the right one."""
    if chunk.kind == INTS:
        return chunk.table if isinstance(chunk.table, range) else chunk.table.tolist()
    if chunk.kind == END:
        return map(End, chunk.table)
    if chunk.slot is not None:
        assert arena is not None
        return _decode_shared(chunk.slot, arena, copy)
    pieces = map(io.BytesIO(chunk.payload).read, chunk.table)
    if chunk.kind == RAW:
        return pieces
    if chunk.kind == TEXT:
        return map(bytes.decode, pieces)
    if chunk.kind == JSON:
        return map(json_parser(), pieces)
    # Not `map`, which would take a StopIteration from the code that rebuilds an item for the end of the chunk.
    return (pickle.loads(piece) for piece in pieces)


@functools.cache
def json_parser() -> Callable[[str | bytes], Any]:
    import json

    import msgspec

    decode = msgspec.json.Decoder().decode

    def parse(line: str | bytes) -> Any:
        try:
            return decode(line)
        except msgspec.DecodeError:
            # Python's own parser reads the NaN that Python writes. Joined files keep their byte order marks.
            return json.loads((line if isinstance(line, str) else line.decode()).removeprefix("\ufeff"))

    return parse


def decode_item(item: bytes | Chunk, arena: Arena | None, *, copy: bool = False) -> Any:
    """Like `decode`, it raises no StopIteration, which a future would refuse."""
    if not isinstance(item, bytes):
        (value,) = decode(item, arena, copy=copy)
        return value
    try:
        return pickle.loads(item)
    except StopIteration as error:
        raise RuntimeError("unpickling raised StopIteration") from error


def decode_all(chunks: list[Chunk], arena: Arena | None, *, copy: bool = False) -> Iterable[Any]:
    if len(chunks) == 1:
        return decode(chunks[0], arena, copy=copy)
    return chain.from_iterable(decode(chunk, arena, copy=copy) for chunk in chunks)


def _decode_shared(slot: Slot, arena: Arena, copy: bool) -> Iterator[Any]:
    data, *buffers = arena.read(slot, copy=copy)
    yield pickle.loads(data, buffers=buffers)


class _MaskingRepr(reprlib.Repr):
    """It masks each part before it cuts it."""

    def __init__(self, secrets: set[str]) -> None:
        super().__init__()
        self.maxstring = self.maxlong = _SHOWN_OF_A_PART
        self.maxlist = self.maxtuple = self.maxdict = self.maxset = 10
        self._secrets = secrets

    def repr_str(self, x: str, level: int) -> str:
        return super().repr_str(self._masked(x), level)

    def repr_instance(self, x: object, level: int) -> str:
        try:
            text = self._masked(repr(x))
        except Exception:
            return f"<{type(x).__name__} instance at {id(x):#x}>"
        half = (_SHOWN_OF_A_PART - 3) // 2
        return text if len(text) <= _SHOWN_OF_A_PART else f"{text[:half]}...{text[-half - 1 :]}"

    def _masked(self, text: str) -> str:
        """Of a huge one only the start is shown: its end might be a value whose name has not been seen."""
        masked = hide(text[:SEARCHED_CHARACTERS], self._secrets)
        return masked if len(text) <= SEARCHED_CHARACTERS else f"{masked[: _SHOWN_OF_A_PART // 2]}..."


def describe(item: object) -> str:
    """A `repr` of one line and modest length, with no secrets, which never raises."""
    try:
        text = hide(_MaskingRepr(secrets := secrets_in(item)).repr(item), secrets)
        return shorten(" ".join(line.strip() for line in text.splitlines()), 400)
    except BaseException:
        return f"<{type(item).__name__} object>"


def describe_encoded(
    chunks: list[Chunk], arena: Arena | None, *, batched: bool, secrets: set[str] | None = None
) -> str:
    """Describe the argument of one call, as it was before the call could change it. Its secrets join `secrets`."""
    try:
        items = list(decode_all(chunks, arena))
    except BaseException:
        return f"<{type_named_in(chunks[0], arena)} that cannot be unpickled>"
    if secrets is not None:
        secrets |= secrets_in(items)
    return describe(items if batched else items[0])


def type_named_in(chunk: Chunk, arena: Arena | None) -> str:
    import pickletools

    data = arena.read(chunk.slot, copy=False)[0] if arena and chunk.slot else chunk.payload
    names: list[object] = []
    for opcode, argument, _ in pickletools.genops(bytes(data)):
        if opcode.name == "STACK_GLOBAL" and len(names) >= 2:
            return f"{names[-2]}.{names[-1]}"
        if isinstance(argument, str):
            names.append(argument)
    return "item"


def _is_large(memory: memoryview) -> bool:
    return len(memory) >= LARGE or type(memory.obj) is Unwritten


def _refuse_large(buffer: pickle.PickleBuffer) -> bool:
    if _is_large(buffer.raw()):
        raise TooLarge
    return True


def _pack_range(numbers: range) -> PackedChunk:
    return INTS, (numbers.start, numbers.stop, numbers.step), b"", 0


def _words(values: Sequence[int]) -> memoryview:
    return memoryview(struct.Struct(f"{len(values)}q").pack(*values)).cast("q")
