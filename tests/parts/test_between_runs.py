"""What a run makes of that which earlier ones, or other shares, have left."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from supervisor import Pipeline, Stage, read, write
from supervisor._child.parts.part_records import Records
from tests.fixtures.corpus import numbered
from tests.parts import part_callables as jobs

ALL = list(range(30))
SINK = "out/{part}.jsonl"


@pytest.fixture(autouse=True)
def _in_its_folder(corpus, monkeypatch):
    monkeypatch.chdir(corpus.folder)


def take_names_back(sink):
    """As after a kill between a record and the naming of its shards."""
    records = Records(sink)
    for shard in (shard for part in records.read().parts.values() for shard in part.shards):
        os.rename(records.names.whole(shard.name), records.draft_path(shard.draft))


def test_a_job_is_not_complete_while_a_killed_shares_shards_have_no_names(corpus):
    corpus.define("same", sink=f'jsonl = "{SINK}"')
    assert corpus.run("--share", "1/2") == 0
    take_names_back(SINK)
    assert (corpus.run("--share", "2/2"), corpus.numbers(), corpus.drafts()) == (0, ALL, [])


def test_to_start_over_keeps_all_that_was_committed_and_is_not_for_shares_to_complete(corpus):
    corpus.define('call = "jobs:misbehave", kwargs.how = "raise"', sink=f'jsonl = "{SINK}"')
    Pipeline().run(read.jsonl("in/*"), write.jsonl(SINK))
    take_names_back(SINK)
    assert (corpus.run("--fresh"), corpus.numbers()) == (1, ALL)
    assert (corpus.run("--share", "1/2"), "complete it without --share" in corpus.log) == (2, True)


def test_skips_are_not_redone_once_their_part_has_been_done_with_another_state(corpus):
    pipeline = Pipeline(Stage(jobs.misbehave, kwargs={"how": "raise"}, on_error="skip"))
    ends = read.jsonl("in/*"), write.jsonl(SINK)
    pipeline.run(*ends, resume="one")
    corpus.fix()
    os.unlink("out/c.jsonl")
    pipeline.run(*ends, resume="other")
    pipeline.run(*ends, resume="one", only_skipped=True)
    assert corpus.numbers() == ALL


def test_a_file_is_known_after_a_move_and_from_any_folder(corpus, monkeypatch):
    def run():
        ends = read.jsonl(corpus.folder / "in/**"), write.jsonl(corpus.folder / SINK)
        Pipeline(Stage(jobs.same)).run(*ends, resume=corpus.folder / "state")

    for at, name in enumerate("ab"):  # twins in name, size and time
        os.unlink(f"in/{name}.jsonl")
        corpus.put(f"{name}/twin.jsonl", numbered(40 + at, 41 + at))
        os.utime(f"in/{name}/twin.jsonl", ns=(1, 1))
    run()
    for name in "ab":
        os.rename(f"in/{name}", f"in/moved-{name}")
    run()
    corpus.put("moved-a/twin.jsonl", numbered(0, 2))
    monkeypatch.chdir("in")
    run()
    assert corpus.numbers() == [0, 1, *range(20, 30), 41]


def test_two_workers_may_store_the_same_schema_at_once():
    records = Records(SINK)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: records.storage.write(records.hidden("schemas", "one"), b"whole"), range(20)))
    assert os.listdir(records.hidden("schemas")) == ["one"]
