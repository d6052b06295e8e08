"""The last step of a part: its rows gather, and are written many at a time."""

import pickle
from collections.abc import Callable
from typing import Any

from supervisor._child.parts.part_writing import ShardWriter
from supervisor._child.parts.steps import Owner
from supervisor._child.workers.fused.step_page import COUNTS, EARLIER, ITEMS, KEPT_SIZE, NUMBER, STEP
from supervisor._core.dataflow.verdict import Verdict
from supervisor._core.dataflow.writes import Misfit
from supervisor._core.limits import MIB

_MOST_ROWS, _MOST_BYTES = 4096, MIB  # of one write


class SinkStep:
    """It is given encoded rows, or for Parquet also tables. Set `writer` for each part."""

    writer: ShardWriter

    def __init__(self, place: int, owner: Owner, *, skips: bool) -> None:
        self._place, self._owner, self._words = place, owner, owner.page.words
        self._verdict = Verdict.SKIP if skips else Verdict.STOP
        self._rows: list[bytes] = []
        self._numbers: list[int] = []
        self._size = 0
        self._misfits = (0, 0)  # the latest one's number, and how many with that came before it

    def push(self, item: bytes, number: int) -> None:
        self._rows.append(item)
        self._numbers.append(number)
        self._size += len(item)
        if self._size >= _MOST_BYTES or len(self._rows) >= _MOST_ROWS:
            self._write_rows()

    def push_table(self, table: Any, number: int) -> None:
        """No single row of a table is to blame, so none is skipped."""
        self._write_rows()
        while len(table):
            room = self.writer.room
            self._show(number)
            self._write(table.slice(0, room))
            table = table.slice(min(room, len(table)))

    def flush(self) -> None:
        self._write_rows()
        self._show(0)
        self.writer.end()
        self._misfits = 0, 0

    def _write_rows(self) -> None:
        rows, numbers, self._rows, self._numbers, self._size = self._rows, self._numbers, [], [], 0
        start = 0
        while some := rows[start : start + self.writer.room]:
            self._show(0)
            try:
                self._write(some)
                start += len(some)
            except Misfit as misfit:
                if misfit.place:
                    self._write(some[: misfit.place])
                start += misfit.place + 1
                number = numbers[start - 1]
                self._misfits = number, self._misfits[1] + 1 if number == self._misfits[0] else 0
                self._show(*self._misfits)
                self._owner.tell(self._verdict, misfit, [(number, pickle.dumps(rows[start - 1]))])

    def _write(self, rows: Any) -> None:
        self.writer.write(rows)
        self._words[COUNTS + 2 * self._place] += len(rows)

    def _show(self, number: int, earlier: int = 0) -> None:
        words = self._words
        words[NUMBER], words[EARLIER], words[ITEMS], words[KEPT_SIZE], words[STEP] = number, earlier, 1, 0, self._place


class Encoding:
    """Before the sink of a job that has no stages."""

    def __init__(self, sink: SinkStep, encode: Callable[[Any], bytes], show: Callable[[int], None]) -> None:
        self.push_table, self.flush = sink.push_table, lambda: None
        self._sink, self._encode, self._show = sink, encode, show

    def push(self, item: Any, number: int) -> None:
        self._show(number)
        self._sink.push(self._encode(item), number)
