"""Ten times the items, many more workers, and the point at which one supervisor becomes the bottleneck."""

import asyncio
import resource
import statistics
import time
from functools import partial

import psutil

from benchmarks.harness import column, interleave, probe, ratio, show
from benchmarks.workloads import WORKLOADS, items_of


def pass_over(items, workers):
    from supervisor import Pipeline, Stage

    async def run():
        began = time.perf_counter()
        async with Pipeline(Stage(abs, workers=workers)) as pipeline:
            started, total = time.perf_counter(), 0
            async for result in pipeline.stream(range(items)):
                total += result
            done = time.perf_counter()
            assert total == items * (items - 1) // 2
        return {
            "start ms": 1000 * (started - began),
            "ns an item": 1e9 * (done - started) / items,
            "stop ms": 1000 * (time.perf_counter() - done),
            "MiB at most": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        }

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4096), most))
    return asyncio.run(run())


def measure(options):
    cases = [(5, 2), (50, 2), (50, 16), (50, 64), (50, 256)]
    runs = {f"{m} million items, {w} workers": partial(probe, pass_over, m * 10**6, w) for m, w in cases}
    figures = interleave(runs, options.rounds)
    first = next(iter(figures.values()))
    for key in first[0]:
        for label, values in figures.items():
            show(label, column(values, key), key, f"this / the first: {ratio(column(values, key), column(first, key))}")
    return figures


def supervisors_share(workload, items):
    """The CPU time of the supervisor alone, when it routes results from one stage to another."""
    from supervisor import Pipeline, Stage
    from supervisor._runtime.worker import WorkerProcess

    jobs, send = [], WorkerProcess.send
    WorkerProcess.send = lambda self, lane, job: (jobs.append(None), send(self, lane, job))

    async def run():
        batch = 2 if workload == "arrays" else 1000
        async with Pipeline(Stage(WORKLOADS[workload].work, workers=2), Stage(len, batch=batch)) as pipeline:
            for count in (items // 10, items):
                jobs.clear()
                began = time.process_time()
                assert sum([size async for size in pipeline.stream(partial(items_of, workload, count))]) == count
                spent = 1e6 * (time.process_time() - began)
            return {"item": spent / items, "job": spent / len(jobs), "MiB": psutil.Process().memory_info().rss / 2**20}

    return asyncio.run(run())


def measure_capacity(options):
    from supervisor._core.sizing import JOB_SECONDS

    cases = {"tiny": 10**7, "records": 500_000, "cpu": 4000, "arrays": 3000}
    figures = interleave(
        {name: partial(probe, supervisors_share, name, n) for name, n in cases.items()}, options.rounds
    )
    for name, values in figures.items():
        per_item, per_job = (statistics.median(column(values, key)) for key in ("item", "job"))
        limit = f"{per_job:.0f} µs a job; one core routes {1e6 / per_item:,.0f} items/s"
        show(name, [1000 * per_item], "ns/item", limit)
    per_job = statistics.median(column(figures["cpu"], "job"))
    print(f"  jobs of {1000 * JOB_SECONDS:g} ms keep one supervisor busy at {1e6 * JOB_SECONDS / per_job:.0f} workers")
    return figures
