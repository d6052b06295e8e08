"""The `csv` source: a dict of strings for each row."""

import csv
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from supervisor._child.formats.decoding import TOO_LONG, bad_byte_in
from supervisor._child.formats.input_file import InputFile
from supervisor._child.formats.reading import Block, InLists, Reading
from supervisor._child.formats.sources import lines_in
from supervisor._core.limits import MAX_INPUT_LINE

_OTHER_DELIMITERS = {";": '";"', "\t": '"\\t"', "|": '"|"'}
_BETWEEN_CELLS = "\x1f"  # which `strip` takes for white space, so that a row of empty cells is blank


class Dialect(NamedTuple):
    delimiter: str | None = None
    encoding: str | None = None
    header_row: int | None = None  # by default the first that is not empty
    columns: list[str] | None = None  # in place of the header's names


def rows(path: str, reading: Reading, **options: object) -> InLists:
    dialect = Dialect(**options)  # type: ignore[arg-type]
    csv.field_size_limit(MAX_INPUT_LINE)

    def checked(block: Block, place: int) -> dict[str, str]:
        if isinstance(row := block.rows[place], str):
            raise block.bad(block.first + place, row)
        return row  # type: ignore[no-any-return]

    blocks = reading.follow(path, lambda each: _File(each, dialect).blocks())
    return InLists(some for block in blocks for some in reading.sift(block, partial(checked, block)))


class _File:
    def __init__(self, file: InputFile, dialect: Dialect) -> None:
        self._file = file
        self._dialect = dialect
        self._block = Block(file.path, "row", 1, [], [])
        self._names: list[str] | None = None
        self._is_checked = False  # whether its first row has shown the delimiter to be right
        self._lines_left = 0  # of those that have been read, for which no row need wait

    def blocks(self) -> Iterator[Block]:
        number = 0
        try:
            for number, cells in enumerate(self._records(), 1):
                self._add(number, cells)
                if not self._lines_left:
                    yield self._block
                    self._block = self._block._replace(first=number + 1, lines=[], rows=[])
        except csv.Error as error:
            yield self._block
            hint = "; or set delimiter" if self._dialect.delimiter is None else ""
            raise self._block.bad(
                number + 1, f"a quotation mark is out of place or never closed ({error}){hint}"
            ) from None
        yield self._block
        if self._names is None and self._dialect.header_row:
            raise self._block.bad(number, f"the file ends before header_row = {self._dialect.header_row}")

    def _records(self) -> Iterator[list[str]]:
        """A header with a space after every delimiter shows that such spaces are no part of a cell."""
        lines, delimiter, is_spaced = self._lines(), self._dialect.delimiter or ",", False
        read = partial(csv.reader, delimiter=delimiter, strict=True)
        for cells in read(lines):
            if is_spaced := len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:]):
                cells[1:] = next(read([delimiter.join(cells[1:])], skipinitialspace=True))
            yield cells
            if self._names is not None:
                break
        yield from read(lines, skipinitialspace=is_spaced)

    def _lines(self) -> Iterator[str]:
        encoding = self._dialect.encoding
        for block in lines_in(self._file, encoding):
            for self._lines_left, line in zip(reversed(range(len(block.lines))), block.lines, strict=True):
                if line.startswith(TOO_LONG):
                    raise block.bad(block.first, str(bad_byte_in(line)))
                yield f"{line}\n"

    def _add(self, number: int, cells: list[str]) -> None:
        line, row = _BETWEEN_CELLS.join(cells).replace("\n", " "), None
        if self._names is not None and line.strip():
            row = self._row_of(number, cells, line)
        elif self._names is None and (
            number == self._dialect.header_row or (not self._dialect.header_row and line.strip())
        ):
            self._names = self._names_in(number, cells, line)
        self._block.lines.append("" if row is None else line)
        self._block.rows.append(row)

    def _names_in(self, number: int, cells: list[str], line: str) -> list[str]:
        self._check_delimiter(number, cells)
        names = self._dialect.columns or [cells[0].removeprefix("\ufeff"), *cells[1:]] if cells else []
        while names and not names[-1].strip():  # a spreadsheet pads each row to the widest
            names = names[:-1]
        problem = self._bad_byte_in(line)
        if not names or not all(map(str.strip, names[1:])):
            problem = "a column has no name; if this is not the header set header_row, or else name them all in columns"
        for name in (name for name, count in Counter(names).items() if count > 1 and name.strip()):
            problem = f"two columns are called {name!r}; give each its own name in columns"
        if problem:
            raise self._block.bad(number, problem)
        return names

    def _row_of(self, number: int, cells: list[str], line: str) -> dict[str, str] | str:
        """Or what is wrong with it."""
        assert self._names is not None
        width, is_first = len(self._names), not self._is_checked
        if is_first and width == 1:
            self._check_delimiter(number, cells[:1])
        self._is_checked = True
        if len(cells) < width or "".join(cells[width:]).strip():
            problem = f"it has {len(cells)} cells, and the header has {width} names"
            if is_first and not self._dialect.header_row and width < len(cells):  # and no row would fit
                raise self._block.bad(number, f"{problem}; if that is a title, set header_row")
            return problem
        return (not line.isascii() and self._bad_byte_in(line)) or dict(zip(self._names, cells, strict=False))

    def _check_delimiter(self, number: int, cells: list[str]) -> None:
        if self._dialect.delimiter is None and cells:
            for other, spelled in _OTHER_DELIMITERS.items():
                if sum(cell.count(other) for cell in cells) >= len(cells):
                    title = "" if self._names is None else ", and header_row if the first row is a title"
                    raise self._block.bad(
                        number, f'cells seem to be separated by {other!r}; set delimiter = {spelled} (or ","){title}'
                    )

    def _bad_byte_in(self, line: str) -> str | None:
        problem = bad_byte_in(line, self._dialect.encoding)
        return problem and f'{problem}, or set encoding, such as "cp1252"'
