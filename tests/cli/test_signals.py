"""Stopping the command."""

import os
import subprocess
from signal import SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGTERM

import psutil
import pytest

from tests.processes import titled, wait_for_orphans, wait_until


def assert_stopped_by(job, number):
    assert job.wait() == -number
    assert (job.report["outcome"], job.report["failures"]) == ("stopped", [])
    assert "Traceback" not in job.log


@pytest.mark.parametrize(("stage", "number"), [("SlowToStart", SIGINT), ("SlowToStart", SIGTERM), ("gated", SIGINT)])
def test_signal_during_start_and_run(job, stage, number):
    job.pipeline("ten", stage, top='grace = "1h"', options="workers = 2")
    process = job.start(process_group=0)
    job.wait_for("waiting")
    os.killpg(process.pid, number)  # as a terminal sends it
    assert_stopped_by(job, number)
    assert job.log.count(number.name) == 1
    assert set(job.endings.values()) == {"stopped"}


def test_ctrl_c_before_anything_has_started(job):
    os.mkfifo(job.file)
    process = job.start()
    with open(job.file, "w"):  # which returns once the command is reading it
        process.send_signal(SIGINT)
        assert job.wait() == -SIGINT
    assert job.log == ""


def test_second_ctrl_c_kills(job):
    job.pipeline("ten", "stubborn", top='grace = "1h"')
    process = job.start()
    job.wait_for("waiting")
    process.send_signal(SIGINT)
    job.wait_for("Ctrl-C again kills")
    process.send_signal(SIGINT)
    assert_stopped_by(job, SIGINT)
    assert job.endings["worker process 0"] == "killed"


def test_ctrl_c_during_the_stop_after_a_failure_keeps_the_cause(job):
    job.pipeline("ten", "stubborn", top='grace = "1h"')
    process = job.start()
    job.wait_for("waiting")
    titled("sink process", process.pid).kill()
    job.wait_for("was killed by SIGKILL")
    process.send_signal(SIGINT)
    job.wait_for("Ctrl-C again kills")
    process.send_signal(SIGINT)
    assert job.wait() == -SIGINT
    assert job.report["root_cause"]["process"] == "sink process"


@pytest.mark.parametrize("number", [SIGTERM, SIGHUP])
def test_sigterm_lets_the_items_in_flight_finish(job, number):
    job.pipeline("two_then_silence", "gated", top='grace = "1h"', options="workers = 2")
    process = job.start()
    job.wait_for("waiting", times=2)
    process.send_signal(number)
    job.wait_for("finishing the items in flight")
    process.send_signal(number)
    job.let_go()
    assert_stopped_by(job, number)
    assert job.results == [0, 1]


def test_sigterm_leaves_a_gap_free_prefix_of_an_endless_source(job):
    job.pipeline("endless", "double", top='grace = "1h"', options="workers = 2")
    process = job.start()
    wait_until((job.root / "stdout").read_bytes)
    process.terminate()
    assert_stopped_by(job, SIGTERM)
    results = job.results
    assert results == list(range(0, 2 * len(results), 2))


def test_sigterm_waits_no_longer_than_grace(job):
    job.pipeline("ten", "stubborn", top='grace = "200ms"')
    process = job.start()
    job.wait_for("waiting")
    process.terminate()
    assert_stopped_by(job, SIGTERM)
    assert "Killed for not stopping in time: worker process 0." in job.log
    assert "in stubborn" in job.log


def test_failure_while_finishing_is_not_hidden_by_sigterm(job):
    job.pipeline("two_then_silence", "chatty", "CannotClose")
    process = job.start()
    job.wait_for("printed 1")
    process.terminate()
    assert job.wait() == 1
    assert job.report["root_cause"]["message"] == "commit failed"


def test_sigterm_reaches_the_children_first(job):
    job.pipeline("ten", "gated", options="workers = 2")
    process = job.start()
    job.wait_for("waiting", times=2)
    for child in psutil.Process(process.pid).children(recursive=True):
        child.terminate()
    process.terminate()
    assert_stopped_by(job, SIGTERM)


def test_inherited_ignores_are_respected(job):
    job.pipeline("ten", "gated")
    process = job.start(through=["sh", "-c", 'trap "" INT; exec nohup "$@"', "sh"])
    job.wait_for("waiting")
    process.send_signal(SIGHUP)
    process.send_signal(SIGINT)
    job.let_go()
    assert job.wait() == 0
    assert job.results == list(range(10))


def test_closed_pipe_ends_the_run_quietly(job):
    job.pipeline("endless", "double")
    process = job.start(stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"0\n"
    process.stdout.close()
    assert_stopped_by(job, SIGPIPE)
    assert job.log == ""


def test_sigkill_of_the_supervisor_leaves_nothing(job):
    job.pipeline("ten", "stubborn", options="workers = 2")
    process = job.start()
    job.wait_for("waiting", times=2)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    assert job.wait() == -SIGKILL
    wait_for_orphans()
    assert [child.is_running() for child in children] == [False] * 6
