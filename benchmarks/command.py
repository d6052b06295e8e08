"""`supervisor run` as a whole command: how soon it is done with one item, and how fast with many."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.harness import interleave, ratio, show
from benchmarks.workloads import items_of

RECORDS = 500_000
FILE = """
[source]
lines = "in.jsonl"

[[stage]]
call = "json:loads"
workers = 2

[sink]
jsonl = "out.jsonl"
"""
POOL_SCRIPT = """
import json, multiprocessing, sys

def convert(line):
    return json.dumps(json.loads(line)) + "\\n"

with open("in.jsonl") as lines, open("out.jsonl", "w") as out, multiprocessing.get_context("fork").Pool(2) as pool:
    out.writelines(pool.imap(convert, lines, int(sys.argv[1])))
"""
RUN = [str(Path(sys.executable).with_name("supervisor")), "run", "job.toml", "--state-dir", "state"]


def prepare(folder, count):
    (folder / "job.toml").write_text(FILE)
    with open(folder / "in.jsonl", "w") as file:
        file.writelines(f"{line}\n" for line in items_of("records", count))


def seconds(command, folder):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, env=env, check=True, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began


def check_output(folder):
    with open(folder / "in.jsonl") as lines, open(folder / "out.jsonl") as results:
        assert all(json.loads(line) == json.loads(result) for line, result in zip(lines, results, strict=True))
    (folder / "out.jsonl").unlink()


def measure_start(options):
    def milliseconds(command):
        return 1000 * statistics.median(seconds(command, folder) for _ in range(9))

    with tempfile.TemporaryDirectory() as name:
        prepare(folder := Path(name), 1)
        commands = {"supervisor run": RUN, "import asyncio": [sys.executable, "-c", "import asyncio"]}
        figures = interleave({key: partial(milliseconds, each) for key, each in commands.items()}, options.rounds)
        check_output(folder)
    ours, theirs = figures.values()
    show("supervisor run, one item", ours, "ms", f"this / import asyncio: {ratio(ours, theirs)}")
    show('python -c "import asyncio"', theirs, "ms")
    return figures


def measure_records(options):
    def rate(command):
        took = seconds(command, folder)
        check_output(folder)
        return RECORDS / took

    with tempfile.TemporaryDirectory() as name:
        prepare(folder := Path(name), RECORDS)
        scripts = {chunk: [sys.executable, "-c", POOL_SCRIPT, str(chunk)] for chunk in (256, 1024, 4096)}
        best = min(scripts, key=lambda chunk: seconds(scripts[chunk], folder))
        runs = {
            "supervisor run": partial(rate, RUN),
            f"Pool.imap script, chunks of {best}": partial(rate, scripts[best]),
        }
        figures = interleave(runs, options.rounds)
    for label, values in figures.items():
        show(label, values, "items/s", f"supervisor / this: {ratio(figures['supervisor run'], values)}")
    return figures
