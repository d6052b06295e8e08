"""A Parquet corpus, cleaned by us and by Ray Data on the same two-node cluster. As root:

python -m tests.runtime.on_ray.cluster python -m benchmarks.parts.beside_ray_data [ROUNDS]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import psutil
import pyarrow.compute
import pyarrow.parquet

from benchmarks.command import RUN
from benchmarks.corpus import ROWS, corpus, prepare
from benchmarks.corpus_work import clean, normalised
from benchmarks.harness import ROOT, interleave, probe, ratio, show
from benchmarks.parts.sizes import JSONL

FILES, BATCH = 48, 8192


def clean_table(table):
    text = pyarrow.compute.utf8_lower(pyarrow.compute.utf8_trim_whitespace(table["text"]))
    return table.set_column(1, "text", text).filter(pyarrow.compute.greater(pyarrow.compute.utf8_length(text), 150))


def cleaned_rows(row):
    return [] if (text := normalised(row["text"])) is None else [{"text": text, "id": row["id"]}]


def timed(run, folder):
    shutil.rmtree(f"{folder}/out", ignore_errors=True)
    began = time.perf_counter()
    run()
    seconds = time.perf_counter() - began
    return FILES * ROWS / seconds, pyarrow.parquet.read_table(f"{folder}/out", columns=["id"]).num_rows


def ours(folder, in_tables, on_ray):
    """With the start of its processes."""
    from supervisor import Pipeline, Stage, read, write

    stage = Stage(clean_table, workers=2, batch=BATCH, batch_format="arrow") if in_tables else Stage(clean, workers=2)
    ends = read.parquet(f"{folder}/in"), write.parquet(f"{folder}/out/{{part}}.parquet")
    os.chdir(folder)
    return timed(partial(Pipeline(stage).run, *ends, ray={} if on_ray else None), folder)


def ray_data(folder, in_tables):
    """After `ray.init`, and with the codec that we write."""
    import ray

    ray.init(runtime_env={"env_vars": {"PYTHONPATH": str(ROOT)}}, logging_level="ERROR")
    ray.data.DataContext.get_current().enable_progress_bars = False

    def run():
        rows = ray.data.read_parquet(f"{folder}/in")
        rows = (
            rows.map_batches(clean_table, batch_size=BATCH, batch_format="pyarrow")
            if in_tables
            else rows.flat_map(cleaned_rows)
        )
        rows.write_parquet(f"{folder}/out", compression="zstd")

    return timed(run, folder)


def bytes_on_the_network(folder, size):
    """Between all nodes and the supervisor, with Ray's own."""
    (folder / "in").mkdir(parents=True)
    for number in range(200):
        (folder / f"in/{number}.jsonl").write_text(f'{{"text": "{"x" * size}"}}\n' * 20)
    prepare(folder, source='jsonl = "in/*"', call="same", sink=JSONL)
    with open(folder / "job.toml", "a") as file:
        file.write("[ray]\n")
    before = psutil.net_io_counters().bytes_sent
    subprocess.run(RUN, cwd=folder, check=True, capture_output=True)
    return psutil.net_io_counters().bytes_sent - before


def main(rounds=3):
    if "RAY_ADDRESS" not in os.environ:
        sys.exit(__doc__)
    from benchmarks.parts.beside_ray_data import ours, ray_data  # by the name that a fresh process can import

    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(f"{folder}/in")
        table = pyarrow.Table.from_pylist(list(corpus(0)))
        for number in range(FILES):
            pyarrow.parquet.write_table(table, f"{folder}/in/{number}.parquet", compression="zstd")
        for in_tables in (False, True):
            runs = {
                "on Ray": partial(probe, ours, folder, in_tables, True),
                "local": partial(probe, ours, folder, in_tables, False),
            }
            figures = interleave(runs | {"Ray Data": partial(probe, ray_data, folder, in_tables)}, int(rounds))
            assert len({count for each in figures.values() for _, count in each}) == 1
            rates = {label: [rate for rate, _ in each] for label, each in figures.items()}
            for label, values in rates.items():
                show(
                    f"{'tables' if in_tables else 'rows'}, {label}",
                    values,
                    "rows/s",
                    f"this / Ray Data: {ratio(values, rates['Ray Data'])}",
                )
        for size in (100, 100_000):
            sent = bytes_on_the_network(Path(folder, str(size)), size)
            show(f"4,000 rows of {size:,} bytes", [sent / 1024], "KiB", "on the network")


if __name__ == "__main__":
    main(*sys.argv[1:])
