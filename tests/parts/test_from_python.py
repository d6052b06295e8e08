"""`Pipeline.run`, `read` and `write`."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
from types import SimpleNamespace

import pyarrow.parquet
import pytest

from supervisor import Pipeline, Stage, read, write
from supervisor._api.jobs.program_words import reword
from tests.fixtures.corpus import numbered
from tests.parts import part_callables as jobs
from tests.parts.test_shares import slurm_variables
from tests.processes import run_script, until, wait_until

ALL = list(range(30))
SINKS = ["out/{part}-{n}.jsonl", "out/all.jsonl"]


@pytest.fixture(autouse=True)
def _in_its_folder(corpus, monkeypatch):
    monkeypatch.chdir(corpus.folder)


@pytest.mark.parametrize("sink", SINKS)
def test_a_failure_is_raised_and_the_next_run_goes_on(corpus, sink, monkeypatch, capfd):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as systemd:
        systemd.bind(address := f"\0supervisor-test-{os.getpid()}")
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + address[1:])
        pipeline = Pipeline(Stage(jobs.noted), Stage(jobs.misbehave, kwargs={"how": "raise", "at": {25, "x"}}), drain=5)
        ends = read.jsonl(corpus.folder / "in/*"), write.jsonl(sink)
        with pytest.raises(KeyError, match="25"):
            pipeline.run(*ends, resume="state")
        assert pipeline.report.root_cause.place.endswith("in/c.jsonl, line 6")
        with pytest.raises(BlockingIOError):
            systemd.recv(100)
    corpus.fix()
    corpus.calls()
    capfd.readouterr()
    report = pipeline.run(*ends, resume="state")
    assert (report.outcome, corpus.numbers(), "0" in corpus.calls()) == ("completed", ALL, False)
    assert capfd.readouterr().err == ""
    changed = Pipeline(Stage(jobs.noted), Stage(jobs.misbehave, kwargs={"how": "hang", "at": {25, "x"}}))
    with pytest.raises(ValueError, match=r"kwargs.how of stage 2 has changed.*give accept_changes=True"):
        changed.run(*ends, resume="state")
    changed.run(*ends, resume="state", fresh=True)
    assert (len(corpus.calls()), corpus.numbers(), list(changed.stats())) == (30, ALL, ["noted", "misbehave", "sink"])


@pytest.mark.parametrize("sink", SINKS)
def test_every_skip_is_in_the_report_and_can_be_redone(corpus, sink):
    corpus.put("d.jsonl", numbered(30, 300))
    failing = {"how": "raise", "at": range(0, 300, 2)}
    pipeline = Pipeline(Stage(jobs.misbehave, kwargs=failing, on_error="skip", max_skipped=200))
    ends = read.jsonl("in/*"), write.jsonl(sink)
    reports = [pipeline.run(*ends, resume="state") for _ in range(2)]
    corpus.fix()
    reports.append(pipeline.run(*ends, resume="state", only_skipped=True))
    assert [(len(each.skipped), each.unresolved_skips) for each in reports] == [(150, 150), (0, 150), (0, 0)]
    assert corpus.numbers() == list(range(300))


@pytest.mark.parametrize("sink", SINKS)
async def test_a_cancelled_run_stops_and_keeps_what_it_has_done(corpus, sink):
    pipeline = Pipeline(Stage(jobs.wait_at_25))
    ends = read.jsonl("in/*"), write.jsonl(sink)
    running = asyncio.ensure_future(pipeline.run_async(*ends, resume="state"))
    await until(lambda: corpus.calls() and pipeline.stats()["sink"].done >= 20)
    running.cancel()
    await asyncio.wait([running])
    assert (running.cancelled(), pipeline.report.outcome) == (True, "stopped")
    corpus.let_go()
    await pipeline.run_async(*ends, resume="state")
    assert corpus.numbers() == ALL


def test_the_tasks_of_an_array_each_do_a_share(corpus, monkeypatch):
    script = """
