"""A resume goes on only with the items, the settings and the code that made what is committed."""

import dataclasses
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from supervisor._wire.item_checksums import checksum_function, landmarks
from tests.processes import wait_until

DRAINS = "resume = true\ndrain = 30"


def listed(daemon, items):
    (daemon.folder / "items.json").write_text(str(list(items)))


@pytest.mark.parametrize("source", ["listed", "listed_async"])
def test_items_that_are_passed_over_have_to_be_those_that_were_committed(daemon, source):
    listed(daemon, range(6))
    daemon.resumable(source, "fail_at_3", top=DRAINS)
    assert daemon.run() == 1
    daemon.fix()
    for items, message in (([3, 4, 5], "at item 0, which is now 3"), ([0, 1, 9, 3], "at item 2"), ([0, 1], "fewer")):
        listed(daemon, items)
        assert (daemon.run("--accept-changes"), message in daemon.log, daemon.lines_of()) == (2, True, [0, 1, 2])
    listed(daemon, [0, 1, 2, 7, 8])
    assert (daemon.run(), daemon.lines_of()) == (0, [0, 1, 2, 7, 8])


def test_a_late_difference_is_placed_closely_and_a_redo_does_not_forget_it(daemon):
    items = list(range(20_001))
    daemon.resumable("listed", 'call = "jobs:fail_at_3", on_error = "skip"')
    for count in (5000, len(items)):
        listed(daemon, items[:count])
        assert daemon.run() == 0
    daemon.fix()
    assert daemon.run("--only-skipped") == 0
    for index, where in ((9000, "between items 8992 and 9007"), (20_000, "at item 20000")):
        listed(daemon, [*items[:index], -1, *items[index + 1 :]])
        assert (daemon.run(), where in daemon.log) == (2, True), daemon.log


def test_there_are_few_landmarks():
    assert list(landmarks(1021, 1030)) == [1022, 1023, 1024, 1026, 1028, 1030]
    assert len(list(landmarks(0, 10**12))) < 17_000


@dataclasses.dataclass
class Row:
    tags: set


def test_equal_items_have_one_checksum_in_every_interpreter():
    script = """
import collections, pathlib, numpy
from supervisor._wire.item_checksums import checksum_function
class Plain:
    def __init__(self, value): self.value = value
loop = []; loop.append(loop)
words = set("abcdefgh")
items = [words, dict.fromkeys(words), {1: words}, Plain(dict.fromkeys(words)), pathlib.Path("a"), pathlib.Path("b"),
         numpy.ones(50_000), numpy.zeros(50_000), Plain(1), Plain(2), loop, [loop, 1], 2**80, "\\udc80", lambda: 1,
         collections.OrderedDict(a=words), {*words, 1, ("a", None)},
         Plain(collections.defaultdict(int, dict.fromkeys(words, 1)))]
print(*(checksum_function()(each, 0) for each in items))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}).split()
        for seed in "12"
    )
    assert (first, len(set(first))) == (second, 18)
    assert checksum_function()(Row({"a"}), 0) != checksum_function()(Row({"b"}), 0)


@pytest.mark.skipif(find_spec("torch") is None, reason="needs torch")
def test_a_tensors_checksum_is_of_its_values_and_not_of_its_address():
    script = """
import torch
from supervisor._wire.item_checksums import checksum_function
items = [[torch.zeros(0), torch.ones(2, requires_grad=True), torch.zeros(2, requires_grad=True)] for _ in "12"]
first, second = ([checksum_function()(each, 0) for each in some] for some in items)
assert (first, len(set(first))) == (second, 3)
"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", script], check=True)


TAGGED = 'call = "jobs:tagged", kwargs = { tag = "old" }'


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([TAGGED.replace("old", "hunter2")], "kwargs.tag of stage 2 has changed"),
        (["same"], "the call of stage 2 was jobs:tagged, and is now jobs:same"),
        ([TAGGED, "same"], "and are now [jobs:fail_at_3, jobs:tagged, jobs:same]"),
    ],
)
def test_other_stages_are_refused_until_they_are_accepted(daemon, stages, message):
    daemon.resumable("ten", "fail_at_3", TAGGED, top=DRAINS)
    assert daemon.run() == 1
    committed = daemon.lines_of()
    daemon.resumable("ten", "fail_at_3", *stages, top=DRAINS)
    for _ in range(2):
        assert (daemon.run(), message in daemon.log, daemon.lines_of()) == (2, True, committed)
    assert "hunter2" not in daemon.log
    assert daemon.run("--accept-changes") == 1
    daemon.fix()
    assert (daemon.run(), daemon.lines_of()[:3], len(daemon.lines_of())) == (0, committed, 10)


