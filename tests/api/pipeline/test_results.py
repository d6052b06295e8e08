"""A pipeline gives what a serial loop would."""

import asyncio
import functools
import itertools
import os
import threading
from pathlib import Path

import pytest

from supervisor import DROP, Pipeline, Stage, current
from tests import jobs
from tests.running import collect, run


def twice(item):
    yield from [item] * (item % 3)


async def twice_async(item):
    for each in twice(item):
        await asyncio.sleep(0)
        yield each


async def double_async(item):
    await asyncio.sleep(0)
    return 2 * item


class Scale:
    def __init__(self, by):
        self.by = by

    def __call__(self, item):
        return self.by * item


class ScaleAsync(Scale):
    async def __call__(self, item):
        return self.by * item


class Twice:
    def __call__(self, item):
        yield from twice(item)


DOUBLED = [2 * item for item in range(500)]
REPEATED = [each for item in range(500) for each in twice(item)]


@pytest.mark.parametrize("concurrency", [1, 3])
@pytest.mark.parametrize(
    ("call", "kwargs", "expected"),
    [
        (jobs.double, {}, DOUBLED),
        (double_async, {}, DOUBLED),
        (twice, {}, REPEATED),
        (twice_async, {}, REPEATED),
        (Scale, {"by": 2}, DOUBLED),
        (ScaleAsync, {"by": 2}, DOUBLED),
        (Twice, {}, REPEATED),
        (functools.partial(Scale, 2), {}, DOUBLED),
        (lambda item, by: item * by, {"by": 2}, DOUBLED),
    ],
)
async def test_every_kind_of_callable(call, kwargs, expected, concurrency):
    assert await run(range(500), Stage(call, kwargs=kwargs, workers=2, concurrency=concurrency)) == expected


async def test_every_kind_of_source_on_the_same_warm_workers():
    def generator():
        yield from range(3)

    async def async_generator():
        for item in range(3):
            await asyncio.sleep(0)
            yield item

    async def coroutine():
        return [0, 1, 2]

    class Dataset:
        def __getitem__(self, index):
            return [0, 1, 2][index]

    sources = [
        range(3),
        [0, 1, 2],
        iter([0, 1, 2]),
        lambda: (0, 1, 2),
        generator,
        async_generator,
        coroutine,
        Dataset(),
    ]
    async with Pipeline(Stage(lambda item: (item, os.getpid()))) as pipeline:
        ((_, worker),) = await collect(pipeline, [0])
        for source in sources:
            assert await collect(pipeline, source) == [(item, worker) for item in range(3)]


async def test_the_source_runs_only_in_the_dispatching_process():
    assert await run(lambda: [current().name]) == ["dispatching process"]


@pytest.mark.parametrize("dispatch", ["balanced", "round_robin"])
@pytest.mark.parametrize("workers", [1, 4])
async def test_few_items_and_none(workers, dispatch):
    async with Pipeline(Stage(jobs.same, workers=workers), dispatch=dispatch) as pipeline:
        for items in ([], [None], [None, 1, None], list(range(1000))):
            assert await collect(pipeline, items) == items


async def test_any_range_is_a_source():
    async with Pipeline(Stage(jobs.same, workers=2)) as pipeline:
        for numbers in (range(0), range(5, 0), range(70_000, -9, -3), range(2**63 - 500, 2**63 + 500)):
            assert await collect(pipeline, numbers) == list(numbers)
        endless = pipeline.stream(range(10**30))
        assert [await anext(endless) for _ in range(3)] == [0, 1, 2]


async def test_an_iterator_over_ready_values_goes_on_from_where_it_stood():
    async with Pipeline(Stage(jobs.same, workers=2)) as pipeline:
        for values in (range(70_000), ["a", "b", None, 1] * 100, ("only",)):
            rest = iter(values)
            next(rest)
            assert await collect(pipeline, rest) == list(values[1:])


async def test_values_of_mixed_types_come_back_as_they_were():
    values = [1, True, 2**63, -(2**63), 2**200, "é", "\ud800", "", b"", 1.0, None, (1,), "x" * 10**6, b"y" * 10**6, 0]
    items = [value for value in values for _ in range(40)] + values * 20
    results = await run(items, Stage(jobs.same, workers=2), Stage(jobs.same))
    assert results == items
    assert list(map(type, results)) == list(map(type, items))


async def test_a_class_without_call_is_simply_applied():
    assert await run(["a"], Stage(Path)) == [Path("a")]


@pytest.mark.parametrize("workers", [1, 3])
async def test_round_robin_sends_item_i_to_worker_i_mod_n(workers):
    async with Pipeline(Stage(lambda _: current().index, workers=workers), dispatch="round_robin") as pipeline:
        for _ in range(2):
            assert await collect(pipeline, range(1000)) == [item % workers for item in range(1000)]


async def test_batches_hold_exactly_that_many_consecutive_items():
    results = await run(range(3000), Stage(twice, workers=3), Stage(list, batch=7, workers=2))
    flat = [each for item in range(3000) for each in twice(item)]
    assert results == [flat[start : start + 7] for start in range(0, len(flat), 7)]


async def test_batch_wait_lets_a_short_batch_go():
    def burst():
        yield from range(3)
        jobs.sleep_forever()

    seen = []
    async with Pipeline(Stage(list, batch=100, batch_wait=0.02)) as pipeline:
        async for batch in pipeline.stream(burst):
            seen += batch
            if len(seen) == 3:
                break
    assert seen == [0, 1, 2]


