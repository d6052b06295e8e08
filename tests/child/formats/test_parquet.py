import datetime
from decimal import Decimal
from unittest.mock import Mock

import numpy
import pytest

from supervisor._child.formats.parquet import parquet_reader, parquet_sink
from supervisor._child.formats.reading import BadInput, Reading
from supervisor._child.formats.sinks.writing import ShardedSink, Sink
from supervisor._core.dataflow.writes import End, Misfit, Written

pyarrow = pytest.importorskip("pyarrow", reason="needs pyarrow")

from supervisor._child.formats.parquet import parquet_writer  # noqa: E402

NOON = datetime.datetime(2026, 1, 1, 12)
COUNTS = pyarrow.map_(pyarrow.string(), pyarrow.int8())


class Precise(datetime.datetime):
    """As pandas has it."""

    nanosecond = 7


@pytest.fixture(params=[1, 100], ids=["a group each", "one group"])
def through(request, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_writer, "_GROUP_ROWS", request.param)

    def through(*values, schema=None, **options):
        path, encode = str(tmp_path / "out.parquet"), parquet_sink.load_encoder()
        named = schema and pyarrow.schema([("v", schema)])
        sink = Sink(path, Written(), None, lambda: parquet_writer.RowGroups(named))
        try:
            for value in values:
                sink([encode({"v": value})])
        finally:
            sink.close()
        return [row["v"] for row in parquet_reader.rows(path, Reading(), **options)]

    return through


@pytest.mark.parametrize(
    "values",
    [
        (),
        (1.5, 2, None),
        ([1], [], [None]),
        ({"a": 1, "b": "x"}, {"b": "y", "a": None}),
        (NOON, NOON),
        (Decimal("10.50"), Decimal("1.5")),
    ],
)
def test_later_rows_that_fit_the_first(through, values):
    assert through(*values) == list(values)


@pytest.mark.parametrize(
    "values",
    [
        (1, 1.5),
        (1, 2.0, None),
        ([1], [1.5]),
        ([], [[]], [[1]], [[0.5]]),
        ([{"a": 1}], [{"a": 0.5}]),
        (None, 1, None),
        (1, 2**64 - 1, 2),
        (Decimal("1.5"), Decimal("100.55")),
        (1, Decimal("0.5")),
    ],
    ids=str,
)
def test_a_later_row_widens_the_schema(through, values):
    assert through(*values) == list(values)


def two_shards(folder, *rows):
    """The sink, with a whole shard for the first row and an open one for the second."""
    sink = ShardedSink(f"{folder}/{{n}}", Written(), None, parquet_writer.RowGroups, is_committed=False)
    first, second = map(parquet_sink.load_encoder(), rows)
    for each in (first, End.SHARD, second):
        sink([each])
    return sink


def test_a_shard_that_is_widened_keeps_its_permissions(tmp_path):
    sink = two_shards(tmp_path, {"a": 1}, {"b": 1})
    (first := tmp_path / "00000").chmod(0o600)
    sink([End.SHARD])
    assert (pyarrow.parquet.read_schema(first).names, first.stat().st_mode & 0o777) == (["a", "b"], 0o600)


def test_a_shard_that_is_taken_away_while_it_is_widened_does_not_come_again(tmp_path, monkeypatch):
    def groups_in(shard, read=parquet_writer.groups_in):
        (tmp_path / "00000").unlink()
        return read(shard)

    sink = two_shards(tmp_path, {"a": 1}, {"b": 1})
    monkeypatch.setattr(parquet_writer, "groups_in", groups_in)
    sink([End.SHARD])
    assert [path.name for path in tmp_path.iterdir()] == ["00001"]


@pytest.mark.parametrize(("misfit", "readings"), [({"a": 0.5}, 1), ({"a": 0.5, "b": "x"}, 0)])
def test_misfits_do_not_each_read_the_earlier_shards(tmp_path, monkeypatch, misfit, readings):
    sink, encode = two_shards(tmp_path, {"a": 2**53 + 1, "b": 1}, {"a": 1}), parquet_sink.load_encoder()
    monkeypatch.setattr(parquet_writer, "groups_in", groups_in := Mock(wraps=parquet_writer.groups_in))
    for place in (5, 0, 40, 2):
        with pytest.raises(Misfit) as caught:
            sink([encode(misfit if at == place else {"a": at}) for at in range(50)])
        assert caught.value.place == place
    sink([End.SHARD])
    assert groups_in.call_count == readings


