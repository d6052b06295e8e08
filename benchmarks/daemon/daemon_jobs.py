"""The callables of the daemon's benchmarks. They run from a copy beside the TOML file."""

import json
import os
import time
from itertools import count, cycle, islice

import supervisor


def record(number):
    return json.dumps({"id": number, "name": f"user {number}", "score": number / 7, "note": "x" * 120})


def record_lines(items, start=0):
    return islice(cycle([record(number) for number in range(1000)]), start, items)


def parse(line):
    return json.loads(line)


def numbers(start=0):
    return count(start)


def numbers_then_silence(items, start=0):
    yield from range(start, items)
    time.sleep(3600)


def refuse_one_in_100(number):
    if number % 100 == 50:
        raise ValueError(f"{number} will not do")
    return number


def increment(number):
    return number + 1


def discard(batch):
    pass


def expand(record):
    """None to three results, so that items and results do not line up."""
    if record["id"] % 4 == 0 and "SLOW" in os.environ:
        time.sleep(0.004)
    for part in range(record["id"] % 4):
        yield [record["id"], part]


def total(batch):
    """Its result shows where the batch began and ended."""
    return {"first": batch[0], "last": batch[-1], "sum": sum(number for number, _ in batch)}


def sift(part):
    supervisor.count("parts")
    return supervisor.DROP("eleventh") if part[0] % 11 == 0 else part


def scrambled(part):
    """Every fifth or so has the key of an earlier one, which may be far back."""
    return (part[0] // 2 if part[0] % 5 == 0 else part[0]), part[1]


def group_of(result):
    return result["sum"] % 13


class Chain:
    """A result depends on every earlier one of its group, and on their order."""

    def __init__(self):
        self.sums = {}

    def __call__(self, result):
        group = group_of(result)
        self.sums[group] = hash((self.sums.get(group, 0), result["sum"]))
        return result | {"chain": self.sums[group]}


class Last:
    def __init__(self):
        self.count = 0

    def __call__(self, result):
        self.count += 1
        return supervisor.DROP("ninth") if self.count % 9 == 0 else result

    def close(self):
        yield {"results": self.count}
