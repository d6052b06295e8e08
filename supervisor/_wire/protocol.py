"""Every message, with the fields that follow its tag. Both ends always run the same version.

Tags from 30 to 49 are for backends to define.
"""

import signal
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from supervisor._core.dataflow.policy import Role

if TYPE_CHECKING:
    from supervisor._core.options import Stage

# Lifeline, to the keeper.
SPAWN = 1  # child id, request, names of the descriptors that come with it
SIGNAL = 2  # child id, signal, whether to its whole process group
LAST_CALL = 8  # exit once no child is left

# Lifeline, from the keeper.
STARTED = 3  # child id, pid
NOT_STARTED = 4  # child id, reason
EXITED = 5  # child id, status (negative: a signal), peak memory, when
SUSPENDED = 6  # child id, signal (0: it runs again)
SURVIVORS = 7  # the pids that SIGKILL did not end

# Control socket, to a child. Its end is a request to stop.
BEGIN = 10  # the role's settings, pickled
SETTLED = 50  # to a source: how many more items are through, pickled failures by place, whether no more will be
SAMPLE = 90  # to a rank: whether with the stacks of all its threads

# Control socket, from a child.
READY = 11  # whether its callable is a generator
RETURNED = 12  # the pickled result
FAILED = 13  # whether it is still being handled, caught exception, when, whether after a stop request, item index, item
CALL_FAILED = 14  # lane, one of the sorts below, the place of a file sink's misfit or the seconds, then as FAILED
STOPPING = 15  # the main thread's stack
TOTAL = 16  # how many items the source has
BEAT = 17  # a heartbeat, where there is no shared memory to note it in
BLOCKED = 18  # the main thread is in C, and the stop has not reached it
CODE = 53  # the checksums of the user's modules that it has imported, by path
TRAITS = 60  # before READY, if it has any: the fields of `Traits`
LEAVING = 19  # its code is ending of its own accord
SAMPLED = 91  # the fields of `Sample`

# Data socket, to a worker. Its end is a request to stop.
BUNDLE = 20  # lane, bundle id, chunks, calls, origins, attempt, allowance, whether it follows a failure, steps
RESUME = 21  # lane, allowance
FREE = 22  # offsets of its own slots that nobody uses any more
DISMISS = 23
PASS = 28  # a new one begins: the stage's callable and kwargs again, if they or their globals have changed
CALL = 26  # for one request, in place of BUNDLE: lane, bundle id, its number, the packed call or item
PLACES = 61  # lane, the source's notes on the places of the items that follow
CONTEXT = 74  # lane, a pickle of the context variables and the local settings of the request or the batch that follows
SAVE = 62  # lane. Like the next three it is a chore, whose items are copies
LOAD = 63  # lane, the state, and the items and origins of the calls since it was saved
CLOSE = 64  # lane, whether to save too
ROUTE = 65  # lane, items, the number of workers

# Data socket, from a worker.
RESULTS = 24  # lane, bundle id, first, chunk, calls done, ends, seconds, one of the states below
RELEASE = 25  # offsets of others' slots that it no longer uses
ANSWER = 27  # to a CALL, in place of RESULTS: the packed result
ACKNOWLEDGES = 51  # from a source with `ack`, before its items: bundle id, `max_pending`, whether it has `reject`
EXHAUSTED = 52  # from that source: bundle id. It only waits for SETTLED now
MARK_NAME = 66  # lane, the kind, the name and the step that get the next number
MARKS = 67  # lane, bundle id, words before these, the words
REMEMBERS = 68  # its calls have changed its object
SAVED = 69  # to SAVE or CLOSE: the state, or why it cannot be saved
LOADED = 70
LAST_RESULT = 71  # of `close()`: a chunk
ROUTES = 72  # the worker for each item
PART_CALL = 73  # one within a part has failed: verdict, part, call id, caught exception, item index, place, item, items

GOING_ON, WAITING, ENDED = range(3)
RETRIED, NOT_RETRIED, OF_THE_WHOLE_LIST, ASKED_TO_WAIT = range(4)

# `faulthandler` answers this without the GIL: it writes every thread's stack, then lets the process die.
DUMP_AND_DIE = signal.SIGRTMAX - 3
# Harmless twins, for `supervisor stacks`: a process with no handler ignores both. Python answers the first.
# `faulthandler` answers the second, which is the last resort, as it reads the frames of threads that are running.
TELL_STACKS, DUMP_STACKS = signal.SIGURG, signal.SIGWINCH
STACKS_FILE = "supervisor stacks"

# These variables are meant for the supervisor alone.
NOT_INHERITED = frozenset({"NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"})

# A `logging` record is one line of standard error, however many lines its message has.
NEWLINE_IN_RECORD = "\x1f"


class Assignment(NamedTuple):
    """What all the workers of one stage are told, with BEGIN."""

    stage: "Stage"  # from `options_of`. The dispatching process's `call` is something to import as a check, or None
    role: Role
    copies_items: bool = False  # a call may change its argument in place, and the item may be needed again
    load_encoder: Callable[[], Callable[[Any], bytes] | None] = type(None)  # gives what to use in place of pickle
    tells_code: bool = False
    keeps_state: bool = False  # a worker may be replaced, or the run resumed
    memory_folder: str | None = None
    answers_the_sender: bool = False  # its results go to no other child
    max_pending: int | None = None  # for a source, in place of its own
    most_items: int | None = None  # for a source that is only tried
    inner_calls: tuple[Callable[..., Any], ...] = ()  # the user's, if the stage's own runs those
    preloaded: bytes | None = None  # a pickle whose imports are worth making before the workers are forked


class Fused(NamedTuple):
    """In place of an assignment, for the workers of several stages."""

    names: list[str]
    assignments: list[bytes]  # pickled


class Traits(NamedTuple):
    """Of a stage's object."""

    is_watched: bool = False  # its state is kept, should it have any
    saves_state: bool = False
    may_remember: bool = False  # it has state, or too much data to compare after every bundle
    closes_with_results: bool = False
    flushes: bool = False
    may_hold_rows: bool = False  # a sink with `close` and no `flush`


class Sample(NamedTuple):
    """What a rank says of its own progress."""

    stack: str = ""  # of the main thread
    threads: str = ""
    calls: int = 0  # changes with each collective that it begins
    groups: tuple[str, ...] = ()  # the names of its process groups
    timeout: float | None = None  # the shortest of theirs
    pending: tuple[str, str] | None = None  # a collective that it waits for, and its group, as far as those are known
    has_record: bool = False  # of torch's, without which nothing is ever `pending`


class _Options(SimpleNamespace):
    """A plain one would take cloudpickle to unpickle."""


def options_of(stage: "Stage", **changes: object) -> "Stage":
    """As a child reads them, without the cost of importing their class."""
    return cast("Stage", _Options(**vars(stage) | {"kwargs": dict(stage.kwargs)} | changes))
