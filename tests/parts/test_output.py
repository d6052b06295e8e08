"""What a job in parts writes, and what a later run makes of it."""

import gzip
import json
import os
import shutil
from pathlib import Path

import pyarrow.parquet
import pytest

from supervisor import read
from supervisor._config.config import load_config
from supervisor._daemon.in_parts import part_plan
from tests.fixtures.corpus import numbered
from tests.processes import wait_until

ALL = list(range(30))


def test_each_file_becomes_its_own_shards_whatever_the_number_of_workers(corpus):
    corpus.put("d/e.jsonl.gz", numbered(30, 33))
    corpus.put("a.json", numbered(33, 34))
    outputs = []
    for workers in (1, 3):
        stage, sink = f'call = "jobs:drawn", workers = {workers}', 'jsonl = "out/{part}-{n}.jsonl.gz", shard_rows = 6'
        corpus.define(stage, source='jsonl = "in/**"', sink=sink, top="seed = 1")
        assert corpus.run() == 0, corpus.log
        outputs.append(corpus.shards())
    assert outputs[0] == outputs[1]
    names = [name.removesuffix(".jsonl.gz") for name in outputs[0]]
    assert (names[0], names[3:]) == ("a-00000", ["b-00000", "b-00001", "c-00000", "c-00001", "d_e-00000"])
    assert (corpus.numbers(), corpus.drafts()) == (list(range(34)), [])
    assert len({row["drawn"] for rows in outputs[0].values() for row in rows}) == 34
    assert "34 results of 5 parts in" in corpus.log


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_large_file_is_cut_and_its_lines_keep_their_numbers(corpus, format):
    path = corpus.folder / f"big.{format}"
    if format == "jsonl":
        path.write_text("".join(json.dumps(row) + "\r\n" for row in numbered(0, 400)))
    else:
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(numbered(0, 400)), path, row_group_size=50)
    corpus.define('call = "jobs:where", workers = 2', source=f'{format} = "{path.name}", part_size = 1000')
    assert corpus.run() == 0, corpus.log
    unit = "line" if format == "jsonl" else "row"
    assert list(corpus.shards())[:2] == ["big.p00000-00000.jsonl", "big.p00001-00000.jsonl"]
    assert [row for rows in corpus.shards().values() for row in rows] == [
        {"n": n, "stage": "where", "place": f"{path.name}, {unit} {n + 1}"} for n in range(400)
    ]


def test_files_may_be_added_changed_moved_and_taken_away_between_runs(corpus):
    corpus.define("noted", source='jsonl = "in/**"')
    assert (corpus.run(), len(corpus.calls())) == (0, 30)
    corpus.put("0.jsonl", numbered(30, 32))
    corpus.put("b.jsonl", numbered(10, 13))
    (corpus.folder / "in/moved").mkdir()
    (corpus.folder / "in/a.jsonl").rename(corpus.folder / "in/moved/a.jsonl")
    (corpus.folder / "in/c.jsonl").unlink()
    assert (corpus.run(), corpus.calls()) == (0, ["30", "31", "10", "11", "12"])
    assert corpus.numbers() == [*range(13), *range(20, 32)]
    (corpus.folder / "out/0-00000.jsonl").unlink()
    shutil.rmtree(corpus.state)
    assert (corpus.run(), corpus.calls()) == (0, ["30", "31"])
    assert "their shards are gone or changed: 0" in corpus.log


def test_changes_to_the_job_and_files_that_are_not_its_own_are_refused(corpus):
    corpus.define("same")
    (corpus.folder / "out").mkdir()
    (corpus.folder / "out/b-00007.jsonl").write_text('{"n": -1}\n')
    (corpus.folder / "out/other-00000.jsonl").write_text('{"n": 99}\n')
    assert (corpus.run(), "out/b-00007.jsonl is there" in corpus.log) == (2, True)
    assert (corpus.run("--fresh"), corpus.numbers()) == (0, [*ALL, 99])
    with open(corpus.folder / "jobs.py", "a") as code:
        code.write("# edited\n")
    assert (corpus.run(), "its code has changed since: jobs.py" in corpus.log) == (2, True)
    corpus.define("noted")
    assert (corpus.run(), "was jobs:same, and is now jobs:noted" in corpus.log) == (2, True)
    assert (corpus.run("--accept-changes"), corpus.run(), corpus.calls()) == (0, 0, [])