from jobs import wait_at_25
from supervisor import Pipeline, Stage, read, write
Pipeline(Stage(wait_at_25)).run(read.jsonl("in/*"), write.jsonl("out/{part}.jsonl"), resume="state")
"""
    for name, value in slurm_variables(0, range(2)).items():
        monkeypatch.setenv(name, value)
    ends = read.jsonl("in/*"), write.jsonl("out/{part}.jsonl")
    pipeline = Pipeline(Stage(jobs.misbehave, kwargs={"how": "raise", "at": [5]}, on_error="skip"))
    assert (pipeline.run(*ends, resume="state", share="auto").unresolved_skips, corpus.numbers()) == (0, ALL[10:20])
    assert pipeline.run(*ends, resume="state", share="1/2").unresolved_skips == 1
    assert (len(corpus.numbers()), sorted(os.listdir("state"))) == (29, ["share-1-of-2", "share-2-of-2"])
    listing = [sys.executable, "-m", "supervisor", "skipped", "job.py", "--state-dir=state"]
    assert re.search(r"line 6: .* KeyError.*share-1-of-2", subprocess.check_output(listing, text=True))
    with pytest.raises(ValueError, match=r"one by one: .*share-1-of-2"):
        pipeline.run(*ends, resume="state", only_skipped=True)
    corpus.calls()
    corpus.start_script(script.replace("out/", "other/"))
    wait_until(corpus.calls)
    with pytest.raises(ValueError, match=r'using the state.*another `resume` folder.*give share="auto"$'):
        pipeline.run(*ends, resume="state")
    corpus.let_go()
    assert corpus.wait() == 0


def test_advice_from_a_child_names_no_flag_but_the_users_own_error_may():
    errors = ValueError("change it back, or start over with --fresh"), ValueError("git: unknown option --fresh")
    for each in errors:
        reword(each)
    assert [str(each).split()[-1] for each in errors] == ["fresh=True", "--fresh"]


def test_ctrl_c_leaves_nothing_and_an_edited_script_is_noticed(corpus):
    script = """
from jobs import wait_at_25
from supervisor import Pipeline, Stage, read, write
BY = 1
def scale(row):
    return {"n": row["n"] * BY}
