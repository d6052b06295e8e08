"""`spawn` with restarts, probes, setups and stops of its own."""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from supervisor import ProcessFailed, Supervisor
from tests.processes import until, wait_until

FOREVER = ["sleep", "3600"]
AT_ONCE = {"backoff": 0}


def fail_until(attempt, folder):
    count = len(os.listdir(folder)) + 1
    (folder / str(count)).touch()
    if count < attempt:
        raise ValueError(f"attempt {count}")
    return count


def wait_for_a_signal(folder, handled):
    if handled:
        signal.signal(handled, lambda *_: sys.exit(0))
    try:
        (folder / "up").touch()
        time.sleep(3600)
    finally:
        (folder / "ended by").write_text(type(sys.exception()).__name__)


@pytest.fixture
async def web():
    """Answers with its `status` line, or not at all."""

    async def serve(reader, writer):
        server.requests.append(await reader.read(1000))
        writer.write(server.status or b"")
        if server.status is None:
            await reader.read()
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        server.status, server.requests = b"HTTP/1.1 204 No Content\r\n\r\n", []
        server.place = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield server


async def test_one_child_starts_again_and_its_sibling_runs_on(tmp_path):
    async with Supervisor() as group:
        sibling = await group.spawn(FOREVER, service=True)
        flaky = await group.spawn(fail_until, 3, tmp_path, name="flaky", restart=AT_ONCE)
        assert await flaky.result() == 3
    endings = [(each.name, each.ended) for each in group.report.processes]
    assert endings == [(sibling.name, "stopped"), ("flaky", "failed"), ("flaky", "failed"), ("flaky", "finished")]
    assert (group.report.outcome, group.report.failures) == ("completed", [])


async def test_leaving_the_block_waits_through_a_pause(tmp_path):
    async with Supervisor() as group:
        await group.spawn(fail_until, 2, tmp_path, restart={"backoff": 0.1})
    assert len(os.listdir(tmp_path)) == 2


async def test_a_spent_budget_raises_the_first_failure_and_reports_the_last(tmp_path):
    with pytest.raises(ValueError, match="attempt 1"):
        async with Supervisor() as group:
            await group.spawn(fail_until, 9, tmp_path, restart={"max": 2, "backoff": 0})
    assert [each.message for each in group.report.failures] == ["attempt 1", "attempt 3"]


async def test_a_failure_that_no_longer_counts_is_not_the_first(tmp_path):
    script = "touch $(ls | wc -l); case $(ls | wc -l) in 1) exit 11;; 2) sleep 0.6; exit 12;; *) exit 13;; esac"
    with pytest.raises(ProcessFailed, match="status 12"):
        async with Supervisor() as group:
            await group.spawn(["sh", "-c", script], cwd=tmp_path, restart={"max": 1, "within": 0.5, "backoff": 0})


@pytest.mark.parametrize("how", ["stop", "a sibling's failure"])
async def test_a_pause_holds_up_no_stop(how):
    async def run():
        async with group:
            child = await group.spawn(["false"], restart={"backoff": 3600})
            await until(lambda: group.report.processes[0].ended)
            await (child.stop() if how == "stop" else group.spawn(["sh", "-c", "exit 7"]))

    group = Supervisor()
    await asyncio.gather(run(), return_exceptions=True)
    assert [each.exit_code for each in group.report.failures] == ([] if how == "stop" else [7])


async def test_spawn_does_not_wait_out_the_pause_of_a_child_that_failed_at_once(tmp_path):
    def until_it_is_reaped():  # the loop then hears of its start and its end together
        wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        wait_until(lambda: not Path("/proc", (tmp_path / "pid").read_text().strip()).exists())

    async with Supervisor() as group:
        await group.spawn(FOREVER, service=True)
        asyncio.get_running_loop().call_soon(until_it_is_reaped)
        child = await group.spawn(["sh", "-c", "echo $$ > pid; exit 1"], cwd=tmp_path, restart={"backoff": 3600})
        await child.stop()
    assert [each.ended for each in group.report.processes] == ["stopped", "failed"]


async def test_any_end_of_a_service_is_restarted_and_the_pid_follows():
    async with Supervisor() as group:
        child = await group.spawn(FOREVER, service=True, restart=AT_ONCE)
        os.kill(first := child.pid, signal.SIGTERM)
        await until(lambda: child.pid != first)
        assert Path(f"/proc/{child.pid}").exists()
    assert group.report.outcome == "completed"


async def test_a_setup_has_succeeded_when_spawn_returns(tmp_path):
    async with Supervisor() as group:
        await group.spawn(fail_until, 2, tmp_path, setup=True, restart=AT_ONCE)
        assert [each.ended for each in group.report.processes] == ["failed", "finished"]


