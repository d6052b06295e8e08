"""What the `[dropped]` table gets: each dropped row, with its stage, its reason and its place."""

import pickle
from collections.abc import Callable
from typing import Any

from supervisor._child.formats.sinks.jsonl_writer import load_lenient_encoder
from supervisor._core.dataflow.chunk import INTS, JSON, PICKLES, SHARED, TEXT
from supervisor._core.dataflow.writes import End, Receipt
from supervisor._wire.items import json_parser

Piece = tuple[int, Any]  # the kind of an item's chunk, and its number, its bytes or its parts


def make_record(stage: str, reason: str, place: str | None, pieces: list[Piece], is_list: bool) -> dict[str, Any]:
    rows = [_decode(*each) for each in pieces]
    return {"stage": stage, "reason": reason, "place": place, "row": rows if is_list else rows[0]}


def _decode(kind: int, data: Any) -> Any:
    if kind == SHARED:
        return pickle.loads(data[0], buffers=list(map(bytearray, data[1:])))
    decoders: dict[int, Callable[[Any], Any]] = {INTS: int, TEXT: bytes.decode, PICKLES: pickle.loads}
    return json_parser()(data) if kind == JSON else decoders[kind](data)


class DroppedFile:
    """A file sink that encodes its rows itself. Those of different stages differ, so a table has them as JSON."""

    def __init__(
        self, make: Callable[[], Any], load_encoder: Callable[[], Callable[[Any], bytes]], is_table: bool
    ) -> None:
        self._sink = make()
        self._encode, self._as_json = load_encoder(), load_lenient_encoder()
        self._is_table = is_table

    def __call__(self, records: list[Any]) -> Receipt:
        return self._sink(records if isinstance(records[0], End) else list(map(self._line_of, records)))  # type: ignore[no-any-return]

    def close(self) -> None:
        self._sink.close()

    def _line_of(self, record: dict[str, Any]) -> bytes:
        if self._is_table:
            return self._encode(record | {"row": self._as_json(record["row"]).decode().rstrip("\n")})
        try:
            return self._encode(record)
        except ValueError:  # it is no JSON
            return self._encode(record | {"row": repr(record["row"])})
