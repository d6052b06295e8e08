"""Stages with a `batch_format`, by rows and in parts."""

import threading

import numpy
import pyarrow.compute
import pyarrow.parquet
import pytest

from supervisor import DROP, Pipeline, Stage, current, read, write
from supervisor._child.formats.tables.converting import on_tables, table_returned

BIG = 2**60 + 1
TABLE = pyarrow.table(
    {
        "n": pyarrow.array(range(10), pyarrow.int16()),
        "gaps": [BIG, None] * 5,
        "text": list("abcdefghij"),
        "vector": pyarrow.array([[1.0, 2.0]] * 10, pyarrow.list_(pyarrow.float32(), 2)),
    }
)
EVEN_DOUBLED = [row | {"n": 2 * row["n"]} for row in TABLE.to_pylist()]


def with_arrow(table):
    return table.set_column(0, "n", pyarrow.compute.add(table["n"], table["n"]))


def with_numpy(arrays):
    arrays["n"] *= 2
    return arrays


def with_pandas(frame):
    return frame.assign(n=frame.n * 2)


def keep_small(table):
    assert type(table) is pyarrow.Table
    return DROP("late") if table["n"][0].as_py() == 16 else table.filter(pyarrow.compute.less(table["n"], 14))


def fail_on_first_try(table):
    if current().attempt == 0 or table["n"][0].as_py() == 4:
        raise KeyError("no")
    return {"n": numpy.asarray(table["n"])}


@pytest.fixture(autouse=True)
def _table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyarrow.parquet.write_table(TABLE, "in.parquet", row_group_size=3)


@pytest.mark.parametrize("sink", ["out/{part}.parquet", "out/all.parquet"])
@pytest.mark.parametrize("call", [with_arrow, with_numpy, with_pandas])
def test_each_format_gives_its_values_back(call, sink):
    first = Stage(call, batch=4, batch_format=call.__name__.removeprefix("with_"))
    pipeline = Pipeline(first, Stage(keep_small, batch=4, batch_format="arrow"))
    report = pipeline.run(read.parquet("in.parquet"), write.parquet(sink))
    written = pyarrow.parquet.read_table("out")
    assert (written.to_pylist(), report.dropped) == (EVEN_DOUBLED[:7], {"keep_small": {"late": 1}})
    assert written.schema.field("n").type == pyarrow.int16()


def test_rows_become_tables_and_rows_again_for_other_stages():
    stages = Stage(dict), Stage(with_arrow, batch=3, batch_format="arrow"), Stage(dict)
    rows = [{"n": 1}, {"n": 2, "late": "x"}]
    expected = [{"n": 2, "late": None}, {"n": 4, "late": "x"}]
    with Pipeline(*stages) as pipeline:
        assert list(pipeline.stream(rows)) == expected
    Pipeline().run(rows, write.jsonl("in.jsonl"))
    Pipeline(*stages).run(read.jsonl("in.jsonl"), write.jsonl("out/{part}.jsonl"))
    assert list(read.jsonl("out/*")) == expected


@pytest.mark.parametrize("sink", ["out/{part}.jsonl", "out/all.jsonl"])
def test_a_table_is_retried_and_skipped_whole(sink):
    stage = Stage(fail_on_first_try, batch=4, batch_format="arrow", retries=1, on_error="skip")
    report = Pipeline(stage).run(read.parquet("in.parquet", columns=["n"]), write.jsonl(sink))
    assert [row["n"] for row in read.jsonl("out/*")] == [0, 1, 2, 3, 8, 9]
    assert [(each.place, each.item) for each in report.skipped] == [
        ("in.parquet, row 5", str([{"n": n} for n in range(4, 8)]))
    ]


def test_what_is_no_table_is_named():
    with (
        Pipeline(Stage(len, batch=2, batch_format="arrow")) as pipeline,
        pytest.raises(TypeError, match="must return an Arrow"),
    ):
        list(pipeline.stream([{"n": 1}]))
    with Pipeline(Stage(len, batch=2, batch_format="arrow")) as pipeline, pytest.raises(ValueError, match="column 'n'"):
        list(pipeline.stream([{"n": 1}, {"n": "text"}]))


@pytest.mark.parametrize("batch_format", ["numpy", "pandas"])
def test_whole_numbers_among_nulls_stay_whole_within_lists_and_structs(batch_format):
    pytest.importorskip(batch_format)
    rows = [{"list": [BIG, None], "struct": {"n": BIG}}, {"list": [1, 2], "struct": {"n": None}}]
    assert table_returned(on_tables(lambda table: table, batch_format)(rows)).to_pylist() == rows


def test_a_text_is_no_column():
    with pytest.raises(TypeError, match="each column must be an array"):
        table_returned({"text": "abc"})


def test_a_row_that_has_no_pickle_does_not_hide_why_its_table_fails():
    pipeline = Pipeline(Stage(lambda _: {"n": threading.Lock()}), Stage(with_arrow, batch=2, batch_format="arrow"))
    with pytest.raises(ValueError, match="the rows do not make a table"):
        pipeline.run(read.parquet("in.parquet"), write.jsonl("out/{part}.jsonl"))
