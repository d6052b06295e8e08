"""What users' code can call inside a child."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple, Protocol, TypeVar

from supervisor._child.control import Control
from supervisor._child.stopping import stopper
from supervisor._core.callables import is_async, is_generator
from supervisor._wire import page, protocol
from supervisor._wire.page import Page

F = TypeVar("F", bound=Callable[..., Any])


class Current(NamedTuple):
    """Who this process is, and what it is working on.

    Attributes:
        name: The process's name in logs and reports.
        stage: The name of its stage, if it is a pipeline's worker.
        index: Its number within the stage, or its rank, from 0.
        count: How many workers the stage may have, or how many ranks the job has.
        seed: A seed of its own, derived from the run's.
        item_index: The index in the source of the item that it is working on.
        attempt: How often that item has been tried before.
        place: Its file and its line or row, such as `a.csv, row 7`, if the source is one of the formats.
    """

    name: str
    stage: str | None
    index: int  # type: ignore[assignment]
    count: int  # type: ignore[assignment]
    seed: int
    item_index: int | None = None
    attempt: int = 0
    place: str | None = None


class CallInProgress(Protocol):
    @property
    def item_index(self) -> int | None: ...

    @property
    def attempt(self) -> int: ...

    @property
    def place(self) -> str | None: ...

    def beat(self) -> None: ...

    def count(self, name: str, amount: int) -> None: ...


class Process:
    """This child."""

    def __init__(
        self, identity: Current, control: Control, status: Page, fds: dict[str, int], generation: int = 0
    ) -> None:
        self.identity = identity
        self.generation = generation
        self.control = control
        self.page = status
        self.fds = fds
        self.only_lane: CallInProgress | None = None  # so that users' own threads find it too
        self.outlives_errors = False  # in a pool, where an error is its own call's affair
        self.handles_only_files = False  # so nothing of the user's waits for the interpreter's slow teardown
        self.memory_folder: str | None = None  # for state that does not fit in memory. It may not exist yet


this_process: Process | None = None
this_lane: ContextVar[CallInProgress | None] = ContextVar("lane", default=None)


def current() -> Current:
    """Describe the child process that calls this, and the item that it is working on."""
    if this_process is None:
        raise RuntimeError("current() works only inside a process that supervisor has started")
    lane = this_lane.get() or this_process.only_lane
    if lane is None:
        return this_process.identity
    stage = getattr(lane, "stage", this_process.identity.stage)  # a worker may run several
    return this_process.identity._replace(
        stage=stage, item_index=lane.item_index, attempt=lane.attempt, place=lane.place
    )


def count(name: str, n: int = 1) -> None:
    """Add `n` to the stage's total of that name, once the call in progress has succeeded.

    Outside a call of a pipeline's stage or sink it does nothing.
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"what is counted needs a name, such as count('tokens', 12), not {name!r}")
    if not hasattr(n, "__index__"):
        raise TypeError(f"n must be a whole number, not {n!r}")
    if this_process is not None and (lane := this_lane.get() or this_process.only_lane):
        lane.count(name, n.__index__())


class Retry(Exception):
    """Raise it to hold the whole stage back, and then have the call made again, at no charge to its item.

    Args:
        after: The seconds to wait.
    """

    def __init__(self, after: float) -> None:
        try:
            self.after = float(after)  # which may be the text of a header
        except (TypeError, ValueError):
            self.after = -1
        if not self.after >= 0:
            raise ValueError(f"after must be a number of seconds, not {after!r}")
        super().__init__(self.after)

    def __str__(self) -> str:
        return f"after {self.after:g} s"


def heartbeat() -> None:
    """Start the timeout afresh. Outside a child it does nothing."""
    if this_process is None:
        return
    if not this_process.page.shared:
        this_process.control.send(protocol.BEAT)
    elif lane := this_lane.get():
        lane.beat()
    else:
        this_process.page.words[page.BEATS] += 1


class announce_errors:
    """Report an exception as a failure at once, then let it go on its way. A context manager and a decorator.

    It is for code whose caller would hold the exception back. Outside a child, and in a pool, it only logs.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Exception):
            return
        if this_process is None or this_process.outlives_errors:
            logging.getLogger("supervisor").error("Caught %s", type(error).__name__, exc_info=error)
        else:
            index = current().item_index
            this_process.control.report(error, after_stop=stopper.delivered, in_flight=True, item_index=index)

    def __call__(self, function: F) -> F:
        if is_generator(function):
            raise TypeError("announce_errors() cannot decorate a generator: use `with` inside it")

        @wraps(function)
        def announcing(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        @wraps(function)
        async def announcing_async(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        return announcing_async if is_async(function) else announcing  # type: ignore[return-value]
