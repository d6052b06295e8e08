"""A pool's worker. It has one call at a time, so it needs no journal, and no leave to send."""

import pickle
import time
from collections.abc import Callable
from select import POLLIN, poll
from typing import Any

from supervisor._child import forks
from supervisor._child.awaiting import explain_missing_loop, outcome_of
from supervisor._child.context import Process, this_lane
from supervisor._child.stopping import Shutdown, stopper
from supervisor._child.workers.link import Link
from supervisor._child.workers.pool_definitions import read_shared
from supervisor._wire import definitions, items, protocol
from supervisor._wire.frames import Message
from supervisor._wire.items import PackedChunk, PackedItem
from supervisor._wire.page import BUNDLE, LANE_BEATS, RECALLED
from supervisor._wire.wrapper import capture, undisguised

Invocation = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]


def serve(process: Process, link: Link, setup: PackedChunk | None) -> None:
    process.outlives_errors = definitions.answers_the_sender = True
    # An exception that a call is handling when a stop comes explains nothing, and must not fail the pool.
    stopper.on_request = lambda *_: None
    try:
        if setup is not None:
            _invoke(read_shared(setup))
        lane = process.only_lane = _PoolLane(process, link)
        this_lane.set(lane)
        link.mailboxes.append(lane.hear)
        process.control.say_ready()
        # Not a blocking read, which the kernel would wake in vain each time that the supervisor takes an answer.
        poller = poll()
        poller.register(link.socket, POLLIN)
        while not link.dismissed:
            poller.poll()
            link.receive()
    except Shutdown as request:
        request.__context__ = None  # or it would be reported from here
        raise


class _PoolLane:
    attempt = 0

    def __init__(self, process: Process, link: Link) -> None:
        self.item_index: int | None = None
        self._control = process.control
        self._words = process.page.lanes[0].words
        self._link = link
        self._dumps = items.small_pickler()

    def beat(self) -> None:
        self._words[LANE_BEATS] += 1

    def hear(self, message: Message | None) -> None:
        if message is None:
            return
        _, _, bundle_id, number, call = message
        self._words[BUNDLE] = bundle_id
        if self._words[RECALLED] >= bundle_id:
            stopper.stop_here()
        self.item_index = number
        try:
            result = self._answer(call)
        except BaseException as error:
            forks.end_if_fork(error)
            if stopper.is_stop(error):
                raise
            self._report(undisguised(error))
        else:
            self._link.send((protocol.ANSWER, result))
        self._link.send_releases()  # a failed call's, now that its traceback is gone
        self.item_index = None
        if stopper.delivered:
            raise Shutdown

    def _answer(self, call: PackedItem) -> PackedItem:
        """Arguments and result go when this returns, so that the answer can release their slots."""
        link = self._link
        if isinstance(call, bytes):
            result = _invoke(pickle.loads(call))
        else:
            result = _invoke(*items.decode(items.unpack(call, link.claim), link.arena))
        forks.end_if_fork()
        if stopper.delivered:  # a call that swallows its Shutdown may return anything
            raise Shutdown
        try:
            return items.pack_item(result, link.region, self._dumps)
        except BaseException as error:
            error.add_note(f"while pickling a result of type {type(result).__name__}")
            raise

    def _report(self, error: BaseException) -> None:
        at, after_stop = time.monotonic(), stopper.delivered
        with stopper:
            explain_missing_loop(error)
            self._control.send(
                protocol.CALL_FAILED,
                0,
                protocol.NOT_RETRIED,
                None,
                capture(error),
                at,
                after_stop,
                self.item_index,
                None,
            )


def _invoke(invocation: Invocation) -> Any:
    function, args, kwargs = invocation
    return outcome_of(function(*args, **kwargs))
