"""The samples stand for what users have stored. Never change one: add others for each new format."""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest

from supervisor._config.config import load_config
from supervisor._daemon.resume.start_point import beginning_of
from supervisor._state.store import Store

SAMPLES = Path(__file__).parent


def restore(daemon, sample, report=None):
    daemon.state.mkdir()
    with closing(sqlite3.connect(daemon.state / "state.db")) as connection:
        connection.executescript((SAMPLES / sample).read_text())
        if report is not None:
            with connection:
                connection.execute("UPDATE runs SET report = ?", [report])


def test_a_run_over_lines_that_failed(daemon):
    restore(daemon, "format_1.sql")
    (daemon.folder / "in.jsonl").write_text("".join(f"{number}\n" for number in range(10)))
    daemon.out.write_text("0\n1\n2\n4\n5\ntorn")
    daemon.resumable('jsonl = "in.jsonl"', 'call = "jobs:fail_at_3", on_error = "skip"', "fail_at_6")
    assert "KeyError: 'item 6'" in daemon.command("report").stdout
    daemon.fix()
    assert daemon.command("replay").stdout == "6\n"
    assert (daemon.run(), daemon.run("--only-skipped")) == (0, 0)
    assert daemon.lines_of() == [0, 1, 2, 4, 5, 6, 7, 8, 9, 3]


def test_a_run_over_files_that_was_killed_after_skipping_a_batch_of_buffers(daemon):
    restore(daemon, "format_1_files.sql")
    (daemon.folder / "in").mkdir()
    for name in "abcdféz":
        (daemon.folder / "in" / name).touch()
    daemon.out.write_text('[["in/a",40000],["in/b",40000]]\n[["in/f",40000],["in/é",40000]]\n')
    daemon.resumable('files = "in/*"', "as_buffer", 'call = "jobs:measure_buffers", batch = 2, on_error = "skip"')
    assert "1,job,2026-12-25T15:17:01Z,,lost,2,1,true," in daemon.command("history", "--csv").stdout
    assert (daemon.run(), daemon.run("--only-skipped")) == (0, 0)
    assert daemon.lines_of()[2:] == [[["in/z", 40000]], [["in/c", 40000], ["in/d", 40000]]]


def test_a_run_that_skipped_a_malformed_line_and_an_item(daemon):
    restore(daemon, "format_1_malformed.sql")
    (daemon.folder / "in.jsonl").write_text("0\n{torn\n1\n2\n3\n4\n")
    daemon.out.write_text("0\n1\n2\n4\n")
    daemon.resumable('jsonl = "in.jsonl", on_error = "skip"', 'call = "jobs:fail_at_3", on_error = "skip"')
    daemon.fix()
    assert daemon.run("--only-skipped") == 0
    assert "1 malformed line cannot be redone" in daemon.log
    assert (daemon.run(), daemon.lines_of()) == (0, [0, 1, 2, 4, 3])
    with closing(Store(daemon.state / "state.db")) as store:
        (line,) = (store.kept.read(number) for number, *_ in store.kept.ids("skipped"))
    assert (line.stage, line.position, line.failure.message[:16]) == (None, 1, "in.jsonl, line 2")


EVERY_SORT = {
    "script's class": ["__main__", 6],
    "lambda": "called",
    "small tensor": [[0, 1, 2], [3, 4, 5]],
    "large tensor": [100, 90, 9000],
    "report": [True, "completed", "dispatching process"],
    "wrapped exception": 402,
    "exception": [403, True],
    "shutdown": True,
    "current": "dispatching process",
    "stage": ["abs", 3],
    "stats": [1, 2],
    "classes": [True] * 4,
}


@pytest.mark.skipif(find_spec("torch") is None, reason="needs torch")
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the sample holds bytecode of Python 3.11")
def test_kept_items_of_every_sort_that_names_a_module_of_ours(daemon):
    restore(daemon, "format_1_sorts.sql")
    shutil.copy(SAMPLES / "sorts.py", daemon.folder)
    daemon.resumable(
        'call = "sorts:each_then_all"', 'call = "sorts:look", on_error = "skip"', 'call = "sorts:describe"'
    )
    shown = daemon.command("report").stdout
    assert "KeyError: 'nor this'" in shown
    assert "Skipped after 12 failures" in shown
    assert ",failed,0,12,true,KeyError: 'nor this' | ValueError: not yet" in daemon.command("history", "--csv").stdout
    daemon.fix()
    replay = daemon.command("replay")
    assert replay.returncode == 0, replay.stderr
    assert json.loads(replay.stdout) == {sort: EVERY_SORT[sort] for sort in EVERY_SORT.keys() - {"large tensor"}}
    assert (daemon.run("--only-skipped"), daemon.run()) == (0, 0)
    assert "after 12 items done before" in daemon.log
    assert daemon.lines_of() == [*({sort: look} for sort, look in EVERY_SORT.items()), {}]


