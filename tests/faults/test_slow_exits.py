"""At the end of a run, a worker that waits for a core is given time, and one that hangs is not."""

import os
import time

import pytest

from supervisor import Pipeline, ProcessFailed, Stage


@pytest.fixture(autouse=True)
def _short_deadlines(monkeypatch):
    monkeypatch.setattr("supervisor._runtime.group.group._LEAST_CLOSING_SECONDS", 1)
    monkeypatch.setattr("supervisor._runtime.group.preloader._EXTRA_SECONDS", 0.1)


def compute(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


class ClosingOnOneCore:
    def __init__(self, work, seconds):
        self.work, self.seconds = work, seconds

    def __call__(self, item):
        return item

    def close(self):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        self.work(self.seconds)


def run(work, seconds, **options):
    with Pipeline(Stage(ClosingOnOneCore, kwargs={"work": work, "seconds": seconds}, **options), grace=1) as pipeline:
        assert list(pipeline.stream(range(3))) == [0, 1, 2]
    return pipeline.report


@pytest.mark.parametrize("preload", [False, True])
def test_workers_that_are_too_many_for_the_cores_may_take_longer_than_grace_to_exit(preload):
    report = run(compute, 0.25, workers=10, preload=preload)
    assert {process.ended for process in report.processes} == {"finished"}


@pytest.mark.parametrize(("work", "preload"), [(compute, False), (time.sleep, True)])
def test_a_worker_that_never_exits_fails_the_run(work, preload):
    with pytest.raises(ProcessFailed, match=r"worker process \d .*had not exited 1 s after its work was done"):
        run(work, 3600, workers=2, preload=preload)
