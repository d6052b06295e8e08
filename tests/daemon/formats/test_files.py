import os
from decimal import Decimal

import pytest

from tests.processes import wait_until

pytest.importorskip("pyarrow", reason="needs pyarrow")

from tests.daemon.formats.tables import key_of, read_rows, write_rows

ROWS = [{"n": number, "text": f"é,\n{number}"} for number in range(10)]
NUMBER = 'call = "jobs:number_in"'


def shards(daemon):
    return [[row["n"] for row in read_rows(path)] for path in sorted(daemon.folder.glob("out/part*"))]


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.jsonl.bz2", "a.csv.xz", "a.csv.zst", "a.parquet"])
def test_a_glob_of_files_goes_in_and_one_file_comes_out(daemon, name):
    for folder, rows in (("2", ROWS[4:]), ("1", ROWS[:4])):
        write_rows(daemon.folder / folder / name, rows)
    daemon.resumable(f'{key_of(name)} = "?/{name}"', "same", sink=f'{key_of(name)} = "{name}"', top="")
    assert (daemon.run(), read_rows(daemon.folder / name)) == (0, ROWS)
    (path := daemon.folder / "2" / name).write_bytes(path.read_bytes()[:-6])
    assert (daemon.run(), f"2/{name}, " in daemon.report["root_cause"]["message"]) == (1, True)


@pytest.mark.parametrize(("name", "place"), [("jsonl", "line 4"), ("csv", "row 5"), ("parquet", "row 4")])
def test_a_failure_names_the_file_and_the_row(daemon, name, place):
    write_rows(daemon.folder / f"in/1.{name}", ROWS[7:])
    write_rows(daemon.folder / f"in/2.{name}", ROWS)
    daemon.resumable(f'{name} = "in/*"', NUMBER, 'call = "jobs:fail_at_3", on_error = "skip"')
    assert daemon.run() == 0
    assert f"item 6: 3, from in/2.{name}, {place})" in daemon.log
    assert daemon.skipped()[0]["failure"]["place"] == f"in/2.{name}, {place}"


@pytest.mark.parametrize("name", ["jsonl.zst", "csv", "parquet"])
@pytest.mark.parametrize("top", ["", "resume = true"])
def test_a_shard_ends_at_an_items_boundary(daemon, name, top):
    sink = f'{name.split(".")[0]} = "out/part-{{n}}.{name}", shard_rows = 2'
    daemon.resumable("hundreds", "as_row", sink=sink.replace("= 2", "= 40"), top="")
    assert (daemon.run(), shards(daemon)) == (0, [list(range(first, first + 40)) for first in range(0, 600, 40)])
    daemon.resumable("ten", "rows_of", sink=sink, top=top)
    assert (daemon.run("--fresh"), shards(daemon)) == (0, [[10, 20], [30, 32], [50, 60], [70, 72], [90]])
    assert (len(os.listdir(daemon.folder / "out")), "9 results" in daemon.log) == (5, True)
    daemon.resumable("ten", "rows_of", sink=sink.replace("= 2", "= 3"), top=top)
    assert (daemon.run("--fresh"), shards(daemon)) == (0, [[10, 20, 30, 32], [50, 60, 70, 72], [90]])


def test_a_shard_ends_after_shard_wait_and_what_is_redone_gets_its_own(daemon):
    sink = 'parquet = "out/part-{n}.parquet", shard_rows = 1000, shard_wait = 0.3'
    daemon.resumable("ten_then_silence", 'call = "jobs:fail_at_3", on_error = "skip"', "as_row", sink=sink)
    daemon.start()
    wait_until(lambda: sum(map(len, shards(daemon))) == 9 and daemon.status()["committed"] == 10)
    daemon.fix()
    assert daemon.command("skipped", "--redo").returncode == 0
    assert shards(daemon)[-1] == [3]


def test_an_output_that_a_release_has_begun_plain_stays_plain(daemon):
    daemon.resumable("ten", "fail_at_3", sink='jsonl = "out.jsonl"', top="resume = true\ndrain = 60")
    assert daemon.run() == 1
    daemon.out.rename(daemon.folder / "out.jsonl.xz")
    daemon.resumable("ten", "fail_at_3", sink='jsonl = "out.jsonl.xz"')
    daemon.fix()
    assert (daemon.run(), daemon.lines_of("out.jsonl.xz")) == (0, list(range(10)))
    assert "was begun as plain text" in daemon.log


