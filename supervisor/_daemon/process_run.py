"""One run of a file's processes, from the first of them to the report. A pipeline's run adds to this."""

import asyncio
import pickle
import time
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from heapq import merge
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from supervisor._config.config import Config
from supervisor._config.document import raise_if_bad_syntax, raise_if_mistake
from supervisor._config.process_table import Process
from supervisor._core.failure import hang_wording, hangs
from supervisor._core.failure.wording import gist, gist_of_cause, some
from supervisor._core.limits import MAX_ERRORS_IN_HISTORY
from supervisor._core.report import Report, json_pieces
from supervisor._core.restart import Run
from supervisor._core.stall import STALL_AFTER_OF_RANKS
from supervisor._core.text import counted, describe_duration
from supervisor._daemon.admin.process_status import ProcessStatus
from supervisor._daemon.run_context import RunContext
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.loop.log import log
from supervisor._runtime.tasks.entry import Entry, Specs
from supervisor._runtime.tasks.task_set import TaskSet
from supervisor._state.records import KeptCall, StateError, Update
from supervisor._state.report_file import save_report

if TYPE_CHECKING:
    from supervisor._daemon.peers import Peers

T = TypeVar("T")

_SAVE_SECONDS = 30.0
_SKIPS_PER_WRITE = 256
_SERVICES_LAST = "stopping, the services last"


class Ending(NamedTuple):
    report: Report
    has_failed: bool  # and was not to start again
    reader_left: bool = False  # that of the sink's pipe


