"""The processes of one stage: starting them, and replacing those that go."""

import fcntl
import operator
import os
import pickle
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.feeds.routed_backlog import RoutedBacklog
from supervisor._core.dataflow.flow import Flow
from supervisor._core.dataflow.lanes import Lane
from supervisor._core.dataflow.ledger import Ledger
from supervisor._core.dataflow.policy import Role
from supervisor._core.dataflow.verdict import Verdict
from supervisor._core.failure.blame import Evidence
from supervisor._core.lifecycle import State
from supervisor._core.options import NO_RETRIES_FOR_GENERATORS, NO_UNBATCH_FOR_GENERATORS, environments_of
from supervisor._core.report import Totals
from supervisor._runtime.group.evidence import evidence_of
from supervisor._runtime.group.findings import log_failure
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.preloader import Preloader
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.loop.log import log
from supervisor._runtime.workers.arena_owner import ArenaOwner
from supervisor._runtime.workers.call_failures import CallFailures
from supervisor._runtime.workers.counting import Marked, OnMarks
from supervisor._runtime.workers.routing import Routing
from supervisor._runtime.workers.setbacks import Setbacks
from supervisor._runtime.workers.stage_memory import StageMemory
from supervisor._runtime.workers.timeouts import Timeouts
from supervisor._runtime.workers.trace import Trace
from supervisor._runtime.workers.worker_process import WorkerProcess
from supervisor._runtime.workers.worker_spec import WorkerSpec
from supervisor._wire import linux, protocol
from supervisor._wire.frames import Message
from supervisor._wire.notes import Places, place_among
from supervisor._wire.wrapper import capture

_THREAD_CAPS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMEXPR_NUM_THREADS")
_BEING_KILLED = (State.DUMPING, State.KILLED)
_RETRY_SECONDS = 1.0
_STARTS_AT_ONCE = 16  # each holds twice its descriptors until the keeper has taken them


class Owner(Protocol):
    def pump(self) -> None: ...
    def on_verdict(self, worker_set: "WorkerSet", verdict: Verdict, call: Bundle | None, evidence: Evidence) -> None:
        """As in `CallFailures`. `call.items` goes after this."""