def test_the_csv_sink_keeps_text_from_being_a_formula(daemon):
    row = {"=a": "=1+1", "b": -5, "c": "-5.5", "d": " @x", "e": None, "f": [1], "g": "-"}
    write_rows(daemon.folder / "in.jsonl", [row])
    for option, expected in (
        ("", "'=a,b,c,d,e,f,g '=1+1,-5,-5.5,' @x,,[1],'-"),
        (", escape_formulas = false", "=a,b,c,d,e,f,g =1+1,-5,-5.5, @x,,[1],-"),
    ):
        daemon.resumable('jsonl = "in.jsonl"', sink=f'csv = "out.csv"{option}', top="")
        assert (daemon.run(), " ".join((daemon.folder / "out.csv").read_text().splitlines())) == (0, expected)
        assert ("4 cells escaped" in daemon.log) == (not option)
    write_rows(daemon.folder / "in.jsonl", [row, {"h": 1}])
    assert (daemon.run(), "has 'h', which the header has not" in daemon.log) == (1, True)


def test_drops_are_counted_apart_from_skips(daemon):
    daemon.resumable("ten_then_silence", "drop_odd", "same")
    daemon.start()
    status = daemon.wait_for_status(committed=10)
    assert [(each["dropped"], each["skipped"]) for each in status["stages"]] == [(5, 0), (0, 0), (0, 0)]
    daemon.stop()
    assert (daemon.lines_of(), "5 dropped by drop_odd" in daemon.log) == ([0, 2, 4, 6, 8], True)


def test_a_preview_touches_nothing(daemon):
    write_rows(daemon.folder / "in/a.jsonl", [1])
    write_rows(daemon.folder / "in/b.jsonl", [2])
    before = sorted(daemon.folder.rglob("*"))
    daemon.env["PYTHONDONTWRITEBYTECODE"] = "1"
    daemon.resumable('files = "in/*", watch = true, move_done = "done"', "read")
    assert (daemon.run("--preview", "1"), daemon.results) == (0, ["1\n"])
    daemon.resumable("ten_from", 'call = "builtins:complex"', sink="append")
    assert (daemon.run("--preview", "2"), daemon.results) == (0, ["0j", "(1+0j)"])
    assert (sorted(daemon.folder.rglob("*")), daemon.state.exists()) == (sorted([*before, daemon.file]), False)


@pytest.mark.parametrize(
    ("sink", "message"),
    [
        ('parquet = "a.parquet"', "needs shard_rows"),
        ('jsonl = "a.parquet"', "use the key parquet"),
        ('jsonl = "a.jsonl", shard_rows = 5', "needs {n} once"),
        ('parquet = "{n}.parquet.gz", shard_rows = 5', "drop .gz"),
        ('parquet = "{n}.parquet", shard_rows = 5, schema = "jobs:ten"', "jobs:ten is not a pyarrow.Schema"),
        ('jsonl = "a.jsonl", delimiter = ";"', "delimiter goes with csv"),
    ],
)
def test_mistakes(daemon, sink, message):
    daemon.resumable("ten", sink=sink)
    assert message in daemon.command("check").stderr


def test_parquet_keeps_the_types_that_values_do_not_show(daemon):
    import pyarrow.parquet

    text, number = pyarrow.string(), pyarrow.int64()
    columns = {
        "names": pyarrow.array([[("a", "b")]] * 4, pyarrow.map_(text, text)),
        "counts": pyarrow.array([{"of": [("a", 1)]}] * 4, pyarrow.struct({"of": pyarrow.map_(text, number)})),
        "price": pyarrow.array(map(Decimal, ["1.50", "1.50", "111.50", "0.25"]), pyarrow.decimal128(10, 2)),
        "late": pyarrow.array([None, None, "x", "y"]),
        "tags": pyarrow.array([[], [], ["x"], []]),
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), daemon.folder / "in.parquet")
    daemon.resumable('parquet = "in.parquet"', "same", sink='parquet = "out/part-{n}.parquet", shard_rows = 2')
    assert daemon.run() == 0
    assert pyarrow.parquet.read_table(daemon.folder / "out") == pyarrow.parquet.read_table(daemon.folder / "in.parquet")


def test_a_resume_does_not_mix_schemas(daemon):
    write_rows(daemon.folder / "in.jsonl", [{"v": 1}, {"v": 2}])
    (daemon.folder / "kinds.py").write_text("import pyarrow\nSMALL = pyarrow.schema({'v': pyarrow.int8()})")
    sink = 'parquet = "out/part-{n}.parquet", shard_rows = 2'
    daemon.resumable('jsonl = "in.jsonl"', "same", sink=sink)
    assert daemon.run() == 0
    daemon.resumable('jsonl = "in.jsonl"', "same", sink=f'{sink}, schema = "kinds:SMALL"')
    assert (daemon.run(), "start over with --fresh" in daemon.log) == (1, True)
    assert (daemon.run("--fresh"), daemon.run()) == (0, 0)


def test_a_csv_file_stays_utf_8_with_a_name_that_is_not(daemon):
    (daemon.folder / "M\udce4rz.txt").touch()
    (daemon.folder / "naming.py").write_text("def row(path): return {'name': path}")
    daemon.resumable('files = "*.txt"', 'call = "naming:row"', sink='csv = "names.csv"')
    assert (daemon.run(), (daemon.folder / "names.csv").read_text()) == (0, "name\nM\\udce4rz.txt\n")
