"""One run of a job in parts: a pass over its parts, one over what is left to do then, and one that completes it."""

import asyncio
import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from supervisor._child.parts import finishing, planning
from supervisor._child.parts.part import DonePart, Result, SkippedCall
from supervisor._child.parts.part_records import Records
from supervisor._child.parts.planning import Plan, Request
from supervisor._config.config import Config
from supervisor._config.formats import FileSink
from supervisor._core.drop import COUNTED, DROPPED
from supervisor._core.refusal import BadRequest
from supervisor._core.report import Report, Totals, by_stage
from supervisor._core.text import counted
from supervisor._daemon.admin.totals import describe_totals, totals_of
from supervisor._daemon.engine_run import AllSkipped, EngineRun
from supervisor._daemon.in_parts.other_shares import OtherShares
from supervisor._daemon.in_parts.part_commits import PartCommits, kept_call
from supervisor._daemon.in_parts.part_lock import PartLock
from supervisor._daemon.in_parts.part_plan import make_engine, source_of_parts, steps_of
from supervisor._daemon.in_parts.share_records import Facts, ShareRecords
from supervisor._daemon.resume.changes import settings_of
from supervisor._daemon.resume.redo import choose
from supervisor._daemon.run_context import RunContext
from supervisor._runtime.loop.channel import Channel
from supervisor._runtime.loop.log import log
from supervisor._runtime.parts.parts_engine import PartsEngine
from supervisor._state.records import KeptCall, StateError, UnusableState
from supervisor._wire import items, notes
from supervisor._wire.frames import Message
from supervisor._wire.named import BadName
from supervisor._wire.shipping import ship


