"""Processes that live and die together. Every child is started here, and stopped from here."""

import asyncio
import hashlib
import logging
import os
import time
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol

from supervisor._core.failure.blame import Evidence
from supervisor._core.failure.hangs import Ages
from supervisor._core.lifecycle import State
from supervisor._core.report import Ended, ProcessRecord, Report
from supervisor._runtime.group.evidence import describe_exit, evidence_of, new_failure, signal_name
from supervisor._runtime.group.findings import Findings
from supervisor._runtime.group.guard_start import Guard, take_guard
from supervisor._runtime.group.keeper_line import KeeperLine
from supervisor._runtime.group.lifeline import Lifeline
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.loop import log
from supervisor._runtime.loop.machine import OomKills
from supervisor._runtime.loop.memory_watch import MemoryWatch
from supervisor._runtime.loop.reactor import Reactor, wait_through_cancellation
from supervisor._wire import protocol
from supervisor._wire.frames import Message
from supervisor._wire.wrapper import capture

# A short `grace` is meant for stops. It must not fail a run whose workers are only slow to exit.
_LEAST_CLOSING_SECONDS = 5.0


class Member(Protocol):
    """A child, as its group knows it. `ChildProcess` is the one kind, and explains each of these."""

    spec: Spec
    serial: int
    keeper: KeeperLine
    state: State
    record: ProcessRecord
    ready: asyncio.Event
    ended: asyncio.Event

    @property
    def memory(self) -> int: ...
    def status(self) -> tuple[str, int | None, int | None]: ...
    async def stacks(self) -> str: ...
    def stop_with_group(self, deadline: float) -> None: ...
    def kill(self) -> None: ...
    def end_for_memory(self, message: str) -> None: ...
    def hear_from_keeper(self, message: Message) -> None: ...
    def end_unseen(self, ended: Ended) -> None: ...


