"""Reading one part with its format's own reader."""

import io
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from supervisor._child.formats import csv_reader, sources
from supervisor._child.formats.in_lists import InLists
from supervisor._child.formats.input_file import InputFile
from supervisor._child.formats.parquet import parquet_reader
from supervisor._child.formats.reading import BadInput, Block, Reading
from supervisor._child.formats.storage import InputChanged, is_address, storage_of
from supervisor._child.parts.part import WHOLE, Part, PartSource
from supervisor._core.limits import MIB

OnMalformed = Callable[[BadInput, int, str], None]  # with its number in the part, and the line

_READERS: dict[str, Callable[..., InLists]] = {"lines": sources.lines, "jsonl": sources.jsonl, "csv": csv_reader.rows}
_counted: dict[str, tuple[int, int]] = {}  # for the latest file: an offset, and the line ends before it


class PartReading(Reading):
    """Lines are numbered from the part's first, since to count those before it takes reading them."""

    def __init__(self, source: PartSource, part: Part, on_malformed: OnMalformed) -> None:
        super().__init__()
        self.unit = "line" if source.format in ("lines", "jsonl") else "row"
        self.offset = part.span[0] if self.unit == "line" else 0
        self.schema: Any = None  # of a Parquet file
        self._source, self._part = source, part
        self._on_malformed = on_malformed
        self._numbers: Sequence[int] = ()  # of the items that were given last

    def items(self) -> Iterator[tuple[Iterator[Any], Sequence[int]]]:
        """Some at a time, with their numbers."""
        if self._source.format == "parquet":
            yield from ((iter(parquet_reader.values_in(each)), _numbers_of(each)) for each in self._parquet_blocks())
            return
        read = _READERS[self._source.format](self._part.path, self, **self._source.options)
        for some in read.lists:
            yield iter(some) if read.parse is None else map(read.parse, some), self._numbers

    def tables(self) -> Iterator[tuple[Any, int]]:
        """Of a Parquet file, each with the number of its first row."""
        import pyarrow

        return ((pyarrow.Table.from_batches([each.rows]), each.first) for each in self._parquet_blocks())

    def _parquet_blocks(self) -> Iterator[Block]:
        part, columns = self._part, self._source.options.get("columns")
        partition = pickle.loads(part.partition) if part.partition else {}
        for block in parquet_reader.blocks_of(self._file(), partition, columns, slice(*part.span), is_resumable=False):
            self.schema = block.rows.schema
            yield block

    def _file(self) -> InputFile:
        part = self._part
        if part.span != WHOLE and not is_address(part.path):  # its parts have to be of one file
            now = storage_of(part.path).signature(part.path)
            if now is not None and now != part.signature and (now[0] <= part.signature[0] or self.unit == "row"):
                raise InputChanged(part.path)
        return (
            _LinesOfSpan(part) if self.unit == "line" and part.span != WHOLE else InputFile(part.path, part.signature)
        )

    # What the formats' readers call

    def follow(self, pattern: str, read: Callable[[InputFile], Iterator[Block]], **_: Any) -> Iterator[Block]:
        if not (offset := self.offset):
            return read(self._file())

        class LaterBlock(Block):
            def bad(self, number: int, problem: str) -> BadInput:
                return super().bad(lines_before(pattern, offset) + number, problem)

        return map(LaterBlock._make, read(self._file()))

    def all_of(self, block: Block, items: list[Any]) -> list[Any]:
        self._numbers = _numbers_of(block)
        return items

    def sift(self, block: Block, judge: Callable[[int], Any]) -> Iterator[list[Any]]:
        items: list[Any] = []
        self._numbers = numbers = list[int]()
        for place, line in enumerate(block.lines):
            try:
                if line.strip():
                    items.append(judge(place))
                    numbers.append(block.first + place)
            except BadInput as error:
                yield items
                items, numbers[:] = [], []
                self._on_malformed(error, block.first + place, line)
        yield items


class _LinesOfSpan(InputFile):
    """A line is of the span that has the end of the line before it."""

    def __init__(self, part: Part) -> None:
        super().__init__(part.path, part.signature)
        self._span = part.span

    @contextmanager
    def open(self) -> Iterator["io.BufferedReader[Any]"]:
        start, end = self._span
        with super().open() as whole:
            first = _after_line_end(whole, start, end) if start else 0
            last = None if end is None or first is None else _after_line_end(whole, end, None)
            whole.seek(first or 0)
            yield io.BufferedReader(_Window(whole, 0 if first is None else None if last is None else last - first))


class _Window(io.RawIOBase):
    def __init__(self, file: "io.BufferedReader[Any]", size: int | None) -> None:
        self._file, self._left = file, size

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(memoryview(buffer)[: self._left])
        self._left = self._left and self._left - count
        return count


def _after_line_end(file: "io.BufferedReader[Any]", start: int, end: int | None) -> int | None:
    """The offset after the first one between those two."""
    file.seek(offset := start)
    while (end is None or offset < end) and (data := file.readline(MIB)):
        offset += len(data)
        if data.endswith(b"\n"):
            return offset if end is None or offset <= end else None
    return None


def lines_before(path: str, offset: int) -> int:
    """Those of a file that come before the span which begins at `offset`. A worker's spans mostly come in order."""
    if not offset:
        return 0
    counted, count = known if (known := _counted.get(path, (0, 0)))[0] <= offset else (0, 0)
    if counted != offset:
        with storage_of(path).open(path) as file:
            start, end = (each and (_after_line_end(file, each, None) or file.tell()) for each in (counted, offset))
            file.seek(start)
            while start < end and (data := file.read(min(MIB, end - start))):
                data += file.read(1) if data.endswith(b"\r") and file.peek(1).startswith(b"\n") else b""
                count += data.count(b"\n") + (data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0)
                start += len(data)
        _counted.clear()
        _counted[path] = offset, count
    return count


def _numbers_of(block: Block) -> range:
    return range(block.first, block.first + len(block.lines))
