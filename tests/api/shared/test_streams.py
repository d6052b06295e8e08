import asyncio
import concurrent.futures
import itertools
import os
import signal
import threading

import pytest

from supervisor import SharedPipeline, Stage
from tests.api.shared.served import counting, counting_async, fragile, gated, noted, pids, same, sized, twice
from tests.processes import until


async def gather(stream):
    return [result async for result in stream]


async def later(items):
    for item in items:
        await asyncio.sleep(0)
        yield item


async def later_or_never():
    yield await asyncio.Future()


async def test_many_streams_of_every_sort_keep_their_own_order():
    stages = Stage(same, workers=2), Stage(fragile, batch=8, unbatch=True, workers=2)
    async with SharedPipeline(*stages, max_pending=5) as shared:
        spans = [range(first, first + 50) for first in range(0, 600, 50)]
        streams = [shared.stream(sort(span)) for sort, span in zip(itertools.cycle([list, iter, later]), spans)]
        assert await asyncio.gather(*map(gather, streams)) == list(map(list, spans))


def test_streams_can_be_read_in_any_thread_and_on_any_loop():
    with SharedPipeline(Stage(same)) as shared:
        for sort in (list, iter, later):
            assert list(shared.stream(sort(range(20)))) == list(range(20))
            assert asyncio.run(gather(shared.stream(sort(range(20))))) == list(range(20))
        unfinished = shared.stream(itertools.count())
        assert next(unfinished) == 0
    with pytest.raises(RuntimeError, match="after shutdown"):
        list(unfinished)


async def test_a_failure_ends_only_its_own_stream_after_the_results_before_it():
    def broken_source():
        yield 1
        raise OSError("the client has gone")

    async def read(items):
        results = []
        try:
            async for result in shared.stream(items):
                results.append(result)
        except Exception as error:
            results.append(type(error).__name__)
        return results

    async with SharedPipeline(Stage(fragile, batch=8, unbatch=True)) as shared:
        outcomes = await asyncio.gather(*map(read, ([1, 2, "raise", 3], [4, "crash", 5], range(3), broken_source())))
    assert outcomes == [[1, 2, "KeyError"], [4, "ProcessFailed"], [0, 1, 2], [1, "OSError"]]


async def test_clients_that_do_not_read_hold_up_nobody_and_pin_little():
    read = itertools.count()
    async with SharedPipeline(Stage(same), max_pending=2) as shared:
        stalled = [shared.stream(next(read) for _ in itertools.count()) for _ in range(5)]
        await asyncio.gather(*map(anext, stalled))
        assert await gather(shared.stream(range(200))) == list(range(200))
        assert await shared.run(1) == 1
    assert next(read) <= 5 * 9


async def test_a_source_that_blocks_holds_up_nothing_and_is_closed_after_a_break():
    go, closed = threading.Event(), threading.Event()

    def source():
        try:
            yield 1
            go.wait()
            yield from itertools.count()
        finally:
            closed.set()

    async with SharedPipeline(Stage(same)) as shared:
        async for result in shared.stream(source()):
            assert (result, await shared.run(2)) == (1, 2)
            break
        go.set()
        await until(closed.is_set)


async def test_streams_and_single_requests_take_turns(tmp_path):
    gate, log = tmp_path / "gate", tmp_path / "log"
    stages = Stage(gated, kwargs={"gate": gate}), Stage(noted, kwargs={"log": log})
    async with SharedPipeline(*stages) as shared:
        shared.submit("first")
        streams = [asyncio.ensure_future(gather(shared.stream(range(first, first + 4)))) for first in (10, 20)]
        await until(lambda: shared.stats()["gated"].queued == 8)
        shared.submit(30)
        gate.touch()
        await asyncio.gather(*streams)
    assert log.read_text().split() == "first 10 20 30 11 21 12 22 13 23".split()  # noqa: SIM905


