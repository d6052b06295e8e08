"""Exceptions and objects that are hard to bring home."""

import threading
from dataclasses import dataclass


class TwoArguments(Exception):
    def __init__(self, code, *, path):
        super().__init__(f"{code} at {path}")
        self.code, self.path = code, path


def two_arguments(code):
    return TwoArguments(code, path="/a")


class BuiltOnce(Exception):
    def __init__(self, key):
        if key != "first":
            raise RuntimeError("not again")
        super().__init__("built")


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Slotted(Exception):
    __slots__ = ("code",)

    def __init__(self, code):
        self.code = code


class Falsy(Exception):
    def __bool__(self):
        return False


class Unspeakable(Exception):
    def __str__(self):
        raise RuntimeError("no words")


class Locked(Exception):
    def __init__(self, message):
        super().__init__(message)
        self.lock = threading.Lock()


class DropsItsLock(Locked):
    def __reduce__(self):
        return DropsItsLock, self.args


class StopsIteration:
    def __init__(self, padding=0):
        self.padding = bytes(padding)

    def __reduce__(self):
        return next, (iter(()),), vars(self)


class CannotBeLoaded:
    def __reduce__(self):
        return CannotBeLoaded, ("one too many",)


def with_padding(item):
    return two_arguments(item), bytes(1 << 20)
