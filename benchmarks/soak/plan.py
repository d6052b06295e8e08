"""What a seed stands for: a pipeline, a way to run it, and a fault."""

import itertools
import random
from dataclasses import dataclass

from benchmarks.soak import stages

IN_A_STAGE = ("raise", "segfault")
TO_A_PROCESS = ("SIGKILL", "SIGSTOP")
TO_THE_HOST = ("host SIGINT", "host SIGTERM", "host SIGKILL", "host SIGSTOP")


@dataclass
class Plan:
    host: str  # "async", "blocking" or "cli"
    fault: str
    delay: float  # before a fault from outside
    options: dict
    stages: list[dict]  # the keys of a [[stage]] table
    culprit: int | None  # the stage that fails by itself
    victim: float  # picks one of the processes

    def serial(self, count=None):
        """What a plain loop gives, were there no fault."""
        items = itertools.islice(itertools.count(), count)
        for stage in self.stages:
            items = stages.apply_serially(stage, items)
        return map(stages.number_in, items)


def make_plan(seed):
    rng = random.Random(seed)
    fault = rng.choice([*IN_A_STAGE * 3, *TO_A_PROCESS * 3, *TO_THE_HOST, "cancel", "none"])
    hosts = {"cancel": ["async"], "host SIGTERM": ["cli"]}.get(fault, ["async", "blocking", "cli"])
    tables = [_stage(rng, f"stage {number}") for number in range(rng.randint(1, 3))]
    culprit = rng.randrange(len(tables)) if fault in IN_A_STAGE else None
    if culprit is not None:
        tables[culprit]["kwargs"] |= {"fault": fault, "after": rng.choice([0, 3, 100, 2000])}
    if fault == "SIGSTOP":
        for table in tables:
            table["timeout"] = 2
    tables[-1]["kwargs"]["shape"] = "int"
    options = {"dispatch": rng.choice(["balanced", "balanced", "round_robin"]), "drain": rng.choice([0, 0, 20])}
    return Plan(rng.choice(hosts), fault, rng.uniform(0, 0.4), options, tables, culprit, rng.random())


def _stage(rng, name):
    table = {
        "name": name,
        "call": rng.choice(["function", "coroutine", "generator", "Class"]),
        "kwargs": {"shape": rng.choice(["int", "text", "dict", "buffer"]), "uneven": rng.random() < 0.3},
        "workers": rng.randint(1, 4),
        "concurrency": rng.choice([1, 1, 1, 3]),
        "preload": rng.random() < 0.15,
    }
    return table | ({"batch": rng.choice([2, 5])} if rng.random() < 0.25 else {})
