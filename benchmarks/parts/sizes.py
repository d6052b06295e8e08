"""How a job in parts takes more input and more files, and what its supervisor does meanwhile."""

import json
import shutil
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.command import RUN
from benchmarks.corpus import corpus, peak_mebibytes, prepare
from benchmarks.harness import show

PARQUET, JSONL = 'parquet = "out/{part}-{n}.parquet"', 'jsonl = "out/{part}.jsonl"'


def share_of_a_core(folder):
    """The supervisor's, from the run's first shard on."""
    samples = []
    with subprocess.Popen(RUN, cwd=folder, stderr=subprocess.DEVNULL) as run:
        process = psutil.Process(run.pid)
        while run.poll() is None:
            with suppress(psutil.Error, OSError):
                if samples or any((folder / "out").glob("[!.]*")):
                    samples.append((time.monotonic(), sum(process.cpu_times()[:2])))
            time.sleep(0.1)
    assert run.returncode == 0
    seconds, cpu = (last - first for first, last in zip(samples[0], samples[-1], strict=True))
    return cpu / seconds


def measure(_):
    figures, text = {}, "".join(json.dumps(row) + "\n" for row in corpus(0))
    with tempfile.TemporaryDirectory() as name:
        ((folder := Path(name)) / "in").mkdir()
        for copies in (8, 80):
            (folder / "in/all.jsonl").write_text(text * copies)
            prepare(folder, source='jsonl = "in/*"', call="clean", sink=PARQUET)
            figures[label := f"one file of {len(text) * copies >> 20} MiB, to Parquet"] = peak_mebibytes(folder)
            show(label, [figures[label]], "MiB")
        prepare(folder, source='jsonl = "in/*"', call="clean", sink=PARQUET)
        figures["supervisor"] = 100 * share_of_a_core(folder)
        show("the supervisor meanwhile", [figures["supervisor"]], "% of a core")
        for count in (10_000, 100_000):
            shutil.rmtree(folder / "in")
            (folder / "in").mkdir()
            for number in range(count):
                (folder / f"in/{number}.jsonl").write_text(f'{{"n": {number}}}\n')
            prepare(folder, source='jsonl = "in/*"', call="same", sink=JSONL)
            for what in ("files of one row", "files, all done before"):
                began, peak = time.monotonic(), peak_mebibytes(folder)
                figures[label := f"{count:,} {what}"] = time.monotonic() - began, peak
                show(label, figures[label][:1], "s", f"{peak:.0f} MiB")
            assert sorted(json.loads(each.read_text())["n"] for each in folder.glob("out/*.jsonl")) == list(
                range(count)
            )
    return figures
