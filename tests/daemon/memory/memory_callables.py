"""They run from a copy beside the TOML file, or in a Pipeline."""

import os
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import supervisor
from supervisor import DROP, Retry


def once(name):
    try:
        Path(name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def committed():
    with closing(sqlite3.connect(Path(os.environ["STATE_DIRECTORY"], "state.db"))) as state:
        return state.execute("SELECT position FROM progress").fetchone()[0]


def dies_after_a_commit(row):
    """Its worker does, once, when some rows are committed and later ones are through."""
    if not os.path.exists("died"):
        time.sleep(0.01)
        if 0 < committed() < supervisor.current().item_index - 10 and once("died"):
            os._exit(9)
    return row


def same(row):
    return row


def last_digit(row):
    return row[-1]


def joined(rows):
    return "+".join(rows)


class FirstOnly:
    def __init__(self):
        self.client = sqlite3.connect(":memory:")
        self.seen = set()

    def __call__(self, row):
        if row in self.seen:
            return DROP("seen")
        self.seen.add(row)
        return row


class Numbers:
    """Each row among those of its key."""

    def __init__(self):
        self.counts = Counter()

    def __call__(self, row):
        self.counts[row[-1]] += 1
        return f"{row}:{self.counts[row[-1]]}"


class SavedNumbers(Numbers):
    def save_state(self):
        return dict(self.counts)

    def load_state(self, state):
        self.counts.update(state)


class Sum:
    def __init__(self):
        self.total = 0

    def __call__(self, row):
        self.total += int(row)
        return DROP

    def close(self):
        yield self.total


class Connections:
    def __init__(self):
        self.open = []

    def __call__(self, row):
        self.open.append(sqlite3.connect(":memory:"))
        return row


def sift(row):
    supervisor.count("characters", len(row))
    return DROP("round") if row.endswith("0") else DROP if row.endswith("1") else row


def count_lists(rows):
    supervisor.count("rows", len(rows))
    return rows


def place(row):
    return supervisor.current().place


class Holding:
    def __init__(self):
        self.pending = []

    def __call__(self, row):
        self.pending.append(row)

    def close(self):
        with open("table", "a") as table:
            table.writelines(f"{row}\n" for row in self.pending)
        self.pending.clear()


class Flushing(Holding):
    flush = Holding.close


class CrashingOnce(Flushing):
    def __call__(self, row):
        if row == "50" and once("died"):
            os._exit(9)
        super().__call__(row)


class Queue:
    max_pending = 7

    def __iter__(self):
        return map(str, range(20))

    def ack(self, row):
        assert row in Path("table").read_text().split()
        with open("acknowledged", "a") as log:
            print(row, file=log)


def insert(rows):
    if "77" in rows:
        raise ValueError("constraint")
    with open("table", "a") as table:
        table.writelines(f"{row}\n" for row in rows)


def fetch(row):
    if not os.path.exists("fixed"):
        raise ConnectionRefusedError("db://me:hunter2@host is down")
    return row


def refuse(row):
    if not os.path.exists("fixed") and row["id"] % 3:
        raise OSError(f"HTTP Error {404 if row['id'] % 3 == 1 else 500}: no row {row['id']}")
    return row["id"]


def banned(row):
    if not os.path.exists("fixed"):
        raise Retry(after=600)
    return row


class Filter:
    def __init__(self):
        self.lock = threading.Lock()
        self.bits = bytearray(100_000)


class Filtered:
    def __init__(self):
        self.filter = Filter()

    def __call__(self, row):
        self.filter.bits[int(row)] = 1
        return row


class StuckSaving(SavedNumbers):
    def save_state(self):
        time.sleep(600)


class StuckFlushingOnce(Holding):
    def flush(self):
        if once("stuck"):
            time.sleep(600)
        self.close()


seen, so_far = set(), 0


def is_new(row):
    return row not in seen and not seen.add(row)


def numbered_if_new(row):
    global so_far
    if not is_new(row):
        return supervisor.DROP
    so_far += 1
    return f"{so_far}:{row}"
