"""Rows into Arrow tables, under a schema that is named or else widens as far as the rows need."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow

from supervisor._child.formats.parquet.parquet_fit import MISFITS, check_fit
from supervisor._child.formats.parquet.parquet_types import (
    NULL,
    cast,
    cast_table,
    joined,
    may_change_values,
    type_of,
    united,
)
from supervisor._core.dataflow.writes import Misfit
from supervisor._core.failure.hiding import hide
from supervisor._core.failure.secret_values import secrets_in
from supervisor._wire import items

Row = dict[str, Any]


class Columns:
    """`like` is the source's schema, and `written` gives all that a column has had so far."""

    def __init__(self, named: Any, like: Any, written: Callable[[str], Iterator[Any]]) -> None:
        self.schema = pyarrow.schema([]) if named is None else named
        self._is_named = named is not None
        self._like = {field.name: field for field in like or ()}
        self._written = written
        self._first_try: int | None = None  # rows; all, until one has not fitted
        self._castable: set[tuple[str, Any]] = set()  # until more is written
        self._refusals: dict[tuple[str, Any], str] = {}

    @property
    def schema_to_write(self) -> Any:
        """A column that has had only nulls is as the source's, until it shows another type."""
        fields = (
            self._like.get(each.name, each).with_nullable(True) if each.type == NULL else each for each in self.schema
        )
        return self.schema if self._is_named else pyarrow.schema(fields if len(self.schema) else self._like.values())

    def table_of(self, pickles: list[bytes]) -> Any:
        """Its schema is the one to go on with. Raises a Misfit for the first row that there is none for."""
        self._castable.clear()
        rows: list[Row] = []
        fitting, failing, count = 0, None, min(self._first_try or len(pickles), len(pickles))
        while count > fitting:  # doubling and then halving, so that an early row is found quickly
            rows += map(pickle.loads, pickles[len(rows) : count])
            try:
                table, fitting = self._table_of(rows[:count]), count
            except MISFITS as error:
                failing, problem = count, error
            count = min(2 * fitting + 1, len(pickles) if failing is None else (fitting + failing) // 2)
        if failing is None:
            self._first_try = self._first_try and max(self._first_try, len(pickles))
            return table
        self._first_try = failing  # the later rows come again, and may have the next misfit as soon
        advice = "convert it, or change the schema" if self._is_named else "convert it, or name a schema"
        reason = hide(str(problem), secrets_in(rows[fitting]))  # pyarrow may quote a value
        raise Misfit(f"the row does not fit: {reason}; {advice}", fitting, items.describe(rows[fitting]))

    def fit(self, table: Any) -> Any:
        """As `table_of`, for rows that are in columns already. If they do not fit, that is the first one's fault."""
        try:
            if self._is_named:
                for name in (each for each in table.schema.names if each not in self.schema.names):
                    raise ValueError(f"the schema has no column {name!r}")
                return cast_table(table, self.schema)
            schema = united(self.schema, table.schema) if len(self.schema) else table.schema.remove_metadata()
            self._castable.clear()
            for old in (each for each in self.schema if may_change_values(each.type, schema.field(each.name).type)):
                self._check_earlier_values(old.name, schema.field(old.name).type)
            return cast_table(table.replace_schema_metadata(), schema)
        except MISFITS as error:
            raise Misfit(f"the rows do not fit: {error}; convert them in the last stage") from None

    def _table_of(self, rows: list[Row]) -> Any:
        known = {field.name: field for field in self.schema}
        new = [name for name in dict.fromkeys(name for row in rows for name in row) if name not in known]
        if new and self._is_named:
            raise ValueError(f"the schema has no column {new[0]!r}")
        fields, arrays, doubtful = [], [], []
        for name in (*known, *new):
            try:
                field, array = self._column_of([row.get(name) for row in rows], name, known.get(name))
                if name in known and field is not known[name] and may_change_values(known[name].type, field.type):
                    doubtful.append(field)
            except MISFITS as error:
                raise ValueError(f"column {name!r}: {error}") from None
            fields.append(field)
            arrays.append(array)
        for field in doubtful:
            self._check_earlier_values(field.name, field.type)
        return pyarrow.table(arrays, schema=pyarrow.schema(fields, self.schema.metadata))

    def _column_of(self, values: list[Any], name: str, known: Any) -> tuple[Any, Any]:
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
        return field, _array_of(values, field)

    def _check_earlier_values(self, name: str, kind: Any) -> None:
        """It may take reading the whole output, so it comes last, and the answer is kept."""
        if (key := (name, kind)) not in self._castable and key not in self._refusals:
            try:
                for column in self._written(name):
                    cast(column, kind)
                self._castable.add(key)
            except MISFITS as error:
                self._refusals[key] = f"it is {kind}, which an earlier value does not fit ({error})"
        if key in self._refusals:
            raise ValueError(f"column {name!r}: {self._refusals[key]}")


def _array_of(values: list[Any], field: Any, *, rounds: bool = False) -> Any:
    check_fit(values, field, rounds=rounds)
    array = pyarrow.array(values, field.type)
    if array.type != field.type:
        raise ValueError(f"it is {array.type}, and the schema says {field.type}")
    return array
