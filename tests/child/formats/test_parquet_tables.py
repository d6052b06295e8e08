from datetime import datetime

import pytest

from supervisor._child.formats.parquet import parquet_reader
from supervisor._child.formats.reading import BadInput, Reading
from supervisor._config.config import load_config
from supervisor._config.document import BadConfig
from supervisor._config.paths import check_paths

pyarrow = pytest.importorskip("pyarrow", reason="needs pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

FAR = [datetime(1, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999999), None]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def save(folder):
    def save(name, **columns):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pyarrow.table(columns), name, use_deprecated_int96_timestamps=True, store_schema=False)

    return save


def read(path, columns=None):
    return list(parquet_reader.rows(path, Reading(), columns))


@pytest.mark.parametrize("source", ["in [1]", "in [1]/", "in [[]1]/**", "in [[]1]/**/*.parquet"])
def test_a_table_as_spark_saves_it(folder, save, source):
    save("in [1]/year=2024/city=a%2Fb/part-0.parquet", a=[1])
    save("in [1]/year=2025/city=__HIVE_DEFAULT_PARTITION__/part-0.parquet", a=[2])
    save("in [1]/_temporary/0/part-0.parquet", a=[3])
    for name in ("_SUCCESS", "_metadata", "year=2024/.part-0.parquet.crc"):
        (folder / "in [1]" / name).write_text("x")
    assert read(source) == [{"a": 1, "year": 2024, "city": "a/b"}, {"a": 2, "year": 2025, "city": None}]
    assert read(source, ["year"]) == [{"year": 2024}, {"year": 2025}]
    assert parquet_reader.schema_of(source) == pyarrow.schema({"a": "int64", "year": "int32", "city": "string"})
    assert parquet_reader.schema_of(source, ["city"]).names == ["city"]


@pytest.mark.parametrize(
    ("part", "value"), [("007", "007"), ("-7", -7), (str(2**40), 2**40), ("__HIVE_DEFAULT_PARTITION__", None)]
)
def test_a_folders_value_is_a_number_only_if_that_changes_nothing(save, part, value):
    save(f"in/_k={part}/0.parquet", a=[1])
    assert read("in") == read(f"in/_k={part}/*") == [{"a": 1, "_k": value}]


def test_a_column_that_only_a_later_file_has_is_kept(save):
    save("in/k=1/0.parquet", a=[1], k=["own"])
    save("in/k=1/1.parquet", a=[1.5], k=["own"], b=["x"])
    assert read("in") == [{"a": 1, "k": "own"}, {"a": 1.5, "k": "own", "b": "x"}]
    assert parquet_reader.schema_of("in") == pyarrow.schema({"a": "double", "k": "string", "b": "string"})
    with pytest.raises(BadInput, match=r"0\.parquet, row 1: columns: there is no 'b'"):
        read("in", ["b"])


def test_a_missing_member_and_a_repeated_name_are_errors(save):
    save("a.parquet", s=[{"x": 1, "y": 2}])
    assert read("a.parquet", ["s.x"]) == [{"s": {"x": 1}}]
    assert parquet_reader.schema_of("a.parquet", ["s.x"]).types == [pyarrow.struct({"x": pyarrow.int64()})]
    with pytest.raises(BadInput, match=r"there is no 's\.z'"):
        read("a.parquet", ["s.z"])
    parquet.write_table(pyarrow.table([[1], [2], [3]], names=["a", "a", "b"]), "b.parquet")
    assert read("b.parquet", ["b"]) == [{"b": 3}]
    with pytest.raises(BadInput, match="two columns are called 'a'"):
        read("b.parquet")


def test_a_folder_that_is_no_plain_table_is_refused(folder, save):
    save("in/k=1/0.parquet", a=[1])
    (folder / "in/_SUCCESS").touch()
    with pytest.raises(BadInput, match="has no Parquet file"):
        read("in/*")
    (folder / "in/_delta_log").mkdir()
    with pytest.raises(BadInput, match="Delta table"):
        read("in")


def test_a_sink_may_not_write_into_the_table(folder, save):
    save("in/0.parquet", a=[1])
    (folder / "job.toml").write_text('source.parquet = "in"\nsink.parquet = "in/new/1.parquet"')
    with pytest.raises(BadConfig, match="matches the source's"):
        check_paths(load_config("job.toml"))


def test_int96_times_of_any_year(save):
    times = pyarrow.map_(pyarrow.string(), pyarrow.timestamp("us"))
    pairs = pyarrow.array([[("k", each)] for each in FAR], times)
    save("a.parquet", t=FAR, deep=[{"at": [each], "n": 1} for each in FAR], pairs=pairs)
    assert read("a.parquet") == [{"t": each, "deep": {"at": [each], "n": 1}, "pairs": [("k", each)]} for each in FAR]
    assert [read("a.parquet", [name])[1][name] for name in ("deep", "pairs")] == [
        {"at": [FAR[1]], "n": 1},
        [("k", FAR[1])],
    ]


def test_int96_nanoseconds_are_not_rounded(save):
    save("a.parquet", fine=pyarrow.array([1001, 0, 0], pyarrow.timestamp("ns")), far=FAR)
    assert parquet_reader.schema_of("a.parquet", ["fine"]).types == [pyarrow.timestamp("ns")]
    assert [row["far"] for row in read("a.parquet", ["far"])] == FAR
    with pytest.raises(BadInput, match="some times have nanoseconds"):
        read("a.parquet")
