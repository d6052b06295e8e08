"""The role of a child that works for a pipeline: the dispatching process, a stage's worker or the sink."""

import pickle
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from supervisor._child import forks
from supervisor._child.awaiting import awaited, is_pending, outcome_of
from supervisor._child.context import Process, this_lane
from supervisor._child.stopping import stopper
from supervisor._child.workers.lane import Lane, Mailbox, Work
from supervisor._child.workers.link import Link
from supervisor._child.workers.mailboxes import OnlyMailbox, serve_as_tasks, serve_in_threads
from supervisor._child.workers.source_lane import SourceLane
from supervisor._child.workers.stepping import one_step_at_a_time
from supervisor._core import callables
from supervisor._core.callables import run_blocking
from supervisor._wire import protocol
from supervisor._wire.named import resolve
from supervisor._wire.protocol import Assignment


def run(process: Process, settings: tuple[int, bytes]) -> None:
    region_base, pickled = settings
    work_through(Link(process.fds["data"], process.fds.get("arena"), region_base), process, pickled)


def work_through(link: Link, process: Process, pickled: bytes) -> None:
    assignment: Assignment = pickle.loads(pickled)
    call = resolve(assignment.call)
    if assignment.is_source:
        lane = SourceLane(process, link, assignment.encoder() if assignment.encoder else None, assignment)
        process.control.say_ready(is_generator=True)
        run_blocking(lane.serve())
    elif assignment.is_pool:
        call(process, link, **assignment.kwargs)
    elif callables.is_async(call):
        stopper.run_async(_work(process, link, assignment, call, is_async=True))
    else:
        run_blocking(_work(process, link, assignment, call, is_async=False))


async def _work(process: Process, link: Link, assignment: Assignment, call: Any, *, is_async: bool) -> None:
    is_generator = callables.is_generator(call)
    is_class, lazy_sink = callables.is_class(call), assignment.discards_results and callables.wraps_generator(call)
    call, close = callables.build(call, assignment.kwargs)

    if is_generator and assignment.serves_requests:
        (call, close), is_generator = one_step_at_a_time(call, close, is_async=is_async), False

    def on_update(parcel: bytes) -> None:
        nonlocal call
        new, kwargs = pickle.loads(parcel)  # for a class, all that counts is what this does to it and to `__main__`
        call = call if is_class else callables.build(new, kwargs)[0]

    def find_call() -> Callable[[Any], Any]:
        return (lambda item: _exhaust(call(item))) if lazy_sink else call

    link.on_update = on_update
    try:
        encoder = _discard if assignment.discards_results else assignment.encoder() if assignment.encoder else None
        work = Work(find_call, is_async, is_generator, assignment.batch, assignment.copies_items, encoder)
        work = work._replace(unbatch=assignment.unbatch, describes_items=not assignment.serves_requests)
        if assignment.retry_on is not None:
            work = work._replace(retry_on=tuple(map(resolve, assignment.retry_on)))
        _tell_code(process, assignment)
        process.control.say_ready(is_generator=is_generator)
        await _serve(process, link, work, assignment.concurrency)
        _tell_code(process, assignment)  # its calls may have imported more
    finally:
        stopper.disarm()
        this_lane.set(None)
        if not forks.is_fork:
            await _close(process, close, in_event_loop=is_async)


def _tell_code(process: Process, assignment: Assignment) -> None:
    if assignment.tells_code and not forks.is_fork:
        from supervisor._child.own_code import checksums_of_own_code

        process.control.send(protocol.CODE, checksums_of_own_code(assignment.call))


async def _serve(process: Process, link: Link, work: Work, concurrency: int) -> None:
    def make_lane(index: int, mailbox: Mailbox) -> Lane:
        return Lane(index, process, link, work, mailbox)

    if concurrency == 1:
        mailbox = OnlyMailbox(link)
        mailbox.in_event_loop = work.is_async
        lane = process.only_lane = make_lane(0, mailbox)
        await lane.serve()
    elif work.is_async:
        await serve_as_tasks(process, link, make_lane, concurrency)
    else:
        serve_in_threads(process, link, make_lane, concurrency)


async def _close(process: Process, close: Callable[[], object], *, in_event_loop: bool) -> None:
    """An error here counts even during a stop: it may mean that results were not saved."""
    try:
        await awaited(close()) if in_event_loop else outcome_of(close())
    except BaseException as error:
        forks.end_if_fork(error)
        if error.__context__ is not None and not isinstance(error.__context__, Exception):
            BaseException.__setattr__(error, "__context__", None)  # only the stop that led here
        process.control.report(error)


def _exhaust(results: object) -> object:
    """Nobody else would run a sink's generator that a decorator has hidden."""

    async def exhaust(results: AsyncGenerator[object, None]) -> None:
        async for _ in results:
            pass

    if isinstance(results, Generator):
        return deque(results, maxlen=0)
    return exhaust(results) if isinstance(results, AsyncGenerator) else results


def _discard(result: object) -> bytes:
    if is_pending(result):
        raise TypeError(f"the sink has yielded {result!r}, which nothing would await")
    return b""
