"""Neighbouring plain functions run in one process, and are still told apart."""

import os
import threading
import time

import pytest

from supervisor import DROP, Pipeline, ProcessFailed, Stage, count, current
from tests.parts import part_callables as jobs

ALL = list(range(30))


def first(number):
    count("seen")
    return DROP("three") if number == 3 else {"n": number, "pids": [os.getpid()]}


def second(row):
    return row | {"pids": [*row["pids"], os.getpid()], "stage": current().stage, "attempt": current().attempt}


@pytest.fixture(autouse=True)
def _in_a_folder(corpus, monkeypatch):
    monkeypatch.chdir(corpus.folder)


@pytest.mark.parametrize(
    ("options", "processes"),
    [({}, 1), ({"retries": 1}, 1), ({"workers": 2}, 2), ({"fuse": False}, 2), ({"timeout": 99}, 2)],
)
def test_they_share_a_process_if_their_options_allow(options, processes):
    with Pipeline(Stage(first), Stage(second, **options)) as pipeline:
        rows = list(pipeline.stream(range(5)))
    assert {(len(set(row["pids"])), row["stage"]) for row in rows} == {(processes, "second")}


@pytest.mark.parametrize("how", ["raise", "segfault", "hang"])
def test_each_keeps_its_name_its_counts_and_its_policy(corpus, how):
    timeout = 3 if how == "hang" else None
    kwargs = {"how": how, "at": [5]}
    stages = [
        Stage(first, timeout=timeout),
        Stage(jobs.noted, timeout=timeout),
        Stage(jobs.misbehave, kwargs=kwargs, retries=int(how != "hang"), on_error="skip", timeout=timeout),
        Stage(second, timeout=timeout),
    ]
    with Pipeline(*stages) as pipeline:
        assert [(row["n"], row["attempt"]) for row in pipeline.stream(range(7))] == [(n, 0) for n in (0, 1, 2, 4, 6)]
        counts = {name: (each.done, each.dropped, each.skipped) for name, each in pipeline.stats().items()}
    assert counts == {"first": (7, 1, 0), "noted": (6, 0, 0), "misbehave": (5, 0, 1), "second": (5, 0, 0)}
    report = pipeline.report
    (skipped,) = report.skipped
    assert (skipped.stage, skipped.item_index, "'n': 5" in skipped.item) == ("misbehave", 5, True)
    assert (report.counts, report.dropped) == ({"first": {"seen": 7}}, {"first": {"three": 1}})
    assert corpus.calls().count("5") == (2 if how == "hang" else 3)  # once in `noted`, and then each try


def test_a_neighbours_tolerance_is_not_borrowed():
    stages = Stage(first, on_error="skip", retries=2), Stage(jobs.misbehave, kwargs={"how": "segfault", "at": [1]})
    with pytest.raises(ProcessFailed, match=r"stage misbehave, item 1: \{'n': 1"), Pipeline(*stages) as pipeline:
        list(pipeline.stream(range(3)))


def test_what_passes_between_them_need_not_pickle():
    def fail_once(lock):
        if current().attempt == 0:
            raise KeyError
        return lock.locked()

    with Pipeline(Stage(lambda _: threading.Lock()), Stage(fail_once, retries=1)) as pipeline:
        assert list(pipeline.stream([1])) == [False]


def test_the_slow_one_is_the_bottleneck():
    with Pipeline(Stage(abs), Stage(time.sleep), Stage(str)) as pipeline:
        list(pipeline.stream([0.05] * 4))
        assert [name for name, each in pipeline.stats().items() if each.bottleneck] == ["sleep"]


def test_in_a_file_they_are_replayed_redone_and_reloaded_apart(corpus):
    def define(last):
        skipping = 'call = "jobs:misbehave", kwargs = { how = "raise", at = [5] }, on_error = "skip"'
        corpus.define("noted", "wrap", skipping, last, sink='jsonl = "out/all.jsonl"')

    define("wait_at_25")
    corpus.start()
    status = corpus.wait_for_status(committed=25)
    assert [each["name"] for each in status["processes"]] == ["dispatching process", "worker process 0", "sink process"]
    assert [(each["name"], each["skipped"]) for each in status["stages"]][1:3] == [("wrap", 0), ("misbehave", 1)]
    define("Running")
    assert "stages 1 to 4 that would part them" in corpus.command("reload").stderr
    define("wait_at_25")
    corpus.let_go()
    assert corpus.wait() == 0
    corpus.fix()
    corpus.calls()
    assert corpus.command("replay").stdout == "{'wrapped': True, 'n': 5}\n"
    assert (corpus.run("--only-skipped"), corpus.calls(), corpus.numbers()) == (0, [], ALL)
