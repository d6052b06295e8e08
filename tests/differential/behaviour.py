"""What a stage does with an item, whatever sort of callable it is, and how it goes wrong."""

import os
import resource
import signal
import time
from collections import namedtuple

from supervisor import current
from tests.differential.payloads import VALUES, checksum, each_leaf, leaves, scribble
from tests.differential.program_changes import KINDS

# It strikes the call that has the value with this checksum, on its first `times` tries, `after` so many yields.
Fault = namedtuple("Fault", "how checksum times after")
Plan = namedtuple("Plan", "values faults jitter folder dealt reads")

DEALT = "DIFFERENTIAL_DEALT"  # the variable that a stage's `env` sets


class InjectedError(Exception):
    pass


def throw(error):
    raise error


def segfault(_):
    import ctypes

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    ctypes.string_at(0)


# What each does, and then the `kind`, `type`, `signal` and `exit_code` that the report must have.
FAULTS = {
    "raise": (lambda mark: throw(ValueError(mark)), ("exception", "ValueError", None, None)),
    "raise own": (lambda mark: throw(InjectedError(mark)), ("exception", "InjectedError", None, None)),
    "segfault": (segfault, ("signal", None, "SIGSEGV", None)),
    "kill": (lambda _: os.kill(os.getpid(), signal.SIGKILL), ("signal", None, "SIGKILL", None)),
    "exit 0": (lambda _: os._exit(0), ("exit", None, None, 0)),
    "exit 3": (lambda _: os._exit(3), ("exit", None, None, 3)),
    "hang": (lambda _: time.sleep(3600), ("timeout", None, None, None)),
    "hang awaiting": (lambda _: time.sleep(3600), ("timeout", None, None, None)),  # see `pause`
}


def results_of(item, values, salt, *, generator):
    """Leaf by leaf, so that the leaves do not depend on where batches were cut."""
    if not generator:
        return [each_leaf(lambda leaf: VALUES[values](checksum((leaf, salt))), item)]
    return [VALUES[values](checksum((leaf, salt, n))) for leaf in leaves(item) for n in range(checksum(leaf) % 4)]


def fault_in(item, faults, attempt):
    marks = [checksum(leaf) for leaf in leaves(item)] if faults else []
    return next((each for each in faults if each.checksum in marks and attempt < each.times), None)


def strike(fault):
    FAULTS[fault.how][0](fault.checksum)


def perform(item, plan, salt, *, generator):
    assert os.environ.get(DEALT) == plan.dealt[current().index % len(plan.dealt)]
    salt += KINDS[plan.reads].read(plan.folder) if plan.reads else 0
    results = results_of(item, plan.values, salt, generator=generator)
    fault = fault_in(item, plan.faults, current().attempt)
    if plan.jitter and checksum(item) % 5 == 0:
        time.sleep(plan.jitter)  # so that calls overtake each other
    scribble(item)
    if fault is None:
        yield from results
    else:
        yield from results[: fault.after if generator else 0]
        strike(fault)


async def pause(item, plan, *, generator):
    import asyncio

    fault = fault_in(item, plan.faults, current().attempt)
    hangs = fault and fault.how == "hang awaiting" and not (generator and fault.after)
    await asyncio.sleep(3600 if hangs else 0)


def note(plan, event):
    with open(os.path.join(plan.folder, event), "a") as file:
        print(os.getpid(), file=file)
