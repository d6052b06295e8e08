import asyncio
import os
import signal
from concurrent.futures import BrokenExecutor

import numpy as np
import pytest
from prometheus_client import CollectorRegistry

from supervisor import DROP, Overloaded, Pool, ProcessFailed, SharedPipeline, Stage, current
from tests.api.shared.served import announced, fragile, gated, noted, same, sized, twice
from tests.processes import until, wait_until


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


async def test_an_idle_stage_takes_a_request_alone_and_a_busy_one_fills_its_batches(gate):
    async with SharedPipeline(Stage(sized, kwargs={"gate": gate}, batch=4, unbatch=True)) as shared:
        futures = [shared.submit(item) for item in ("first", *range(6))]
        gate.touch()
        results = await asyncio.gather(*map(asyncio.wrap_future, futures))
        assert results == [("first", 1), (0, 4), (1, 4), (2, 4), (3, 4), (4, 2), (5, 2)]
        stats = shared.stats()["sized"]
    assert (stats.ready, stats.done, stats.batch_sizes, list(stats.latency)) == (
        1,
        7,
        {1: 1, 2: 1, 4: 1},
        [0.5, 0.9, 0.99],
    )


async def test_batch_wait_waits_for_more_but_not_past_a_shutdown():
    async with SharedPipeline(Stage(sized, batch=3, unbatch=True, batch_wait=3600)) as shared:
        assert await asyncio.gather(*map(shared.run, range(3))) == [(0, 3), (1, 3), (2, 3)]
        last = shared.submit(3)
    assert last.result() == (3, 1)
    async with SharedPipeline(Stage(sized, batch=3, unbatch=True, batch_wait=0.01)) as shared:
        assert await shared.run(0) == (0, 1)


@pytest.mark.parametrize("concurrency", [1, 2])
async def test_only_the_guilty_requests_fail_each_with_its_own_cause(concurrency):
    items = [*range(9), "raise", *range(9), "crash", *range(9), "hang", 1]
    stage = Stage(fragile, batch=16, unbatch=True, timeout=1, workers=2, concurrency=concurrency)
    async with SharedPipeline(Stage(same), stage) as shared:
        outcomes = await asyncio.gather(*map(shared.run, items), return_exceptions=True)
        await until(lambda: shared.stats()["fragile"].ready == 2)
    errors = {item: outcome for item, outcome in zip(items, outcomes, strict=True) if item != outcome}
    assert list(errors) == ["raise", "crash", "hang"]
    assert "(stage fragile, item 9).\nOriginal Traceback" in errors["raise"].__notes__[0]
    assert [errors[how].report.root_cause.kind for how in ("crash", "hang")] == ["signal", "timeout"]


async def test_past_max_pending_requests_are_refused_until_there_is_room(gate):
    async with SharedPipeline(Stage(gated, kwargs={"gate": gate}), max_pending=2) as shared:
        running, queued = shared.submit("running"), shared.submit(1)
        with pytest.raises(Overloaded):
            await shared.run(2)
        queued.cancel()
        queued = shared.submit(3)
        streaming = asyncio.ensure_future(anext(shared.stream([4])))
        gate.touch()
        assert await asyncio.gather(*map(asyncio.wrap_future, (running, queued)), streaming) == ["running", 3, 4]


def test_a_pool_has_max_pending_too(gate):
    with Pool(1, max_pending=2) as pool:
        futures = [pool.submit(gated, "running", gate), pool.submit(abs, -1)]
        with pytest.raises(Overloaded):
            pool.submit(abs, -2)
        gate.touch()
        assert [each.result() for each in futures] == ["running", 1]
        assert list(pool.map(abs, range(9), buffersize=2)) == list(range(9))


async def test_a_request_that_has_expired_or_been_cancelled_reaches_no_further_stage(gate, tmp_path):
    log = tmp_path / "log"
    stages = Stage(gated, kwargs={"gate": gate}, workers=2), Stage(noted, kwargs={"log": log})
    async with SharedPipeline(*stages) as shared:
        cancelled = shared.submit("cancelled as it runs")
        for item in ("expires as it runs", "expires in the queue"):
            with pytest.raises(TimeoutError, match="stage gated"):
                await shared.run(item, timeout=0.05)
        assert (cancelled.cancel(), shared.stats()["gated"].queued) == (True, 0)
        gate.touch()
        await until(lambda: not shared.stats()["gated"].busy)
        await shared.run("wanted", timeout=3600)
    assert log.read_text() == "wanted\n"


def test_it_serves_threads_and_large_items_from_a_thread_of_its_own():
    shared = SharedPipeline(Stage(np.negative), Stage(np.stack, batch=4, unbatch=True))
    futures = [shared.submit(np.full(10**5, number)) for number in range(9)]
    assert [each.result().sum() for each in futures] == [-number * 10**5 for number in range(9)]
    assert asyncio.run(shared.run(np.ones(2))).tolist() == [-1, -1]
    assert "while pickling an item" in shared.submit(number for number in [1]).exception().__notes__[0]
    shared.shutdown()
    with pytest.raises(RuntimeError, match="after shutdown"):
        shared.submit(1)


