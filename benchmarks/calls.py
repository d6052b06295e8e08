"""The round trip of one call from a coroutine, on uvloop."""

import asyncio
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import uvloop

from benchmarks.harness import column, interleave, probe, ratio, show
from benchmarks.workloads import tiny

CALLS = 10_000


async def time_calls(call):
    times = []
    for number in range(CALLS + CALLS // 10):
        began = time.perf_counter()
        assert await call(tiny, number) == number + 1
        times.append(1e6 * (time.perf_counter() - began))
    percentiles = statistics.quantiles(times[-CALLS:], n=100)
    return {"p50": percentiles[49], "p99": percentiles[98]}


def microseconds(contender):
    async def ours():
        from supervisor import Pool

        async with Pool(2) as pool:
            return await time_calls(pool.run)

    async def theirs():
        with ProcessPoolExecutor(2) as pool:
            return await time_calls(partial(asyncio.get_running_loop().run_in_executor, pool))

    return uvloop.run(ours() if contender == "supervisor" else theirs())


def measure(options):
    names = ("supervisor", "ProcessPoolExecutor")
    figures = interleave({name: partial(probe, microseconds, name) for name in names}, options.rounds)
    for key in ("p50", "p99"):
        ours, theirs = (column(figures[name], key) for name in names)
        show(f"supervisor, {key}", ours, "µs", f"supervisor / ProcessPoolExecutor: {ratio(ours, theirs)}")
        show(f"ProcessPoolExecutor, {key}", theirs, "µs")
    return figures