def test_tuning_mended_code_and_changes_before_any_commit_are_not_refused(daemon):
    daemon.resumable("ten", 'call = "builtins:len"', top=DRAINS)
    assert daemon.run() == 1
    daemon.resumable("ten", "fail_at_3", top=DRAINS)
    assert daemon.run() == 1
    edit(daemon.folder / "jobs.py", "def is_broken():\n    return False")
    daemon.resumable("ten", 'call = "jobs:fail_at_3", workers = 2, timeout = 9, retries = 1, name = "other"')
    assert (daemon.run(), daemon.run(), daemon.lines_of()) == (0, 0, list(range(10)))


def edit(path, text):
    path.write_text(f"{path.read_text()}\n\n{text}\n")


def test_a_finished_job_whose_code_has_changed_is_refused_if_it_has_nothing_to_do(daemon):
    (daemon.folder / "late.py").write_text("def price(item):\n    import rates\n    return item * rates.RATE")
    (rates := daemon.folder / "rates.py").write_text("RATE = 1")
    listed(daemon, [1])
    daemon.resumable("listed", 'call = "late:price"')
    assert (daemon.run(), daemon.run()) == (0, 0)
    edit(rates, "RATE = 2")
    for _ in range(2):
        assert (daemon.run(), "its code has changed since: rates.py" in daemon.log) == (2, True)
    listed(daemon, [1, 10])
    assert (daemon.run(), daemon.run(), daemon.lines_of()) == (0, 0, [1, 20])
    edit(rates, "RATE = 3")
    assert (daemon.run("--accept-changes"), daemon.run(), daemon.lines_of()) == (0, 0, [1, 20])
    edit(rates, "RATE = 4")
    assert (daemon.run(), daemon.run("--fresh"), daemon.lines_of()) == (2, 0, [4, 40])


def test_code_that_has_redone_the_skipped_items_is_not_refused(daemon):
    daemon.resumable("ten", 'call = "jobs:fail_at_3", on_error = "skip"')
    assert daemon.run() == 0
    edit(daemon.folder / "jobs.py", "def is_broken():\n    return False")
    assert (daemon.run("--only-skipped"), daemon.run(), len(daemon.lines_of())) == (0, 0, 10)


def test_what_a_reload_has_taken_is_not_refused_at_the_next_start(daemon):
    daemon.resumable("ten_then_silence", TAGGED)
    daemon.start()
    daemon.wait_for_status(committed=10)
    daemon.resumable("ten_then_silence", TAGGED.replace("old", "new"))
    assert daemon.command("reload").returncode == 0
    daemon.kill()
    daemon.let_go()
    assert (daemon.run(), daemon.lines_of()[9:11]) == (0, [[9, "old"], [10, "new"]])


@pytest.mark.parametrize("source", ['files = "in/*", watch = true', "Acknowledging"])
def test_a_daemon_is_never_refused(daemon, source):
    (daemon.folder / "in").mkdir()
    for count, tag in enumerate(("old", "new"), 1):
        (daemon.folder / "in" / tag).touch()
        daemon.resumable(source, TAGGED.replace("old", tag))
        daemon.start()
        daemon.wait_for_status(committed=count)
        daemon.stop()
    assert [tag for _, tag in daemon.lines_of()] == ["old", "new"]


def test_committed_shards_that_are_gone_or_changed_are_named(daemon):
    daemon.resumable("ten", sink='jsonl = "out/{n}.jsonl", shard_rows = 4')
    assert daemon.run() == 0
    (daemon.folder / "out/00000.jsonl").unlink()
    (daemon.folder / "out/00001.jsonl").write_text("4\n5\n6\n0\n")
    assert daemon.run() == 2
    assert f"are not as they were written: {daemon.folder}/out/00001.jsonl" in daemon.log
    assert f"are gone: {daemon.folder}/out/00000.jsonl" in daemon.log
    assert (daemon.run("--accept-changes"), daemon.run()) == (0, 0)


def test_a_daemons_shards_may_be_taken_away(daemon):
    daemon.resumable("Acknowledging", sink='jsonl = "out/{n}.jsonl", shard_rows = 1')
    for number in range(2):
        daemon.start()
        wait_until((shard := daemon.folder / f"out/{number:05}.jsonl").exists)
        shard.unlink()
        daemon.stop()
