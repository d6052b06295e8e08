"""Thirty-two workers that import numpy: the time until all have answered, and the memory of the whole tree."""

import multiprocessing
import time
from functools import partial

import psutil

from benchmarks.harness import column, interleave, probe, ratio, show

WORKERS = 32


def measured(began, answers):
    took = time.perf_counter() - began
    assert (len({pid for pid, _ in answers}), {total for _, total in answers}) == (WORKERS, {6})
    tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {"ms": 1000 * took, "MiB": sum(process.memory_full_info().pss for process in tree) / 2**20}


def with_supervisor(preload):
    from benchmarks.numpy_work import answer
    from supervisor import Pipeline, Stage

    began = time.perf_counter()
    with Pipeline(Stage(answer, workers=WORKERS, preload=preload), dispatch="round_robin") as pipeline:
        return measured(began, list(pipeline.stream(range(WORKERS))))


def with_pool(method):
    from benchmarks.numpy_work import answer_to

    began = time.perf_counter()
    context = multiprocessing.get_context(method)
    queue = context.SimpleQueue()
    with context.Pool(WORKERS, answer_to, [queue]):
        return measured(began, [queue.get() for _ in range(WORKERS)])


def measure(options):
    runs = {
        "supervisor, preload": partial(probe, with_supervisor, True),
        "supervisor": partial(probe, with_supervisor, False),
        "Pool, fork": partial(probe, with_pool, "fork"),
        "Pool, forkserver": partial(probe, with_pool, "forkserver"),
    }
    figures = interleave(runs, options.rounds)
    for unit in ("ms", "MiB"):
        ours = column(figures["supervisor, preload"], unit)
        for label, values in figures.items():
            theirs = column(values, unit)
            show(label, theirs, unit, f"this / supervisor with preload: {ratio(theirs, ours)}")
    return figures