def test_a_misfits_secret_is_not_quoted(through):
    with pytest.raises(Misfit, match=r"\*\*\* too large"):
        through({"api_key": 9876543219876}, schema=pyarrow.struct({"api_key": pyarrow.int32()}))


def test_a_later_member_or_array_widens_it_too(through):
    assert through({"a": 1}, {"b": "x"}) == [{"a": 1, "b": None}, {"a": None, "b": "x"}]
    assert through(numpy.array([1]), numpy.array([1.5])) == [[1], [1.5]]


@pytest.mark.parametrize("wrap", [lambda v: v, lambda v: [v], lambda v: {"a": [v]}], ids=["bare", "list", "struct"])
@pytest.mark.parametrize(
    "values",
    [
        ("a", 1),
        (2**53 + 1, 0.5),
        (0.5, 2**53 + 1),
        (-1, 2**64 - 1),
        (Decimal("0.1"), 0.5),
        (0.5, Decimal("0.1")),
        (b"a", "a"),
        ("a", b"a"),
        (1, True),
        (1.5, True),
        (1, 2**70),
        (NOON.date(), NOON),
        (NOON, NOON.replace(tzinfo=datetime.UTC)),
        (NOON.replace(tzinfo=datetime.UTC), NOON),
        (NOON.time(), NOON.replace(tzinfo=datetime.UTC).timetz()),
        (NOON, Precise(2026, 1, 1)),
        (NOON, 5),
        (datetime.timedelta(1), 5),
        (["a"], "bc"),
        (numpy.array([1]), numpy.ma.masked_equal([-999, 5], -999)),
        (1, object),
    ],
)
def test_a_row_that_would_be_changed_is_refused(through, values, wrap):
    with pytest.raises(ValueError, match="the row does not fit: column 'v'"):
        through(*map(wrap, values))


@pytest.mark.parametrize(
    ("kind", "fitting", "misfit"),
    [
        (COUNTS, [("a", 1)], [("a", 1.5)]),
        (COUNTS, [], {"a": 1.5}),
        (COUNTS, None, {b"a": 1}),
        (pyarrow.list_(COUNTS), [[("a", 1)]], [{"a": 1.5}]),
        (pyarrow.struct({"m": COUNTS, "n": pyarrow.int8()}), {"m": [], "n": 1}, {"m": [], "n": 1.5}),
        (pyarrow.struct({"m": COUNTS}), {"m": [("a", 1)]}, {"m": [], "other": 1}),
        (pyarrow.struct([pyarrow.field("n", pyarrow.int8(), nullable=False)]), {"n": 1}, {}),
        (pyarrow.list_(pyarrow.uint64()), [2**64 - 1], [0.5]),
        (pyarrow.list_(pyarrow.int8(), 1), [1], numpy.array([1.5])),
        (pyarrow.decimal128(5, 1), 2, 2.5),
        (pyarrow.float32(), 0.5, 1e300),
        (pyarrow.float32(), 0.0, 1e-300),
        (pyarrow.list_(pyarrow.float16()), [0.5], numpy.array([1e6])),
        (pyarrow.timestamp("ms"), NOON, NOON.replace(microsecond=1)),
    ],
    ids=str,
)
def test_a_named_type_is_checked_to_its_leaves(through, kind, fitting, misfit):
    assert through(fitting, schema=kind) == [fitting]
    with pytest.raises(ValueError, match="does not fit: column 'v'"):
        through(fitting, misfit, schema=kind)


def test_a_named_schema_and_columns(through):
    assert through(None, 1, 2.5, schema=pyarrow.float32()) == [None, 1, 2.5]
    assert through({"a": 1}, schema=COUNTS) == [[("a", 1)]]
    with pytest.raises(ValueError, match="does not fit"):
        through(300, schema=pyarrow.int8())
    with pytest.raises(BadInput, match="there is no 'w'"):
        through(1, columns=["w"])
