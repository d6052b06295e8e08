"""Random chains of stages that remember give a serial loop's results and totals, through deaths and retries."""

import random
from collections import Counter
from tempfile import mkdtemp

import pytest

from supervisor import DROP, Pipeline, Stage, Unique
from supervisor._core.callables import run_blocking
from supervisor._core.drop import reason_of
from tests.differential import remembering_sorts as sorts

KEYED = {"workers": 2, "key": sorts.group_of}
CHOICES = [
    *((kind, options) for kind in (sorts.Chain, sorts.SavedChain, sorts.AsyncChain) for options in ({}, KEYED)),
    (sorts.SavedChain, {"recycle_after": 60}),
    (sorts.Pairs, {}),
    (sorts.Sift, {"workers": 2}),
    (Unique, {"key": abs}),
    (Unique, {"key": abs, "workers": 2, "recycle_after": 60}),
]


def serially(kind, numbers, monkeypatch):
    counts, dropped, seen = Counter(), Counter(), set()
    monkeypatch.setattr(sorts, "count", lambda name, n=1: counts.update({name: n}))
    call = kind() if kind is not Unique else lambda each: DROP("duplicate") if each in seen else seen.add(each) or each
    results = [run_blocking(call(each)) if kind is sorts.AsyncChain else call(each) for each in numbers]
    results += [last] if (last := getattr(call, "close", lambda: None)()) is not None else []
    dropped.update(reason_of(each) for each in results if each == DROP)
    monkeypatch.undo()
    return [each for each in results if each != DROP], dict(counts), dict(dropped)


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(each, marks=pytest.mark.long) for each in range(8, 200))])
def test_a_random_chain_agrees_with_a_serial_loop(seed, tmp_path, monkeypatch):
    chance, stages, counts, dropped = random.Random(seed), [], {}, {}
    source = numbers = [chance.randrange(500) for _ in range(chance.choice([1, 30, 400]))]
    for name in "abc"[: chance.choice([2, 3])]:
        kind, options = chance.choice(CHOICES)
        troubles = {
            each: chance.choice(["die", "raise", "wait"]) for each in chance.sample(numbers, min(len(numbers), 3))
        }
        kwargs = {} if kind is Unique else {"troubles": troubles, "folder": mkdtemp(dir=tmp_path)}
        stages.append(
            Stage(kind, name=name, kwargs=kwargs, retries=1, retry_backoff=chance.choice([0, 0.01]), **options)
        )
        numbers, counts[name], dropped[name] = serially(kind, numbers, monkeypatch)
    with Pipeline(*stages) as pipeline:
        assert list(pipeline.stream(source)) == numbers
    assert pipeline.report.counts == {name: each for name, each in counts.items() if each}
    assert pipeline.report.dropped == {name: each for name, each in dropped.items() if each}
