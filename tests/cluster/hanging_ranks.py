"""usage: hanging_ranks.py RANK TIMEOUT FAULT...

That rank hangs in each of those ways in turn, until there is a file named as the fault. TIMEOUT is the collectives'.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from datetime import timedelta
from itertools import repeat

from supervisor import heartbeat


def wait_for_file(name):
    while not os.path.exists(name):
        time.sleep(0.2)


def sleeps():
    wait_for_file("sleeps")


def locks():
    lock = threading.Lock()
    lock.acquire()
    threading.Thread(target=lambda: (wait_for_file("locks"), lock.release()), daemon=True).start()
    lock.acquire()


def spins():
    all(map(ctypes.PyDLL(None).access, repeat(b"spins"), repeat(os.F_OK)))


class Stuck:
    def __init__(self, file):
        self.file = file

    def __len__(self):
        return 1

    def __getitem__(self, index):
        is_starting.clear()
        while not os.path.exists(self.file):
            time.sleep(0.2)
        return index


def loads():
    list(torch.utils.data.DataLoader(Stuck("loads"), num_workers=2))


def loads_ours():
    from supervisor.data import DataLoader

    list(DataLoader(Stuck("loads_ours"), num_workers=2))


def stops():
    os.kill(os.getpid(), signal.SIGSTOP)


def skips():
    dist.barrier()


def dawdles():
    """It is slow in every step, and no more."""
    for _ in range(8):
        time.sleep(0.3 * (dist.get_rank() == int(odd)))
        dist.all_reduce(torch.ones(1))


def beat_while_starting():
    """On a busy machine, a start may take longer than the tests' timeouts."""
    while True:
        if is_starting.is_set():
            heartbeat()
        time.sleep(0.05)


odd, timeout, *faults = sys.argv[1:]
is_starting = multiprocessing.Event()
is_starting.set()
threading.Thread(target=beat_while_starting, daemon=True).start()

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

dist.init_process_group("gloo")
dist.barrier()
dist.group.WORLD.set_timeout(timedelta(seconds=float(timeout)))
for fault in faults:
    is_odd = dist.get_rank() == int(odd)
    if is_odd and fault.startswith("loads"):
        is_starting.set()
    else:
        is_starting.clear()
    if fault == "dawdles":
        dawdles()
    elif is_odd:
        print(f"{fault} as pid {os.getpid()}")
        globals()[fault]()
    dist.all_reduce(torch.ones(1))
