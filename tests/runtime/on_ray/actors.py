"""What is particular to stages on Ray. `test_on_ray.py` runs these beside a cluster."""

import asyncio
import atexit
import json
import re
import socket
import subprocess
import sys
import time
from contextlib import aclosing

import numpy as np
import pytest

from supervisor import Pipeline, ProcessFailed, SharedPipeline, Shutdown, Stage, heartbeat
from tests import jobs
from tests.api.pipeline.test_remembering import ROWS, Unlucky, last_digit, numbered
from tests.api.shared.served import counting, fragile
from tests.processes import (
    PATIENCE,
    ROOT,
    descendants,
    run_script,
    start_script,
    titled,
    until,
    wait_for_orphans,
    wait_until,
)
from tests.running import collect, run, run_failing
from tests.runtime.on_ray.plugin import LEAST_TIMEOUT, actors

FAR = {"num_cpus": 0, "resources": {"far": 1}}  # the node that the driver is not on


def supervisor(*arguments, **options):
    command = [sys.executable, "-m", "supervisor", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


async def test_local_and_ray_stages_mix_and_arrays_pass_between_them():
    def on_ray(array):
        import ray

        array += 1
        return array, "far" in ray.get_runtime_context().get_assigned_resources()

    stages = Stage(lambda n: np.full(20_000, n), workers=2), Stage(on_ray, workers=2, ray=FAR), Stage(jobs.same)
    results = await run(range(400), *stages)
    assert [(set(array), is_far) for array, is_far in results] == [({n + 1}, True) for n in range(400)]


async def test_an_exception_arrives_as_itself_with_its_host_and_stops_a_busy_sibling(tmp_path):
    def stage(item):
        if item == "guilty":
            jobs.wait_for(tmp_path / "busy")
            print("about to fail")
            raise KeyError(item)
        try:
            (tmp_path / "busy").touch()
            jobs.wait_for(tmp_path / "never")
        except Shutdown:
            sys.left_open = (tmp_path / "stopped").open("w")
            atexit.register(sys.left_open.write, "and tidied up")
            raise

    failed = await run_failing(KeyError, ["innocent", "guilty"], Stage(stage, workers=2, ray=FAR), grace=30)
    host = socket.gethostname()
    assert f"Caught KeyError in {failed.cause.process} on {host} (stage stage, item 1: 'guilty')" in failed.text
    assert "raise KeyError(item)" in failed.text
    assert (failed.cause.host, len(failed.cause.ray_node), failed.cause.log_tail) == (host, 56, ["about to fail"])
    assert sorted(each.ended for each in failed.report.processes) == ["failed", "finished", "stopped", "stopped"]
    assert (tmp_path / "stopped").read_text() == "and tidied up"
    assert [each.host for each in failed.report.processes] == [None, None, host, host]


async def test_a_dead_actor_names_the_items_that_it_held_and_a_retry_finds_the_one():
    crash = {"kwargs": {"at": 300, "fault": "segfault"}, "ray": FAR}
    failed = await run_failing(ProcessFailed, range(301), Stage(jobs.fail_at, **crash))
    assert (failed.cause.kind, failed.cause.signal) == ("lost", None)
    assert failed.cause.item_index == 300 or failed.cause.message.endswith("300 in progress")
    failed = await run_failing(ProcessFailed, range(500), Stage(jobs.fail_at, retries=1, **crash))
    assert (failed.cause.kind, failed.cause.item_index, failed.cause.item) == ("lost", 300, "300")


async def test_a_hang_shows_its_item_and_stack_and_a_heartbeat_is_none():
    def stage(item):
        for _ in range((10 * LEAST_TIMEOUT + 5) * (item == 5)):
            heartbeat()
            time.sleep(0.1)
        return jobs.fail_at(item, 300, "sleep")

    failed = await run_failing(ProcessFailed, range(500), Stage(stage, timeout=LEAST_TIMEOUT, ray=FAR))
    assert (failed.cause.kind, failed.cause.item_index) == ("timeout", 300)
    assert "in sleep_forever" in failed.text
    assert "/ray/" not in failed.text


async def test_a_coroutine_that_blocks_the_loop_is_told_from_those_that_it_holds_up():
    class Blocking:
        def __init__(self):
            self.begun = set()

        async def __call__(self, item):
            self.begun.add(item)
            while item != 3 or len(self.begun) < 4:
                heartbeat()  # so that no call runs out of time until the loop is blocked
                await asyncio.sleep(0.05)
            jobs.sleep_forever()

    failed = await run_failing(ProcessFailed, range(4), Stage(Blocking, concurrency=4, timeout=LEAST_TIMEOUT, ray={}))
    assert (failed.cause.kind, failed.cause.item_index) == ("timeout", 3)


async def test_a_shared_pipeline_answers_a_lone_request_at_once_and_fails_only_the_guilty(monkeypatch):
    monkeypatch.setattr("supervisor._runtime.on_ray.ray_backend._LINGER_SECONDS", jobs.FOREVER)  # nothing may be kept
    async with SharedPipeline(Stage(fragile, batch=4, unbatch=True, ray=FAR)) as shared:
        assert [await shared.run(number, timeout=PATIENCE) for number in range(3)] == [0, 1, 2]
        items = [0, 1, "raise", 3, 4, 5, "crash", 7, 8]  # the first finds the actor free, and goes alone
        results = await asyncio.gather(*(shared.run(each, timeout=PATIENCE) for each in items), return_exceptions=True)
        crashed, raised = results.pop(6), results.pop(2)
        assert results == [0, 1, 3, 4, 5, 7, 8]
        assert shared.stats()["fragile"].batch_sizes == {1: 4, 4: 2}
        assert (type(raised), crashed.report.root_cause.kind) == (KeyError, "lost")
        assert "raise KeyError(item)" in "".join(raised.__notes__)


async def test_a_shared_pipeline_streams_from_a_generator_and_closes_it(tmp_path, monkeypatch):
    async def read(limits):
        return [row async for row in shared.stream(limits)]

    monkeypatch.setattr("supervisor._runtime.on_ray.ray_backend._LINGER_SECONDS", jobs.FOREVER)
    async with SharedPipeline(Stage(counting, kwargs={"closed": tmp_path / "closed"}, ray=FAR)) as shared:
        async with aclosing(shared.stream([None])) as endless:
            assert [await anext(endless) for _ in range(3)] == [(None, 0), (None, 1), (None, 2)]
        await until((tmp_path / "closed").exists)
        assert await asyncio.gather(read([2, 0, 1]), read([3])) == [[(2, 0), (2, 1), (1, 0)], [(3, 0), (3, 1), (3, 2)]]


async def test_an_actor_that_cannot_be_placed_is_an_error():
    failed = await run_failing(ProcessFailed, [1], Stage(jobs.same, ray={"num_gpus": 1, "start_timeout": 0.5}))
    assert "Ray found no place for an actor with {'num_gpus': 1} within 0.5 s" in failed.text


async def test_an_option_that_ray_does_not_know_is_named():
    assert "num_gpu " in (await run_failing(ValueError, [1], Stage(jobs.same, ray={"num_gpu": 1}))).text


async def test_a_killed_driver_fails_the_run():
    pipeline = Pipeline(Stage(jobs.same, ray={}))
    with pytest.raises(ProcessFailed, match=r"Ray driver .* was killed by SIGKILL"):  # noqa: PT012
        async with pipeline:
            titled("Ray driver").kill()
            await collect(pipeline, jobs.sleep_forever)


def test_no_actor_outlives_a_host_that_is_killed(tmp_path):
    code = f"""
        import sys
        sys.path.append({str(ROOT)!r})
        from supervisor import Pipeline, Stage
        from tests import jobs

        with Pipeline(Stage(lambda _: jobs.hold_the_gil(), workers=2, ray={{}})) as pipeline:
            print(flush=True)
            list(pipeline.stream(range(2)))
    """
    with start_script(tmp_path, code) as host:
        host.stdout.readline()
        assert len(actors()) == 2
        host.kill()
    wait_for_orphans()
    wait_until(lambda: not actors())


def test_the_cluster_and_the_runtime_env_are_those_of_the_hosts_ray_init(tmp_path):
    code = """
        import os
        import ray
        from supervisor import Pipeline, Stage

        # As `ray job submit` sets it.
        os.environ["RAY_JOB_CONFIG_JSON_ENV_VAR"] = '{"runtime_env": {"env_vars": {"SHAPE": "round"}}}'
        ray.init(os.environ.pop("RAY_ADDRESS"), namespace="ours", runtime_env={"env_vars": {"COLOUR": "teal"}})
        os.environ["SECRET"] = "stays at home"

        def look(_):
            return ray.get_runtime_context().namespace, os.environ["COLOUR"], os.environ.get("SECRET")

        with Pipeline(Stage(look, ray={})) as pipeline:
            print(*pipeline.stream([0]))
    """
    assert run_script(tmp_path, code).stdout == "('ours', 'teal', None)\n"
    wait_for_orphans()


def test_a_file_with_a_ray_stage_tells_its_stacks_and_resumes_after_a_kill(tmp_path):
    (tmp_path / "work.py").write_text(
        "import logging, os, time\n"
        f"GO = {str(tmp_path / 'go')!r}\n"
        "def numbers():\n"
        "    return range(2000)\n"
        "def square(number):\n"
        "    while number == 1500 and not os.path.exists(GO):\n"
        "        logging.getLogger('work').warning('waiting')\n"
        "        time.sleep(0.05)\n"
        "    return number * number\n"
    )
    (tmp_path / "job.toml").write_text(
        'resume = true\nstate_dir = "state"\n[source]\ncall = "work:numbers"\n[sink]\njsonl = "out.jsonl"\n'
        '[[stage]]\ncall = "work:square"\n'
        'ray = { num_cpus = 0, resources = { far = 1 }, runtime_env = { working_dir = ".", excludes = ["state"] } }\n'
    )
    with supervisor("run", "job.toml", cwd=tmp_path) as daemon:
        assert any(line.endswith("[worker process 0] warning: work: waiting\n") for line in daemon.stderr)
        assert "in square" in supervisor("stacks", "job.toml", cwd=tmp_path).communicate()[0]
        status = json.loads(supervisor("status", "job.toml", "--json", cwd=tmp_path).communicate()[0])
        (worker,) = (each for each in status["processes"] if each["name"] == "worker process 0")
        assert (worker["pid"], worker["item_index"], worker["memory"] > 0) == (actors()[0].pid, 1500, True)
        daemon.kill()
    wait_for_orphans()
    (tmp_path / "go").touch()
    with supervisor("run", "job.toml", cwd=tmp_path) as daemon:
        assert daemon.wait() == 0, daemon.stderr.read()
    assert (tmp_path / "out.jsonl").read_text().split() == [str(number * number) for number in range(2000)]


async def test_a_cluster_that_cannot_be_reached_is_an_error(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:9")
    monkeypatch.setattr("supervisor._runtime.on_ray.ray_backend._LEAST_CONNECTING_SECONDS", 0)
    failed = await run_failing(ProcessFailed, [1], Stage(jobs.same, ray={"start_timeout": 2}))
    assert "could not reach a Ray cluster at 127.0.0.1:9 within 2 s" in failed.text


async def test_a_stop_while_connecting_is_no_failure(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:9")
    pipeline = Pipeline(Stage(jobs.same, ray={}), grace=30)
    entering = asyncio.ensure_future(pipeline.__aenter__())
    await until(lambda: any(each.num_threads() > 3 for each in descendants()))  # Ray's own
    entering.cancel()
    await asyncio.wait([entering])
    assert {pipeline.report.outcome, *(each.ended for each in pipeline.report.processes)} == {"stopped"}


def test_the_manuals_example(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/ray.md").read_text(), re.DOTALL)
    assert run_script(tmp_path, code).stdout == "[[1, 2], [3]]\n"


async def test_state_keys_and_counts_outlive_an_actor(tmp_path):
    stage = Stage(Unlucky, kwargs={"folder": tmp_path}, workers=2, key=last_digit, retries=1, ray=FAR)
    async with Pipeline(stage) as pipeline:
        assert [each async for each in pipeline.stream(ROWS)] == numbered(ROWS)
    assert pipeline.report.counts == {"Unlucky": {"calls": len(ROWS)}}
