"""The sorts of source."""

import functools
import weakref

from tests.differential.behaviour import strike
from tests.differential.payloads import VALUES


def produce(values, numbers, fault=None):
    yield from map(VALUES[values], numbers[: fault.after if fault else None])
    if fault:
        strike(fault)


async def produce_async(*args):
    for item in produce(*args):
        yield item


async def fetch(*args):
    return produce(*args)


class Iterated:
    def __init__(self, *args):
        self.args = args

    def __iter__(self):
        return produce(*self.args)


class IteratedAsync:
    def __init__(self, *args):
        self.args = args

    def __aiter__(self):
        return produce_async(*self.args)


class Indexed:
    def __init__(self, values, numbers, _):
        self.values, self.numbers = values, numbers

    def __getitem__(self, index):
        return VALUES[self.values](self.numbers[index])


def from_a_file(values, numbers, _):
    import tempfile

    with tempfile.TemporaryFile("w+") as file:
        file.writelines(f"{each}\n" for each in numbers)
        file.seek(0)
        yield from (VALUES[values](int(line)) for line in file)


def from_a_cursor(values, numbers, _):
    """Only the thread that has opened the connection may use it."""
    import sqlite3

    connection = sqlite3.connect(":memory:")
    connection.row_factory = lambda _, row: VALUES[values](row[0])
    cursor = connection.execute("SELECT value FROM json_each(?)", [str(list(numbers))])
    weakref.finalize(cursor, connection.close)
    return cursor


# Each takes the arguments of `produce`. Only these can fail half way.
LAZY_SOURCES = {
    "generator function": lambda *args: functools.partial(produce, *args),
    "async generator function": lambda *args: functools.partial(produce_async, *args),
    "coroutine function": lambda *args: functools.partial(fetch, *args),
    "lambda": lambda *args: lambda: produce(*args),
    "lambda giving a coroutine": lambda *args: lambda: fetch(*args),
    "iterable": Iterated,
    "async iterable": IteratedAsync,
}
SOURCES = {
    "list": lambda *args: list(produce(*args)),
    "tuple": lambda *args: tuple(produce(*args)),
    "iterator": lambda *args: iter(list(produce(*args))),
    "generator": produce,
    "async generator": produce_async,
    "open file": from_a_file,
    "cursor": from_a_cursor,
    "range": lambda values, numbers, _: numbers,
    "indexed": Indexed,
    **LAZY_SOURCES,
}
