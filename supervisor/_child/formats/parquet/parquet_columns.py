"""Rows into Arrow tables, under a schema that is named or else widens as far as the rows need."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow

from supervisor._child.formats.parquet.parquet_fit import MISFITS, check_fit
from supervisor._child.formats.parquet.parquet_types import NULL, cast, joined, may_change_values, type_of
from supervisor._core.dataflow.writes import Misfit
from supervisor._wire import items

Row = dict[str, Any]


class Columns:
    """`like` is the source's schema, and `written` gives all that a column has had so far."""

    def __init__(self, named: Any, like: Any, written: Callable[[str], Iterator[Any]]) -> None:
        self.schema = pyarrow.schema([]) if named is None else named
        self._is_named = named is not None
        self._like = {field.name: field for field in like or ()}
        self._written = written

    @property
    def schema_to_write(self) -> Any:
        """A column that has had only nulls is as the source's, until it shows another type."""
        fields = (
            self._like.get(each.name, each).with_nullable(True) if each.type == NULL else each for each in self.schema
        )
        return self.schema if self._is_named else pyarrow.schema(fields if len(self.schema) else self._like.values())

    def table_of(self, rows: list[Row]) -> Any:
        """Its schema is the one to go on with. Raises a Misfit for the first row that there is none for."""
        checked: dict[tuple[str, Any], Exception | None] = {}
        try:
            return self._table_of(rows, checked)
        except MISFITS as error:
            problem = error
        fitting, failing = 0, len(rows)
        while failing - fitting > 1:  # doubling and then halving, so that an early row is found quickly
            count = min(2 * fitting + 1, (fitting + failing) // 2)
            try:
                self._table_of(rows[:count], checked)
                fitting = count
            except MISFITS as error:
                failing, problem = count, error
        advice = "convert it, or change the schema" if self._is_named else "convert it, or name a schema"
        raise Misfit(f"the row does not fit: {problem}; {advice}", fitting, items.describe(rows[fitting]))

    def _table_of(self, rows: list[Row], checked: dict[tuple[str, Any], Exception | None]) -> Any:
        known = {field.name: field for field in self.schema}
        new = [name for name in dict.fromkeys(name for row in rows for name in row) if name not in known]
        if new and self._is_named:
            raise ValueError(f"the schema has no column {new[0]!r}")
        fields, arrays = [], []
        for name in (*known, *new):
            try:
                field, array = self._column_of([row.get(name) for row in rows], name, known.get(name), checked)
            except MISFITS as error:
                raise ValueError(f"column {name!r}: {error}") from None
            fields.append(field)
            arrays.append(array)
        return pyarrow.table(arrays, schema=pyarrow.schema(fields, self.schema.metadata))

    def _column_of(
        self, values: list[Any], name: str, known: Any, checked: dict[tuple[str, Any], Exception | None]
    ) -> tuple[Any, Any]:
        if self._is_named:
            return known, _array_of(values, known, rounds=True)
        if known is not None:
            with suppress(*MISFITS):
                return known, _array_of(values, known)
        like, nulls = self._like.get(name, pyarrow.field(name, NULL)), sum(each is None for each in values)
        found = NULL if nulls == len(values) else type_of(values, like.type)
        is_late = known is None and len(self.schema) > 0
        nullable = (like if known is None else known).nullable or is_late or nulls > 0
        old = NULL if known is None else known.type
        # pyarrow joins signed and unsigned numbers as signed ones, which the largest do not fit.
        field = pyarrow.field(name, found if found == pyarrow.uint64() else joined(old, found), nullable)
        array = _array_of(values, field)
        if may_change_values(old, field.type):
            if (name, field.type) not in checked:
                checked[name, field.type] = self._refusal_to_cast(field)
            if refusal := checked[name, field.type]:
                raise refusal
        return field, array

    def _refusal_to_cast(self, field: Any) -> Exception | None:
        try:
            for column in self._written(field.name):
                cast(column, field.type)
        except MISFITS as error:
            return ValueError(f"it is {field.type}, which an earlier value does not fit ({error})")
        return None


def _array_of(values: list[Any], field: Any, *, rounds: bool = False) -> Any:
    check_fit(values, field, rounds=rounds)
    array = pyarrow.array(values, field.type)
    if array.type != field.type:
        raise ValueError(f"it is {array.type}, and the schema says {field.type}")
    return array
