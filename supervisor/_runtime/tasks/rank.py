"""A task that is one of a job's ranks. They talk to each other, so one's end makes the others fail."""

import asyncio
import os
import signal
import tempfile
import time
from contextlib import suppress
from dataclasses import replace

from supervisor._core.failure import logscan
from supervisor._core.failure.blame import Evidence, Sighting, error_behind, says_peer_is_gone, stands_in_a_collective
from supervisor._core.failure.peer_errors import is_timeout
from supervisor._core.failure.whereabouts import Whereabouts, spot_of
from supervisor._core.lifecycle import State
from supervisor._core.limits import TAIL_LINES
from supervisor._core.placement import Placement
from supervisor._core.report import Ended, Failure
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.loop.machine import free_ports
from supervisor._runtime.tasks import descendants, py_spy
from supervisor._runtime.tasks.rank_progress import RankProgress
from supervisor._runtime.tasks.task import Fail, Task
from supervisor._wire import page, protocol
from supervisor._wire.frames import Message

ERROR_FILE = "TORCHELASTIC_ERROR_FILE"  # which torch's `@record` writes

# A command cannot be asked what it is handling. One that is cleaning up gets this long to print it.
_LAST_OUTPUT_SECONDS = 3.0
_ANSWER_SECONDS = 1.0


