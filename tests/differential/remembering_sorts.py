"""Stages that remember, count or drop. A serial loop can call them as they are."""

import os
import zlib

import supervisor
from supervisor import DROP

count = supervisor.count  # a serial loop puts its own here


def group_of(number):
    return number % 7


class Base:
    """Each trouble strikes once, at the first call that has its number."""

    def __init__(self, troubles=(), folder=None):
        self.troubles, self.folder = dict(troubles), folder

    def begin(self, number):
        count("calls")
        if how := self.troubles.get(number):
            try:
                os.mkdir(f"{self.folder}/{number}")
            except FileExistsError:
                return
            if how == "die":
                os._exit(3)
            raise supervisor.Retry(0.01) if how == "wait" else OSError(number)


class Chain(Base):
    """A result depends on every earlier item of its group, and on their order."""

    def __init__(self, **options):
        super().__init__(**options)
        self.sums = {}

    def __call__(self, number):
        self.begin(number)
        group = group_of(number)
        self.sums[group] = zlib.crc32(b"%d" % number, self.sums.get(group, 0))
        return self.sums[group] % 500


class SavedChain(Chain):
    def save_state(self):
        return self.sums

    def load_state(self, state):
        self.sums = state


class AsyncChain(Chain):
    async def __call__(self, number):
        return super().__call__(number)


class Pairs(Base):
    """Half the time its object is as the constructor left it."""

    held = None

    def __call__(self, number):
        self.begin(number)
        held, self.held = self.held, number if self.held is None else None
        return DROP("first of a pair") if held is None else held + number

    def close(self):
        return self.held


class Sift(Base):
    def __call__(self, number):
        self.begin(number)
        count("sum", number)
        return DROP(f"multiple of {3 if number % 3 == 0 else 5}") if number % 3 == 0 or number % 5 == 0 else number
