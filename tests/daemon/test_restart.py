import csv
import io
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisor._core.restart import RestartBudget, RestartPolicy, Run, pause_after, still_counted
from tests.processes import wait_until


def test_the_pause_doubles_until_the_budget_is_spent():
    policy = RestartPolicy(max=3, within=60, backoff=1)
    assert [pause_after(policy, restarts) for restarts in range(4)] == [1, 2, 4, None]
    assert pause_after(RestartPolicy(max=10**6), 5000) == 300
    assert still_counted(policy, [0, 30, 80], now=85) == [30, 80]


def test_a_spent_budget_ends_with_the_cause(daemon):
    daemon.resumable("ten", "fail_at_3", top='restart = { max = 2, within = "1h", backoff = 0 }')
    assert daemon.run() == 1
    assert "given up after 2 restarts within 1h00m: ValueError: oops" in daemon.log.splitlines()[-1]
    assert daemon.command("history").stdout.count("failed") == 3


def test_a_stop_wins_over_a_restart(daemon):
    daemon.resumable("ten", "fail_at_3", top='restart = { backoff = "1h" }')
    daemon.start()
    assert daemon.wait_for_status(state="restarting")["last_failure"] == "ValueError: oops"
    daemon.resumable("ten", "nowhere", top='restart = { backoff = "1h" }')
    assert daemon.command("reload").returncode == 2
    daemon.wait_for_status(state="restarting")
    assert daemon.command("stop").returncode == 0
    assert daemon.wait() == -signal.SIGTERM


def test_a_mistake_in_the_file_is_not_restarted(daemon):
    daemon.resumable("ten", "nowhere", top="restart = { backoff = 0 }")
    assert daemon.run() == 2
    assert "restart 1" not in daemon.log


@pytest.mark.parametrize(("code", "status"), [("x = = 1", 2), ("import ast; ast.literal_eval('<busy>')", 1)])
def test_only_bad_syntax_in_a_module_is_not_restarted(daemon, code, status):
    (daemon.folder / "broken.py").write_text(code)
    daemon.resumable("ten", 'call = "broken:f"', top="restart = { max = 1, backoff = 0 }")
    assert (daemon.run(), "restart 1" in daemon.log, 'broken.py", line 1' in daemon.log) == (status, status == 1, True)


def test_processes_are_restarted_and_systemd_is_told(daemon, systemd):
    daemon.write('process = [{ call = "jobs:fail_once" }]\nrestart.backoff = 0')
    daemon.start()
    systemd("STATUS=running; last failure: RuntimeError: the first time")
    assert "STOPPING=1" not in systemd("READY=1") + systemd("WATCHDOG=1")
    status = daemon.wait_for_status(state="running", restarts=1)
    assert [(each["name"], each["state"]) for each in status["processes"]] == [("fail_once", "running")]
    daemon.process.terminate()
    systemd("STOPPING=1")
    assert daemon.wait() == -signal.SIGTERM


@pytest.mark.parametrize("systemd", ["path"], indirect=True)
def test_a_reload_that_fails_the_run_is_mended_by_another(daemon, systemd):
    def deploy(stage):
        daemon.resumable("slowly_endless", stage, top='resume = true\nrestart = { max = 1, backoff = "5m" }')

    deploy("same")
    daemon.start()
    systemd("READY=1")
    wait_until(lambda: daemon.status()["committed"])
    deploy("CannotStart")
    assert daemon.command("reload").returncode == 1
    assert "RELOADING=1" in systemd("READY=1")
    assert daemon.status()["state"] == "restarting"

    deploy("SlowToStart")
    with ThreadPoolExecutor() as threads:
        overtaken = threads.submit(daemon.command, "reload")
        daemon.wait_for("waiting")
        deploy('call = "jobs:tagged", kwargs = { tag = "new" }')
        assert (daemon.command("reload").returncode, overtaken.result().returncode) == (0, 1)
    assert daemon.status()["state"] == "running"
    wait_until(lambda: "new" in daemon.out.read_text())
    items = [each[0] if isinstance(each, list) else each for each in daemon.lines_of()]
    assert items == list(range(len(items)))


def test_children_do_not_inherit_the_notify_socket(daemon, systemd):
    daemon.resumable("ten", "notify_socket", top="")
    daemon.start()
    systemd("STATUS=completed")
    assert (daemon.wait(), daemon.lines_of()) == (0, [None] * 10)


def test_history_and_report(daemon):
    def history():
        return list(csv.DictReader(io.StringIO(daemon.command("history", "--csv").stdout)))

    daemon.resumable("ten", "fail_like_a_formula", top='name = "-job"')
    assert "no run has left its state" in daemon.command("report").stderr
    assert daemon.run() == 1
    daemon.resumable("ten", 'call = "jobs:fail_at_3", on_error = "skip"', top="")
    assert daemon.run() == 0
    assert "in fail_like_a_formula" in daemon.command("report").stdout

    daemon.resumable("silence", top="")
    daemon.start()
    daemon.wait_for_status(state="running")
    wait_until(lambda: history()[-1]["outcome"] == "running")
    daemon.kill()
    failed, completed, lost = history()
    assert (failed["name"], failed["errors"]) == ("'-job", "'=Formula: x;'=1+1")
    assert [completed[key] for key in ("outcome", "results", "skipped", "has_error")] == ["completed", "9", "1", "true"]
    assert lost["outcome"] == "lost"
    assert f"was lost: the supervisor (pid {daemon.process.pid})" in daemon.command("report").stdout


def test_a_pipe_cannot_be_read_again(daemon):
    os.mkfifo(daemon.folder / "in")
    daemon.resumable('lines = "in"', top="restart = { max = 1 }")
    assert daemon.run() == 2
    assert "restart: in is not a regular file" in daemon.log


def test_false_starts_spend_the_budget_however_far_apart_they_are():
    def restarts(policy, runs):
        budget = RestartBudget()
        for count, run in enumerate(runs):
            if budget.pause(policy, run) is None:
                return count
            budget.charge(policy, run)
        return None

    policy = RestartPolicy(max=3, within=2)
    assert restarts(policy, [Run(1.2)] * 99) is None
    assert restarts(policy, [Run(1.2, was_ready=False)] * 99) == 3
    assert restarts(policy._replace(min_uptime=2), [Run(1.2)] * 99) == 3
    assert restarts(policy._replace(min_uptime=2), [Run(1.2), Run(1.2), Run(1.2), Run(5)] * 9) is None


def test_a_service_that_never_lasts_is_given_up(daemon):
    restart = 'restart = { max = 2, within = "1ms", min_uptime = "1h", backoff = 0 }'
    daemon.write(f'process = [{{ command = ["false"], service = true }}]\n{restart}')
    assert daemon.run() == 1
    assert "given up after 2 restarts in a row that" in daemon.log
