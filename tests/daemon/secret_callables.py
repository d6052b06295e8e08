"""Callables that fail, and quote every secret that they have as they do."""

import ctypes
import json
import os
import signal
import sys
import time


def quote(row, api_key=""):
    return f"kim, {row.pop('password')} at {row['url']} with {api_key}"


def rows():
    with open("in.jsonl") as file:
        yield from map(json.loads, file)


def fail(row, how="raise", api_key=""):
    print(f"working on {row} with {api_key}", flush=True)
    if how == "raise":
        raise ValueError(quote(row, api_key))
    if how == "unencodable":
        return {**row, "more": object()}
    if how == "exit":
        print(f"Error: {api_key}", file=sys.stderr, flush=True)
        os._exit(3)
    if how == "segfault":
        ctypes.string_at(0)
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(3600)
    return None


def parse(row):
    password = row["password"]
    return int(password)


def bad_source(api_key):
    for row in rows():
        raise KeyError(f"kim, {row['password']} {api_key}")
    yield


class BadAck:
    def __iter__(self):
        return rows()

    def ack(self, row):
        raise ValueError(f"kim, {row['password']}")


class BadStart:
    def __init__(self, api_key):
        raise ValueError(f"kim, {api_key}")

    def __call__(self, row):
        return row


def log_in(user, password):
    raise ValueError(f"{user}, {password}")


class Parsing:
    def __getitem__(self, row):
        return parse(row)