class Group:
    """Make one inside the event loop; that starts the keeper. End it with `close` or `stop`, then `wait_closed`.

    It runs on callbacks alone, so no cancellation can come between a failure and the end of the last process.
    `folder` is the children's working folder, and on their path.

    With `forks`, the keeper is a safe fork of the program, made now and by this thread. So every child has the program
    as it now is, and `inherited.reference` names an object in it. `guard` is such a fork that another thread has made.
    """

    def __init__(
        self,
        *,
        grace: float,
        name: str | None = None,
        seed: int | None = None,
        folder: Path | None = None,
        log_level: int | None = None,
        forks: bool = False,
        guard: Guard | None = None,
    ) -> None:
        self.set_grace(grace)
        self.folder = folder
        self.log_level = logging.root.level if log_level is None else log_level
        self.findings = Findings(name)
        self.oom_kills = OomKills()
        self.stop_is_expected = False  # from outside, so a child that gets SIGTERM as well has not failed
        self.peer_is_lost = False  # on another node, so a collective will never end
        self.is_stopping = False
        self.is_closing = False
        self._is_incomplete = False  # work was left undone, though no child had to be stopped
        self.on_stop: list[Callable[[], None]] = []
        self.share_ages: Callable[[str, Ages], None] | None = None  # of a job whose ranks are not all here
        self.closed = asyncio.Event()
        self.reactor = Reactor(self._on_crash)
        self._seed = int.from_bytes(os.urandom(8)) if seed is None else seed
        self._children: dict[int, Member] = {}
        self._holders: dict[object, Callable[[], None]] = {}
        self._last_serial = 0
        guard = guard or take_guard(forks=forks)
        self.forks = guard.is_fork
        self.lifeline = Lifeline(self.reactor, guard, self.hear_from_keeper, self._on_lost, self._on_gone)
        self._memory_watch = MemoryWatch(self.reactor, self._may_be_ended_for_memory)

    @property
    def report(self) -> Report:
        return self.findings.report

    @property
    def children(self) -> Iterable[Member]:
        """Those that have not ended."""
        return self._children.values()

    def set_grace(self, grace: float) -> None:
        self.grace, self.closing_seconds = grace, max(grace, _LEAST_CLOSING_SECONDS)

    def seed_for(self, *identity: object) -> int:
        return int.from_bytes(hashlib.blake2b(repr((self._seed, identity)).encode(), digest_size=4).digest())

    def add(self, child: Member) -> int:
        self._last_serial += 1
        self._children[self._last_serial] = child
        return self._last_serial

    def remove(self, child: Member) -> None:
        del self._children[child.serial]
        self._close_if_empty()

    def hold_open(self, holder: object, on_stop: Callable[[], None]) -> None:
        """For whoever may yet start a child. Only a stop closes the group before `let_close`."""
        self._holders[holder] = on_stop

    def let_close(self, holder: object) -> None:
        del self._holders[holder]
        self._close_if_empty()

    def fail(self, evidence: Evidence, patience: float = 0) -> None:
        """The stop waits for `patience` seconds, in which a better explanation may come."""
        self.findings.add(evidence)
        if patience and not self.is_stopping:
            self.reactor.call_later(patience, self.stop_all)
        elif not evidence.after_stop:
            self.stop_all()

    def fail_by_itself(self, error: Exception) -> None:
        """For a failure that is no child's, such as the want of something that the system would not give."""
        self.fail(evidence_of((type(error).__name__, str(error), "", None), "supervisor"))

    def expect_stop(self) -> None:
        self.stop_is_expected = True

    def leave_incomplete(self) -> None:
        self._is_incomplete = True

    def stop(self) -> None:
        """Stop on request."""
        self.expect_stop()
        self.stop_all()

    def stop_for_peer(self, *, lost: bool) -> None:
        self.peer_is_lost = lost
        self.stop_all()

    def stop_all(self) -> None:
        """Ask every child to stop, and kill those that are still there at one shared deadline."""
        if self.is_stopping or self.closed.is_set() or self.reactor.is_in_fork:
            return
        self.is_stopping = self.is_closing = True
        self.lifeline.wake()
        deadline = time.monotonic() + self.grace
        with self.lifeline.keeper.batched():
            for child in list(self._children.values()):
                child.stop_with_group(deadline)
            if not any(child.state is State.GONE for child in self.children):  # whose exit is yet to be judged
                self.lifeline.keeper.last_call()
        for callback in (*self.on_stop, *self._holders.values()):
            self.reactor.call(callback)
        self._close_if_empty()

    def kill(self) -> None:
        self.stop()
        for child in list(self._children.values()):
            child.kill()

    def close(self) -> None:
        """End the run once the last child has ended."""
        self.is_closing = True
        self._close_if_empty()

    async def wait_closed(self) -> None:
        """Returns, or passes on a cancellation, only when no process is left."""
        if not self.reactor.is_in_fork:
            await wait_through_cancellation(self.closed)
            await log.stderr.flush()

    def _may_be_ended_for_memory(self) -> list[Member]:
        """None while one is being killed, whose memory is about to be free. A record has a host if it is elsewhere."""
        if any(child.state in (State.DUMPING, State.KILLED) for child in self.children):
            return []
        return [child for child in self.children if child.record.pid and not child.record.host]

    def _close_if_empty(self) -> None:
        if self.is_closing and not self._children and (self.is_stopping or not self._holders):
            self.lifeline.close()

    def hear_from_keeper(self, message: Message) -> None:
        if message[0] == protocol.SURVIVORS:
            log.log("error", f"SIGKILL did not end these processes: {', '.join(map(str, message[1]))}")
        elif child := self._children.get(message[1]):
            child.hear_from_keeper(message)

    def _on_lost(self, process: str, status: int) -> None:
        failure = new_failure(process, *describe_exit(status), log_tail=list(self.lifeline.output.tail))
        failure.exit_code, failure.signal = status if status >= 0 else None, signal_name(status)
        # As of the start: all that its children went on to report follows from this.
        self.fail(Evidence(failure, at=0.0))

    def _on_gone(self) -> None:
        for child in list(self._children.values()):
            if not child.ended.is_set():
                child.end_unseen("killed")
        self.findings.conclude(stopped=self.is_stopping or self._is_incomplete)
        self.on_stop.clear()
        self._memory_watch.close()
        self.closed.set()

    def _on_crash(self, error: Exception) -> None:
        name, message, _, pickled = capture(error)
        self.fail(evidence_of((name, message, "".join(traceback.format_exception(error)), pickled), "supervisor"))
