import json
import os
import signal
import socket
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.fixtures.job import SUPERVISOR
from tests.processes import PATIENCE, titled, wait_until


def tagged(tag, workers=2, more=""):
    return f'call = "jobs:tagged", workers = {workers}, kwargs = {{ tag = "{tag}" }}{more}'


def test_status_stacks_and_stop(daemon):
    daemon.state = daemon.root / ("long" * 50)
    daemon.env["STATE_DIRECTORY"] = str(daemon.state)
    daemon.resumable("ten", 'call = "jobs:gated", concurrency = 2', top="grace = 30")
    assert "no daemon is running" in daemon.command("status").stderr
    daemon.start()
    daemon.wait_for("waiting", times=2)
    assert (daemon.state / "control").stat().st_mode & 0o777 == 0o600

    status = json.loads(daemon.command("status", "--json").stdout)
    worker = next(each for each in status["processes"] if each["stage"] == "gated")
    assert (worker["pid"], worker["state"], worker["item_index"]) == (titled("worker process 0").pid, "busy", 0)
    assert worker["memory"] > 0
    assert [each["name"] for each in status["stages"] if each["bottleneck"]] == ["gated"]
    assert daemon.command("stacks").stdout.count("in wait_for_go") == 2

    second = daemon.command("run")
    assert (second.returncode, f"(pid {daemon.process.pid})" in second.stderr) == (2, True)

    command = [*SUPERVISOR, "status", daemon.file, "--watch"]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE, text=True) as watching:
        assert watching.stdout.readline().startswith("job is running")
        with subprocess.Popen([*SUPERVISOR, "stop", daemon.file], env=daemon.env) as stopping:
            daemon.wait_for_status(state="stopping")
            assert stopping.poll() is None
            daemon.let_go()
        assert "worker process 0" in watching.stdout.read()
    assert (stopping.returncode, watching.returncode, daemon.wait()) == (0, 0, -signal.SIGTERM)
    assert daemon.lines_of() == list(range(max(len(daemon.lines_of()), 2)))


def test_stacks_of_a_worker_that_holds_the_gil(daemon):
    daemon.resumable('call = "builtins:dict", kwargs = { only = 1 }', "hold_the_gil", top="")
    daemon.start()
    daemon.wait_for("holding")
    wait_until(lambda: "in hold_the_gil" in daemon.command("stacks").stdout)
    open(daemon.folder / "pipe", "w").close()
    assert (daemon.wait(), daemon.lines_of()) == (0, ["only"])


def test_a_request_that_is_not_understood_is_refused(daemon):
    daemon.resumable("silence", top="")
    daemon.start()
    daemon.wait_for_status(state="running")
    folder = os.open(daemon.state, os.O_PATH)
    for request in (b"\xff\n", b"[]\n", b'{"command": "dance"}\n'):
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(f"/proc/self/fd/{folder}/control")
            client.sendall(request)
            assert "does not know this request" in json.loads(client.recv(1000))["refused"]
    os.close(folder)


