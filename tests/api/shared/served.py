"""Stages for the tests of `SharedPipeline`."""

import asyncio
import ctypes
import itertools
import os
import time
from pathlib import Path


def same(item):
    return item


def gated(item, gate):
    """An item that is a string waits until the file `gate` exists."""
    while isinstance(item, str) and not os.path.exists(gate):
        time.sleep(0.005)
    return item


def noted(item, log):
    with open(log, "a") as file:
        print(item, file=file)
    return item


def announced(item, folder):
    (folder / str(item)).touch()
    fragile([item])
    return os.getpid()


def sized(items, gate=None):
    return [(gated(item, gate), len(items)) for item in items]


def fragile(items):
    for item in items:
        if item == "raise":
            raise KeyError(item)
        if item == "crash":
            ctypes.string_at(0)
        if item == "hang":
            time.sleep(3600)
    return items


def counting(limit, closed=None):
    try:
        yield from ((limit, number) for number in (itertools.count() if limit is None else range(limit)))
    finally:
        if closed:
            Path(closed).touch()


async def counting_async(limit):
    for number in range(limit):
        await asyncio.sleep(0)
        yield limit, number


def twice(item):
    yield from (item, item)


def pids(_):
    while True:
        yield os.getpid()
