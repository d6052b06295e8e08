"""INT96, the times of Spark, Hive and Impala. They have any year and nanoseconds; Arrow holds one or the other."""

from collections.abc import Callable, Iterator
from typing import Any

from supervisor._child.formats.reading import BadInput

_REACH_OF_NANOSECONDS = (2**63 - 1) // 1000  # in microseconds, on each side of 1970


def int96_unit(file: Any, opened: Callable[..., Any], columns: list[str] | None) -> str | None:
    """The unit that changes none of the file's values. pyarrow wraps or rounds those that do not fit, in silence."""
    paths = [
        column.path
        for column in file.schema
        if column.physical_type == "INT96"
        and (columns is None or any(f"{column.path}.".startswith(f"{name}.") for name in columns))
    ]
    if not paths:
        return None

    from pyarrow import compute

    def times(unit: str) -> Iterator[Any]:
        for batch in opened(coerce_int96_timestamp_unit=unit).iter_batches(columns=paths, use_threads=False):
            yield from (leaf.cast("int64") for column in batch.columns for leaf in _times_in(column))

    is_fine = is_far = False
    for nano, micro in zip(times("ns"), times("us"), strict=True):
        is_fine |= not nano.equals(compute.multiply(micro, 1000))  # which wraps as the reader does
        is_far |= (compute.max(compute.abs(micro)).as_py() or 0) > _REACH_OF_NANOSECONDS
    if is_fine and is_far:
        raise BadInput(
            f"{', '.join(paths)}: some times have nanoseconds, and some are outside the years 1678 to 2261; "
            "round them to microseconds, or list the others in columns"
        )
    return "ns" if is_fine else "us"


def _times_in(array: Any) -> Iterator[Any]:
    from pyarrow import types

    if types.is_struct(array.type):
        for member in array.flatten():
            yield from _times_in(member)
    elif types.is_nested(array.type):
        yield from _times_in(array.values)
    elif types.is_timestamp(array.type):
        yield array
