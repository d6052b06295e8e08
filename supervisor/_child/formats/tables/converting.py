"""From rows or an Arrow table to a stage's `batch_format`, and back."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow

from supervisor._child.formats.parquet.parquet_fit import MISFITS, check_fit
from supervisor._child.formats.parquet.parquet_types import type_of
from supervisor._child.formats.sinks.writing import as_row
from supervisor._core.drop import Drop
from supervisor._wire import items


def table_of_rows(rows: Sequence[Any]) -> Any:
    """It has every column that any row has. pyarrow's own way takes the first row's, and may change a value."""
    rows = [row if type(row) is dict else as_row(row) for row in rows]
    columns = {}
    for name in dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        try:
            check_fit(values, field := pyarrow.field(name, type_of(values)), rounds=False)
            columns[name] = pyarrow.array(values, field.type)
        except MISFITS as error:
            raise ValueError(f"the rows do not make a table: column {name!r}: {error}") from None
    return pyarrow.table(columns)


def on_tables(call: Callable[[Any], Any], batch_format: str) -> Callable[[Any], Any]:
    """Makes a stage's call take a list of rows, or an Arrow table."""
    convert = {"arrow": lambda table: table, "numpy": _as_arrays, "pandas": _as_frame}[batch_format]
    return lambda rows: call(convert(table_of_rows(rows) if type(rows) is list else rows))


def table_returned(result: Any) -> Any:
    """As an Arrow table, whichever of the formats it has. `DROP` stays."""
    pandas = sys.modules.get("pandas")
    if isinstance(result, pyarrow.Table | Drop):
        return result
    if isinstance(result, pyarrow.RecordBatch):
        return pyarrow.Table.from_batches([result])
    if pandas is not None and isinstance(result, pandas.DataFrame):
        is_data = any(name is not None for name in result.index.names)  # as after `groupby`, and not after a filter
        table = pyarrow.Table.from_pandas(result.reset_index() if is_data else result, preserve_index=False, nthreads=1)
        return table.replace_schema_metadata()
    if isinstance(result, Mapping):
        return pyarrow.table({name: _column_of(values) for name, values in result.items()})
    raise TypeError(
        "with batch_format, the call must return an Arrow table, a pandas frame or a dict of arrays, "
        f"not {items.describe(result)}"
    )


def _as_arrays(table: Any) -> dict[str, Any]:
    return {name: _array_of(table[name].combine_chunks()) for name in table.schema.names}


def _array_of(column: Any) -> Any:
    """One that the call may change. Numbers among nulls are masked, as NaN would make floats of whole ones."""
    import numpy

    if pyarrow.types.is_fixed_size_list(column.type) and not column.null_count:
        values = _array_of(column.flatten())
        return values.reshape(len(column), column.type.list_size, *values.shape[1:])
    if column.null_count and (pyarrow.types.is_integer(column.type) or pyarrow.types.is_floating(column.type)):
        return numpy.ma.array(_array_of(column.fill_null(0)), mask=_array_of(column.is_null()))
    if _has_whole_numbers_among_nulls(column):
        return numpy.fromiter(column.to_pylist(), object, len(column))
    return column.to_numpy(zero_copy_only=False, writable=True)


def _has_whole_numbers_among_nulls(column: Any) -> bool:
    """At any depth."""
    if pyarrow.types.is_struct(column.type):
        return any(map(_has_whole_numbers_among_nulls, column.flatten()))
    if isinstance(column, pyarrow.ListArray | pyarrow.LargeListArray | pyarrow.FixedSizeListArray):
        return not pyarrow.types.is_map(column.type) and _has_whole_numbers_among_nulls(column.flatten())
    return bool(column.null_count and pyarrow.types.is_integer(column.type))


def _column_of(values: Any) -> Any:
    if isinstance(values, str | bytes | Mapping):  # of which pyarrow would make a row for each letter or key
        raise TypeError(f"with batch_format, each column must be an array, not {items.describe(values)}")
    values = values.numpy(force=True) if type(values).__module__ == "torch" else values
    if getattr(values, "ndim", 1) > 1:
        members = _column_of(values.reshape(-1, *values.shape[2:]))
        return pyarrow.FixedSizeListArray.from_arrays(members, values.shape[1])
    return values if isinstance(values, pyarrow.Array | pyarrow.ChunkedArray) else pyarrow.array(values)


def _as_frame(table: Any) -> Any:
    """Whole numbers among nulls stay whole."""
    import pandas

    kinds = {each.type for each in table.columns if each.null_count and pyarrow.types.is_integer(each.type)}
    dtypes = {kind: pandas.api.types.pandas_dtype(str(kind).title().replace("Ui", "UI")) for kind in kinds}
    return table.to_pandas(use_threads=False, ignore_metadata=True, types_mapper=dtypes.get, integer_object_nulls=True)
