"""How soon a failure is over, and whether many of them leave anything in the host."""

import asyncio
import gc
import importlib
import multiprocessing
import statistics
import time
from functools import partial
from itertools import product

import psutil

from benchmarks.harness import interleave, probe, ratio, show
from benchmarks.light_work import fail_or_sleep

REPEATS = 15
CYCLES = 1000


def fail_with_supervisor(workers):
    from supervisor import Pipeline, Stage

    async def run():
        async with Pipeline(Stage(fail_or_sleep, workers=workers)) as pipeline:
            async for _ in pipeline.stream(range(workers)):
                pass

    return run()


def fail_with_pool(workers):
    with multiprocessing.get_context("fork").Pool(workers) as pool:
        next(pool.imap(fail_or_sleep, range(workers)))


def milliseconds(contender, workers, host_imports=None):
    """From the worker's `raise` until the caller has the exception and every process is reaped."""
    if host_imports:
        importlib.import_module(host_imports)  # Pool's workers are copies of the host, and take longer to end

    async def once():
        try:
            await fail_with_supervisor(workers) if contender == "supervisor" else fail_with_pool(workers)
        except ValueError as error:
            took = time.monotonic() - error.args[0]
        assert not psutil.Process().children()
        return 1000 * took

    return statistics.median(asyncio.run(once()) for _ in range(REPEATS))


def measure_latency(options):
    cases = [(contender, workers) for workers in (4, 32) for contender in ("supervisor", "Pool")]
    runs = {f"{name}, {workers} workers": partial(probe, milliseconds, name, workers) for name, workers in cases}
    for module, name in product(("numpy", "torch"), ("supervisor", "Pool")):
        runs[f"{name}, 4 workers; host with {module}"] = partial(probe, milliseconds, name, 4, module)
    figures = interleave(runs, options.rounds)
    for label, values in figures.items():
        pool = figures["Pool, 4 workers" + "".join(label.partition(";")[1:])]
        show(label, values, "ms", f"this / Pool with 4: {ratio(values, pool)}")
    return figures


def usage_over_cycles():
    from supervisor import Pipeline, Stage

    async def cycles():
        host, samples = psutil.Process(), {}
        for cycle in range(1, CYCLES + 1):
            try:
                async with Pipeline(Stage(int, workers=2)) as pipeline:
                    async for _ in pipeline.stream(["1", "2", "three"]):
                        pass
            except ValueError:
                assert not host.children()
            assert pipeline.report.outcome == "failed"
            if cycle in (CYCLES // 10, CYCLES // 2, CYCLES):
                gc.collect()
                samples[cycle] = (host.num_fds(), host.num_threads(), host.memory_info().rss / 2**20)
        return samples

    return asyncio.run(cycles())


def measure_cycles(_):
    samples = probe(usage_over_cycles)
    for cycle, (descriptors, threads, memory) in samples.items():
        print(
            f"  after {cycle:>4} start-and-fail cycles: {descriptors} descriptors, {threads} threads, {memory:.1f} MiB"
        )
    return samples