class Rank(Task):
    def __init__(self, group: Group, spec: Spec, fail: Fail) -> None:
        super().__init__(group, spec, fail)
        self._asked_at: float | None = None
        self._has_left = False
        self.progress = RankProgress(spec)
        self._answered = asyncio.Event()
        self._last_seen: Whereabouts | None = None  # before a stop or a failure moved it

    # Its progress

    @property
    def has_been_interrupted(self) -> bool:
        return self._last_seen is not None

    def whereabouts(self) -> Whereabouts:
        return self.progress.whereabouts("ended" if self.ended.is_set() else "suspended" if self.is_suspended else None)

    def ask_for_sample(self, *, in_full: bool = False) -> None:
        may_ask = self.spec.role != "command" and self.ready.is_set() and self.state is State.RUNNING
        if may_ask and (in_full or not self.progress.is_asked):
            self.progress.is_asked = True
            self._control.send((protocol.SAMPLE, in_full))

    def note_progress(self, elapsed: float) -> object:
        """Returns what changes with each collective and each heartbeat."""
        if not self.ended.is_set():
            activity = self.output.bytes_read, descendants.main_threads_time(self.record.pid or 0)
            self.progress.note(elapsed, activity)
        return (self.progress.sample.calls, self.page.words[page.BEATS]) if self.ready.is_set() else object()

    async def inspect(self) -> None:
        """Finds out where its other threads and its workers stand. That may take signals, so it is done seldom."""
        if self.state is not State.RUNNING or (pid := self.record.pid) is None or self.spec.role == "command":
            return
        threads = await self._threads_from_outside(pid) if self.is_suspended or not await self._answers() else ""
        self.progress.add_details(threads, await descendants.busy_workers(self.group, pid))

    async def _answers(self) -> bool:
        self._answered.clear()
        self.ask_for_sample(in_full=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(0 if self.progress.holds_gil else _ANSWER_SECONDS):
                await self._answered.wait()
        return self._answered.is_set()

    async def _threads_from_outside(self, pid: int) -> str:
        if not self.is_suspended:
            return await self.stacks()
        with suppress(py_spy.CannotSpy):
            return await py_spy.read_stacks(self.group, pid, native=False)
        return ""

    async def with_native_frames(self, found: Whereabouts) -> Whereabouts:
        if self.state is not State.RUNNING or self.is_suspended or self.record.pid is None or py_spy.find() is None:
            return found
        try:
            threads = await py_spy.read_stacks(self.group, self.record.pid, native=True)
        except py_spy.CannotSpy as error:
            return replace(
                found, threads=f"{found.threads or found.spot.stack}\n  (no native frames: {error})".lstrip("\n")
            )
        return replace(found, threads=threads, spot=found.spot if found.spot.stack else spot_of(threads))

    def declare_hung(self, message: str) -> None:
        self._note_last_seen()
        super().declare_hung(message)

    def _note_last_seen(self) -> None:
        self._last_seen = self._last_seen or self.whereabouts()

    def _final_whereabouts(self, by_its_output: bool) -> Whereabouts:
        """A sample may be a second old, so what it has said since counts too, such as that it was waiting."""
        seen, last_wait = self._last_seen or self.progress.whereabouts("ended"), self.progress.last_wait
        if seen.state in ("holds_gil", "suspended") and not seen.threads and self.record.stack:
            return replace(seen, spot=spot_of(self.record.stack))
        if seen.state not in ("running", "waiting") or seen.has_waited:
            return seen
        for evidence in (each for each in self.failures if says_peer_is_gone(each.failure)):
            spot = spot_of(evidence.failure.traceback or "")
            if last_wait is not None and last_wait.spot.line == spot.line:
                return last_wait
            if not evidence.after_stop:
                return replace(seen, state="waiting", has_waited=is_timeout(evidence.failure.message), spot=spot)
        if by_its_output:
            return replace(seen, state="waiting")
        if self.progress.has_stood or not (stack := self.record.stack):
            return seen
        return replace(seen, state="waiting" if stands_in_a_collective(stack) else "running", spot=spot_of(stack))

    # What it says, and its end

    def _hear(self, message: Message) -> None:
        if message[0] == protocol.SAMPLED and not self.has_been_interrupted:
            self.progress.hear(sample := protocol.Sample(*message[1:]))
            if sample.threads:
                self._answered.set()
        self._has_left |= message[0] == protocol.LEAVING
        if message[0] == protocol.BLOCKED and self.group.peer_is_lost and stands_in_a_collective(self.stack_at_stop):
            self.kill()  # no `grace` would be long enough
        super()._hear(message)

    def _on_asked(self) -> None:
        self._asked_at = time.monotonic()
        self._note_last_seen()
        super()._on_asked()

    def _on_failure(self, evidence: Evidence) -> None:
        self._note_last_seen()
        if self._follows_from_the_stop(evidence):
            evidence.after_stop = True
        if error := error_behind(evidence.failure):
            self._add_unfinished(error, evidence.at)
        super()._on_failure(evidence)

    def _patience_after(self, evidence: Evidence) -> float:
        is_unexplained = self.spec.role == "command" and says_peer_is_gone(evidence.failure) and not evidence.after_stop
        return min(self.group.grace, _LAST_OUTPUT_SECONDS) if is_unexplained else 0

    def _add_unfinished(self, error: logscan.LoggedException, at: float) -> None:
        """An exception that had yet to end the process."""
        evidence = self._evidence((*error, None), at, True, None, None)
        evidence.after_stop = True
        super()._on_failure(self.keep(evidence))

    def _follows_from_the_stop(self, evidence: Evidence) -> bool:
        if self._asked_at is None or evidence.at < self._asked_at:
            return False
        # gloo aborts a process that exits in the middle of a collective.
        aborted = evidence.failure.signal == signal.SIGABRT.name and self.stack_at_stop is not None
        return aborted or says_peer_is_gone(evidence.failure)

    def _conclude(self, ended: Ended, status: int, peak_memory: int, at: float) -> None:
        if ended == "stopped" and 0 < status < 128 and not self.failures and not self.ended.is_set():
            # Its peers may have noticed its exit before we did.
            evidence = self._explain_exit(status, peak_memory, at)
            evidence.after_stop = True
            if self.spec.role != "command" or evidence.failure.error_lines:
                self._on_failure(self.keep(evidence))
        elif ended in ("stopped", "killed") and self.spec.role == "command" and not self.ended.is_set():
            # It may have printed its exception, and then hung on its way out.
            lines = logscan.recent(list(self.output.tail))
            if error := logscan.last_traceback(lines, surely_uncaught=True):
                self._add_unfinished(error, at)
        super()._conclude(ended, status, peak_memory, at)

    def _complete(self, failure: Failure) -> Failure:
        super()._complete(failure)
        failure.log_tail = logscan.without_native_frames(failure.log_tail)[-TAIL_LINES:]
        return failure

    def _on_end(self) -> None:
        super()._on_end()
        assert self.spec.rank is not None
        record = self.record
        record.stack = self.stack_at_stop or record.stack
        # A Python child that lives to see the stop says where it stood, or returns. This one called `os._exit`.
        vanished = self.spec.role != "command" and record.stack is None and self.returned is None
        never_saw_stop = self._asked_at is None or vanished
        has_left = self._has_left or (record.exit_code == 0 and never_saw_stop)
        was_waiting = logscan.tells_of_waiting(self.output.tail)
        whereabouts = None if self.spec.role == "command" else self._final_whereabouts(was_waiting)
        self.group.findings.sight(Sighting(record, self.spec.rank, self.spec.job, has_left, was_waiting, whereabouts))


def specs_of_ranks(group: Group, spec: Spec, placement: Placement) -> list[Spec]:
    """This node's copies of `spec`, each with its rank after its name."""
    placement = replace(placement, port=placement.port or free_ports(1)[0])
    defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}  # as under torchrun
    if placement.count > 1:
        defaults["OMP_NUM_THREADS"] = "1"  # or each rank would start a thread for every core
    defaults = {name: os.environ.get(name, value) for name, value in defaults.items()}
    return [
        replace(
            spec,
            name=f"{spec.name} {rank}",
            env={**defaults, **placement.environment(rank), ERROR_FILE: error_file, **spec.env},
            scratch_file=error_file,
            rank=rank,
            job=spec.name,
            index=rank,
            count=placement.world_size,
            seed=group.seed_for(spec.name, rank),
        )
        for rank in placement.ranks
        for error_file in [_unused_path()]
    ]


def _unused_path() -> str | None:
    with suppress(FileNotFoundError):  # no folder can be written to
        return os.path.join(tempfile.gettempdir(), f"supervisor-{os.urandom(12).hex()}-error.json")
    return None