BY = 2
Pipeline(Stage(wait_at_25), Stage(scale)).run(read.jsonl("in/*"), write.jsonl("out/{part}.jsonl"), resume="state")
"""
    process = corpus.start_script(script)
    wait_until(corpus.calls)
    process.send_signal(signal.SIGINT)
    assert corpus.wait() == -signal.SIGINT
    corpus.let_go()
    assert (corpus.start_script(script).wait(), corpus.numbers()) == (0, list(range(0, 60, 2)))
    assert corpus.start_script(script.replace("BY = 2", "BY = 3")).wait() == 1
    assert "its code has changed since: script.py. To do it all again, give fresh=True" in corpus.log


def test_any_iterable_and_any_callable_serve_as_ends(corpus):
    schema = pyarrow.schema({"n": pyarrow.int8()})
    report = Pipeline(Stage(jobs.drop_odd)).run(
        numbered(0, 4), write.parquet("even.parquet", schema=schema), dropped=write.csv("odd.csv")
    )
    assert (report.dropped, pyarrow.parquet.read_schema("even.parquet")) == ({"drop_odd": {"odd": 2}}, schema)
    assert [json.loads(each["row"]) for each in read.csv("odd.csv")] == [{"n": 1}, {"n": 3}]
    Pipeline().run(read.parquet("even.parquet"), jobs.noted)
    Pipeline().run(lambda: iter(numbered(7, 8)), Stage(jobs.noted, retries=1))
    assert corpus.calls() == ["0", "2", "7"]


def test_the_readers_are_sources_of_stream(corpus):
    (corpus.folder / "in/d.jsonl").write_text("oops\n")
    with Pipeline(Stage(len)) as pipeline:
        assert list(pipeline.stream(read.files("in/*"))) == [10] * 4
        assert list(pipeline.stream(read.lines("in/d*"))) == [4]
        assert list(pipeline.stream(read.jsonl("in/*", on_error="skip"))) == [1] * 30
    assert [each.message.partition(":")[0] for each in pipeline.report.skipped] == ["in/d.jsonl, line 1"]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda run: run(read.jsonl("nowhere/*"), print), ValueError, "there is no folder"),
        (lambda run: run("in/*", print), TypeError, "a source must be one of `read`"),
        (lambda run: run(iter([1]), print), TypeError, "give the function that makes"),
        (lambda run: run([1], "out.jsonl"), TypeError, "sink must be one of `write`"),
        (lambda run: run([1], print, resume=True), TypeError, "resume must be a folder"),
        (lambda run: run([1], write.jsonl("{part}.jsonl")), ValueError, "needs a source of files"),
        (lambda run: run([1], print, resume="s", share="1/2"), ValueError, "^share: it needs {part}"),
        (lambda run: run([1], print, resume="s", share="3/2"), ValueError, "^share: there is no share 3"),
        (lambda run: run([1], print, resume="s", share="1/2", fresh=True), ValueError, "^fresh=True would undo"),
        (lambda run: run([1], print, share="1/2"), ValueError, "share needs a `resume` folder"),
        (lambda _: write.csv("a.csv", shard_rows=0), ValueError, "shard_rows"),
        (lambda _: read.csv("a.csv", on_error="ignore"), ValueError, "on_error"),
    ],
)
def test_mistakes_are_raised_before_anything_starts(call, error, text):
    with pytest.raises(error, match=text):
        call(Pipeline().run)


def test_progress_goes_to_a_notebooks_cell_or_else_to_standard_error(corpus, monkeypatch):
    frames = []
    handle = SimpleNamespace(update=lambda data, raw: frames.append(data["text/plain"]))
    display = SimpleNamespace(display=lambda data, raw, display_id: handle)
    ipython = SimpleNamespace(get_ipython=lambda: SimpleNamespace(kernel=object()), display=display)
    monkeypatch.setitem(sys.modules, "IPython", ipython)
    Pipeline(Stage(jobs.same)).run(read.jsonl("in/*"), write.jsonl(SINKS[0]), progress=True)
    assert [line.split()[0] for line in frames[-1].splitlines()] == ["parts", "same", "sink"]
    assert ("3/3" in frames[-1], "30 done" in frames[-1]) == (True, True)
    code = "from supervisor import *\nPipeline(Stage(abs)).run(range(5), write.jsonl('five.jsonl'), progress=True)"
    assert "5/5" in run_script(corpus.folder, code).stderr


@pytest.mark.parametrize("source", ["in/a.jsonl", "in/a*", "in/[ab].jsonl"])
def test_no_shard_may_take_the_place_of_its_input(source):
    with pytest.raises(ValueError, match=r"would overwrite the source|matches the source's"):
        Pipeline().run(read.jsonl(source), write.jsonl("in/{part}.jsonl"))


def test_a_folder_may_have_a_brace_in_its_name(corpus, monkeypatch):
    os.mkdir("{x}")
    monkeypatch.chdir("{x}")
    Pipeline(Stage(jobs.same)).run(read.jsonl("../in/a*"), write.jsonl("out/{part}.jsonl"))
    assert list(read.jsonl("out/a.jsonl")) == numbered(0, 10)


def test_a_generator_may_ask_to_wait_before_its_first_result(corpus):
    def twice(row):
        yield from [jobs.ask_to_wait(row)] * 2

    Pipeline(Stage(twice)).run(read.jsonl("in/*"), write.jsonl("out/{part}.jsonl"))
    assert (corpus.numbers(), corpus.calls()) == (sorted(ALL * 2), ["asked"])