class WorkerSet:
    def __init__(self, group: Group, arena_owner: ArenaOwner, ledger: Ledger, spec: WorkerSpec, owner: Owner) -> None:
        self.ledger = ledger
        self.arena_owner = arena_owner
        self.spec = spec
        self.processes: dict[int, WorkerProcess] = {}
        self.size = ledger.policy.workers  # the workers below this index are wanted
        self.start_seconds = 0.0  # that the last worker took to be ready
        self.trace: Trace | None = None
        self._worker_seconds, self._resized_at = 0.0, time.monotonic()
        self.pump = owner.pump
        self.on_news: Callable[[WorkerProcess, Message], None] = lambda *_: None
        self._group = group
        self.on_marks: OnMarks = lambda *_: None
        self.places_of: Callable[[Sequence[int]], list[Places]] | None = None
        self.context_of: Callable[[Bundle], bytes | None] | None = None
        name, on_verdict = (
            "the sink" if spec.stage == "sink" else f"stage {spec.stage}",
            partial(owner.on_verdict, self),
        )
        self.setbacks = Setbacks(group, ledger, name, on_verdict, owner.pump)
        self.memory = StageMemory(group, ledger, name, self.processes, self._admit)
        self._routing = (
            Routing(ledger, feed, self.processes) if isinstance(feed := ledger.feed, RoutedBacklog) else None
        )
        self._failures = CallFailures(group, ledger, self.setbacks, on_verdict, self._note_marks)
        self.totals = Totals()  # of this run, if it has several stages
        self.seconds_by_step = defaultdict[int, float](float)  # of its processes that have ended
        self._renewed: set[WorkerProcess] = set()  # which are to go, but not to shed their memory
        if ledger.policy.role in (Role.STAGE, Role.CALL_SINK):
            ledger.on_calls_done = self._on_calls_done
        self._generations = Counter[int]()
        self._refused: set[int] = set()  # whose start is to be tried again
        self._has_started = self._is_dismissed = False
        self._update: bytes | None = None
        self._updates: Sequence[bytes | None] = ()  # that it is made of
        self._preloader: Preloader | None = None
        self._kept_code: dict[str, int] = {}  # the descriptor of what `kept_code` shares
        group.on_stop.append(self._close_kept_code)
        self.timeouts = Timeouts(group, ledger, self.processes, spec)

    async def start(self) -> None:
        self._start_keeper()
        if self._preloader is None:
            await self._start_all()

    def _start_keeper(self) -> None:
        """Afresh. Workers that are started from now on come from it."""
        if self._preloader is not None:
            self._preloader.retire()
        self._close_kept_code()
        if not self._group.is_stopping:
            with suppress(OSError):
                self._kept_code = {"code": linux.memfd_create("supervisor code")}
                fcntl.fcntl(self._kept_code["code"], fcntl.F_SETFL, os.O_APPEND)
            spec = self.spec
            self._preloader = spec.backend.start_keeper(self._group, spec.stage, spec.assignment, self._env())

    def _close_kept_code(self) -> None:
        if self._kept_code:
            os.close(self._kept_code.pop("code"))

    async def _start_all(self) -> None:
        for index in range(self.size):
            if self._group.is_stopping or self._is_dismissed:
                return
            if index not in self.processes:
                self._start_worker(index)
            if index % _STARTS_AT_ONCE == _STARTS_AT_ONCE - 1:
                await self.processes[index].started.wait()

    async def start_all(self) -> None:
        """After `start`: those that have had to wait for their keeper."""
        if self._preloader is not None:
            await self._preloader.ready.wait()
            await self._start_all()

    async def wait_until_ready(self) -> None:
        await self.start_all()
        for process in list(self.processes.values()):
            await process.ready.wait()
        self._has_started = True

    def renew(self, worker_spec: WorkerSpec) -> None:
        """Replace each process, once it has finished the bundles that it holds, with one started for `worker_spec`."""
        self.spec, self._has_started, most = worker_spec, False, len(worker_spec.names)
        self.timeouts.set_limits(worker_spec)
        self._start_keeper()
        self._set_size(min(max(self.size, self.ledger.policy.least_workers or most), most))
        for process in list(self.processes.values()):
            self._retire(process)
        self._start_missing()

    def resize(self, size: int) -> None:
        """Those too many first finish what they hold. If the system refuses a start, `size` stays below it."""
        self._set_size(size)
        for process in [each for index, each in self.processes.items() if index >= size]:
            self._retire(process)
        try:
            self._start_missing()
        except OSError:
            self._set_size(next(index for index in range(size) if index not in self.processes))
            raise

    def worker_seconds(self) -> float:
        return self._worker_seconds + self.size * (time.monotonic() - self._resized_at)

    def _set_size(self, size: int) -> None:
        self._worker_seconds, self._resized_at, self.size = self.worker_seconds(), time.monotonic(), size
        self.ledger.set_policy(self.ledger.policy._replace(workers=size))

    def _start_missing(self) -> None:
        for index in range(self.size):
            if index not in self.processes and index not in self._refused:
                self._start_worker(index)

    def _retire(self, process: WorkerProcess) -> None:
        self.ledger.retire(process.worker)
        self._renewed.add(process)
        self.memory.note_retiring(process)
        if self.ledger.has(process.worker):
            self.on_bundle_end(process)
        elif not process.ready.is_set():
            process.stop()

    def begin_pass(self, *updates: bytes | None) -> None:
        """Each is the code of one of its stages as it now is, unless that is as it was at the start."""
        update = updates[0]
        if len(updates) > 1:
            is_same = all(map(operator.is_, updates, self._updates or [None] * len(updates)))
            update, self._updates = self._update if is_same else pickle.dumps(updates), updates
        for process in self.processes.values():
            process.begin_pass(None if update is self._update else update)
        self._update = update

    def look(self, flow: Flow, now: float) -> bool:
        """Do what has become due beside calls. Returns whether the flow may now get further."""
        before = len(self.setbacks.undecided), self.ledger.owes_last_results
        self.setbacks.look(flow, now)
        self.memory.look()
        if self._routing is not None:
            self._routing.look()
        return before != (len(self.setbacks.undecided), self.ledger.owes_last_results)

    def dismiss(self) -> None:
        """Those still in calls that nobody wants any more are asked to stop."""
        self._is_dismissed = True
        self._close_kept_code()
        with suppress(ValueError):  # the group may go on for long
            self._group.on_stop.remove(self._close_kept_code)
        self.timeouts.close()
        self.setbacks.close()
        for process in list(self.processes.values()):
            if process.worker.is_idle and process.ready.is_set():
                process.dismiss()
            else:
                process.stop()
        if self._preloader is not None:
            self._preloader.dismiss()

    def _env(self, index: int = 0) -> dict[str, str]:
        own = dict((environments := environments_of(self.ledger.policy.stage))[index % len(environments)])
        return own if self.ledger.policy.role is Role.SOURCE else thread_caps(own) | own

    def _start_worker(self, index: int) -> None:
        policy = self.ledger.policy
        worker_spec, arena, generation = self.spec, self.arena_owner.arena, self._generations[index]
        spec = Spec(
            name=worker_spec.names[index],
            role="worker",
            settings=worker_spec.assignment,
            env=self._env(index),
            fds={**worker_spec.fds, **self._kept_code, **({"arena": arena.fd} if arena else {})},
            stage=worker_spec.stage,
            index=index,
            count=len(worker_spec.names),
            generation=generation,
            seed=self._group.seed_for(worker_spec.names[index], generation),
            seed_salt=f"{worker_spec.stage} {index} {generation}" if index or generation else None,
            lanes=policy.stage.concurrency,
        )
        self._generations[index] += 1
        keeper = self._preloader.line if self._preloader else None
        backend, items = worker_spec.backend, policy.stage.recycle_after
        depth, quota = policy.depth or backend.depth, items and -(-items // policy.items_per_call)
        self.processes[index] = backend.make_worker(self._group, spec, self, depth, quota, keeper)
        if self._update is not None:
            self.processes[index].begin_pass(self._update)

    def _replace(self, index: int, *, is_first_try: bool = True) -> None:
        self._refused.discard(index)
        try:
            if index < self.size and not (self._group.is_closing or self._is_dismissed):
                self._start_worker(index)
        except OSError as error:
            # A flood of connections may have taken every descriptor. That passes, and the other workers go on.
            if self.ledger.policy.role is not Role.REQUESTS:
                raise
            self._refused.add(index)
            if is_first_try:
                log("error", f"{error}; trying again every {_RETRY_SECONDS:g} s", process=self.spec.names[index])
            self._group.reactor.call_later(_RETRY_SECONDS, partial(self._replace, index, is_first_try=False))

    # News from the processes

    def on_ready(self, process: WorkerProcess, is_generator: bool) -> None:
        policy = self.ledger.policy
        # A table's rows are all there before the first is passed on, so its call can be made again.
        if is_generator and (policy.stage.retries or policy.counts_singly) and not policy.stage.batch_format:
            mistake = NO_RETRIES_FOR_GENERATORS if policy.stage.retries else NO_UNBATCH_FOR_GENERATORS
            self._group.fail(evidence_of(capture(ValueError(mistake)), process.spec.name))
        elif process.state is State.RUNNING:
            self.start_seconds = time.monotonic() - process.began_at
            process.is_generator = is_generator
            if self.memory.take_in(process):
                self._admit(process)

    def _admit(self, process: WorkerProcess) -> None:
        if process.state is State.RUNNING:
            worker = process.worker
            self.ledger.admit(worker, is_generator=process.is_generator, takes_long_bundles=process.takes_long_bundles)
            if worker.retiring:  # while it was loading
                self.on_bundle_end(process)
            self.pump()

    def on_chore(self, process: WorkerProcess, message: Message) -> None:
        if message[0] == protocol.ROUTES and self._routing is not None:
            self._routing.hear(message[1])
        else:
            self.memory.hear(process, message)

    def _on_calls_done(self, lane: Lane, bundle: Bundle, first: int) -> None:
        process = self.processes[lane.worker.index]
        if process.marks and (marked := process.marks[lane.index].take(bundle)):
            self._note_marks(bundle, marked)
        if any(process.traits):
            self.memory.note_calls(process, bundle, first)

    def _note_marks(self, bundle: Bundle, marked: Marked) -> None:
        marked.add_to(self._group.findings.totals)
        if self.spec.fused:
            marked.add_to(self.totals)
        self.on_marks(bundle, marked)

    def on_bundle_end(self, process: WorkerProcess) -> None:
        worker, limit = process.worker, self.ledger.policy.stage.recycle_above
        self._failures.note_work(process)
        if process.state in _BEING_KILLED:  # its call ended just as it was being killed
            self.ledger.retire(worker)
            return
        if limit is not None and not worker.retiring and process.memory > limit:
            self.ledger.retire(worker)
        if worker.is_spent:
            self.ledger.remove(worker, time.monotonic())
            self.memory.see_off(process, is_recycled=process not in self._renewed)

    def on_call_failed(self, process: WorkerProcess, lane: Lane, evidence: Evidence, sort: int, detail: Any) -> None:
        if self._group.is_stopping or process.state is State.ASKED:
            is_of_an_item = detail is not None or self.ledger.policy.role is not Role.FILE_SINK
            if sort == protocol.ASKED_TO_WAIT or (
                is_of_an_item
                and lane.bundles
                and self.ledger.would_go_on(lane.bundles[0], process.step, may_retry=sort == protocol.RETRIED)
            ):
                log_failure("warning", evidence.failure, " as the run was stopping")
            else:  # it may have come before the failure that stopped the run
                if is_of_an_item and self.places_of and (index := evidence.failure.item_index) is not None:
                    evidence.failure.place = place_among(self.places_of([index]), index)
                self._group.fail(process.keep(evidence))
            return
        self._failures.on_exception(process, lane, evidence, sort, detail)
        if not self._group.is_stopping:
            self.on_bundle_end(process)
            self.pump()

    def on_saving(self) -> None:
        self.timeouts.watch_saving()

    def on_suspension(self) -> None:
        self.timeouts.watch_suspended()

    def on_death(self, process: WorkerProcess, evidence: Evidence) -> None:
        hang = self.timeouts.hung.pop(process, None)
        self._failures.on_death(process, evidence, hang, has_started=self._has_started)

    def on_end(self, process: WorkerProcess) -> None:
        worker = process.worker
        self.arena_owner.close_region(process.region)
        if self.ledger.has(worker):
            for lane in worker.lanes:
                if lane.bundles and lane.bundles[0].id <= lane.abandoned:  # a source keeps what it gave before its stop
                    self.ledger.salvage(lane, time.monotonic())
            self.ledger.remove(worker, time.monotonic())
        del self.processes[worker.index]
        for step in range(len(self.spec.fused)):
            self.seconds_by_step[step] += process.seconds_in(step)
        self._renewed.discard(process)
        self.memory.note_end(process)
        if self._routing is not None:
            self._routing.note_end(process)
        del process.page  # the process is in cycles, and its shared memory should not wait for a full collection
        if self._group.is_closing:
            return
        # When the run is ending, only to finish what is left.
        is_ending = self._group.findings.has_failed or self._group.stop_is_expected
        if not (is_ending and self.ledger.finished):
            self._replace(worker.index)
        self.pump()


def thread_caps(own: Mapping[str, str]) -> dict[str, str]:
    """For a worker with these variables of its `own`. Setting the first of them leaves all alone."""
    is_set = _THREAD_CAPS[0] in os.environ or _THREAD_CAPS[0] in own
    return {} if is_set else {name: "1" for name in _THREAD_CAPS if name not in os.environ}