class ProcessRun:
    def __init__(self, config: Config, context: RunContext) -> None:
        self.config = config
        self.has_ended = False
        self._context = context
        self._began = time.monotonic()
        self._stops = context.stops
        group = self._group = context.stops.group
        self.task_set = TaskSet(group)
        self._processes: Sequence[Process] = config.processes
        self.entries: list[Entry] = []  # one for each process, once all have started
        self._peers: Peers | None = None
        self._process_status = ProcessStatus(self.task_set)
        self._stopping = group.reactor.loop.create_future()
        group.on_stop.append(lambda: self._stopping.set_result(None))

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def uptime(self) -> Run:
        return Run(self.seconds, self._context.phase.ready.is_set())

    @property
    def results(self) -> int:
        return 0

    @property
    def pause(self) -> float | None:
        """Between this run, which has failed, and the next. None if there is to be none."""
        return self._own_pause() if self._peers is None else self._peers.pause

    @property
    def change(self) -> str | None:
        """Of the job's nodes, if that is why this run has ended, and the next is to begin."""
        return None if self._peers is None or self._group.report.outcome != "stopped" else self._peers.change

    def fail(self, error: Exception) -> None:
        if self._group.report.outcome == "failed":  # its report stands, and may be that of several nodes
            log("error", str(error))
        else:
            self._group.fail_by_itself(error)

    def move_to(self, config: Config) -> None:
        """For a reload."""
        self.config, self._group.folder = config, config.folder
        self._group.set_grace(config.grace)

    def status(self) -> dict[str, Any]:
        stalls = {"stalls": 0, "stalled": 0, "is_stuck": False}
        return {"committed": None, **stalls, "stages": [], "processes": self._process_status.read()}

    async def describe_ranks(self) -> list[str]:
        """For `supervisor stacks`: a text for each job."""
        ranks, silent = (
            await self._peers.survey_ranks() if self._peers else (await self.task_set.survey_ranks(native=True), [])
        )
        texts = []
        for job in dict.fromkeys(each.job for each in ranks):
            own = [each for each in ranks if each.job == job]
            odd = hangs.odd_ones(own)
            texts.append(f"{job}: {hang_wording.summary(own, odd)}\n\n{hang_wording.stacks(own, odd, in_full=True)}")
        return texts + [f"No answer from {some(silent)}."] * bool(silent)

    async def complete(self) -> Ending:
        name, started_at = self.config.name, self._group.report.started_at
        self._registered = self._context.store.ask(lambda store: store.begin_run(name, started_at))
        self._registered.add_done_callback(_tell_of_lost_run)
        await self._meet_peers()
        await self._supervise()
        shared = None
        if self._peers is not None:
            shared = await self._peers.conclude()
            self._context.culprits, self._context.has_run = self._peers.past.culprits, True
        self.has_ended = True
        report = await self._write_outcome()
        shown = shared if shared is not None and shared.outcome == report.outcome else report
        self._context.display.show_report(shown, self._group.findings.skipped_count, self._causes())
        self._log_outcome(report)
        return Ending(report, report.outcome == "failed")

    async def _write_outcome(self) -> Report:
        """A run has one outcome, and a failure to write it down becomes that."""
        group = self._group
        await self._within_patience(self._record(group.report))
        raise_if_mistake((recorded := group.report).root_cause)
        if self._is_first_start:  # later on, the disk may be in the middle of a deployment
            raise_if_bad_syntax(recorded.root_cause)
        if path := self._context.flags.report_path:
            await self._save(recorded, path)
        if group.report.outcome != recorded.outcome:
            await self._within_patience(self._record(group.report))
        if group.report.root_cause is not None:
            self._context.phase.last_cause = gist_of_cause(group.report)
        self._context.phase.remark(group.report.outcome or "")
        return group.report

    @property
    def _is_first_start(self) -> bool:
        """Of `supervisor run`, on one node."""
        context = self._context
        is_command = context.flags.has_file and not context.flags.is_embedded
        return is_command and self._peers is None and not (context.restarts or self.uptime.was_ready)

    async def _meet_peers(self) -> None:
        if self.config.cluster is not None:
            from supervisor._core.nodes.meeting import Past
            from supervisor._daemon.peers import Peers

            context = self._context
            context.phase.remark("waiting for the other nodes")
            past = Past(context.restarts, context.culprits)
            self._peers = Peers(
                self.config,
                self._stops,
                self.task_set,
                self._own_pause,
                past,
                serves_store=context.serves_store,
                is_first=not context.has_run,
            )
            self._processes = await self._peers.meet()
            context.restarts = max(context.restarts, self._peers.past.restarts)
            self._began = time.monotonic()  # or the waiting would refill the restart budget

    def _own_pause(self) -> float | None:
        return self._context.budget.pause(self.config.restart, self.uptime)

    async def _record(self, report: Report) -> None:
        context, counts, culprit = self._context, self._counts(), self._culprit(report)
        errors = list(dict.fromkeys(map(gist, [*report.failures, *report.skipped])))[:MAX_ERRORS_IN_HISTORY]
        if report.root_cause is not None and self._peers is not None:
            errors[0] = gist_of_cause(report)  # with its host
        errors = [self.change, *errors] if self.change else errors
        try:
            await self._registered
            if (unresolved := await self._unresolved_skips()) is not None:
                report.unresolved_skips = self._group.findings.unresolved_skips = unresolved
            await context.store.ask(lambda store: store.end_run(report, counts, errors, culprit))
        except StateError as error:
            if report.root_cause is None:  # else it is likely the same news again
                self.fail(error)

    async def _unless_stopped(self, answer: "asyncio.Future[T]") -> T | None:
        """A stop does not wait for a disk that has stalled."""
        await asyncio.wait([answer, self._stopping], return_when=asyncio.FIRST_COMPLETED)
        return answer.result() if answer.done() else None

    async def _within_patience(self, writing: Awaitable[None]) -> None:
        try:
            await asyncio.wait_for(writing, _SAVE_SECONDS)
        except TimeoutError:
            self.fail(StateError(f"the state in {self._context.folder} was not written in {_SAVE_SECONDS:g} s"))

    def _counts(self) -> Update:
        return Update(self.results, self._group.findings.skipped_count)

    async def _unresolved_skips(self) -> int | None:
        """Of the whole job. None if this run is all of it."""
        return None

    def _causes(self) -> Mapping[str, int]:
        """How many calls were skipped for each."""
        return {}

    def _culprit(self, report: Report) -> KeptCall | None:
        return None

    async def _supervise(self) -> None:
        group, may_end = self._group, asyncio.Event()

        def finish() -> None:
            group.leave_incomplete()
            self.task_set.stop_work()
            may_end.set()

        group.on_stop.append(may_end.set)
        async with self.task_set:
            await self._start_processes()
            if not group.is_stopping:
                count = counted(len(group.report.processes), "process", "processes")
                logs = "" if self._context.display.files is None else f", logs in {self._context.logs}"
                log("info", f"{self.config.name} started: {count}{logs}")
                self._context.phase.enter("running")
            upkeeps = [each.upkeep for each in self.config.processes if not each.upkeep.setup]
            if any(each.service for each in upkeeps):
                self._stops.finish, self._stops.finishing = finish, _SERVICES_LAST
                # With only services, there is no work whose end would be theirs.
                if all(each.service for each in upkeeps) and not group.is_stopping:
                    await may_end.wait()

    async def _start_processes(self) -> None:
        """Each once the one before is ready."""
        try:
            for process in self._processes:
                if self._group.is_stopping or self._group.findings.has_failed:
                    return
                self.entries.append(entry := self.task_set.start(process.name, self.specs_of(process), process.upkeep))
                await (self._wait_for_setup(entry) if process.upkeep.setup else entry.wait_until_ready())
        except OSError as error:
            self._group.fail_by_itself(error)
        for child in [each for each in self._group.children if each.spec.role == "function"]:
            await child.ready.wait()  # for its imports

    async def _wait_for_setup(self, entry: Entry) -> None:
        """After a SIGTERM it may need the services, to undo what it has begun."""
        stops, finishing = self._stops, self._stops.finishing
        stops.finish, stops.finishing = self.task_set.stop_work, _SERVICES_LAST
        await entry.wait_until_ready()
        stops.finish, stops.finishing = None, finishing
        if stops.requested.is_set():
            await self.task_set.stop_in_order()
            self._group.stop()

    def specs_of(self, process: Process) -> Specs:
        spec = Spec(
            name=process.name,
            role="command",
            settings=process.command,
            env=process.env,
            cwd=process.cwd,
            seed=self._group.seed_for(process.name),
            timeout=process.timeout,
            stall_after=process.stall_after or STALL_AFTER_OF_RANKS,
            hang_timeout=process.hang_timeout,
        )
        if process.call is not None:
            from supervisor._child.tasks.function import call_for_effect

            call = (call_for_effect, [process.call, process.kwargs])
            spec = replace(spec, role="function", settings=pickle.dumps(call))
        elif arguments := process.script(self.config.folder):
            spec = replace(spec, role="script", settings=arguments)
        return (lambda _: [spec]) if process.placement is None else partial(self._specs_of_ranks, process, spec)

    def _specs_of_ranks(self, process: Process, spec: Spec, own_restarts: int) -> list[Spec]:
        from supervisor._runtime.tasks.rank import specs_of_ranks

        assert process.placement is not None
        restarts, most = self._context.restarts + own_restarts, self.config.restart.max + process.upkeep.restart.max
        specs = specs_of_ranks(self._group, spec, replace(process.placement, restarts=restarts, max_restarts=most))
        return self._context.flags.adjust_ranks(specs, restarts)

    def _log_outcome(self, report: Report) -> None:
        self._log_last_line(report)

    def _log_last_line(self, report: Report, yielded: str = "", level: str = "info", **fields: object) -> None:
        text = f"{report.name} {report.outcome} after {describe_duration(self.seconds)}{yielded}"
        if cause := report.root_cause:
            level, text = "error", f"{text}; {gist_of_cause(report)}"
        self._log(level, text, outcome=report.outcome, **fields, root_cause=cause and asdict(cause))

    def _log(self, level: str, text: str, **fields: object) -> None:
        """For what a program learns from the report or the exception."""
        log("debug" if self._context.flags.is_embedded else level, text, **fields)

    async def _save(self, report: Report, path: Path) -> None:
        try:
            patience = _SAVE_SECONDS + self._group.findings.skipped_count / 1000
            await asyncio.wait_for(save_report(self._text_of(report), path), patience)
        except (OSError, StateError) as error:
            reason = getattr(error, "strerror", error) or "timed out"
            self.fail(OSError(f"cannot write the report to {path}: {reason}"))

    async def _text_of(self, report: Report) -> AsyncIterator[str]:
        """Of a long run's skips, most are only in the state."""
        findings = self._group.findings
        if len(report.skipped) == findings.skipped_count:
            yield report.to_json() + "\n"
            return
        store, in_memory = self._context.store, [each for each in report.skipped if each in findings.skipped]
        stored = await store.ask(lambda store: store.skips_only_here())
        pieces = json_pieces(report, merge(in_memory, stored or (), key=lambda each: each.item_index or 0))
        while text := await store.ask(lambda _: "".join(islice(pieces, _SKIPS_PER_WRITE))):
            yield text
        if text is None:
            raise StateError("its skipped items cannot be read from the state")


def _tell_of_lost_run(registered: "asyncio.Future[list[str] | None]") -> None:
    if not registered.cancelled() and registered.exception() is None and (calls := registered.result()):
        log("warning", f"the last run was killed outright. Items were in flight {some(calls)}")
