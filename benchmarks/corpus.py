"""Cleaning a corpus of compressed shards in parts and by rows, beside peers that take a whole shard at a time."""

import json
import random
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from itertools import accumulate
from pathlib import Path

from benchmarks import corpus_work
from benchmarks.command import RUN, seconds
from benchmarks.corpus_work import open_shard
from benchmarks.harness import interleave, ratio, show

SHARDS, ROWS = 16, 25_000  # in each
FILE = """
resume = true
source = {{ {source} }}
stage = [{{ call = "corpus_work:{call}", workers = 2 }}]
sink = {{ {sink} }}
"""


def corpus(seed):
    draw = random.Random(seed)
    words = ["".join(random.Random(n).choices("etaoinshrdlucmfwETA", k=2 + n % 8)) for n in range(20_000)]
    words[40:43] = "café", "\ufb01n", "\t"
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    for number in range(ROWS):
        text = " ".join(draw.choices(words, cum_weights=weights, k=draw.randint(5, 150)))
        yield {"id": f"{seed}-{number}", "text": text}


def prepare(folder, **keys):
    shutil.copy(corpus_work.__file__, folder)
    (folder / "job.toml").write_text(FILE.format(**keys))
    for name in ("out", "state"):
        shutil.rmtree(folder / name, ignore_errors=True)


def digest(rows):
    """The same for the same rows in any order."""
    return sum(hash((row["id"], row["text"])) for row in rows)


def rows_in(folder):
    for path in folder.glob("[!.]*"):
        with open_shard(path, "rt") as lines:
            yield from map(json.loads, lines)


def measure(suffix, options):
    def rate(command, name="{part}-{n}"):
        sink = f'jsonl = "out/{name}.jsonl.{suffix}", shard_rows = {ROWS}'
        prepare(folder, source='jsonl = "in/*"', call="clean", sink=sink)
        took = seconds(command, folder)
        assert digest(rows_in(folder / "out")) == expected
        return SHARDS * ROWS / took

    with tempfile.TemporaryDirectory() as name:
        ((folder := Path(name)) / "in").mkdir()
        for seed in range(SHARDS):
            with open_shard(folder / f"in/{seed:02}.jsonl.{suffix}", "wt") as file:
                file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in corpus(seed))
        expected = digest(row for row in map(corpus_work.clean, rows_in(folder / "in")) if isinstance(row, dict))
        peers = {peer: [sys.executable, "corpus_work.py", peer, suffix] for peer in ("Pool", "datatrove")}
        runs = {key: partial(rate, each) for key, each in {"supervisor": RUN, **peers}.items()}
        figures = interleave(runs | {"supervisor by rows": partial(rate, RUN, "{n}")}, options.rounds)
    for label, values in figures.items():
        show(f"{label}, {suffix}", values, "rows/s", f"supervisor / this: {ratio(figures['supervisor'], values)}")
    return figures


def peak_mebibytes(folder):
    """The peak of each of the run's processes, summed."""
    peaks = {}
    with subprocess.Popen(RUN, cwd=folder, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            tree = [process.pid]
            for pid in tree:
                with suppress(OSError, IndexError):
                    peaks[pid] = int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0])
                    for task in Path(f"/proc/{pid}/task").iterdir():
                        tree += map(int, (task / "children").read_text().split())
            time.sleep(0.1)
    assert process.returncode == 0
    return sum(peaks.values()) / 1024


def measure_memory(_):
    """Each format's output is the next one's input."""
    steps = [
        ('jsonl = "in/*"', 'csv = "out/all.csv.gz"'),
        ('csv = "in/*"', 'parquet = "out/{n}.parquet", shard_rows = 200_000'),
        ('parquet = "in/*"', 'jsonl = "out/{n}.jsonl.zst", shard_rows = 1000'),
        ('jsonl = "in/*"', 'jsonl = "out/all.jsonl.zst"'),
    ]
    figures = {}
    for rows in (1_000_000, 10_000_000):
        with tempfile.TemporaryDirectory() as name:
            ((folder := Path(name)) / "in").mkdir()
            with open_shard(folder / "in/all.jsonl.zst", "wt") as file:
                file.writelines(f'{{"id": "{number}", "text": "row {number}"}}\n' for number in range(rows))
            expected = digest(rows_in(folder / "in"))
            for source, sink in steps:
                prepare(folder, source=source, call="same", sink=sink)
                peak, counts = peak_mebibytes(folder), [len(list((folder / each).iterdir())) for each in ("in", "out")]
                label = f"{rows:,} rows, {counts[0]:,} {source.split()[0]} to {counts[1]:,} {sink.split()[0]}"
                show(label, [figures.setdefault(label, peak)], "MiB")
                shutil.rmtree(folder / "in")
                (folder / "out").rename(folder / "in")
            assert digest(rows_in(folder / "in")) == expected
    return figures
