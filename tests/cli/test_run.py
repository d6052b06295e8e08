"""From file to results and report."""

import gzip
import json
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import ROOT


def test_results_in_order_and_a_report(job):
    job.pipeline("ten", "double", options="workers = 3")
    assert job.run() == 0
    assert job.results == list(range(0, 20, 2))
    assert (job.report["name"], job.report["outcome"], job.report["root_cause"]) == ("job", "completed", None)
    assert set(job.endings.values()) == {"finished"}
    assert "job completed after" in job.log


def test_paths_start_from_the_files_folder(job):
    (job.folder / "in.jsonl.gz").write_bytes(gzip.compress(b'1\r\n\r\n"a"'))
    job.write("""
        source.jsonl = "in.jsonl.gz"
        stage = [{ call = "jobs:double" }, { call = "jobs:twice" }]
        sink.jsonl = "new/out.jsonl"
    """)
    assert job.run() == 0
    assert (job.folder / "new/out.jsonl").read_text() == '2\n2\n"aa"\n"aa"\n'
    assert "4 results in my données/new/out.jsonl" in job.log


@pytest.mark.parametrize(
    ("source", "results"),
    [
        ('files = "job*"', ["job.toml", "jobs.py"]),
        ('call = "jobs:letters"\nkwargs = { word = "hi" }', ["h", "i"]),
        ('lines = "/dev/stdin"', []),
    ],
)
def test_source_straight_to_sink(job, source, results):
    job.write(f"[source]\n{source}")
    assert job.run() == 0
    assert job.results == results


def test_each_line_of_a_slow_pipe_is_answered_at_once(job):
    job.write('source.lines = "-"\nstage = [{ call = "jobs:double" }]')
    process = job.start(stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    for word in (b"a", b"b"):
        process.stdin.write(word + b"\n")
        assert process.stdout.readline() == b'"%s"\n' % (2 * word)
    process.stdin.close()
    assert job.wait() == 0


def test_call_sink_is_closed(job):
    job.pipeline("ten", "double", "Total")
    assert job.run() == 0
    assert ((job.folder / "total").read_text(), job.results) == ("90", [])


@pytest.mark.parametrize(
    ("parts", "process", "said"),
    [
        (("broken_source", "double"), "dispatching process", "KeyError: 'no such shard'"),
        (("ten", "fail_at_3"), "worker process 0", r"ValueError: oops \x1b[2J"),
        (("ten", "double", "CannotClose"), "sink process", "OSError: commit failed"),
        (("ten", None, "fail_at_3"), "sink process", "ValueError: oops"),
    ],
)
def test_exception_is_reported_with_its_process(job, parts, process, said):
    job.pipeline(*parts)
    assert job.run() == 1
    cause = job.report["root_cause"]
    assert (job.report["outcome"], cause["process"]) == ("failed", process)
    assert f"\nCaught {cause['type']} in {process}" in job.log
    assert f'Original Traceback (most recent call last):\n  File "{job.folder}/jobs.py"' in job.log
    assert said in job.log
    assert "\x1b" not in job.log
    assert str(ROOT / "supervisor") not in job.log


def test_crash_is_reported_with_its_item_and_line(job):
    job.pipeline("ten", "crash_at_3")
    assert job.run() == 1
    assert (job.report["root_cause"]["signal"], job.report["root_cause"]["item_index"]) == ("SIGSEGV", 3)
    assert "item 3: 3) was killed by SIGSEGV" in job.log
    assert "in crash_at_3" in job.log


def test_result_that_json_cannot_hold(job):
    job.pipeline("ten", "nan_at_3", top="drain = 30")
    assert job.run() == 1
    assert job.results == [{"score": 1.0}] * 3
    assert job.report["root_cause"]["item_index"] == 3
    assert "\nNotJSON: the result cannot be written as JSON: result['score'] is nan" in job.log


def test_malformed_line(job):
    (job.folder / "in.jsonl").write_text("1\n\n{oops\n")
    job.write('drain = 30\nsource.jsonl = "in.jsonl"')
    assert job.run() == 1
    assert job.results == [1]
    assert "job failed: BadInput: in.jsonl, line 3: not one JSON value" in job.log


def test_skipped_items_are_listed(job):
    job.pipeline("ten", "fail_at_3", options='on_error = "skip"')
    assert job.run() == 0
    assert job.results == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert "worker process 0 (item 3): ValueError: oops" in job.log
    assert "9 results, 1 skipped" in job.log


def test_failed_start_leaves_the_old_output(job):
    job.write('source.call = "jobs:ten"\nstage = [{ call = "jobs:CannotStart", workers = 4 }]\nsink.jsonl = "out"')
    (job.folder / "out").write_text("precious")
    assert job.run() == 1
    assert job.log.count("Traceback") == 1
    assert (job.folder / "out").read_text() == "precious"


def test_childrens_output_is_labelled_and_kept(job):
    job.pipeline("ten", "chatty")
    assert job.run() == 0
    assert job.results == list(range(10))
    for log in (job.log, *((job.state / f"logs/{name}.log").read_text() for name in ("run", "worker-process-0"))):
        assert "[worker process 0] printed 9\n" in log
        assert "[worker process 0] info: jobs: logged 9\n" in log
    assert stat.S_IMODE(job.state.stat().st_mode) == 0o700


def test_json_log_is_only_json(job):
    job.pipeline("ten", "chatty", "fail_at_3")
    assert job.run("--log-format", "json") == 1
    events = [json.loads(line) for line in job.log.splitlines()]
    assert {"event": "printed 0", "process": "worker process 0"}.items() <= next(
        event.items() for event in events if event.get("stream") == "stdout"
    )
    assert (events[-1]["level"], events[-1]["root_cause"]) == ("error", job.report["root_cause"])


def test_example_runs_as_it_is(job):
    shutil.copy(ROOT / "config.example.toml", job.file)
    shutil.copytree(ROOT / "examples", job.folder / "examples")
    installed = Path(sys.executable).with_name("supervisor")
    subprocess.run([installed, "run", job.file], env=job.env, check=True, capture_output=True)
    rows = {row["module"]: row for row in map(json.loads, (job.folder / "out/stdlib.jsonl").read_text().splitlines())}
    assert rows["json/decoder.py"]["classes"] == 2
    assert len(rows) > 400


def test_failing_example_fails_as_it_says(job):
    job.file = ROOT / "examples/failing.toml"
    assert job.run() == 1
    assert [row["id"] for row in job.results] == [1001, 1002, 1003, 1004, 1005]
    assert job.report["root_cause"]["type"] == "ZeroDivisionError"