async def test_addresses_as_probes(web):
    async with Supervisor() as group:
        await group.spawn(FOREVER, service=True, ready=f"tcp://{web.place}")
        await group.spawn(FOREVER, service=True, ready=f"http://{web.place}/é ?a=1")
    assert web.requests[-1].startswith(b"GET /%C3%A9%20?a=1 HTTP/1.1\r\nHost: 127.0.0.1:")


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (b"HTTP/1.1 503 Busy\r\n\r\n", "answers with status 503"),
        (b"-ERR unknown command\r\n", "does not answer in HTTP"),
        (b"", "hangs up without an answer"),
        (None, "has not answered in 1 s"),
    ],
)
async def test_an_unhealthy_child_has_failed(web, status, said):
    async def run():
        async with group:
            await group.spawn(time.sleep, 3600, health=f"http://{web.place}", health_interval=0.01, health_failures=2)
            await until(lambda: len(web.requests) > 3)
            web.status = status

    group = Supervisor()
    with pytest.raises(ProcessFailed, match=f"is unhealthy after 2 failed checks: http://{web.place} {said}"):
        await run()
    assert group.report.root_cause.kind == "unhealthy"


async def test_only_failed_checks_in_a_row_count(tmp_path):
    every_other = ["sh", "-c", "echo >> checks; [ $(($(wc -l < checks) % 2)) = 0 ]"]
    async with Supervisor() as group:
        options = {"health": every_other, "health_interval": 0.01, "health_failures": 2, "cwd": tmp_path}
        await group.spawn(FOREVER, service=True, **options)
        await until(lambda: (tmp_path / "checks").exists() and len((tmp_path / "checks").read_text()) > 6)


async def test_a_frozen_child_is_unhealthy_though_its_port_accepts(web):
    async with Supervisor() as group:
        options = {"health": f"tcp://{web.place}", "health_interval": 0.01, "restart": AT_ONCE}
        child = await group.spawn(FOREVER, service=True, **options)
        os.kill(first := child.pid, signal.SIGSTOP)
        await until(lambda: child.pid != first)


async def test_ready_timeout_names_the_last_answer():
    with pytest.raises(ProcessFailed, match=r"was not ready after 1 s .*: sh fails: no table yet"):
        async with Supervisor() as group:
            await group.spawn(FOREVER, ready=["sh", "-c", "echo no table yet; exit 1"], ready_timeout=1)


@pytest.mark.parametrize(
    ("stop_signal", "handled", "ended_by"),
    [("INT", None, "KeyboardInterrupt"), (signal.SIGUSR1, signal.SIGUSR1, "SystemExit"), ("sighup", None, None)],
)
async def test_a_function_gets_its_stop_signal_and_no_other(tmp_path, stop_signal, handled, ended_by):
    async with Supervisor() as group:
        options = {"service": True, "stop_signal": stop_signal, "ready": ["test", "-e", tmp_path / "up"]}
        await group.spawn(wait_for_a_signal, tmp_path, handled, **options)
    assert (group.report.outcome, group.report.processes[0].ended) == ("completed", "stopped")
    assert [each.read_text() for each in tmp_path.glob("ended by")] == [ended_by] * bool(ended_by)


@pytest.mark.parametrize(("of_the_group", "own", "ended"), [(0, 3600, "stopped"), (3600, 0, "killed")])
async def test_its_own_grace_holds_in_a_stop_of_all(tmp_path, of_the_group, own, ended):
    script = "trap 'sleep 0.5; exit' QUIT; touch up; while :; do sleep 0.05; done"
    options = {"cwd": tmp_path, "ready": ["test", "-e", "up"], "stop_signal": "SIGQUIT", "grace": own}

    async def run():
        async with group:
            await group.spawn(["sh", "-c", f"ulimit -c 0; {script}"], **options)
            await group.spawn(["false"])

    group = Supervisor(grace=of_the_group)
    with pytest.raises(ProcessFailed, match="status 1"):
        await run()
    assert group.report.processes[0].ended == ended


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"restart": 3}, "restart must be true, false or a table of max"),
        ({"restart": {"max": -1}}, "restart max must be at least 0"),
        ({"health": "https://localhost/"}, "for https or a password, use a command"),
        ({"health": "tcp://localhost"}, "tcp://HOST:PORT"),
        ({"health_failures": 5}, "health_failures goes with health"),
        ({"stop_signal": "STOP"}, "stop_signal must be a signal that asks a process to end"),
        ({"setup": True, "service": True}, "cannot be a service"),
    ],
)
async def test_mistakes(options, message):
    async with Supervisor() as group:
        with pytest.raises(ValueError, match=message):
            await group.spawn(FOREVER, **options)


async def test_a_failure_that_is_heard_before_the_pid_is_restarted(monkeypatch, tmp_path):
    from supervisor._runtime.tasks.task import Task

    def fail_once():
        if not (tmp_path / "ran").exists():
            (tmp_path / "ran").touch()
            raise LookupError
        return "again"

    def hear_late(task, message, hear=Task.hear_from_keeper):
        """As from a keeper that has had to wait for a core: all comes with the news of the exit."""
        held.append(message)
        if len(held) == 2:
            hear(task, held.pop(0))
            hear(task, held.pop())

    held = []
    monkeypatch.setattr(Task, "hear_from_keeper", hear_late)
    async with Supervisor() as group:
        child = await group.spawn(fail_once, restart={"backoff": 0})
        assert await child.result() == "again"