@pytest.mark.parametrize(("sink", "more"), [('jsonl = "out.jsonl"', ""), ("append", ", preload = true")])
def test_reload_brings_fresh_code_and_settings_and_loses_nothing(daemon, sink, more):
    def results():
        return daemon.lines_of() or [item for _, item in daemon.lines_of("sunk")]

    daemon.resumable("endless", tagged("old", 2, more), "twice", sink=sink)
    daemon.start()
    wait_until(results)
    source = titled("dispatching process").pid
    code = daemon.folder / "jobs.py"
    code.write_text(code.read_text().replace("[item, tag]", "[item, tag.upper()]"))
    for tag, workers in (("more", 3), ("fewer", 1)):
        daemon.resumable("endless", tagged(tag, workers, f"{more}, timeout = 60"), "twice", sink=sink)
        reload = daemon.command("reload")
        assert reload.returncode == 0, reload.stderr
        assert sum(each["name"].startswith("worker") for each in daemon.status()["processes"]) == workers + 1
        wait_until(lambda tag=tag: results()[-1][1] == tag.upper())
    assert titled("dispatching process").pid == source
    assert "did not answer" not in daemon.command("stacks").stdout.partition("worker process 0")[2].split("\n\n")[0]
    daemon.stop()
    numbers = [number for number, _ in results()]
    assert numbers == [at // 2 for at in range(len(numbers))]


def test_a_reloaded_grace_is_also_the_time_to_close(daemon):
    stage = 'call = "jobs:SlowToClose", kwargs = {{ seconds = {} }}'
    daemon.resumable("ten_then_silence", stage.format(0), top="grace = 1")
    daemon.start()
    daemon.wait_for_status(state="running")
    daemon.resumable("ten_then_silence", stage.format(5.5), top="grace = 30")
    assert daemon.command("reload").returncode == 0
    daemon.let_go()
    assert daemon.wait() == 0, daemon.log


def test_a_reloaded_concurrency_is_used_in_full(daemon):
    daemon.resumable("many_after_go", "note_and_wait", top="grace = 0")
    daemon.start()
    daemon.wait_for_status(state="running")
    daemon.resumable("many_after_go", 'call = "jobs:note_and_wait", concurrency = 1000', top="grace = 0")
    assert daemon.command("reload").returncode == 0
    daemon.let_go()
    wait_until(lambda: len(daemon.lines_of("begun")) == 1000)


def test_a_death_among_several_calls_does_not_fail_a_reload(daemon):
    stage = 'call = "jobs:gated", concurrency = 2, on_error = "skip"'
    daemon.resumable("ten", stage)
    daemon.start()
    wait_until(lambda: daemon.log.count("waiting") >= 2)
    (old,) = (each["pid"] for each in daemon.status()["processes"] if each["stage"] == "gated")
    daemon.resumable("ten", f"{stage}, workers = 2")
    with ThreadPoolExecutor() as threads:
        reloading = threads.submit(daemon.command, "reload")
        wait_until(lambda: "worker process 1" in {each["name"] for each in daemon.status()["processes"]})
        os.kill(old, signal.SIGKILL)
        daemon.wait_for("SIGKILL")
    assert reloading.result().returncode == 0
    daemon.let_go()
    assert (daemon.wait(), daemon.lines_of()) == (0, list(range(10)))


def test_a_refused_reload_leaves_the_daemon_as_it_was(daemon):
    (daemon.folder / "broken.py").write_text("raise ImportError('no driver')")
    daemon.resumable("silence", "same", top=f'state_dir = "{daemon.state}"')
    del daemon.env["STATE_DIRECTORY"]
    daemon.env["TOKEN"] = "hunter2"
    good = daemon.file.read_text()
    daemon.start()
    before = [each["pid"] for each in daemon.wait_for_status(state="running")["processes"]]
    for old, new, status, message in [
        ("stage = [", "stage = [[", 2, "not valid TOML"),
        ("jobs:silence", "jobs:ten", 2, "a change to [source] needs a restart"),
        (':same"', ':same", batch = 2', 2, "the batch of stage 1 needs a restart"),
        (':same"', ':same", timeout = "${TOKEN}"', 2, "not '***'"),
        (":same", ":twice", 2, "whether stage 1 is a generator"),
        (":same", ":sane", 2, "did you mean 'same'"),
        ("jobs:same", "broken:same", 1, "ImportError: no driver"),
    ]:
        daemon.file.write_text(good.replace(old, new))
        reload = daemon.command("reload")
        assert (reload.returncode, message in reload.stderr) == (status, True), reload.stderr
    assert [each["pid"] for each in daemon.wait_for_status(state="running")["processes"]] == before

    daemon.file.write_text(good.replace(":same", ":CannotStart"))
    assert "the run has failed: RuntimeError: no weights" in daemon.command("reload").stderr
    assert daemon.wait() == 1
    assert "hunter2" not in daemon.log + (daemon.state / "logs/run.log").read_text()


def test_metrics_and_health(daemon):
    name = 'a "b"\\\n} 1'
    stage = f'call = "jobs:SlowToStart", name = {json.dumps(name)}'
    daemon.resumable("ten_then_silence", stage, top='resume = true\nmetrics.listen = "127.0.0.1:0"')
    daemon.start()
    daemon.wait_for("waiting")
    port = daemon.log.partition("metrics are on port ")[2].split()[0]

    def get(path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(f"http://127.0.0.1:{port}{path}", timeout=PATIENCE)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    assert (get("/healthz"), get("/other")[0]) == ((503, "starting\n"), 404)
    daemon.stop()
    daemon.resumable("ten_then_silence", stage.replace("SlowToStart", "same"), top='metrics.listen = "127.0.0.1:0"')
    daemon.start()
    wait_until(lambda: len(daemon.lines_of()) == 10)
    port = daemon.log.partition("metrics are on port ")[2].split()[0]
    assert get("/healthz") == (200, "running\n")
    samples = [sample for family in text_string_to_metric_families(get("/metrics")[1]) for sample in family.samples]
    assert [each.value for each in samples if each[:2] == ("supervisor_items_done_total", {"stage": name})] == [10]

    daemon.file.write_text(daemon.file.read_text().replace(":0", f":{port}"))
    second = daemon.command("run", "--state-dir", daemon.root / "other")
    assert (second.returncode, f"cannot listen on port {port}" in second.stderr) == (1, True)
