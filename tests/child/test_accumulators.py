"""What counts as a function's memory, wherever its code keeps it."""

from collections import Counter, defaultdict
from functools import partial

import pytest

from supervisor import DROP, Pipeline, Stage, read, write
from supervisor._child.memory.accumulators import accumulators_of
from supervisor._child.memory.remembering import Remembered

STOP_WORDS, LIMIT = {"the"}, 3
cache, seen, by_length, tasks, calls = {}, set(), defaultdict(list), set(), 0


def only_reads_and_caches(word):
    return cache.setdefault(word, word in STOP_WORDS or len(word) + LIMIT)


def note(word):
    seen.add(word)


def uses_a_helper(word):
    return [note(each) for each in word]


def counts_its_calls(word):
    global calls
    calls += 1
    by_length[len(word)].append(word)


def has_a_default(word, so_far=Counter()):  # noqa: B006
    so_far[word] += 1


def make_closure():
    met = set()
    return lambda word: met.add(word)


class Filter:
    def __init__(self):
        self.met = set()

    def check(self, word):
        self.met.add(word)


@pytest.mark.parametrize(
    ("call", "names"),
    [
        (only_reads_and_caches, []),
        (str.upper, []),
        (uses_a_helper, ["seen"]),
        (counts_its_calls, ["by_length", "calls"]),
        (has_a_default, ["0"]),
        (make_closure(), ["met"]),
        (Filter().check, ["met"]),
        (partial(max, default=set()), ["default"]),
    ],
)
def test_what_is_found(call, names):
    assert sorted(name.rpartition(".")[2] for name in accumulators_of(call)) == names


async def test_a_set_of_things_that_are_no_data_is_no_state():
    remembered = Remembered(None, None, accumulators_of(lambda: tasks))
    tasks.add(object())
    try:
        assert (remembered.has_state, await remembered.save()) == (False, None)
    finally:
        tasks.clear()


def first_only(word):
    return DROP if word in seen else seen.add(word) or word


def test_a_lone_worker_that_remembers_is_not_spread_over_parts(tmp_path):
    for name in "abcd":
        (tmp_path / f"{name}.txt").write_text(f"one\n{name}\n")
    pipeline = Pipeline(Stage(str.upper, workers=2), Stage(first_only))
    pipeline.run(read.lines(tmp_path / "*.txt"), write.jsonl(tmp_path / "out/{part}.jsonl"))
    assert (tmp_path / "out/all.jsonl").read_text().split() == ['"ONE"', '"A"', '"B"', '"C"', '"D"']


@pytest.mark.parametrize("key", [None, str])
def test_several_workers_that_each_have_a_set_are_warned_of(key, capfd):
    with Pipeline(Stage(first_only, workers=2, key=key)) as pipeline:
        assert set(pipeline.stream("abab")) == {"a", "b"}
    assert capfd.readouterr().err.count("each worker has its own seen") == (key is None)
