"""The types of a Parquet sink's columns: those that hold some values, and the wider ones that hold more."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import pyarrow
from pyarrow import types

from supervisor._child.formats.parquet.parquet_fit import MISFITS, check_fit, comes_back, family_of, grouped, pairs_in

NULL = pyarrow.null()


def type_of(values: list[Any], like: Any = NULL) -> Any:
    """Values do not show a width, a map, a precision or a unit. So it is `like` the source's wherever that fits."""
    found = NULL
    for alike in grouped([each for each in values if each is not None], type):
        found = joined(found, _type_of_alike(alike, like))
    return like if found == NULL else found


def joined(one: Any, other: Any) -> Any:
    if one in (other, NULL) or other == NULL:
        return other if one == NULL else one
    if types.is_decimal(one) or types.is_decimal(other):  # pyarrow would allow an integer too few digits
        one, other = (pyarrow.decimal128(20) if types.is_integer(each) else each for each in (one, other))
    plain = (pyarrow.schema([("", each.value_type if types.is_dictionary(each) else each)]) for each in (one, other))
    try:
        return pyarrow.unify_schemas(list(plain), promote_options="permissive")[0].type
    except MISFITS:
        raise ValueError(f"it is {other}, and earlier values are {one}") from None


def united(one: Any, other: Any) -> Any:
    """The schema that holds the rows of both."""
    ones, others = ({field.name: field for field in schema} for schema in (one, other))
    fields = []
    for name in ones | others:
        old, new = (each.get(name, pyarrow.field(name, NULL)) for each in (ones, others))
        try:
            may_change_values(old.type, kind := joined(old.type, new.type))
            may_change_values(new.type, kind)
        except ValueError as error:
            raise ValueError(f"column {name!r}: {error}") from None
        fields.append(pyarrow.field(name, kind, old.nullable or new.nullable))
    return pyarrow.schema(fields)


def may_change_values(old: Any, new: Any) -> bool:
    """Whether some values of the old type would not survive a cast. Raises if none would."""
    leaves, is_doubtful = dict(_leaves_of(new)), False
    for path, before in _leaves_of(old):
        if before != NULL and before != (after := leaves.get(path, NULL)):
            families = family_of(before), family_of(after)
            if families[0] != families[1] and not (types.is_integer(before) and types.is_decimal(after)):
                raise ValueError(f"it is {new}, and earlier values are {old}")
            is_doubtful = True
    return is_doubtful


def cast(column: Any, kind: Any) -> Any:
    """It raises rather than change a value."""
    try:
        return column.cast(kind)
    except (TypeError, NotImplementedError):  # as from nulls of another type, or to a struct with more members
        return pyarrow.chunked_array([column.to_pylist()], kind)


def cast_table(table: Any, schema: Any) -> Any:
    def column(field: Any) -> Any:
        is_there = field.name in table.schema.names and table[field.name].null_count < len(table)
        return cast(table[field.name], field.type) if is_there else _nulls(len(table), field.type)

    return table if table.schema == schema else pyarrow.table(list(map(column, schema)), schema=schema)


def _nulls(count: int, kind: Any) -> Any:
    """An older pyarrow refuses to write the nulls that `nulls` puts in a member that may have none."""
    return pyarrow.array([None] * count, kind) if types.is_struct(kind) else pyarrow.nulls(count, kind)


def _type_of_alike(values: list[Any], like: Any) -> Any:
    first = values[0]
    if isinstance(like, pyarrow.BaseExtensionType) and comes_back(values, like):
        return like
    if types.is_map(like) and isinstance(first, dict | list):
        with suppress(*MISFITS):
            keys, members = pairs_in(values)
            key, member = _field_of(keys, like.key_field), _field_of(members, like.item_field)
            return pyarrow.map_(key, member, like.keys_sorted)
    if isinstance(first, dict):
        fields = {field.name: field for field in like} if types.is_struct(like) else {}
        return pyarrow.struct(
            _field_of([each.get(name) for each in values], fields.get(name) or pyarrow.field(name, NULL))
            for name in dict.fromkeys(chain.from_iterable(values))
        )
    if isinstance(first, list | tuple | set):
        field = _field_of(list(chain.from_iterable(values)), getattr(like, "value_field", pyarrow.field("item", NULL)))
        if types.is_fixed_size_list(like) and set(map(len, values)) == {like.list_size}:
            return pyarrow.list_(field, like.list_size)
        return pyarrow.large_list(field) if types.is_large_list(like) else pyarrow.list_(field)
    return _type_of_leaves(values, like)


def _field_of(values: list[Any], like: Any) -> Any:
    nullable = like.nullable or any(each is None for each in values)
    return pyarrow.field(like.name, type_of(values, like.type), nullable)


def _type_of_leaves(values: list[Any], like: Any) -> Any:
    try:
        found = pyarrow.array(values).type
    except OverflowError:
        found = pyarrow.array(values, pyarrow.uint64()).type
    plain = like.value_type if types.is_dictionary(like) else like
    if like != NULL and types.is_integer(found) == types.is_integer(plain):
        with suppress(*MISFITS):
            check_fit(values, pyarrow.field("", like))
            pyarrow.array(values, like)
            return like
    return found


def _leaves_of(kind: Any, path: tuple[object, ...] = ()) -> Iterator[tuple[tuple[object, ...], Any]]:
    if types.is_dictionary(kind):
        yield path, kind.value_type
    elif not types.is_nested(kind):
        yield path, kind
    for place in range(kind.num_fields):
        field = kind.field(place)
        yield from _leaves_of(field.type, (*path, field.name if types.is_struct(kind) else place))
