"""Callables for the tests' children. Importing this is cheap, and pulls in no pytest."""

import ctypes
import os
import signal
import time
from pathlib import Path

FOREVER = 3600


def same(item):
    return item


def double(item):
    return 2 * item


def pid(_):
    return os.getpid()


def segfault():
    ctypes.string_at(0)


def hold_the_gil():
    """Block in C, where neither another thread nor a Python signal handler can run."""
    mutex = ctypes.create_string_buffer(64)
    libc = ctypes.PyDLL(None)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)


def sleep_forever():
    time.sleep(FOREVER)


def raise_oops():
    raise ValueError("oops")


FAULTS = {
    "raise": raise_oops,
    "segfault": segfault,
    "abort": os.abort,
    "sigkill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "sigstop": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "exit": lambda: os._exit(0),
    "sleep": sleep_forever,
    "gil": hold_the_gil,
}


def fail_at(item, at, fault="raise"):
    if item == at:
        FAULTS[fault]()
    return item


def fail_on(item, faults):
    if item in faults:
        FAULTS[faults[item]]()
    return item


def wait_for(*paths):
    while not all(map(os.path.exists, paths)):
        time.sleep(0.002)


def wait_for_files(folder, pattern, count):
    while len(list(Path(folder).glob(pattern))) < count:
        time.sleep(0.002)


def append(path, text):
    with open(path, "a") as file:
        file.write(f"{text}\n")
