"""The sinks that have columns: a schema that widens, and rows that do not fit."""

import subprocess

import pytest

from tests.processes import wait_until

pytest.importorskip("pyarrow", reason="needs pyarrow")

import pyarrow.parquet

from tests.daemon.formats.tables import read_rows, write_rows

SHARDS = 'parquet = "out/{n}.parquet", shard_rows = 2'
WIDENING = [{"a": 1, "b": None}, {"a": 2}, {"a": 3, "b": {"x": 1}}, {"a": 4}, {"a": 4.5, "b": {"y": "z"}}, {"c": True}]
WIDE = [
    *({"a": number, "b": {"x": 1, "y": None} if number == 3 else None, "c": None} for number in range(1, 5)),
    {"a": 4.5, "b": {"x": None, "y": "z"}, "c": None},
    {"a": None, "b": None, "c": True},
]


def test_shards_whose_schema_has_widened_read_back_whole_and_resume(daemon):
    daemon.resumable('jsonl = "in.jsonl"', "same", sink=SHARDS)
    for count in (2, 4, 6, 6):
        write_rows(daemon.folder / "in.jsonl", WIDENING[:count])
        assert daemon.run() == 0, daemon.log
    assert pyarrow.parquet.read_table(daemon.folder / "out").to_pylist() == WIDE
    assert len({pyarrow.parquet.read_schema(path).to_string() for path in daemon.folder.glob("out/*")}) == 1


def test_a_running_daemons_shards_read_back_whole_too(daemon):
    (daemon.folder / "rows.py").write_text(f"import time\ndef some():\n    yield from {WIDENING}\n    time.sleep(3600)")
    daemon.resumable('call = "rows:some"', sink=SHARDS)
    daemon.start()
    wait_until((daemon.folder / "out/00002.parquet").exists)
    assert pyarrow.parquet.read_table(daemon.folder / "out").to_pylist() == WIDE


def test_a_value_in_an_earlier_shard_keeps_a_column_from_becoming_float(daemon):
    write_rows(daemon.folder / "in.jsonl", [{"a": 2**53 + 1}, {"a": 1}, {"a": 0.5}, {"a": 2}])
    daemon.resumable('jsonl = "in.jsonl"', sink=f'{SHARDS}, on_error = "skip"')
    assert (daemon.run(), "which an earlier value does not fit" in daemon.log) == (0, True)
    assert pyarrow.parquet.read_table(daemon.folder / "out")["a"].to_pylist() == [2**53 + 1, 1, 2]


def test_a_file_that_widens_late_can_go_into_a_pipe(daemon):
    (daemon.folder / "rows.py").write_text("def some(): return [{'a': 1}] * 70_000 + [{'a': 0.5}]")
    daemon.resumable('call = "rows:some"', sink='parquet = "-"', top="")
    data = daemon.start(stdout=subprocess.PIPE).communicate()[0]
    assert pyarrow.parquet.read_table(pyarrow.BufferReader(data))["a"].to_pylist() == [1] * 70_000 + [0.5]


def test_a_column_that_a_stage_changes_leaves_the_sources_type_as_far_as_it_has_to(daemon):
    narrow = {name: pyarrow.array([None, 1, 100], "int8") for name in ("same", "larger", "text")}
    single = {name: pyarrow.array([0.5, 1, 2], "float32") for name in ("halved", "third")}
    pyarrow.parquet.write_table(pyarrow.table(narrow | single), daemon.folder / "in.parquet")
    (daemon.folder / "rows.py").write_text(
        "def change(row): return row | {'larger': row['same'] and row['same'] * 100, "
        "'text': row['same'] and str(row['same']), 'halved': row['halved'] / 2, 'third': row['third'] / 3}"
    )
    daemon.resumable('parquet = "in.parquet"', 'call = "rows:change"', sink=SHARDS.replace("= 2", "= 1"))
    assert daemon.run() == 0, daemon.log
    table = pyarrow.parquet.read_table(daemon.folder / "out")
    assert list(map(str, table.schema.types)) == ["int8", "int64", "string", "float", "double"]
    assert table.to_pylist()[2] == {"same": 100, "larger": 10_000, "text": "100", "halved": 1, "third": 2 / 3}


@pytest.mark.parametrize(
    ("sink", "misfit", "problem"),
    [(SHARDS, {"n": "x"}, "does not fit: column 'n'"), ('csv = "out/all.csv"', {"n": "1", "m": "2"}, "has 'm', which")],
)
def test_a_row_that_does_not_fit_is_named_skipped_and_replayed(daemon, sink, misfit, problem):
    def written():
        return [row["n"] for path in sorted(daemon.folder.glob("out/[!.]*")) for row in read_rows(path)]

    rows = [misfit if number in (3, 4, 7) else {"n": number} for number in range(9)]
    write_rows(daemon.folder / "in.jsonl", rows)
    daemon.resumable('jsonl = "in.jsonl"', "same", sink=sink, top="resume = true\ndrain = 30")
    assert daemon.run() == 1
    cause = daemon.report["root_cause"]
    assert (cause["item_index"], cause["place"], eval(cause["item"])) == (3, "in.jsonl, line 4", misfit)
    replay = daemon.command("replay")
    assert (replay.returncode, replay.stderr.count(problem)) == (1, 2)
    daemon.resumable('jsonl = "in.jsonl"', "same", sink=f'{sink}, on_error = "skip", max_skipped = 2')
    assert (daemon.run(), daemon.report["root_cause"]["item_index"]) == (1, 7)
    daemon.resumable('jsonl = "in.jsonl"', 'call = "jobs:same", on_error = "skip"', sink=sink)
    assert (daemon.run(), written()) == (0, [0, 1, 2, 5, 6, 8])
    assert [each["failure"]["place"][-1] for each in daemon.skipped()] == ["4", "5", "8"]
    assert (daemon.run("--only-skipped"), len(daemon.skipped()), written()) == (0, 3, [0, 1, 2, 5, 6, 8])


def test_a_result_that_is_no_row_fails_its_replay_too(daemon):
    daemon.resumable("ten", "same", sink='csv = "out.csv"')
    assert daemon.run() == 1
    assert daemon.command("replay").stderr.count("a row has to be a dict") == 2


def test_a_write_that_fails_is_never_skipped(daemon):
    daemon.resumable("ten", "as_row", sink='csv = "/dev/full", on_error = "skip"', top="")
    assert (daemon.run(), daemon.report["skipped"], daemon.report["root_cause"]["item"]) == (1, [], None)


def test_an_open_shard_is_ended_by_a_run_that_has_nothing_to_add(daemon):
    daemon.resumable("ten_then_silence", sink='jsonl = "{n}", shard_rows = 12')
    daemon.start()
    daemon.wait_for_status(committed=10)
    daemon.kill()
    jobs = daemon.folder / "jobs.py"
    jobs.write_text(f"{jobs.read_text()}\nten_then_silence = ten")
    assert (daemon.run(), daemon.lines_of("00000")) == (0, list(range(10)))
