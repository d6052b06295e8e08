"""The `csv` sink. The last stage's workers make each cell's text, and the sink puts the cells in their columns."""

import csv
import io
import marshal
import re
from collections.abc import Callable
from typing import Any

from supervisor._child.formats.input_file import InputFile
from supervisor._child.formats.sinks.output_file import File
from supervisor._child.formats.sinks.writing import Format, as_row
from supervisor._child.formats.sources import lines_in
from supervisor._core.dataflow.writes import Misfit
from supervisor._core.text import FORMULA_SIGNS, printable
from supervisor._wire import items

_is_number = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|-inf", re.ASCII).fullmatch


def load_encoder() -> Callable[[object], bytes]:
    import json

    from supervisor._child.formats.sinks.jsonl import encode

    def text_of(value: Any) -> str:
        if value is None or isinstance(value, str):
            return "" if value is None else str.__str__(value)
        if type(value) in (int, float, bool):
            return str(value)
        line = encode(value).decode().removesuffix("\n")  # as the `jsonl` sink spells dates, paths and lists
        return json.loads(line) if line.startswith('"') else line

    return lambda result: marshal.dumps({name: text_of(value) for name, value in as_row(result).items()})


class Table(Format):
    def __init__(self, columns: list[str] | None = None, delimiter: str = ",", escape_formulas: bool = True) -> None:
        self._columns = columns
        self._delimiter = delimiter
        self._escapes = escape_formulas

    def go_on_from(self, path: str) -> None:
        lines = (line for block in lines_in(InputFile(path), keeps_ends=True) for line in block.lines)
        names = next(csv.reader(lines, delimiter=self._delimiter))
        written = [name[1:] if self._escapes and name[:1] == "'" and _is_formula(name[1:]) else name for name in names]
        if self._columns not in (None, written):
            raise ValueError(f"{path} has the columns {written}; change columns back, or start over with --fresh")
        self._columns = written

    def check(self, rows: list[bytes]) -> None:
        self._records_in(rows)

    def write(self, file: File, rows: list[bytes]) -> None:
        records = self._records_in(rows)
        columns = self._columns = self._columns or list(records[0])
        table = [[record.get(name, "") for name in columns] for record in records]
        self._write(file, table if file.size else [columns, *table])

    def _records_in(self, rows: list[bytes]) -> list[dict[str, str]]:
        records: list[dict[str, str]] = []
        known = set(self._columns or marshal.loads(rows[0]))
        for record in map(marshal.loads, rows):
            if not record.keys() <= known:
                name = next(name for name in record if name not in known)
                problem = f"the row has {name!r}, which the header has not; list them all in columns"
                raise Misfit(problem, len(records), items.describe(record))
            records.append(record)
        return records

    def end(self, file: File) -> None:
        if not file.size and self._columns:
            self._write(file, [self._columns])

    def _write(self, file: File, table: list[list[str]]) -> None:
        if self._escapes:
            table = [[self._as_text(cell) if cell and cell[0] in _SUSPECT else cell for cell in row] for row in table]
        csv.writer(text := io.StringIO(), delimiter=self._delimiter).writerows(table)
        data = printable(text.getvalue().replace("\r\n", "\n")) if file.is_terminal else text.getvalue()
        file.write(data.encode(errors="backslashreplace"))  # as JSON spells the stray bytes of a file's name

    def _as_text(self, cell: str) -> str:
        self.escaped += (is_formula := _is_formula(cell))
        return f"'{cell}" if is_formula else cell


def _is_formula(cell: str) -> bool:
    return (cell.lstrip().startswith(FORMULA_SIGNS) or cell.startswith(("\t", "\r"))) and not _is_number(cell.strip())


_SUSPECT = frozenset([*FORMULA_SIGNS, *" \t\r\n"])