def test_an_earlier_output_stays_until_its_replacement_is_complete(corpus):
    corpus.define("same", sink='jsonl = "out/{part}-{n}.jsonl", shard_rows = 5')
    assert corpus.run() == 0
    before = corpus.shards()
    (corpus.folder / "in/a.jsonl").unlink()
    corpus.define("noted", "wrap", 'call = "jobs:misbehave", kwargs.how = "raise"')
    assert (corpus.run("--fresh"), corpus.shards()) == (1, before)
    assert "out/{part}-{n}.jsonl is as it was" in corpus.log
    corpus.fix()
    corpus.calls()
    assert (corpus.run(), corpus.calls()[0], corpus.drafts()) == (0, "20", [])
    assert (list(corpus.shards()), corpus.numbers()) == (["b-00000.jsonl", "c-00000.jsonl"], ALL[10:])


def test_parquet_shards_end_with_one_schema(corpus):
    corpus.define('call = "jobs:late_columns", workers = 2', sink='parquet = "out/{part}-{n}.parquet", shard_rows = 4')
    assert corpus.run() == 0, corpus.log
    schemas = {pyarrow.parquet.read_schema(each) for each in corpus.folder.glob("out/*.parquet")}
    assert schemas == {pyarrow.schema({"n": pyarrow.float64(), "late": pyarrow.string()})}
    rows = [{"n": n + 0.5 * (n == 25), "late": "x" if n == 15 else None} for n in ALL]
    assert pyarrow.parquet.read_table(corpus.folder / "out").to_pylist() == rows
    assert (corpus.run(), "after 3 parts done before" in corpus.log) == (0, True)
    corpus.define("text_from_20", sink='parquet = "other/{part}.parquet"')
    assert corpus.run() == 1
    assert "other/c.parquet cannot be read with the shards before it" in corpus.report["root_cause"]["message"]
    for path in ("in/c.jsonl", "other/c.parquet"):
        (corpus.folder / path).unlink()
    assert corpus.run() == 0, corpus.log


@pytest.mark.parametrize("name", ["odd.jsonl", "odd-{part}.csv"])
def test_drops_and_counts_cover_all_runs(corpus, name):
    stages = "drop_odd", 'call = "jobs:misbehave", kwargs = { how = "raise", at = [24] }'
    corpus.define(*stages, top=f'resume = true\ndropped.{name.partition(".")[2]} = "{name}"')
    assert corpus.run() == 1
    corpus.fix()
    assert corpus.run() == 0, corpus.log
    report, dropped = (
        corpus.report,
        list(getattr(read, name.partition(".")[2])(corpus.folder / name.replace("{part}", "all"))),
    )
    assert (report["dropped"], report["counts"]) == ({"drop_odd": {"odd": 15}}, {"drop_odd": {"tokens": 60}})
    spelled = (lambda row: json.dumps(row).replace(" ", "")) if name.endswith("csv") else dict
    assert dropped == [
        {"stage": "drop_odd", "reason": "odd", "place": f"in/{'abc'[n // 10]}.jsonl, line {n % 10 + 1}"}
        | {"row": spelled({"n": n})}
        for n in range(1, 30, 2)
    ]


def test_the_rest_of_a_damaged_file_is_a_skip_until_it_is_mended(corpus):
    whole = gzip.compress(b'{"n": 30}\nnot json\n{"n": 31}\n') + gzip.compress(b'{"n": 32}\n')
    (corpus.folder / "in/d.jsonl.gz").write_bytes(whole[:-20])
    corpus.define("same")
    assert (corpus.run(), "in/d.jsonl.gz, line 2" in corpus.report["root_cause"]["message"]) == (1, True)
    corpus.define("same", source='jsonl = "in/*", on_error = "skip"')
    assert (corpus.run(), corpus.numbers(), len(corpus.report["skipped"])) == (0, list(range(32)), 2)
    assert ["cut short" in each["cause"] for each in corpus.skipped()].count(True) == 1
    (corpus.folder / "in/d.jsonl.gz").write_bytes(whole)
    assert (corpus.run(), corpus.numbers()) == (0, list(range(33)))
    assert [each["item"] for each in corpus.skipped()] == ["'not json'"]


