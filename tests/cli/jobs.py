"""The user's code in the end-to-end tests. It runs from a copy beside the TOML file."""

import ctypes
import itertools
import logging
import os
import signal
import subprocess
import time


def wait_for_go():
    print("waiting")
    while not os.path.exists("go"):
        time.sleep(0.005)


# Sources


def ten():
    return range(10)


def endless():
    return itertools.count()


def two_then_silence():
    yield from (0, 1)
    time.sleep(3600)


def broken_source():
    yield 0
    raise KeyError("no such shard")


async def letters(word):
    for letter in word:
        yield letter


# Stages


def double(item):
    return 2 * item


def twice(item):
    yield from (item, item)


def fail_at_3(item):
    if item == 3:
        raise ValueError("oops \x1b[2J")
    return item


def crash_at_3(item):
    return ctypes.string_at(0) if item == 3 else item


def nan_at_3(item):
    return {"score": float("nan") if item == 3 else 1.0}


def gated(item):
    wait_for_go()
    return item


def stubborn(item):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    wait_for_go()


def chatty(item):
    print(f"printed {item}")
    logging.getLogger("jobs").info("logged %s", item)
    return item


def noisy(item):
    print(f"{'x' * 1000}\n" * 100)
    return item


def leave_an_orphan(item):
    subprocess.run("(exit 3) & exit 0", shell=True, check=True)
    return gated(item)


class SlowToStart:
    def __init__(self):
        wait_for_go()

    def __call__(self, item):
        return item


class CannotStart(SlowToStart):
    def __init__(self):
        raise RuntimeError("no weights")


# Sinks


class Total:
    def __init__(self):
        self.total = 0

    def __call__(self, item):
        self.total += item

    def close(self):
        with open("total", "w") as file:
            file.write(str(self.total))


class CannotClose(Total):
    def close(self):
        raise OSError("commit failed")
