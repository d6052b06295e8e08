"""Whether values fit a Parquet column. pyarrow would truncate or convert many that do not, and say nothing.

It judges a mixture by its first value, so each sort of value is checked apart from the others.
"""

import datetime
import re
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from itertools import chain
from operator import attrgetter
from typing import Any

import pyarrow
from pyarrow import types

MISFITS = (ValueError, TypeError, OverflowError, NotImplementedError, KeyError)  # pyarrow's derive from these

_NUMBERS = ("int", "double", "float", "halffloat")


def check_fit(values: list[Any], field: Any, *, rounds: bool = False) -> None:
    """Raises for what pyarrow would change. What it would refuse may pass.

    `rounds` is for a type that the user has named, to whose precision a float may then be rounded.
    """
    wanted = field.type.value_type if types.is_dictionary(field.type) else field.type
    for alike in grouped(values, type):
        first = alike[0]
        if first is None:
            if not field.nullable:
                raise ValueError("it cannot be null")
        elif isinstance(wanted, pyarrow.BaseExtensionType):
            if not comes_back(alike, wanted):
                check_fit(alike, field.with_type(wanted.storage_type), rounds=rounds)
        elif types.is_map(wanted):
            for some, part in zip(pairs_in(alike), (wanted.key_field, wanted.item_field), strict=True):
                check_fit(some, part, rounds=rounds)
        elif types.is_struct(wanted) and isinstance(first, dict):
            _check_members(alike, wanted, rounds)
        elif hasattr(wanted, "value_field") and isinstance(first, list | tuple | set):
            check_fit(list(chain.from_iterable(alike)), wanted.value_field, rounds=rounds)
        elif hasattr(wanted, "value_field") and hasattr(first, "dtype"):
            _check_arrays(alike, wanted.value_field, rounds)
        elif isinstance(first, datetime.datetime | datetime.time | datetime.timedelta):
            _check_times(alike, wanted)
        elif type(first) is not int or family_of(wanted) not in ("number", "decimal"):  # which take it whole or not
            _check_cast(pyarrow.array(alike), wanted, rounds)


def comes_back(values: list[Any], kind: Any) -> bool:
    with suppress(*MISFITS):
        return bool(pyarrow.array(values, kind).to_pylist() == values)
    return False


def pairs_in(maps: list[Any]) -> tuple[list[Any], list[Any]]:
    """Their keys, and their values."""
    entries = chain.from_iterable(each.items() if isinstance(each, dict) else each for each in maps)
    pairs = [(entry["key"], entry["value"]) if isinstance(entry, dict) else entry for entry in entries]
    return [key for key, _ in pairs], [value for _, value in pairs]


def grouped(values: list[Any], key: Callable[[Any], Hashable]) -> Iterable[list[Any]]:
    keys = dict.fromkeys(map(key, values))
    return [values] if len(keys) == 1 else ([value for value in values if key(value) == each] for each in keys)


def _check_members(structs: list[dict[str, Any]], wanted: Any, rounds: bool) -> None:
    for name in dict.fromkeys(chain.from_iterable(structs)):
        if not isinstance(name, str) or wanted.get_field_index(name) < 0:
            raise ValueError(f"{wanted} has no {name!r}")
    for field in wanted:
        name = field.name
        check_fit([each.get(name) for each in structs], field, rounds=rounds)


def _check_arrays(arrays: list[Any], field: Any, rounds: bool) -> None:
    if hasattr(arrays[0], "mask") and any(each.mask.any() for each in arrays):
        raise ValueError("it has masked values, which its tolist() would give as nulls")
    for alike in grouped(arrays, attrgetter("dtype")):
        if alike[0].dtype.kind in "iuf":  # too many to look at one by one
            _check_cast(pyarrow.array(alike).flatten(), field.type, rounds)
        else:
            check_fit(list(chain.from_iterable(alike)), field, rounds=rounds)


def _check_times(times: list[Any], wanted: Any) -> None:
    # pandas has subclasses with these two.
    in_nanoseconds = any(getattr(each, "nanosecond", 0) or getattr(each, "nanoseconds", 0) for each in times)
    if in_nanoseconds and getattr(wanted, "unit", None) != "ns":
        raise ValueError(f"it has nanoseconds, and the schema says {wanted}")
    for alike in grouped(times, lambda each: getattr(each, "tzinfo", None) is None):
        if isinstance(alike[0], datetime.time) and alike[0].tzinfo is not None:
            raise ValueError("a time of day cannot keep its time zone")
        _check_cast(pyarrow.array(alike), wanted, rounds=False)


def _check_cast(found: Any, wanted: Any, rounds: bool) -> None:
    if found.type != wanted and found.null_count < len(found):
        if family_of(found.type) != family_of(wanted):
            raise ValueError(f"it is {found.type}, and the schema says {wanted}")
        if types.is_floating(found.type) and not (types.is_floating(wanted) or rounds):
            raise ValueError(f"it is {found.type}, and the schema says {wanted}")
        cast = found.cast(wanted)  # which refuses to truncate, but not to round a float or to make it infinite
        if types.is_floating(found.type) and types.is_floating(wanted) and wanted.bit_width < found.type.bit_width:
            _check_narrowed(found.cast("double"), cast.cast("double"), wanted, rounds)


def _check_narrowed(before: Any, after: Any, wanted: Any, rounds: bool) -> None:
    from pyarrow import compute

    is_changed = compute.and_not(compute.not_equal(before, after), compute.is_nan(before))
    if rounds:
        is_changed = compute.and_(is_changed, compute.or_(compute.is_inf(after), compute.equal(after, 0)))
    if changed := before.filter(is_changed)[:1]:
        raise ValueError(f"{changed[0]} is no {wanted}")


def family_of(kind: Any) -> str:
    """Types of one family hold the same sort of Python value."""
    name = str(kind).removeprefix("large_").removeprefix("fixed_size_").removeprefix("u").replace("_view", "")
    family = re.split("[^a-z]", name)[0]
    return "number" if family in _NUMBERS else family + " with a zone" * bool(getattr(kind, "tz", None))
