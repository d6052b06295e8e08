"""A source that is used up as it is read, or does not pickle, is read in the program."""

import asyncio
import itertools
import sqlite3
import threading
from contextlib import closing

import pytest

from supervisor import Pipeline, Stage


@pytest.fixture
def database():
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table numbers (n)")
        connection.executemany("insert into numbers values (?)", zip(range(5000)))
        yield connection


class Unpicklable:
    def __init__(self):
        self.lock = threading.Lock()

    def __iter__(self):
        yield from "ab"


async def letters():
    for letter in "ab":
        await asyncio.sleep(0)
        yield letter


def failing():
    yield from range(300)
    raise KeyError("source")


def changing():
    row = []
    for number in range(3):
        row.append(number)
        yield row


def test_any_iterable_gives_what_a_loop_would(tmp_path, database):
    (tmp_path / "in").write_text("a\nb\n")
    words = {f"word {number}" for number in range(20)}
    with Pipeline(Stage(repr, workers=2)) as pipeline, open(tmp_path / "in") as lines:
        assert (list(pipeline.stream(lines)), lines.read()) == (["'a\\n'", "'b\\n'"], "")
        assert list(pipeline.stream(database.execute("select n from numbers"))) == [f"({n},)" for n in range(5000)]
        assert list(pipeline.stream(changing())) == ["[0]", "[0, 1]", "[0, 1, 2]"]
        assert list(pipeline.stream(Unpicklable())) == list(pipeline.stream(letters())) == ["'a'", "'b'"]
        assert list(pipeline.stream(words)) == list(map(repr, words))
        assert list(pipeline.stream(iter([]))) == []
        assert list(map(len, pipeline.stream(iter(["x" * 3_000_000] * 3)))) == [3_000_002] * 3


def test_it_is_read_lazily_and_a_pass_can_be_left():
    with Pipeline(Stage(abs)) as pipeline:
        for _ in range(20):
            numbers = itertools.count()
            assert next(iter(pipeline.stream(numbers))) == 0
            assert next(numbers) < 100_000
        assert list(pipeline.stream(iter([-1]))) == [1]
        next(unfinished := pipeline.stream(itertools.count()))
    del unfinished


def test_its_exception_comes_after_the_results_before_it():
    with Pipeline(Stage(abs, workers=2)) as pipeline:
        got = []
        with pytest.raises(KeyError, match="source"):
            got.extend(pipeline.stream(failing()))
        assert got == list(range(300))
        with pytest.raises(TypeError) as caught:
            list(pipeline.stream(iter([threading.Lock()])))
        assert "an item of the source" in caught.value.__notes__[0]


def test_a_stages_failure_ends_an_endless_one():
    with pytest.raises(ZeroDivisionError), Pipeline(Stage(lambda number: 1 / (number - 5000))) as pipeline:
        list(pipeline.stream(itertools.count()))


async def test_one_that_blocks_holds_up_neither_the_loop_nor_its_results(database):
    may_go_on = threading.Semaphore(0)

    def blocking():
        for number in range(3):
            yield number
            may_go_on.acquire()

    async with Pipeline(Stage(str)) as pipeline:
        assert [(each, may_go_on.release())[0] async for each in pipeline.stream(blocking())] == ["0", "1", "2"]
        assert [each async for each in pipeline.stream(letters())] == ["a", "b"]
        numbers = (n for (n,) in database.execute("select n from numbers"))
        assert [each async for each in pipeline.stream(numbers)] == list(map(str, range(5000)))
        with pytest.raises(KeyError, match="source"):
            _ = [each async for each in pipeline.stream(failing())]