def test_a_stage_with_state_runs_by_rows_and_says_so(corpus):
    corpus.define('call = "jobs:Scale", workers = 2, kwargs.by = 2')
    assert (corpus.run(), corpus.numbers(), corpus.calls()) == (0, list(range(0, 60, 2)), ["closed"] * 2)
    corpus.define("Running")
    assert (corpus.run(), "was written in parts" in corpus.log) == (2, True)
    assert corpus.run("--fresh") == 0
    assert "runs by rows and not in parts, as stage Running is a class with one worker" in corpus.log
    assert corpus.shards() == {"all-00000.jsonl": [{"n": sum(range(n + 1))} for n in ALL]}
    corpus.define("same")
    assert (corpus.run(), corpus.run("--fresh"), corpus.numbers()) == (2, 0, ALL)


@pytest.mark.parametrize(
    ("sink", "wait"),
    [
        ('jsonl = "s3://bucket/{part}-{n}.jsonl"', 300),
        ('parquet = "out/{part}-{n}.parquet"', 300),
        ('parquet = "out/{part}-{n}.parquet", shard_rows = 9', None),
        ('jsonl = "out/{part}-{n}.jsonl"', None),
    ],
)
def test_by_rows_a_shard_that_is_kept_only_whole_ends_in_time(corpus, sink, wait, monkeypatch):
    said = []
    monkeypatch.setattr(part_plan, "log", lambda _, text: said.append(text))
    corpus.define("Running", sink=sink)
    config = part_plan.in_parts_unless("it has state", load_config(str(corpus.file)))
    assert (config.sink.shard_wait, "ends after 5 minutes" in said[0]) == (wait, bool(wait))


def test_status_shows_parts_stages_and_the_row_in_hand_and_a_second_run_is_refused(corpus):
    corpus.define("wrap", "wait_at_25")
    corpus.start()
    status = corpus.wait_for_status(committed=20, parts={"done": 2, "total": 3})
    wait_until(corpus.calls)
    status = corpus.status()
    assert [(each["name"], each["done"]) for each in status["stages"]] == [
        ("wrap", 26),
        ("wait_at_25", 25),
        ("sink", 20),
    ]
    (worker,) = (each for each in status["processes"] if each["stage"])
    held = worker["stage"], worker["place"], worker["item"]
    assert held == ("wait_at_25", "in/c.jsonl, line 6", "{'n': 25, 'wrapped': True}")
    assert "2 of 3 parts" in corpus.command("status").stdout
    assert "another run is writing" in corpus.command("run", "--state-dir", str(corpus.root / "other")).stderr
    assert corpus.command("reload").returncode == 2
    corpus.let_go()
    assert (corpus.wait(), corpus.numbers()) == (0, ALL)


def test_records_of_format_1_are_gone_on_from(corpus):
    shutil.copytree(Path(__file__).with_name("records_1"), corpus.folder / "out/.part-n.jsonl.parts")
    os.utime(corpus.folder / "in/a.jsonl", ns=(1, 1))
    corpus.define("drop_odd")
    assert (corpus.run(), corpus.numbers()) == (0, ALL[::2])
    assert ("after 1 part done before" in corpus.log, corpus.report["dropped"]["drop_odd"]) == (True, {"odd": 15})


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"source": 'call = "jobs:same"'}, "{part} needs a source of files"),
        ({"sink": 'jsonl = "out/{part}.jsonl", shard_rows = 2'}, "shard_rows needs {n}"),
        ({"sink": 'jsonl = "out/{part}-{x}.jsonl"'}, "{x} would be part of the file's name"),
        ({"sink": 'jsonl = "in/{part}.out"'}, "matches the source's"),
    ],
)
def test_mistakes(corpus, keys, problem):
    corpus.define("same", **keys)
    assert (corpus.run(), problem in corpus.log) == (2, True)
