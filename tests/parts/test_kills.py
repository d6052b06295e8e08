"""Each row once, however often the supervisor or a worker is killed."""

import json
import random
import time

import pytest

from tests.fixtures.corpus import numbered
from tests.processes import titled, wait_until
from tests.slices import sliced
from tests.stores.test_s3 import shards

ROWS_PER_FILE = 20

SCRIPT = """
import sys
from jobs import slowly, wrap
from supervisor import Pipeline, Stage, read, write

source, sink, workers = sys.argv[1:]
pipeline = Pipeline(Stage(wrap, workers=int(workers)), Stage(slowly, workers=2))
print(pipeline.run(read.jsonl(source), write.jsonl(sink, shard_rows=7), resume="state").to_json())
"""


def kill_at_random(corpus, start, count_shards, kills):
    chance = random.Random(kills)
    for _ in range(kills):
        before = count_shards()
        process = start()
        wait_until(lambda: count_shards() > before or process.poll() is not None)  # noqa: B023
        time.sleep(chance.uniform(0, 0.3))  # any moment, the commit's too
        assert process.poll() is None, f"too few rows for so many kills: {corpus.log}"
        if chance.random() < 0.3:
            titled("worker process 0", process.pid).kill()
            corpus.wait()
        corpus.kill()
    start()
    assert corpus.process.wait(600) == 0, corpus.log


def check(numbers, report, files):
    count = files * ROWS_PER_FILE
    assert sorted(numbers) == [n for n in range(count) if n % 10 != 9]
    assert (report["dropped"], report["counts"]) == ({"slowly": {"odd": count // 10}}, {"slowly": {"seen": count}})


def rows_of(number):
    return numbered(number * ROWS_PER_FILE, (number + 1) * ROWS_PER_FILE)


FORMS = ["file", "python", "python by rows", "python by rows, fused"]
KILLS = [3, pytest.param(50, marks=[pytest.mark.long, pytest.mark.timeout(900)])]


@pytest.mark.parametrize("kills", KILLS)
@pytest.mark.parametrize("form", sliced(FORMS, always=["file", "python by rows, fused"]))
def test_on_the_disk(corpus, form, kills):
    files = 40 * kills
    for number in range(files):
        corpus.put(f"many/{number}.jsonl", rows_of(number))
    name = "out/{n}.jsonl" if "by rows" in form else "out/{part}-{n}.jsonl"
    sink = 'parquet = "out/{part}-{n}.parquet", shard_rows = 7'
    corpus.define("wrap", 'call = "jobs:slowly", workers = 2', source='jsonl = "in/many/*"', sink=sink)
    workers = "2" if "fused" in form else "1"  # stages share their workers only if they have as many
    start = corpus.start if form == "file" else lambda: corpus.start_script(SCRIPT, "in/many/*", name, workers)
    kill_at_random(corpus, start, lambda: len(list(corpus.folder.glob("out/[!.]*"))), kills)
    check(
        corpus.numbers(), corpus.report if form == "file" else json.loads((corpus.root / "stdout").read_text()), files
    )
    assert corpus.drafts() == []


@pytest.mark.parametrize("kills", [1, KILLS[1]])
def test_on_s3(s3, corpus, kills):
    files = 40 * kills + 20
    for number in range(files):
        s3.write(f"in/{number}.jsonl", "".join(json.dumps(row) + "\n" for row in rows_of(number)).encode())
    source, sink = f'jsonl = "{s3.address}/in/*"', f'jsonl = "{s3.address}/out/{{part}}-{{n}}.jsonl", shard_rows = 12'
    corpus.define("wrap", 'call = "jobs:slowly", workers = 2', source=source, sink=sink)
    kill_at_random(corpus, corpus.start, lambda: len([key for key in s3.keys("out/") if "/." not in key]), kills)
    check([row["n"] for rows in shards(s3, corpus) for row in rows], corpus.report, files)
    assert [key for key in s3.keys("out/") if "/drafts/" in key] == []