@pytest.mark.parametrize("generator", [counting, counting_async])
@pytest.mark.parametrize("options", [{}, {"workers": 2, "concurrency": 2}])
async def test_generator_stages(generator, options):
    limits = [3, 0, 40, 1, 9, 9]
    async with SharedPipeline(Stage(generator, **options), Stage(twice), Stage(same, workers=2)) as shared:
        expected = [(limit, number) for limit in limits for number in range(limit) for _ in range(2)]
        assert await asyncio.gather(*(gather(shared.stream(limits)) for _ in range(3))) == [expected] * 3
        with pytest.raises(TypeError, match="use stream"):
            await shared.run(1)


async def test_an_endless_generator_that_nobody_reads_holds_no_worker_and_is_closed_with_its_stream(tmp_path):
    closed = tmp_path / "closed"
    async with SharedPipeline(Stage(counting, kwargs={"closed": closed})) as shared:
        stalled = shared.stream([None])
        assert await anext(stalled) == (None, 0)
        assert len(await gather(shared.stream([100]))) == 100
        assert shared.stats()["counting"].done == 1
        closed.unlink()
        await stalled.aclose()
        await until(closed.exists)


async def test_a_generator_that_dies_with_its_worker_fails_its_stream():
    async with SharedPipeline(Stage(pids)) as shared:
        stream = shared.stream([1])
        os.kill(pid := await anext(stream), signal.SIGKILL)
        with pytest.raises(RuntimeError, match=r"has died|SIGKILL"):
            await gather(stream)
        assert await anext(shared.stream([1])) != pid


@pytest.mark.parametrize("error", [asyncio.CancelledError, concurrent.futures.CancelledError, SystemExit])
async def test_a_source_that_is_cut_off_does_not_pass_for_complete(error):
    def source():
        yield 1
        raise error

    async def cancelled_source():
        yield 1
        raise asyncio.CancelledError

    async with SharedPipeline(Stage(same)) as shared:
        for stream in map(shared.stream, (source(), cancelled_source())):
            assert await anext(stream) == 1
            with pytest.raises(RuntimeError, match="source"):
                await anext(stream)


async def test_streams_that_are_idle_do_not_narrow_the_others():
    async with SharedPipeline(Stage(sized, batch=4, unbatch=True, batch_wait=3600), max_pending=8) as shared:
        idle = [shared.stream(later_or_never()) for _ in range(8)]
        waiting = [asyncio.ensure_future(anext(each)) for each in idle]
        assert await gather(shared.stream(range(8))) == [(number, 4) for number in range(8)]
        for each in waiting:
            each.cancel()


async def test_a_generator_whose_result_cannot_be_sent_is_closed(tmp_path):
    def locks(closed):
        try:
            yield threading.Lock()
        finally:
            closed.touch()

    async with SharedPipeline(Stage(locks)) as shared:
        with pytest.raises(TypeError, match="pickle"):
            await gather(shared.stream([tmp_path / "closed"]))
        await until((tmp_path / "closed").exists)


def test_a_generator_that_is_half_way_at_the_end_is_closed(tmp_path):
    with SharedPipeline(Stage(counting, kwargs={"closed": tmp_path / "closed"})) as shared:
        stream = shared.stream([None])
        assert next(stream) == (None, 0)
    assert (tmp_path / "closed").exists()


@pytest.mark.parametrize("concurrency", [1, 2])
async def test_a_timeout_that_strikes_a_waiting_generator_fails_only_its_stream(tmp_path, concurrency):
    async def rows(stalls):
        try:
            async with asyncio.timeout(None) as limit:
                for number in range(100):
                    if stalls and number == 3:
                        limit.reschedule(0)
                    yield number
        finally:
            (tmp_path / "ended").touch()

    async with SharedPipeline(Stage(rows, concurrency=concurrency)) as shared:
        stalled = shared.stream([True])
        assert await anext(stalled) == 0
        await until((tmp_path / "ended").exists)
        assert await gather(shared.stream([False])) == list(range(100))
        with pytest.raises(TimeoutError):
            await gather(stalled)
