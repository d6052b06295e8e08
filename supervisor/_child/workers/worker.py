"""The role of a child that works for a stage: the dispatching process, a worker or the sink."""

import copyreg
import pickle

from supervisor._child import awaiting, forks
from supervisor._child.awaiting import is_pending
from supervisor._child.context import Process, this_lane
from supervisor._child.program.snapshot import follower
from supervisor._child.stopping import Shutdown, stopper
from supervisor._child.workers.lane import Lane, Mailbox
from supervisor._child.workers.link import Link
from supervisor._child.workers.mailboxes import OnlyMailbox, serve_as_tasks, serve_in_threads
from supervisor._child.workers.source_lane import SourceLane
from supervisor._child.workers.work import Work
from supervisor._core.callables import run_blocking
from supervisor._core.dataflow.policy import Role
from supervisor._core.drop import Drop, without_reason
from supervisor._wire import definitions, protocol
from supervisor._wire.protocol import Assignment, Fused


def run(process: Process, settings: tuple[int, bytes]) -> None:
    region_base, pickled = settings
    work_through(link := Link(process.fds["data"], process.fds.get("arena"), region_base), process, pickled)
    link.socket.detach()  # it closes with the process, of which the program's filters would have Python warn


def work_through(link: Link, process: Process, pickled: bytes) -> None:
    awaiting.around_a_task = follower.catching_up_afterwards
    work, assignment = _take_on(pickle.loads(pickled), process)
    process.memory_folder, process.handles_only_files = assignment.memory_folder, work.role is Role.FILE_SINK
    if work.role is Role.REQUESTS:
        process.outlives_errors, definitions.answers_the_sender = True, assignment.answers_the_sender
        copyreg.pickle(Drop, without_reason)  # the router knows one by its bytes
        stopper.on_request = lambda *_: None  # an exception that a call is handling at a stop explains nothing
    if work.role is Role.SOURCE:
        lane = SourceLane(process, link, work, assignment)
        process.control.say_ready(is_generator=True)
        run_blocking(lane.serve())
    else:
        (stopper.run_async if work.is_async else run_blocking)(_work(process, link, work, assignment))


def _take_on(assignment: Assignment | Fused, process: Process) -> tuple[Work, Assignment]:
    if isinstance(assignment, Assignment):
        return Work(assignment.stage, assignment.role, keeps_state=assignment.keeps_state), assignment
    from supervisor._child.workers.fused.fused_work import FusedWork

    work = FusedWork(*assignment, process.fds["steps"])
    each = work.assignments
    calls, copies = tuple(one.stage.call for one in each), any(one.copies_items for one in each)
    return work, each[0]._replace(load_encoder=each[-1].load_encoder, inner_calls=calls, copies_items=copies)


async def _work(process: Process, link: Link, work: Work, assignment: Assignment) -> None:
    work.build()
    link.on_update = work.update
    try:
        _tell_code(process, assignment)
        await _serve(process, link, work, assignment)
        _tell_code(process, assignment)  # its calls may have imported more
    except Shutdown as request:
        if process.outlives_errors:
            request.__context__ = None  # or it would be reported as the cause
        raise
    finally:
        stopper.disarm()
        this_lane.set(None)
        if not forks.is_fork:
            await _close(process, work)


def _tell_code(process: Process, assignment: Assignment) -> None:
    if assignment.tells_code and not forks.is_fork:
        from supervisor._child.own_code import checksums_of_own_code

        process.control.send(protocol.CODE, checksums_of_own_code(assignment.inner_calls or [assignment.stage.call]))


async def _serve(process: Process, link: Link, work: Work, assignment: Assignment) -> None:
    def make_lane(index: int, mailbox: Mailbox) -> Lane:
        return Lane(index, process, link, work, mailbox, encoder, copies_items=assignment.copies_items)

    encoder = _discard if work.role is Role.CALL_SINK else assignment.load_encoder()
    if any(traits := work.traits):
        process.control.send(protocol.TRAITS, *traits)
    process.control.say_ready(is_generator=work.is_generator)
    if work.stage.concurrency == 1:
        mailbox = OnlyMailbox(link, in_event_loop=work.is_async).next_message
        lane = process.only_lane = make_lane(0, mailbox)
        await lane.serve()
    elif work.is_async:
        await serve_as_tasks(process, link, make_lane, work.stage.concurrency)
    else:
        serve_in_threads(process, link, make_lane, work.stage.concurrency)


async def _close(process: Process, work: Work) -> None:
    """An error here counts even during a stop: it may mean that results were not saved."""
    try:
        await work.close()
    except BaseException as error:
        forks.end_if_fork(error)
        if error.__context__ is not None and not isinstance(error.__context__, Exception):
            BaseException.__setattr__(error, "__context__", None)  # only the stop that led here
        process.control.report(error)


def _discard(result: object) -> bytes:
    if is_pending(result):
        raise TypeError(f"the sink has yielded {result!r}, which nothing would await")
    return b""