@pytest.mark.skipif(find_spec("torch") is None, reason="needs torch")
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the sample holds bytecode of Python 3.11")
def test_a_spool_of_format_2_that_was_killed_before_a_move(daemon):
    restore(daemon, "format_2.sql")
    with closing(sqlite3.connect(daemon.state / "state.db")) as connection, connection:
        for table, column in map(
            str.split, ("moves origin", "moves target", "kept_files place", "kept_files done_place")
        ):
            change = f"UPDATE {table} SET {column} = CAST(replace({column}, '/srv/spool', ?) AS BLOB)"
            connection.execute(change, [str(daemon.folder)])
    for name, text in {"failed/bad": "bad", "failed/odd": "odd", "in/good": "good"}.items():
        (path := daemon.folder / name).parent.mkdir(exist_ok=True)
        path.write_text(text)
        os.utime(path, ns=(0, 0))
    shutil.copy(SAMPLES / "more_sorts.py", daemon.folder)
    daemon.out.write_text('"good"\n')
    stages = (f'call = "more_sorts:{name}", on_error = "skip"' for name in ("make_if_odd", "describe"))
    daemon.resumable('files = "in/*", move_done = "done", move_failed = "failed"', *stages)
    assert [each["cause"] for each in daemon.skipped()] == ["ValueError: bad", "KeyError: 'not yet'"]
    daemon.fix()
    assert (daemon.run(), daemon.run("--only-skipped")) == (0, 0)
    assert daemon.lines_of() == ["good", "bad", ["LARGE", [True, 7, "kg"], 5, [1, 3]]]
    assert sorted(os.listdir(daemon.folder / "done")) == ["bad", "good", "odd"]


def test_paths_of_format_1_count_as_unchanged_until_they_change(daemon):
    restore(daemon, "format_1_files.sql")
    (daemon.folder / "in").mkdir()
    daemon.out.write_text('[["in/a",40000],["in/b",40000]]\n[["in/f",40000],["in/é",40000]]\n')
    daemon.resumable('files = "in/*", retake_changed = true', "read")
    for text, taken in (("as it was", []), ("changed", ["changed"])):
        (daemon.folder / "in/a").write_text(text)
        assert (daemon.run(), daemon.lines_of()[2:]) == (0, taken)


def test_a_call_source_is_known_by_the_same_identity(daemon):
    daemon.resumable('call = "jobs:ten", kwargs = { b = [1.5, "é"], a = 2026-01-01 }', sink="append")
    assert beginning_of(load_config(str(daemon.file)), None).identity == "call 1ad04eca to call"


def assert_holds(actual, stored):
    """Keys may have been added."""
    if isinstance(stored, dict):
        for key in stored:
            assert_holds(actual[key], stored[key])
    elif isinstance(stored, list):
        for pair in zip(actual, stored, strict=True):
            assert_holds(*pair)
    else:
        assert actual == stored


def test_a_report_is_read_shown_and_written_again_with_all_that_it_had(daemon):
    sample = (SAMPLES / "report_1.json").read_text()
    restore(daemon, "format_1.sql", report=sample)
    with closing(Store(daemon.state / "state.db")) as store:
        assert_holds(json.loads(store.report_of(1).to_json()), json.loads(sample))
    shown = daemon.command("report").stdout
    for part in ("Caught ConnectionResetError in train 1", "Suspect: train 0", "(item 1): ValueError: not a number"):
        assert part in shown


def test_a_run_of_format_3_that_was_replacing_shards_and_owed_an_alert(daemon):
    def write(tag="a"):
        stages = 'call = "jobs:fail_at_3", on_error = "skip"', "fail_at_6"
        top = 'resume = true\nalerts.on_failure = ["sh", "-c", "cat >> alerts"]'
        tagged = f'call = "jobs:tagged", kwargs = {{ tag = "{tag}" }}'
        daemon.resumable("ten", *stages, tagged, sink='jsonl = "{n}.jsonl", shard_rows = 2', top=top)

    restore(daemon, "format_3.sql")
    (partial := daemon.folder / ".{n}.jsonl.partial").mkdir()
    for name, numbers in {"00000.jsonl": (0, 1), "00001.jsonl": (2, 4), "00002.jsonl": (5,)}.items():
        (partial / name).write_text("".join(f'[{number},"a"]\n' for number in numbers))
    (daemon.folder / "00000.jsonl").write_text('"old"\n')
    daemon.fix()
    write(tag="b")
    assert (daemon.run(), "kwargs.tag of stage 3 has changed" in daemon.log) == (2, True)
    assert daemon.lines_of("alerts")[0]["summary"] == "KeyError: 'item 6'"
    write()
    assert daemon.run() == 0
    numbers = [row[0] for shard in range(5) for row in daemon.lines_of(f"{shard:05}.jsonl")]
    assert numbers == [0, 1, 2, 4, 5, 6, 7, 8, 9]
