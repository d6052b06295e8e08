import pytest

from supervisor import Pipeline, Stage
from tests.api.pipeline.queues import AsyncQueue, CannotAck, Queue, acks, number_of, told
from tests.processes import run_script, until, wait_until
from tests.running import run, run_failing

either_queue = pytest.mark.parametrize("queue", [Queue, AsyncQueue])


@pytest.fixture
def log(tmp_path):
    return tmp_path / "told"


@either_queue
async def test_each_item_is_acknowledged_even_if_it_has_no_results(queue, log):
    def some(item):
        yield from [item["n"]] * (item["n"] % 3)

    assert await run(queue(6, log, max_pending=4), Stage(some, workers=2)) == [1, 2, 2, 4, 5, 5]
    assert told(log) == [*acks(range(6)), ["close", 4]]


@either_queue
def test_an_item_is_acknowledged_when_the_consumer_comes_back_though_the_source_waits(queue, log):
    with Pipeline(Stage(number_of)) as pipeline:
        for number in pipeline.stream(queue(5, log, then="wait")):
            assert wait_until(lambda: len(told(log)) >= number)  # noqa: B023
            assert told(log) == acks(range(number))
            if number == 3:
                break
        assert list(pipeline.stream(queue(12, log, first=10))) == [10, 11]
    assert [row for row in told(log) if row[0] == "ack"] == acks([0, 1, 2, 10, 11])
    assert [row[0] for row in told(log)].count("close") == 2


@either_queue
async def test_reaching_max_pending_sends_short_batches_on(queue, log):
    stages = Stage(number_of), Stage(list, batch=5), Stage(list, batch=4)
    assert await run(queue(7, log, max_pending=3), *stages) == [[[0, 1, 2]], [[3, 4, 5]], [[6]]]


@either_queue
async def test_every_member_of_a_skipped_batch_is_rejected(queue, log):
    stages = Stage(number_of), Stage(sum, batch=2), Stage(lambda total: 1 / (total - 5), on_error="skip")
    await run(queue(6, log), *stages)
    assert told(log)[:-1] == [*acks([0, 1]), *(["reject ZeroDivisionError", n] for n in (2, 3)), *acks([4, 5])]


async def test_out_of_order_a_slow_item_is_not_acknowledged_before_its_batch_is_taken(log, tmp_path):
    async def first_is_last(item):
        await until(lambda: item["n"] or (tmp_path / "go").exists())
        return item["n"]

    stages = Stage(first_is_last, concurrency=4), Stage(sorted, batch=2)
    async with Pipeline(*stages, ordered=False) as pipeline:
        async for batch in pipeline.stream(Queue(4, log)):
            assert told(log) == [], batch
            (tmp_path / "go").touch()
    assert told(log)[:-1] == acks(range(4))


@either_queue
@pytest.mark.parametrize("drain", [0, 60])
async def test_nothing_from_a_failed_item_on_is_acknowledged(queue, drain, log):
    source, stage = queue(9, log, then="wait"), Stage(lambda item: 1 / (item["n"] - 3))
    failed = await run_failing(ZeroDivisionError, source, stage, drain=drain)
    *rows, last = told(log)
    assert (rows, last[0]) == (acks(range(len(rows))), "close")
    assert len(rows) <= len(failed.results) <= 3


@either_queue
async def test_a_source_that_fails_is_closed(queue, log):
    await run_failing(ConnectionError, queue(2, log, then="raise"), Stage(number_of))
    assert told(log)[-1][0] == "close"


async def test_an_error_in_ack_fails_the_run_though_the_source_waits(log):
    failed = await run_failing(PermissionError, CannotAck(2, log, then="wait"), Stage(number_of))
    assert failed.cause.process == "dispatching process"


async def test_max_pending_is_checked(log):
    failed = await run_failing(ValueError, Queue(2, log, max_pending=0))
    assert "max_pending must be at least 1" in failed.text


def test_a_stop_that_comes_just_before_an_async_close_lets_it_finish(tmp_path):
    code = """
import asyncio
from supervisor._child.stopping import stopper

async def close():
    stopper.on_signal(0, None)
    with stopper:
        await asyncio.sleep(0)
        print("closed")
    try:
        await asyncio.Event().wait()
    except asyncio.CancelledError:
        print("cancelled")

stopper.arm()
stopper.run_async(close())
"""
    assert run_script(tmp_path, code).stdout == "closed\ncancelled\n"