class PartsRun(EngineRun):
    engine: PartsEngine | None

    def __init__(self, config: Config, context: RunContext) -> None:
        assert isinstance(config.sink, FileSink)
        super().__init__(config, context)
        self._sink = config.sink.path
        self._records = Records(config.whole_path(self._sink))
        self._commits = PartCommits(self._records, context.store, self._group.findings, self.fail)
        self._commits.before_commit = context.before_commit
        self._plan: Plan | None = None
        self._others = OtherShares(ShareRecords(self._records), context.flags.share, self._facts)
        self._missing = 0  # parts that are not this run's, and are not done

    @property
    def results(self) -> int:
        return self._commits.results

    @property
    def pause(self) -> float | None:
        return None if self._others.has_stopped_us else super().pause

    def status(self) -> dict[str, Any]:
        status = super().status()
        if self.engine is not None and (plan := self._plan) is not None:
            status["parts"] = {"done": plan.done_before + self._commits.parts, "total": plan.done_before + plan.to_do}
            status["committed"] = plan.results + self._commits.results
            status["stages"] = [
                {"name": name, **asdict(stats), **totals_of(name, self._group.findings.totals)}
                | {"waits_seconds": 0, "waits_for": None}
                for name, stats in self.engine.stats().items()
            ]
        return status

    def _facts(self) -> Facts:
        """For the other shares."""
        plan = self._plan
        return {
            "state": str(self._context.folder),
            "parts": plan and plan.done_before + plan.to_do,
            "parts_done": (plan.done_before if plan else 0) + self._commits.parts,
            "parts_of_all": plan and plan.of_all_shares,
        }

    async def _unresolved_skips(self) -> int | None:
        return self._commits.unresolved

    def _causes(self) -> Mapping[str, int]:
        return self._commits.skips.causes

    def _culprit(self, report: Report) -> KeptCall | None:
        failed = self.engine.failures.fatal if self.engine else ()
        return next((kept_call(call) for call in failed if call.failure is report.root_cause and call.items), None)

    async def _supervise(self) -> None:
        lock, group = PartLock(self._records), self._group
        ours, theirs = socket.socketpair()
        self._notes = Channel(group.reactor, ours, self._hear)
        try:
            await asyncio.to_thread(lock.take, self._context.flags.share)
            waiting = asyncio.ensure_future(
                self._others.wait_for_rivals(replaces_them=not self._context.flags.only_skipped)
            )
            await self._unless_stopped(waiting)
            if not waiting.cancel():
                await self._others.begin(self.fail)
            with theirs:
                await self._run_parts(theirs.fileno())
        except UnusableState as error:
            self.fail(BadName(str(error)))
        except (OSError, StateError) as error:
            self.fail(error)
        finally:
            theirs.close()
            await self._close_engine()
            self._notes.close()
            await self._within_patience(self._commits.flush())
            if self.engine is not None:
                await self._within_patience(self.engine.failures.complete_places())
            report, totals = group.report, group.findings.totals
            report.dropped, report.counts = by_stage(totals, DROPPED), by_stage(totals, COUNTED)
            report.skipped = list(group.findings.skipped)  # the last commit may have come after the last process
            await self._save_trace()
            try:
                await self._within_patience(self._others.end(report, is_final=self.pause is None))
            except OSError as error:
                self.fail(error)
            lock.release()

    async def _run_parts(self, notes_fd: int) -> None:
        config, context, group = self.config, self._context, self._group
        assert config.source is not None
        await self._unless_stopped(self._registered)
        skipped = await self._unless_stopped(context.store.ask(lambda store: store.kept.parts())) or {}
        starts_over = not context.flags.only_skipped and (context.flags.fresh or not config.resume)
        source, accepts = source_of_parts(config), context.flags.accept_changes
        request = Request(source, self._sink, settings_of(config), starts_over, accepts, skipped)
        if (share := context.flags.share) is not None:
            request = request._replace(share=((share.number or 1) - 1, share.total))
        parts: Callable[[], object] = partial(planning.parts_to_do, request)
        if context.flags.only_skipped:
            parts = partial(planning.parts_to_redo, request, await self._calls_to_redo())
        if group.is_stopping:
            return
        engine = self.engine = make_engine(config, group, notes_fd, context.trace)
        engine.failures.skips_freely = context.flags.only_skipped
        self._watch(engine)
        await self._start_processes()
        await engine.start()
        if not group.is_stopping:
            with self._working(engine):
                await self._do_passes(engine, request, parts)

    async def _do_passes(self, engine: PartsEngine, request: Request, parts: Callable[[], object]) -> None:
        if not await self._do_pass(engine, parts):
            return
        plan, commits, is_partial = self._plan, self._commits, self._context.flags.only_skipped
        assert plan is not None
        has_drops = any(kind == DROPPED for kind, *_ in self._group.findings.totals)
        if plan.skipped + commits.skipped and not (plan.results + commits.results or has_drops):
            self.fail(AllSkipped())
            return
        has_dropped = self.config.dropped is not None
        last_tasks = partial(
            finishing.last_tasks, request, has_dropped=has_dropped, checks_source=is_partial or request.share[1] > 1
        )
        if await self._do_pass(engine, last_tasks) and not self._missing:
            await self._do_pass(engine, partial(finishing.complete, request, self._code))

    async def _do_pass(self, engine: PartsEngine, source: Callable[[], object]) -> bool:
        """Returns whether all of it is done and committed."""
        if self._group.stop_is_expected:
            self._group.leave_incomplete()
            return False
        engine.begin(ship(source))
        ended = engine.flow.results  # a part that has ended just before a stop is done all the same
        while chunks := await engine.take() or ended.take(ended.count):
            self._notes.drain()
            for result in (each for chunk in chunks for each in items.decode(chunk, engine.arena_owner.arena)):
                await self._take_result(engine, result)
        self._notes.drain()
        is_whole = not (self._group.is_stopping or self._group.stop_is_expected)
        if is_whole:
            self._commits.end_doubts()
        await self._unless_stopped(asyncio.ensure_future(self._commits.flush()))
        return is_whole and not self._group.is_stopping

    async def _take_result(self, engine: PartsEngine, result: Any) -> None:
        """Results are made of our own classes alone."""
        if isinstance(result, Result):
            engine.note_result(result)
            skips = engine.failures.take_skips(result.part.name)
            await self._commits.add(result.part, skips, is_doubtful=result.is_doubtful)
        elif isinstance(result, DonePart):
            self._commits.add_rewritten(result)
        else:
            await self._commits.flush()
            await asyncio.to_thread(self._records.add, gathered=result.paths)

    async def _calls_to_redo(self) -> list[SkippedCall]:
        store, names = self._context.store, [each.stage.name for each in steps_of(self.config)]
        skipped = await store.ask(lambda store: store.kept.ids("skipped")) or []
        try:
            choice = choose(skipped, self._context.flags.only_ids, names)
        except BadRequest as error:
            raise UnusableState(str(error)) from None
        for remark in choice.remarks:
            log("warning", remark)
        calls = await store.ask(
            lambda store: [(step, store.kept.read(each)) for step, ids in choice.ids.items() for each in ids]
        )
        return [
            SkippedCall(call.id or 0, step - 1, [(item.origin, item.parts[0]) for item in call.items])
            for step, call in calls or ()
            if call is not None and call.items
        ]

    def _hear(self, note: Message) -> None:
        if note[0] == notes.MISSING:
            self._records.last_number, self._missing = note[1:3]
            self._note_sums(*note[3:])
            return
        plan = self._plan = Plan(*note[1:])
        self._records.last_number, self._commits.is_replacing = plan.last_number, plan.is_replacing
        self._note_sums(plan.totals, plan.unresolved)
        self._code = plan.code | self._code
        assert self.engine is not None
        self.engine.parts = plan.to_do
        self._context.flags = self._context.flags._replace(fresh=False)
        if plan.outdated:
            self._context.store.ask(lambda store: store.forget(plan.outdated))
        remark = f", after {counted(plan.done_before, 'part')} done before" * bool(plan.done_before)
        remark += "; until it completes, the earlier output stays" * plan.is_replacing
        share = self._context.flags.share
        task = f" (Slurm task {share.slurm_id})" if share and share.slurm_id else ""
        self._announce(f", in parts{f', as share {share}{task}' if share else ''}{remark}")

    def _note_sums(self, totals: Sequence[tuple[str, str, str, int]], unresolved: int) -> None:
        """Those of the whole job, as the records have them."""
        self._group.findings.totals = Totals({(kind, stage, name): total for kind, stage, name, total in totals})
        self._commits.unresolved = unresolved

    def _tally(self, skipped: int, where: str = "") -> str:
        return super()._tally(skipped, f" of {counted(self._commits.parts, 'part')}{where}")

    def _log_outcome(self, report: Report) -> None:
        skipped, is_hidden = (
            self._group.findings.skipped_count,
            self._commits.is_replacing and report.outcome != "completed",
        )
        tally = self._tally(skipped, f" in {self._as_typed(self._sink)}" * bool(self.results and not is_hidden))
        totals = describe_totals(report, [each.stage.name for each in steps_of(self.config)])
        if self._context.flags.share is not None:
            totals = f", {report.unresolved_skips or 0:,} skipped" * bool(report.unresolved_skips) + totals
            totals = totals.replace(",", "; in the whole job so far:", 1)
        tally += totals
        tally += f"; {self._as_typed(self._sink)} is as it was" * is_hidden
        tally += f"; {counted(self._missing, 'part')} of the job still to be done" * bool(self._missing)
        self._log_last_line(report, f": {tally}", results=self.results, skipped=skipped, abandoned=0)
