"""Values arrive as they were, and the sender's stay as they are."""

import collections
import enum
import json
from importlib.util import find_spec

import numpy
import pydantic
import pytest

from supervisor import Pool, Stage, launch
from supervisor._child.formats.sinks.jsonl import encode
from tests.running import run
from tests.serial.scripts import passes


@pytest.mark.skipif(find_spec("torch") is None, reason="needs torch")
def test_tensors(tmp_path):
    script = """
        import torch
        images = torch.rand(8, 3, 128, 128).to(memory_format=torch.channels_last)
        small, waves = torch.arange(24.0).reshape(2, 3, 4), torch.tensor([1 + 2j])
        dense = [images, images[:2], small.permute(2, 0, 1), small.mT.bfloat16(), waves.conj(), torch.tensor(True)]
        gapped = [small[:, ::2], torch.ones(1).expand(3, 2), images[:, :, ::2]]
        with Pipeline(Stage(lambda item: item)) as pipeline:
            got = list(pipeline.stream(dense + gapped))
        assert all(map(torch.equal, got, dense + gapped))
        assert [each.stride() for each in got] == [each.clone().stride() for each in dense + gapped]
        for each in (small, images, *got[1:6]):
            each.resize_(500_000)
        def trained(_):
            model = torch.nn.Linear(1, 1)
            model(torch.full([1], 3.0)).backward()
            return model
        with Pipeline(Stage(trained)) as pipeline, Pool(1) as pool:
            for model in (*pipeline.stream([0]), pool.submit(trained, 0).result()):
                assert type(model.weight) is torch.nn.Parameter and model.weight.grad.item() == 3
    """
    passes(tmp_path, script)


def fill(row, table):
    table[row] = 7


_table = None


def keep(table):
    global _table
    _table = table


def fill_kept(row):
    _table[row] = 7
    _table.flush()


async def test_a_writable_memmap_is_shared_where_it_is_a_setting_and_copied_as_an_item(tmp_path):
    table = numpy.memmap(tmp_path / "table", "i8", "w+", offset=24, shape=(5, 4))
    await run([0], Stage(fill, kwargs={"table": table[:, 1]}))
    launch(fill, numpy.asarray(table)[::-1], count=1)
    with Pool(1, initializer=keep, initargs=[table[1:].T]) as pool:
        pool.submit(fill_kept, 3).result()
        pool.submit(fill, 2, table).result()
    await run([table], Stage(lambda copy: fill(3, copy)))
    assert table.tolist() == [[0, 7, 0, 0], [0, 0, 0, 7], [0, 0, 0, 7], [0, 0, 0, 7], [7, 7, 7, 7]]


def test_a_managers_proxies(tmp_path):
    script = """
        import multiprocessing
        def note(shelf):
            shelf["inner"].append(1)
            return shelf
        forks = multiprocessing.get_context('fork')  # as this script has no __main__ guard
        with forks.Manager() as manager, Pool(1) as pool, Pipeline(Stage(note), Stage(note)) as pipeline:
            shelf = manager.dict(inner=(inner := manager.list()))
            assert list(pool.submit(note, shelf).result()["inner"]) == [1]
            assert len(list(pipeline.stream([shelf]))) == 1
            assert list(inner) == [1, 1, 1]
    """
    passes(tmp_path, script)


class Order(pydantic.BaseModel):
    quantity: int


class Refused(Exception):
    def __init__(self, code):
        super().__init__(f"refused with {code}")


class Limited(Exception):
    def __init__(self, *, seconds):
        self.seconds = seconds


def outcomes(_):
    return {"errors": [Refused(402), Limited(seconds=3)]}


async def test_odd_exceptions_are_raised_and_returned_as_themselves():
    with Pool(1) as pool:
        error = pool.submit(Order, quantity="many").exception()
        from_pool = pool.submit(outcomes, 0).result()
    assert (type(error), error.errors()[0]["loc"]) == (pydantic.ValidationError, ("quantity",))
    for each in (from_pool, *await run(range(3), Stage(outcomes))):
        assert (str(each["errors"][0]), each["errors"][1].seconds) == ("refused with 402", 3)


class Secret(str):
    def __str__(self):
        return "***"


class Rounded(float):
    def __float__(self):
        return 0.0


class Level(int, enum.Enum):
    def __new__(cls, number):
        member = int.__new__(cls, number)
        member._value_ = "high"
        return member

    HIGH = 3


class Sorted(dict):
    def items(self):
        return sorted(super().items())


def moved():
    recent = collections.OrderedDict(a=1, b=2)
    recent.move_to_end("a")
    return recent


@pytest.mark.parametrize(
    "value",
    [
        moved(),
        [{"nested": (moved(),)}],
        Sorted(b=1, a=2),
        {Secret("key"): Secret("text"), "rate": Rounded(0.5), "level": Level.HIGH, Level.HIGH: 1},
        {1e16: 1, 1e-5: 2, 0.5: 3, float("inf"): 4, float("nan"): 5, -0.0: 6},
        {2: "number", "2": "text", True: "yes", None: "none"},
        collections.Counter("abca"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_line_parses_as_that_of_the_json_module(value):
    def parsed(text):
        return json.dumps(json.loads(text))

    assert parsed(encode(value)) == parsed(json.dumps(value))
