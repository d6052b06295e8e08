"""Stages for jobs in parts. Rows are {"n": number}. A file named "fixed" mends those that fail."""

import ctypes
import os
import random
import time

from supervisor import DROP, Retry, count, current


def _is_broken():
    return not os.path.exists("fixed")


def _note(text):
    with open("calls", "a") as file:
        file.write(f"{text}\n")


def same(row):
    return row


def noted(row):
    _note(row["n"])
    return row


def with_pid(row):
    return row | {"pid": os.getpid()}


def slowly(row):
    time.sleep(0.002)
    count("seen")
    return DROP("odd") if row["n"] % 10 == 9 else row


def wrap(row):
    return {"n": row.pop("n"), "wrapped": True}


def drawn(row):
    return row | {"drawn": random.random()}


def where(row):
    return {"n": row["n"], "stage": current().stage, "place": current().place}


def misbehave(row, how, at=(25,)):
    number = row.pop("n")  # so that what is shown or kept has to be a copy
    if number in at and _is_broken():
        _note(number)
        if how == "segfault":
            ctypes.string_at(0)
        if how == "hang":
            time.sleep(1000)
        raise KeyError(number)
    return row | {"n": number}


def once(row, how):
    if row["n"] == 25 and current().attempt == 0:
        return misbehave(row, how)
    return row


def ask_to_wait(row):
    if row["n"] == 25 and not os.path.exists("calls"):
        _note("asked")
        raise Retry(0.01)
    return row


def misbehave_in_list(rows, how):
    return [misbehave(row, how) for row in rows]


def down(row):
    if row["n"] >= 10 and _is_broken():
        raise ConnectionError("down")
    return row


def drop_odd(row):
    count("tokens", 2)
    return DROP("odd") if row["n"] % 2 else row


def wait_at_25(row):
    while row["n"] == 25 and not os.path.exists("go"):
        _note("waiting")
        time.sleep(0.02)
    return row


def late_columns(row):
    return {"n": row["n"] + 0.5 if row["n"] == 25 else row["n"], **({"late": "x"} if row["n"] == 15 else {})}


def text_from_20(row):
    return {"n": str(row["n"]) if row["n"] >= 20 else row["n"]}


def text_at_25(row):
    return {"n": "text" if row["n"] == 25 and _is_broken() else row["n"]}


class Scale:
    def __init__(self, by=1):
        if by < 0:
            raise ValueError("no such scale")
        self.by = by

    def __call__(self, row):
        return {"n": row["n"] * self.by}

    def close(self):
        _note("closed")


class Running:
    total = 0

    def __call__(self, row):
        self.total += row["n"]
        return {"n": self.total}


def on_its_node(row, node):
    """The first row that a worker of that node gets waits for ever."""
    if os.environ.get("TEST_NODE") == node and _is_broken():
        _note(os.getpid())
        time.sleep(1000)
    return row


def wait_for_go(row):
    while row["n"] >= 50 and not os.path.exists("go"):
        time.sleep(0.02)
    return row
