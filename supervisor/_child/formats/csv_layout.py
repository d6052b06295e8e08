"""What the first lines of a table show: its delimiter, and which row is its header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

_DELIMITERS = {",": '","', ";": '";"', "\t": '"\\t"', "|": '"|"'}  # and how TOML spells them
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)
_NUMBER = re.compile(r"\s*[-+]?\d")  # or a date, or the like
_MOST_BARE_TITLE_ROWS = 3

Row = list[str]


class Dialect(NamedTuple):
    """What the user has said."""

    delimiter: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    columns: list[str] | None = None  # in place of the header's names


class Layout(NamedTuple):
    delimiter: str
    header_row: int | None  # None: the first that is not empty


class Ambiguous(Exception):
    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def layout_of(lines: list[str], dialect: Dialect) -> Layout:
    named = _SEP_LINE.fullmatch(lines[0]) if lines else None
    delimiter = dialect.delimiter or (named and named[1])
    text = "".join(lines)
    delimiters = [delimiter] if delimiter else [each for each in _DELIMITERS if each == "," or each in text]
    trials = [_Trial(lines, each, dialect, bool(named)) for each in delimiters]
    best = _best_of(trials) if len(trials) > 1 else trials[0]
    return Layout(best.delimiter, best.number or (len(lines) + 1 if named else None))


def _best_of(trials: list["_Trial"]) -> "_Trial":
    best, *others = sorted(trials, key=_Trial.merit, reverse=True)
    for other in others:
        if best.fits() and other.merit() == best.merit():
            either = f"{_DELIMITERS[best.delimiter]} or {_DELIMITERS[other.delimiter]}"
            raise Ambiguous(best.number or 1, f"cells may be separated by {either}; set delimiter")
    if len(best.header) == 1 and any(other.splits_most_rows() for other in others):
        problem = "this is a title or the only column's name; set header_row for the one, or delimiter for the other"
        raise Ambiguous(best.number or 1, problem)
    return best


def shows_layout(lines: list[str], dialect: Dialect) -> bool:
    """Whether the last two rows have as many cells, as a header and a row do, and a title and a header do not."""
    pairs = []
    for delimiter in dialect.delimiter or _DELIMITERS:
        rows = [row for row in csv.reader(lines, delimiter=delimiter) if _width(row)]
        pairs.append([len(row) for row in rows[-2:]])
        if len(rows) > 1 and len(rows[-2]) == len(rows[-1]) and _width(rows[-2]) > 1:
            return True
    return all(pair == [1, 1] for pair in pairs)


class _Trial:
    """The lines, as one delimiter cuts them."""

    def __init__(self, lines: list[str], delimiter: str, dialect: Dialect, has_sep_line: bool) -> None:
        self.delimiter = delimiter
        self._dialect = dialect
        rows = enumerate(csv.reader(lines, delimiter=delimiter), 1)
        self._rows = {number: row for number, row in rows if _width(row) and not (has_sep_line and number == 1)}
        self.number = dialect.header_row or self._header_under_title() or min(self._rows, default=None)
        self.header = self._rows.get(self.number or 0, [])

    def fits(self) -> bool:
        least, most = _width(self.header), len(self.header)
        return most > 1 and _most(least <= len(row) and _width(row) <= most for row in self._below(self.number or 0))

    def merit(self) -> tuple[bool, bool, int, int]:
        """Cells at all, rows that fit the header, few rows passed over, and many columns."""
        if len(self.header) < 2:
            return False, False, 0, 0
        return True, self.fits(), -(self.number or 0), len(self.header)

    def splits_most_rows(self) -> bool:
        body = self._below(self.number or 0)
        length = len(body[-1]) if body and not self._dialect.header_row else 0
        return length > 1 and _most(len(row) == length for row in body)

    def _header_under_title(self) -> int | None:
        """The first row that is as wide as the table, if there is reason to take those above it for a title."""
        if _width(next(iter(self._rows.values()), [])) >= max(map(len, self._rows.values()), default=0):
            return None
        lengths = Counter(len(row) for row in self._rows.values() if _width(row) > 1)
        usual = max(lengths, key=lambda length: (lengths[length], length), default=0)
        full = max((_width(row) for row in self._rows.values() if len(row) == usual), default=0)
        number = next((number for number, row in self._rows.items() if _width(row) >= full), 0)
        above = [row for each, row in self._rows.items() if each < number]
        return number if above and self._is_title(above, number) else None

    def _is_title(self, above: list[Row], number: int) -> bool:
        """Or else its first row is the header, and the row at `number` has too many cells."""
        header, body = self._rows[number], self._below(number)
        numbers = [cell for cell in header if _NUMBER.match(cell)]
        is_one_column = _most(len(row) <= len(above[0]) and _width(row) == 1 for row in body)
        if is_one_column or len(numbers) == _width(header) or (len(above) > 1 and not body):
            return False
        if all(row[0].startswith("#") for row in above) and not header[0].startswith("#") and not numbers:
            return True
        are_captions = all(_width(row) == 1 or row[0].rstrip().endswith(":") for row in above)
        if number - 1 not in self._rows:  # set apart by an empty row
            return are_captions or (len(above) == 1 and bool(body) and not _NUMBER.match(header[0]))
        if not are_captions or not body or self._dialect.columns:
            return False
        if len(above[0]) > 1:  # a spreadsheet pads it to the table's width
            return not numbers
        if numbers or len(above) > _MOST_BARE_TITLE_ROWS or header[1].startswith(" "):  # as in "Smith, John"
            return False
        is_phrase = len(above) == 1 and " " in above[0][0].strip()
        return is_phrase or any(map(_NUMBER.match, body[0]))

    def _below(self, number: int) -> list[Row]:
        return [row for each, row in self._rows.items() if each > number]


def _most(answers: Iterable[bool]) -> bool:
    counts = Counter(answers)
    return counts[True] > counts[False]


def _width(row: Row) -> int:
    """Without the empty cells at its end."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width