def test_a_shutdown_can_cancel_the_requests_that_have_not_begun(gate):
    with SharedPipeline(Stage(gated, kwargs={"gate": gate}), Stage(same)) as shared:
        running, queued = shared.submit("running"), shared.submit(1)
        wait_until(running.running)
        shared.shutdown(wait=False, cancel_futures=True)
        gate.touch()
    assert (running.result(), queued.cancelled()) == ("running", True)


async def test_retries_and_rates_hold():
    def second_time(item):
        assert current().attempt
        return item

    async with SharedPipeline(Stage(second_time, retries=1, retry_backoff=0.01, max_rate=200)) as shared:
        assert await asyncio.gather(*map(shared.run, range(5))) == list(range(5))


async def test_a_constructor_that_fails_is_raised_at_the_start_or_breaks_it_later(gate):
    class Model:
        def __init__(self):
            gate.stat()

        def __call__(self, item):
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(FileNotFoundError):
        await SharedPipeline(Stage(Model)).__aenter__()
    gate.touch()
    async with SharedPipeline(Stage(Model)) as shared:
        gate.unlink()
        with pytest.raises(ProcessFailed, match="SIGKILL"):
            await shared.run(1)
        with pytest.raises(BrokenExecutor) as caught:
            await shared.run(2)
    assert isinstance(caught.value.__cause__, FileNotFoundError)


async def test_the_collector():
    shared, registry = SharedPipeline(Stage(sized, batch=4, unbatch=True)), CollectorRegistry(auto_describe=True)
    registry.register(shared.collector())
    async with shared:
        await asyncio.gather(*map(shared.run, range(4)))
        for name, value in {"workers_ready": 1, "requests_done_total": 4, "batch_size_sum": 4}.items():
            assert registry.get_sample_value(f"supervisor_shared_{name}", {"stage": "sized"}) == value
        assert registry.get_sample_value("supervisor_shared_latency_seconds", {"stage": "sized", "quantile": "0.5"})


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (Stage(same, batch=2), "batch needs unbatch=True"),
        (Stage(same, on_error="skip"), "on_error='skip' has no use"),
        (Stage(twice, recycle_after=5), "cannot be retried or recycled"),
    ],
)
def test_mistakes(stage, message):
    with pytest.raises(ValueError, match=message):
        SharedPipeline(stage)


async def test_a_request_that_a_dead_worker_never_began_does_not_wait_behind_another(gate):
    def work(item):
        if gated(item, gate) == "raise":
            raise KeyError(item)
        return item, os.getpid()

    async with SharedPipeline(Stage(work, workers=2)) as shared:
        failing = shared.submit("raise")
        _, pid = await shared.run(0)
        os.kill(pid, signal.SIGSTOP)
        innocent = shared.submit(1)
        await until(innocent.running)
        os.kill(pid, signal.SIGKILL)
        try:
            await until(innocent.done)
        finally:
            gate.touch()
    assert (innocent.result()[0], type(failing.exception())) == (1, KeyError)


async def test_a_request_that_nobody_waits_for_is_not_retried(gate, tmp_path):
    def work(item):
        noted(item, log)
        return 1 / (gated(item, gate) != "cancelled")

    log = tmp_path / "log"
    async with SharedPipeline(Stage(work, retries=3)) as shared:
        cancelled = shared.submit("cancelled")
        await until(cancelled.running)
        cancelled.cancel()
        gate.touch()
        await shared.run("wanted")
    assert log.read_text() == "cancelled\nwanted\n"


@pytest.mark.parametrize("concurrency", [1, 2])
async def test_a_dropped_item_reaches_no_further_stage(concurrency):
    async with SharedPipeline(Stage(lambda n: n or DROP, concurrency=concurrency), Stage(lambda n: 1 / n)) as shared:
        assert await shared.run(0) is DROP
        assert [each async for each in shared.stream([1, 0, 2])] == [1, 0.5]


@pytest.mark.parametrize("how", ["cancelled", "timed out"])
async def test_kill_on_cancel_frees_a_worker_whose_request_nobody_wants(tmp_path, how):
    stage = Stage(announced, kwargs={"folder": tmp_path})
    async with SharedPipeline(Stage(same), stage, kill_on_cancel=True) as shared:
        first_pid = await shared.run(0)
        doomed = asyncio.ensure_future(shared.run("hang", timeout=1 if how == "timed out" else None))
        await until((tmp_path / "hang").exists)
        if how == "cancelled":
            doomed.cancel()
        assert await shared.run(0) != first_pid
        with pytest.raises(asyncio.CancelledError if how == "cancelled" else TimeoutError):
            await doomed


async def test_while_one_worker_is_busy_the_requests_of_one_turn_share_a_batch():
    async with SharedPipeline(Stage(list, workers=2, batch=8, unbatch=True, name="all")) as shared:
        assert await asyncio.gather(*map(shared.run, range(5))) == [0, 1, 2, 3, 4]
        assert shared.stats()["all"].batch_sizes == {1: 1, 4: 1}
