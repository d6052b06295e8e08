"""The soak's source and stages. Each carries a number, in one of the shapes that travel differently."""

import ctypes
import itertools
import os
import pickle
import time

from supervisor import current


def source():
    """Counts until the file "enough" appears in the working folder, and notes how many numbers it gave."""
    given = 0
    try:
        while given % 50 or not os.path.exists("enough"):
            given += 1
            yield given - 1
    finally:
        with open("count", "w") as file:
            file.write(str(given))


def number_in(item):
    if isinstance(item, list):
        return sum(map(number_in, item))
    if isinstance(item, dict):
        return item["number"]
    if isinstance(item, tuple):
        assert bytes(item[1][:8]) == bytes(item[1][-8:])
        return int.from_bytes(item[1][:8])
    return int(item)


def function(item, shape, uneven=False, fault=None, after=None):
    number = number_in(item)
    if fault is not None and current().item_index >= after:
        with open("failed", "a") as file:
            file.write(f"{current().item_index}\n")
        if fault == "segfault":
            ctypes.string_at(0)
        raise LookupError("injected")
    if uneven and number % 211 == 0:
        time.sleep(0.02)
    number = number * 3 + 1
    if shape == "buffer" and number % 5 == 0:
        return "buffer", _Buffer(number.to_bytes(8) * 8192)
    return {"text": str(number), "dict": {"number": number}}.get(shape, number)


async def coroutine(item, **kwargs):
    return function(item, **kwargs)


def generator(item, **kwargs):
    result = function(item, **kwargs)
    yield from [result] * [1, 0, 2, 1, 3, 1, 0][number_in(item) % 7]


class Class:
    def __init__(self, **kwargs):
        self.kwargs = kwargs

    def __call__(self, item):
        return function(item, **self.kwargs)


class _Buffer(bytes):
    """Travels through shared memory as an array does, and spares each worker the import of numpy."""

    def __reduce_ex__(self, protocol):
        return memoryview, (pickle.PickleBuffer(self),)


def apply_serially(table, items):
    if size := table.get("batch"):
        each = items
        items = iter(lambda: list(itertools.islice(each, size)), [])
    if table["call"] == "generator":
        return itertools.chain.from_iterable(generator(item, shape="int") for item in items)
    return (function(item, "int") for item in items)
