"""The timeline of a run."""

import asyncio
import json
import os
import time
from collections import Counter
from itertools import pairwise

import pytest

from supervisor import Pipeline, ProcessFailed, Stage, current


async def later(number):
    await asyncio.sleep(0)
    return number


def twice(number):
    yield from (number, number)


def shaky(number):
    if number == 3 and not current().attempt:
        raise ConnectionError('a "quoted"\nline \ud800')
    if number == 7:
        time.sleep(0.05)
        os.abort()
    return number


def read(path):
    events = json.loads(path.read_text())["traceEvents"]
    tracks = {each["tid"]: each["args"]["name"] for each in events if each["name"] == "thread_name"}
    return [each | {"track": tracks.get(each.get("tid"))} for each in events]


def of(events, category):
    return [each for each in events if each.get("cat") == category]


def test_every_call_of_every_sort_is_there_once(tmp_path):
    stages = Stage(abs, workers=2), Stage(later, concurrency=3), Stage(twice, concurrency=2), Stage(sum, batch=4)
    with Pipeline(*stages, trace=tmp_path / "new/trace.json") as pipeline:
        assert len(list(pipeline.stream(range(2000)))) == 1000
    events = read(tmp_path / "new/trace.json")
    assert Counter(each["name"] for each in of(events, "call")) == {
        "abs": 2000,
        "later": 2000,
        "twice": 2000,
        "sum": 1000,
    }
    assert sorted(each["args"]["item"] for each in of(events, "call") if each["name"] == "abs") == list(range(2000))
    assert {each["track"] for each in of(events, "start")} == {each.name for each in pipeline.report.processes}
    assert of(events, "wait")
    assert {tuple(each["args"]) for each in events if each["name"] == "stage abs"} == {("queued", "workers")}
    in_turn = sorted(
        (each["ts"], each["dur"]) for each in events if each["ph"] == "X" and each["track"] == "worker process 0"
    )
    assert all(began + lasted <= following for (began, lasted), (following, _) in pairwise(in_turn))


def test_retries_and_the_call_that_crashed_are_there(tmp_path):
    with pytest.raises(ProcessFailed), Pipeline(Stage(shaky, retries=1), trace=tmp_path / "t") as pipeline:
        list(pipeline.stream(range(8)))
    events = read(tmp_path / "t")
    assert sorted(each["args"]["item"] for each in of(events, "call")) == list(range(7))
    failed = of(events, "failed")
    assert [tuple(each["args"].values()) for each in failed] == [(3, 0), (7, 0), (7, 1)]
    assert failed[-1]["dur"] >= 50_000
    assert [each["args"]["item"] for each in of(events, "retry")] == [3, 7]
    assert of(events, "failure")[0]["name"] == 'ConnectionError: a "quoted"'
    assert [each["name"] for each in of(events, "root cause")] == ["root cause: worker process 0 was killed by SIGABRT"]


def test_a_long_trace_keeps_its_end_and_says_so(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr("supervisor._runtime.workers.trace.MAX_TRACE_EVENTS", 100)
    with Pipeline(Stage(abs), trace=tmp_path / "t") as pipeline:
        list(pipeline.stream(range(20_000)))
    assert json.loads((tmp_path / "t").read_text())["otherData"]["events_left_out"] > 19_900
    assert of(read(tmp_path / "t"), "call")[-1]["args"]["item"] == 19_999
    assert "the trace has the last 100 events" in capfd.readouterr().err


def test_a_path_that_cannot_be_written_is_found_before_the_work(tmp_path):
    with pytest.raises(IsADirectoryError), Pipeline(Stage(abs), trace=tmp_path):
        pytest.fail("it has started")
