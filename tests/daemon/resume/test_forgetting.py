"""The supervisor keeps the source's notes only on rows that are not committed, or it would grow with the input."""

import pytest

from supervisor import Pipeline, Stage, read, write
from supervisor._daemon.resume.positions import Positions
from tests import jobs


class Counting:
    def __init__(self):
        self.count = 0

    def __call__(self, row):
        self.count += 1
        return row


@pytest.mark.parametrize(
    ("call", "sink", "resume"),
    [
        (jobs.same, write.jsonl, None),
        (jobs.same, write.jsonl, "state"),
        (jobs.same, write.parquet, "state"),
        (Counting, write.jsonl, "state"),
    ],
)
def test_the_notes_on_committed_rows_are_forgotten(tmp_path, monkeypatch, call, sink, resume):
    positions = Positions()
    monkeypatch.setattr("supervisor._daemon.resume.checkpointer.Positions", lambda: positions)
    monkeypatch.chdir(tmp_path)
    for number in range(20):
        (tmp_path / f"{number:02}.csv").write_text("id,text\n1,one\n2,two\n")
    Pipeline(Stage(call)).run(read.csv("*.csv"), sink("out/{n}", shard_rows=10), resume=resume)
    assert [path for _, path, *_ in positions.places_between(0, 40)] == ["19.csv"]
