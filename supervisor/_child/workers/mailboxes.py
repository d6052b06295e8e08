"""The three ways in which a worker runs its lanes: alone, in threads, or as tasks."""

import socket
import sys
import threading
import types
from _queue import SimpleQueue
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from functools import partial
from select import POLLIN, poll
from typing import Any

from supervisor._child import awaiting
from supervisor._child.context import Process, this_lane
from supervisor._child.imports import import_own
from supervisor._child.program.lane_state import LaneState
from supervisor._child.stopping import Shutdown, stopper
from supervisor._child.workers.lane import Lane, Mailbox
from supervisor._child.workers.link import Link
from supervisor._core.callables import run_blocking
from supervisor._wire.frames import Message
from supervisor._wire.page import RUNNING_LANE, STEPS

MakeLane = Callable[[int, Mailbox], Lane]


class OnlyMailbox:
    """A lane that has the socket to itself reads it when it needs a message."""

    def __init__(self, link: Link, *, in_event_loop: bool = False) -> None:
        self._link = link
        self._messages: deque[Message | None] = deque()
        self.in_event_loop = in_event_loop
        self._poller = poll()
        self._poller.register(link.socket, POLLIN)
        link.mailboxes.append(self._messages.append)

    async def next_message(self) -> Message | None:
        while not self._messages:
            if self.in_event_loop:
                await readable(self._link.socket)
            else:  # the kernel would wake a blocking read in vain each time that the supervisor takes a result
                self._poller.poll()
            self._link.receive()
        return self._messages.popleft()


def serve_in_threads(process: Process, link: Link, make_lane: MakeLane, count: int) -> None:
    def serve(lane: Lane) -> None:
        try:
            with as_the_constructor_left_torch():
                run_blocking(lane.serve())
        except Shutdown:
            pass
        except BaseException as error:
            process.control.report(error, after_stop=stopper.requested)

    def watched(coroutine: Coroutine[Any, Any, Any]) -> Any:
        lane = this_lane.get()  # none in `close`
        return _noting_steps(coroutine, process.page.words, lane.index) if isinstance(lane, Lane) else coroutine

    threads, awaiting.calls_are_in_threads, awaiting.watched = [], True, watched
    try:
        lanes = [make_lane(index, _following_the_program(_blocking_mailbox(link))) for index in range(count)]
        as_the_constructor_left_torch = _torch_modes()
        for lane in lanes:
            thread = threading.Thread(target=copy_context().run, args=(serve, lane), daemon=True)
            with stopper:
                thread.start()
                threads.append(thread)
        while not link.dismissed:
            link.receive()
    finally:
        stopper.disarm()
        link.end_lanes()
        for thread in threads:
            thread.join()


async def serve_as_tasks(process: Process, link: Link, make_lane: MakeLane, count: int) -> None:
    asyncio = import_own("asyncio")

    async def serve(index: int, lane: Lane) -> None:
        try:
            await _noting_steps(lane.serve(), process.page.words, index)
        except Shutdown:
            pass
        except asyncio.CancelledError as cancelled:
            process.control.report_in_flight(cancelled.__context__)
            raise

    queues = [asyncio.Queue() for _ in range(count)]
    link.mailboxes.extend(queue.put_nowait for queue in queues)
    lanes = [make_lane(index, _following_the_program(queues[index].get)) for index in range(count)]
    tasks = [asyncio.create_task(serve(index, lane)) for index, lane in enumerate(lanes)]
    for task in tasks:
        task.add_done_callback(partial(_report_crash, process))
    try:
        while not link.dismissed:
            await readable(link.socket)
            link.receive()
    finally:
        stopper.disarm()
        if not link.dismissed:
            for task in tasks:
                task.cancel()
        link.end_lanes()
        await asyncio.wait(tasks)


def _following_the_program(mailbox: Mailbox) -> Mailbox:
    state = LaneState()

    async def receive() -> Message | None:
        message = await mailbox()
        state.catch_up()
        return message

    return receive


def _torch_modes() -> Callable[[], AbstractContextManager[object]]:
    """torch keeps for each thread what others keep in context variables."""
    torch = sys.modules.get("torch")
    if torch is None or torch.is_grad_enabled():
        return nullcontext
    return torch.inference_mode if torch.is_inference_mode_enabled() else torch.no_grad  # type: ignore[no-any-return]


def _report_crash(process: Process, task: Any) -> None:
    if not task.cancelled() and (error := task.exception()) is not None:
        process.control.report(error, after_stop=stopper.requested)


def _blocking_mailbox(link: Link) -> Mailbox:
    queue: SimpleQueue[Message | None] = SimpleQueue()
    link.mailboxes.append(queue.put)

    async def receive() -> Message | None:
        return queue.get()

    return receive


async def readable(sock: socket.socket) -> None:
    loop = import_own("asyncio").get_running_loop()
    ready = loop.create_future()
    loop.add_reader(sock, lambda: ready.done() or ready.set_result(None))
    try:
        await ready
    finally:
        loop.remove_reader(sock)


@types.coroutine
def _noting_steps(coroutine: Coroutine[Any, Any, Any], words: memoryview, lane: int) -> Generator[Any, Any, Any]:
    """Await a lane's coroutine, noting in the page while it runs: a crash or a blocked loop is its doing."""
    resume: Callable[[Any], Any] = coroutine.send
    value = None
    while True:
        words[RUNNING_LANE] = lane + 1
        words[STEPS] += 1
        try:
            awaited = resume(value)
        except StopIteration as end:
            return end.value
        finally:
            words[RUNNING_LANE] = 0
        try:
            resume, value = coroutine.send, (yield awaited)
        except BaseException as error:
            resume, value = coroutine.throw, error
