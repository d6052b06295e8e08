"""Tables of random Arrow types come through a Parquet source and sink unchanged."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from supervisor._child.formats.parquet import parquet_reader, parquet_sink
from supervisor._child.formats.reading import Reading
from supervisor._child.formats.sinks.writing import ShardedSink
from supervisor._core.dataflow.writes import End, Written

pa = pytest.importorskip("pyarrow", reason="needs pyarrow")
pq = pytest.importorskip("pyarrow.parquet", reason="needs pyarrow")


def whole(least, most, step=1):
    return st.integers(least // step, most // step).map(lambda number: number * step)


LEAVES = {
    pa.null(): st.none(),
    pa.bool_(): st.booleans(),
    **{getattr(pa, f"int{bits}")(): whole(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{getattr(pa, f"uint{bits}")(): whole(0, 2**bits - 1) for bits in (8, 16, 32, 64)},
    **{getattr(pa, f"float{bits}")(): st.floats(width=bits) for bits in (16, 32, 64)},
    **dict.fromkeys([pa.string(), pa.large_string()], st.text(max_size=3)),
    **dict.fromkeys([pa.binary(), pa.large_binary()], st.binary(max_size=3)),
    pa.binary(2): st.binary(min_size=2, max_size=2),
    pa.decimal128(7, 2): st.decimals(-9999, 9999, places=2),
    pa.decimal256(50, 3): st.decimals(-(10**20), 10**20, places=3),
    pa.date32(): st.dates(),
    pa.time32("ms"): whole(0, 86_399_999),
    pa.time64("us"): whole(0, 86_399_999_999),
    pa.time64("ns"): whole(0, 86_399_999_999_000, 1000),
    **{pa.timestamp("ms", zone): whole(-(10**12), 10**12) for zone in (None, "UTC", "+05:30")},
    pa.timestamp("us"): whole(-(10**16), 10**17),
    pa.timestamp("ns"): whole(-(10**18), 10**18, 1000),
    **{pa.duration(unit): whole(-(10**9), 10**9, 1000) for unit in ("s", "ms", "us", "ns")},
}
ONLY_AT_THE_TOP = {
    pa.dictionary(pa.int32(), pa.string()): st.sampled_from("abc"),
    pa.string_view(): st.text(max_size=3),
    pa.uuid(): st.binary(min_size=16, max_size=16),
    pa.json_(): st.just("[1]"),
    pa.fixed_shape_tensor(pa.float32(), [2]): st.just([0.5, 1]),
}


def fields(kinds, name):
    return st.builds(lambda kind, nullable: pa.field(name, kind, nullable or kind == pa.null()), kinds, st.booleans())


def nested(kinds):
    return st.one_of(
        fields(kinds, "element").map(pa.list_),
        fields(kinds, "element").map(pa.large_list),
        st.tuples(fields(kinds, "a"), fields(kinds, "b")).map(pa.struct),
        st.builds(pa.map_, st.sampled_from([pa.string(), pa.int16()]), kinds),
    )


def values_of(field):
    kind = field.type
    if pa.types.is_map(kind):
        some = st.dictionaries(values_of(kind.key_field), values_of(kind.item_field), max_size=2)
    elif pa.types.is_struct(kind):
        some = st.fixed_dictionaries({each.name: values_of(each) for each in kind})
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        some = st.lists(values_of(kind.value_field), max_size=2)
    else:
        return st.none() | LEAVES[kind] if field.nullable else LEAVES[kind]
    return st.none() | some if field.nullable else some


@st.composite
def tables(draw):
    count, schema, columns = draw(st.integers(0, 6)), [], []
    for name in "abcde":
        if draw(st.integers(0, 5)):
            field = draw(fields(st.recursive(st.sampled_from(list(LEAVES)), nested, max_leaves=3), name))
            values = values_of(field)
        else:
            kind, values = draw(st.sampled_from(list(ONLY_AT_THE_TOP.items())))
            field = pa.field(name, kind)
        schema.append(field)
        columns.append(pa.array(draw(st.lists(values, min_size=count, max_size=count)), field.type))
    return pa.table(columns, schema=pa.schema(schema))


@pytest.mark.parametrize("rows_at_once", [1, 4])
@given(table=tables())
def test_a_table_comes_through_unchanged(tmp_path_factory, rows_at_once, table):
    folder = tmp_path_factory.mktemp("table")
    pq.write_table(table, source := str(folder / "in.parquet"))
    rows = list(map(parquet_sink.load_encoder(), parquet_reader.rows(source, Reading())))
    form = parquet_sink.make_format(source_schema=lambda: parquet_reader.schema_of(source))
    sink = ShardedSink(f"{folder}/out/{{n}}.parquet", Written(), None, lambda: form, is_committed=False)
    for first in range(0, len(rows), rows_at_once):
        sink(rows[first : first + rows_at_once])
        if first % 2:
            sink([End.SHARD])
    sink([End.SHARD])
    sink([End.OUTPUT])
    before, after = pq.read_table(source), pq.read_table(folder / "out")
    assert (after.schema, repr(after.to_pylist())) == (before.schema, repr(before.to_pylist()))