async def test_unordered_results_overtake_a_slow_item(tmp_path):
    def first_is_slow(item):
        if item == 0:
            jobs.wait_for(tmp_path / "go")
        return item

    results = []
    async with Pipeline(Stage(first_is_slow, workers=2), ordered=False) as pipeline:
        async for result in pipeline.stream(range(1000)):
            results.append(result)
            if len(results) == 999:
                (tmp_path / "go").touch()
    assert results[-1] == 0
    assert sorted(results) == list(range(1000))


class MeetInThreads:
    def __init__(self):
        self.barrier = threading.Barrier(4)

    def __call__(self, item):
        self.barrier.wait()
        return current().item_index


class MeetInTasks:
    def __init__(self):
        self.barrier = asyncio.Barrier(4)

    async def __call__(self, item):
        await self.barrier.wait()
        return current().item_index


@pytest.mark.parametrize("call", [MeetInThreads, MeetInTasks])
async def test_concurrent_calls_overlap_and_each_knows_its_item(call):
    assert await run("abcd", Stage(call, concurrency=4)) == [0, 1, 2, 3]


async def test_current_describes_the_process_and_the_source_item():
    def describe(_):
        return current()

    results = await run(range(3), Stage(twice, workers=2), Stage(describe, name="last"))
    assert [(each.name, each.stage, each.index, each.count, each.item_index, each.attempt) for each in results] == [
        ("worker process 2", "last", 0, 1, index, 0) for index in (1, 2, 2)
    ]
    with pytest.raises(RuntimeError, match="only inside a process"):
        current()


async def test_a_class_is_built_once_per_worker_and_closed(tmp_path):
    class Noted:
        def __init__(self):
            jobs.append(tmp_path / str(current().index), "built")

        def __call__(self, item):
            return item

        async def close(self):
            jobs.append(tmp_path / str(current().index), "closed")

    async with Pipeline(Stage(Noted, workers=2)) as pipeline:
        assert [file.read_text() for file in tmp_path.iterdir()] == ["built\n"] * 2
        await collect(pipeline, range(10))
        await collect(pipeline, range(10))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["built\nclosed\n"] * 2
    assert [(each.name, each.ended) for each in pipeline.report.processes if "process" in each.name] == [
        ("dispatching process", "finished"),
        ("worker process 0", "finished"),
        ("worker process 1", "finished"),
    ]


async def test_break_ends_the_pass_and_keeps_the_workers():
    async with Pipeline(Stage(jobs.double, workers=2)) as pipeline:
        for _ in range(5):
            stream = pipeline.stream(itertools.count)
            async for result in stream:
                if result == 20_000:
                    break
            assert await collect(pipeline, range(500)) == DOUBLED
    assert [each.name for each in pipeline.report.processes if "worker" in each.name] == [
        "worker process 0",
        "worker process 1",
    ]
    assert pipeline.report.outcome == "completed"


async def test_a_source_that_stays_blocked_does_not_hold_up_the_next_pass():
    def blocked():
        yield 1
        jobs.sleep_forever()

    async with Pipeline(Stage(jobs.double)) as pipeline:
        async for _ in pipeline.stream(blocked):
            break
        assert await collect(pipeline, range(500)) == DOUBLED


async def test_one_pass_at_a_time():
    async with Pipeline(Stage(jobs.same)) as pipeline:
        first = pipeline.stream(range(5))
        assert await anext(first) == 0
        with pytest.raises(RuntimeError, match="one pass runs at a time"):
            await collect(pipeline, range(5))
        assert [result async for result in first] == [1, 2, 3, 4]


async def test_a_stream_that_outlives_the_block_does_not_look_complete():
    async with Pipeline(Stage(jobs.same)) as pipeline:
        stream = pipeline.stream(range(10**9))
        await anext(stream)
    with pytest.raises(RuntimeError, match="closed"):
        [result async for result in stream]


def test_the_blocking_form():
    pipeline = Pipeline(Stage(jobs.double, workers=2), Stage(sum, batch=2))
    with pipeline:
        for _ in pipeline.stream(itertools.count):
            break
        assert list(pipeline.stream(range(5))) == [2, 10, 8]
        assert pipeline.stats()["sum"].done >= 5
        with pytest.raises(TypeError, match="`for`"):
            aiter(pipeline.stream([]))
        with pytest.raises(TypeError, match="must be an iterable"):
            pipeline.stream(3)
    assert pipeline.report.outcome == "completed"
    with pytest.raises(RuntimeError, match="only inside"):
        pipeline.stream([])


async def test_stats_count_items_and_name_the_bottleneck():
    async def slow(batch):
        await asyncio.sleep(0.1)
        return batch

    async with Pipeline(Stage(jobs.same), Stage(slow, batch=4), Stage(jobs.same)) as pipeline:
        await collect(pipeline, range(18))
        stats = pipeline.stats()
    assert {name: (each.done, each.busy, each.queued, each.bottleneck) for name, each in stats.items()} == {
        "same": (18, 0, 0, False),
        "slow": (18, 0, 0, True),
        "same #2": (5, 0, 0, False),
    }
    assert stats["slow"].rate > 0


async def test_a_result_that_is_drop_is_left_out():
    def some(number):
        return [DROP, number, str(number), b""][number % 4]

    expected = [each for each in map(some, range(2000)) if each is not DROP]
    assert await run(range(2000), Stage(some, workers=2)) == expected
    assert await run(range(4), Stage(lambda rows: list(map(some, rows)), batch=3, unbatch=True)) == expected[:3]
