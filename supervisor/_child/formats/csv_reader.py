"""The `csv` source: a dict of strings for each row."""

import csv
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice

from supervisor._child.formats.csv_layout import Ambiguous, Dialect, Layout, layout_of, shows_layout
from supervisor._child.formats.decoding import bad_byte_in
from supervisor._child.formats.in_lists import InLists
from supervisor._child.formats.input_file import InputFile
from supervisor._child.formats.reading import BadInput, Block, Reading
from supervisor._child.formats.sources import lines_in
from supervisor._core.failure.masking import MASK
from supervisor._core.failure.secret_names import is_secret_name
from supervisor._core.limits import MAX_INPUT_LINE
from supervisor._core.migrations import csv_line_as_it_was

_BETWEEN_CELLS = "\x1f"  # which `strip` takes for white space, so that a row of empty cells is blank
_LINES_THAT_SHOW_THE_LAYOUT = 50


def rows(path: str, reading: Reading, **options: object) -> InLists:
    dialect = Dialect(**options)  # type: ignore[arg-type]
    csv.field_size_limit(MAX_INPUT_LINE)

    def checked(block: Block, place: int) -> dict[str, str]:
        if isinstance(row := block.rows[place], BadInput):
            raise row
        return row  # type: ignore[no-any-return]

    older_form = csv_line_as_it_was if dialect.encoding else None
    blocks = reading.follow(path, lambda each: _File(each, dialect).blocks(), older_form=older_form)
    return InLists(some for block in blocks for some in reading.sift(block, partial(checked, block)))


class _File:
    def __init__(self, file: InputFile, dialect: Dialect) -> None:
        self._file = file
        self._dialect = dialect
        self._block = Block(file.path, "row", 1, [], [])
        self._names: list[str] | None = None
        self._has_rows = False
        self._lines_left = 0  # of those that have been read, for which no row need wait

    def blocks(self) -> Iterator[Block]:
        lists, number = self._lists_of_lines(), 0
        start = self._start_of(lists)
        try:
            layout = layout_of(start[: _LINES_THAT_SHOW_THE_LAYOUT + (self._dialect.header_row or 0)], self._dialect)
            for number, cells in enumerate(self._records(self._counted(chain([start], lists)), layout), 1):
                self._add(number, cells, layout.header_row)
                if not self._lines_left:
                    yield self._block
                    self._block = self._block._replace(first=number + 1, lines=[], rows=[])
        except Ambiguous as error:
            raise self._block.bad(error.row, str(error)) from None
        except BadInput:
            yield self._block
            raise
        except csv.Error as error:
            yield self._block
            hint = "; or set delimiter" if self._dialect.delimiter is None else ""
            raise self._block.damaged(
                number + 1, f"a quotation mark is out of place or never closed ({error}){hint}"
            ) from None
        yield self._block
        if self._names is None and self._dialect.header_row:
            raise self._block.bad(number, f"the file ends before header_row = {self._dialect.header_row}")

    def _lists_of_lines(self) -> Iterator[list[str]]:
        for block in lines_in(self._file, self._dialect.encoding, keeps_ends=True):
            if block.problem:
                raise block.damaged(block.first, block.problem)
            yield block.lines

    def _start_of(self, lists: Iterator[list[str]]) -> list[str]:
        """The lines by which the layout is judged. From a pipe, the first row waits for no later one."""
        above = (self._dialect.header_row or 1) - 1
        start: list[str] = []
        for lines in lists:
            start += lines
            if len(start) >= above + _LINES_THAT_SHOW_THE_LAYOUT:
                break
            if not self._file.is_on_disk and shows_layout(start[above:], self._dialect):
                break
        return start

    def _counted(self, lists: Iterator[list[str]]) -> Iterator[str]:
        for lines in lists:
            for self._lines_left, line in zip(reversed(range(len(lines))), lines, strict=True):
                yield line

    def _records(self, lines: Iterator[str], layout: Layout) -> Iterator[list[str]]:
        """A header with a space after every delimiter shows that such spaces are no part of a cell."""
        delimiter, is_spaced = layout.delimiter, False
        yield from islice(csv.reader(lines, delimiter=delimiter), (layout.header_row or 1) - 1)
        read = partial(csv.reader, delimiter=delimiter, strict=True)
        for cells in read(lines):
            if is_spaced := len(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:]):
                cells[1:] = next(read([delimiter.join(cells[1:])], skipinitialspace=True))
            yield cells
            if self._names is not None:
                break
        yield from read(lines, skipinitialspace=is_spaced)

    def _add(self, number: int, cells: list[str], header_row: int | None) -> None:
        line = _BETWEEN_CELLS.join(cells)
        row: dict[str, str] | str | BadInput | None = None
        if "\n" in line or "\r" in line:
            line = line.replace("\r\n", " ").replace("\r", " ").replace("\n", " ")
        if self._names is not None and line.strip():
            row = self._row_of(number, cells, line)
            row = self._malformed(number, cells, row) if isinstance(row, str) else row
        elif self._names is None and (number == header_row or (not header_row and line.strip())):
            self._names = self._names_in(number, cells, line)
        self._block.lines.append("" if row is None else line)
        self._block.rows.append(row)

    def _names_in(self, number: int, cells: list[str], line: str) -> list[str]:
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
        width, is_first, self._has_rows = len(self._names), not self._has_rows, True
        if len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
            problem = f"it has {len(cells)} cells, and the header has {width} names"
            if len(cells) > width and not self._dialect.header_row and number <= _LINES_THAT_SHOW_THE_LAYOUT:
                problem += "; if that is a title, set header_row"
            if is_first and not self._dialect.header_row and width < len(cells):  # and no row would fit
                raise self._block.bad(number, problem)
            return problem
        return (not line.isascii() and self._bad_byte_in(line)) or dict(zip(self._names, cells, strict=False))

    def _malformed(self, number: int, cells: list[str], problem: str) -> BadInput:
        """With cells too many or too few, a secret may be that far from its column."""
        assert self._names is not None
        error, shift, shown = self._block.bad(number, problem), len(cells) - len(self._names), list(cells)
        for at in (at for at, name in enumerate(self._names) if is_secret_name(name)):
            near = slice(max(at + min(shift, 0), 0), at + max(shift, 0) + 1)
            shown[near] = [MASK] * len(shown[near])
        error.shown = _BETWEEN_CELLS.join(shown)
        return error

    def _bad_byte_in(self, line: str) -> str | None:
        problem = bad_byte_in(line, self._dialect.encoding)
        return problem and f'{problem}, or set encoding, such as "cp1252"'
