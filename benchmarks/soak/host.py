"""A program that embeds a plan's pipeline. Like the command, it leaves `results` and `report.json` behind."""

import asyncio
import gc
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from benchmarks.soak import stages
from benchmarks.soak.plan import make_plan
from supervisor import Pipeline, ProcessFailed, Stage


async def consume(pipeline, results):
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, asyncio.current_task().cancel)
    async with pipeline:
        async for result in pipeline.stream(stages.source):
            print(result, file=results)


def consume_blocking(pipeline, results):
    with pipeline:
        for result in pipeline.stream(stages.source):
            print(result, file=results)


def main(seed):
    plan = make_plan(seed)
    tables = [{**table, "call": getattr(stages, table["call"])} for table in plan.stages]
    pipeline = Pipeline(*(Stage(**table) for table in tables), **plan.options)
    with Pipeline():  # whatever a first pipeline opens for good is no leak
        pass
    Path("begun").touch()
    before = len(os.listdir("/proc/self/fd"))
    with open("results", "w") as results:  # noqa: SIM117
        with suppress(LookupError, ProcessFailed, KeyboardInterrupt, asyncio.CancelledError):
            asyncio.run(consume(pipeline, results)) if plan.host == "async" else consume_blocking(pipeline, results)
    gc.collect()
    if len(os.listdir("/proc/self/fd")) == before:
        Path("descriptors are closed").touch()
    Path("report.json").write_text(pipeline.report.to_json())


if __name__ == "__main__":
    main(int(sys.argv[1]))
