"""One run of a file's pipeline, from its first process to its report."""

import asyncio
import shutil
import socket
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from supervisor._child.formats.reading import Bookmark
from supervisor._child.formats.resuming import names_a_queue
from supervisor._child.waiting import first_of
from supervisor._config.config import Config
from supervisor._config.formats import FileSink
from supervisor._core.dataflow.feeds.feed import Supply
from supervisor._core.dataflow.writes import Written
from supervisor._core.drop import COUNTED, DROPPED
from supervisor._core.failure.changed_job import refusal_of_edits
from supervisor._core.migrations import is_plain_output
from supervisor._core.refusal import CannotDo
from supervisor._core.report import Report, by_stage
from supervisor._core.text import counted
from supervisor._daemon.admin.totals import describe_totals, totals_of
from supervisor._daemon.engine_run import AllSkipped, EngineRun
from supervisor._daemon.plan import MEMORY, pickler_for, plan, plan_dropped, source_of, stage_names
from supervisor._daemon.process_run import Ending
from supervisor._daemon.resume import memories, start_point
from supervisor._daemon.resume.changes import settings_of
from supervisor._daemon.resume.checkpointer import Checkpointer
from supervisor._daemon.resume.destination import Destination
from supervisor._daemon.resume.dropped_rows import DroppedRows
from supervisor._daemon.resume.outputs import dropped_output_of
from supervisor._daemon.resume.start_point import Start
from supervisor._daemon.run_context import RunContext
from supervisor._runtime.loop.log import log
from supervisor._runtime.pipeline.bottleneck import BottleneckFinder
from supervisor._runtime.pipeline.engine import Engine
from supervisor._runtime.pipeline.layout import Layout
from supervisor._runtime.tasks.task import answer_of
from supervisor._state.records import Checkpoint, KeptCall, StateError, UnusableState, Update
from supervisor._wire.item_checksums import ChecksumReader
from supervisor._wire.named import BadName

_EMPTYING_SECONDS = 60.0  # for which a redo may hold the source before it has begun


class PipelineRun(EngineRun):
    def __init__(self, config: Config, context: RunContext) -> None:
        plan(config)  # which may still find a mistake
        super().__init__(config, context)
        self._checkpointer: Checkpointer | None = None
        self._dropped: DroppedRows | None = None
        self._destination = Destination(config, context.folder)
        self._checksums: ChecksumReader | None = None
        self._limit: BottleneckFinder | None = None
        self._reader_left = False

    @property
    def results(self) -> int:
        return 0 if self.engine is None else self.engine.flow.ledgers[-1].done

    async def complete(self) -> Ending:
        return (await super().complete())._replace(reader_left=self._reader_left)

    def status(self) -> dict[str, Any]:
        status = super().status()
        if self.engine is not None and self._checkpointer is not None:
            stages = self.engine.stats()
            status["committed"] = self._checkpointer.position
            status["stages"] = [
                {"name": name, **asdict(stats), **totals_of(name, self._group.findings.totals)}
                | dict(zip(("waits_seconds", "waits_for"), stage.setbacks.waiting or (0, None), strict=True))
                for (name, stats), (stage, _) in zip(stages.items(), self.engine.steps, strict=True)
            ]
        return status

    def move_to(self, config: Config) -> None:
        super().move_to(config)
        assert self._checkpointer is not None
        self._checkpointer.tell_of_folder(config.folder)
        self._code = {}
        self._note_settings()

    async def redo(self, ids: Sequence[int]) -> dict[str, Any]:
        from supervisor._daemon.resume.redo import Redo, choose

        engine, store, findings = self.engine, self._context.store, self._group.findings
        assert engine is not None
        assert self._checkpointer is not None
        choice = choose(await store.ask(lambda store: store.kept.ids("skipped")) or [], ids, stage_names(self.config))
        redo = Redo(engine, self._checkpointer, store)
        if choice.size:
            await self._checkpointer.make_way()
            flow = engine.flow
            if flow.is_holding_source or flow.source.downstream.supply is not Supply.OPEN or findings.has_failed:
                raise CannotDo("the run is at its last items; redo these when it has ended")
            flow.hold_source()
            if not await redo.carry_out(choice, _EMPTYING_SECONDS):
                raise CannotDo(f"the run has ended after {counted(redo.count, 'call')}; the others stay skipped")
        again, remarks = redo.skipped_again, [*choice.remarks, *redo.remarks]
        log("info", f"{self.config.name}: {counted(redo.count, 'skipped call')} redone, {again:,} skipped again")
        return {"redone": redo.count, "skipped_again": again, "remarks": remarks}

    def _counts(self) -> Update:
        return super()._counts()._replace(done_before=self._checkpointer.done_before if self._checkpointer else 0)

    def _place_of(self, index: int) -> str | None:
        return self._checkpointer.place_of(index) if self._checkpointer else None

    async def _unresolved_skips(self) -> int | None:
        if not (store := self._context.store).is_needed:
            return None
        kept = await store.ask(lambda store: store.kept.count("skipped")) or 0
        return kept + (self._dropped.worker_set.ledger.skipped if self._dropped else 0)  # of which it keeps none

    def _causes(self) -> Mapping[str, int]:
        return self._checkpointer.skips.causes if self._checkpointer else {}

    def _culprit(self, report: Report) -> KeptCall | None:
        failed = self._checkpointer.skips.failed_calls if self._checkpointer else ()
        return next((call for call in failed if call.failure is report.root_cause), None)

    async def _supervise(self) -> None:
        try:
            await self._see_to_parts(remove=False)
            await self._destination.take(is_fresh=self._context.flags.fresh)
            await self._run_pipeline(await self._find_start())
        except UnusableState as error:
            self.fail(BadName(str(error)))  # as with a mistake in the file, to start again would not help
        except (OSError, StateError) as error:
            self.fail(error)
        finally:
            if self._checkpointer is not None:
                self._checkpointer.stop_following()
            if self._dropped is not None:
                self._dropped.dismiss()
            await self._close_engine()
            if self._checkpointer is not None:
                await self._within_patience(self._checkpointer.close())
                if (totals := self._checkpointer.totals) is not None:  # the next run counts the others again
                    self._group.findings.totals = totals
                    report = self._group.report
                    report.dropped, report.counts = by_stage(totals, DROPPED), by_stage(totals, COUNTED)
            await self._save_trace()
            if self._checksums is not None:
                self._checksums.close()
            await self._end_output()

    async def _see_to_parts(self, *, remove: bool) -> None:
        """The job may have run in parts before it had to run by rows. Their shards must not mix with ours."""
        if isinstance(sink := self.config.sink, FileSink) and sink.path_in_parts is not None:
            from supervisor._child.parts.part_records import Records

            records = Records(self.config.whole_path(sink.path_in_parts))
            has_parts = (await asyncio.to_thread(records.read)).parts
            if has_parts and remove:
                await asyncio.to_thread(records.remove_all)
            elif has_parts and self.config.resume and not self._context.flags.fresh:
                has_begun = await self._context.store.ask(lambda store: store.identity())
                if has_begun is None:
                    raise UnusableState(f"resume: {sink.path_in_parts} was written in parts; start over with --fresh")

    async def _end_output(self) -> None:
        async def give_up() -> None:
            await self._stops.kill_requested.wait()
            raise StateError("the run was killed while its results were being put in place")

        try:
            if self._group.report.outcome == "completed" and self._checkpointer is not None:
                # With no deadline, as the whole output may have yet to reach the disk.
                await first_of(self._note_completion(self._checkpointer), give_up())
        except StateError as error:
            self.fail(error)
        await self._within_patience(self._destination.release())

    async def _note_completion(self, checkpointer: Checkpointer) -> None:
        await self._see_to_parts(remove=True)
        await self._destination.complete(checkpointer.receipt.written.shard)
        await self._context.store.ask(lambda store: store.finish_job(checkpointer.position or 0, self._code))

    async def _find_start(self) -> Start:
        config, context = self.config, self._context
        assert config.source is not None
        start: Start | None = Start(is_daemon=config.source.watch)
        if config.must_remember:
            await self._unless_stopped(self._registered)
            await self._unless_stopped(context.store.ask(lambda store: store.finish_moves()))
        if config.resume and context.flags.fresh:
            start = Start(is_daemon=config.source.watch or await self._source_acknowledges())
        elif config.resume:
            await self._keep_to_plain_text()
            find = partial(start_point.find_start, config=self.config, claim=self._destination.claim)
            start = await self._unless_stopped(
                context.store.ask(partial(find, accepts_changes=context.flags.accept_changes))
            )
        await self._destination.choose(start or Start(), is_fresh=context.flags.fresh)
        return start or Start()

    async def _source_acknowledges(self) -> bool:
        """If the state does not know and an earlier output depends on it, a child looks at the source's class."""
        assert self.config.source is not None
        job = await self._unless_stopped(self._context.store.ask(lambda store: store.job()))
        if job is not None and job.acknowledges:
            return True
        if self.config.source.call is None or not await self._destination.must_keep_output(is_fresh=True):
            return False
        return bool(await answer_of(self._group, names_a_queue, self.config.source.call))

    async def _keep_to_plain_text(self) -> None:
        identity = await self._unless_stopped(self._context.store.ask(lambda store: store.identity()))
        sink = self.config.sink
        is_compressed = isinstance(sink, FileSink) and sink.codec and sink.format == "jsonl" and not sink.shard_rows
        if isinstance(sink, FileSink) and is_compressed and is_plain_output(identity):
            log("warning", f"{sink.path} was begun as plain text, and stays so; --fresh would compress it")
            self.config = self._destination.config = replace(self.config, sink=replace(sink, codec=None))

    async def _run_pipeline(self, start: Start) -> None:
        group, context, destination = self._group, self._context, self._destination
        if group.is_stopping:
            return
        ours, theirs = socket.socketpair()
        with theirs:
            layout = self._plan(start.checkpoint, theirs.fileno())
            engine = self.engine = Engine(group, layout, drain=self.config.options.drain, trace=context.trace)
            dropped = self._dropped = self._plan_dropped(engine, start)
            checkpointer = self._checkpointer = Checkpointer(
                engine, self.config, destination.output, context.store, ours, self._checksums, dropped, self.fail
            )
            self._prepare_stages(engine, start)
            engine.update_code(self.config.shipped.updates if self.config.shipped else ())
            checkpointer.before_commit = context.before_commit
            self._watch(engine)
            await self._start_processes()
            await engine.start(destination.prepare)
            if dropped is not None and not group.is_stopping:
                await dropped.worker_set.start()
                await dropped.worker_set.wait_until_ready()
            if group.is_stopping:
                return
            self._code = start.code | self._code
            limit = self._limit = BottleneckFinder(engine.worker_sets[1:], may_run_in_parts=self.config.may_have_parts)
            try:
                with self._working(engine):
                    await self._work(engine, checkpointer, start)
            finally:
                limit.stop()

    def _plan_dropped(self, engine: Engine, start: Start) -> DroppedRows | None:
        if (config := self.config).dropped is None:
            return None
        written = memories.dropped_so_far(start.memories, output := dropped_output_of(config, self._context.folder))
        policy, spec = plan_dropped(config, output, written if config.resume or start.checkpoint else None)
        return DroppedRows(engine, policy, spec, output, written)

    def _prepare_stages(self, engine: Engine, start: Start) -> None:
        config, stages = self.config, memories.stages_of(engine, self._dropped)
        assert config.source is not None
        memories.restore_states(start.memories, stages, accepts_changes=self._context.flags.accept_changes)

        def expect_to_give_up(*, never_ends: bool) -> None:
            for stage in stages:
                stage.setbacks.never_ends |= never_ends
                stage.memory.expect_to_give_up()

        for stage in stages:
            stage.memory.is_committed, stage.setbacks.never_ends = config.resume, config.source.watch
        engine.on_acknowledging = partial(expect_to_give_up, never_ends=True)
        if config.must_remember:
            expect_to_give_up(never_ends=False)

    def _plan(self, checkpoint: Checkpoint | None, notes: int) -> Layout:
        config, output, fds = self.config, self._destination.output, {"notes": notes}
        assert config.source is not None
        if config.resume and config.source.call is not None:
            self._checksums = ChecksumReader(checkpoint.position if checkpoint else 0)
            fds["checksums"] = self._checksums.fd
        return plan(
            config,
            keep_output=checkpoint.written if checkpoint else Written() if config.resume else None,
            output=output if output and (output.upload or self._destination.is_replacing) else None,
            source_fds=fds,
            preview=self._context.flags.preview,
            memory_folder=str(self._context.folder / MEMORY) if config.resume else None,
        )

    async def _work(self, engine: Engine, checkpointer: Checkpointer, start: Start) -> None:
        config, context, checkpoint = self.config, self._context, start.checkpoint
        if checkpoint is None:
            checkpoint = await self._start_over()
        else:
            self._note_settings()
        context.flags = context.flags._replace(fresh=False)
        if self._group.stop_is_expected:
            self._group.leave_incomplete()
            return
        position = checkpoint.position if checkpoint else 0
        self._announce(f", after {counted(position, 'item')} done before" if position else "")
        bookmark = checkpoint and Bookmark(position, checkpoint.source_lines, checkpoint.source_checksum)
        source = pickler_for(config)(source_of(config, bookmark, context.store.path))
        engine.begin(source, position, has_checkpoints=config.resume)
        if not self._group.is_stopping:
            checkpointer.follow(checkpoint, start.memories, start.totals)
        await self._take_receipts(engine, checkpointer)
        await checkpointer.finish()
        if not self._group.is_stopping:
            await self._unless_stopped(asyncio.ensure_future(checkpointer.upload_the_rest()))
        has_ended = not (self._group.is_stopping or self._group.stop_is_expected or engine.acknowledgements)
        if start.edited and has_ended and engine.flow.source.next_source_index == position:
            raise UnusableState(refusal_of_edits(start.edited))
        if has_ended and await self._has_skipped_all(engine, checkpointer, position):
            self.fail(AllSkipped())

    async def _has_skipped_all(self, engine: Engine, checkpointer: Checkpointer, position: int) -> bool:
        stages, count = engine.flow.ledgers[1:], engine.flow.source.next_source_index or 0
        if self.results or not checkpointer.receipt.written.is_empty or any(each.dropped for each in stages):
            return False
        if not position:
            return self._group.findings.skipped_count > 0 and sum(each.skipped for each in stages) >= count
        count -= sum(item.origin >= 0 for call in checkpointer.skips.unsaved if call.stage for item in call.items)
        return await self._unless_stopped(self._context.store.ask(lambda store: store.kept.count_skipped())) == count

    async def _start_over(self) -> Checkpoint | None:
        """Only now that the code has imported and the sink has its file is the old progress given up."""
        config, is_fresh, is_replacing = self.config, self._context.flags.fresh, self._destination.is_replacing
        first = start_point.beginning_of(config, self._destination.output) if config.resume else None
        forgotten = self._context.store.ask(
            lambda store: store.start_over(first, settings_of(config), is_replacing=is_replacing, is_asked_for=is_fresh)
        )
        forgotten.add_done_callback(_tell_of_forgotten)
        if config.must_remember:
            await self._unless_stopped(forgotten)
        if config.resume and not self._group.is_stopping:
            await asyncio.to_thread(shutil.rmtree, self._context.folder / MEMORY, ignore_errors=True)
        return first

    def _note_settings(self) -> None:
        def check(noted: "asyncio.Future[None]") -> None:
            if isinstance(error := noted.exception(), Exception):
                self.fail(error)

        settings, is_replacing = settings_of(self.config), self._destination.is_replacing
        noted = self._context.store.ask(lambda store: store.go_on_with(settings, is_replacing=is_replacing))
        noted.add_done_callback(check)

    async def _take_receipts(self, engine: Engine, checkpointer: Checkpointer) -> None:
        while receipts := await engine.take():
            checkpointer.note(receipts)
            if not checkpointer.receipt.has_reader:
                self._reader_left = True
                self._group.stop()

    def _announce(self, remark: str) -> None:
        if elsewhere := self._destination.elsewhere:
            remark += f"; until it completes, its results are in {self._as_typed(elsewhere)}"
        super()._announce(remark)

    def _finish(self, engine: Engine) -> None:
        if self.config.resume and not self._context.flags.only_skipped:
            engine.flow.keep_short_batches()
        super()._finish(engine)

    def _on_activity(self) -> None:
        assert self._checkpointer is not None
        self._checkpointer.on_activity()
        super()._on_activity()

    def _log_outcome(self, report: Report) -> None:
        config, where, skipped = self.config, "", self._group.findings.skipped_count
        may_lack_some = any(each.stage == "sink" for each in report.failures)  # of those that it had taken
        sink, output, elsewhere = config.sink, self._destination.output, self._destination.elsewhere
        named = self._as_typed(sink.path) if isinstance(sink, FileSink) else None
        if named and not (config.writes_stdout or may_lack_some or elsewhere) and self.results:
            where = f" in {named}"
        level = "debug" if self._reader_left else "info"
        abandoned = self._checkpointer.abandoned if self._checkpointer and report.outcome == "stopped" else 0
        tally = self._tally(skipped, where) + f", {counted(abandoned, 'item')} abandoned" * bool(abandoned)
        tally += describe_totals(report, list(self.engine.meter.read()) if self.engine else [])
        if self._checkpointer and (escaped := self._checkpointer.receipt.escaped):
            tally += f", {counted(escaped, 'cell')} escaped for spreadsheets"
        if elsewhere and output and output.path.parent.exists():
            tally += f"; {named} is as it was, and the partial results are in {self._as_typed(elsewhere)}"
        if self._limit and self.results and report.outcome != "failed" and (advice := self._limit.advice()):
            self._log(level, advice)
        self._log_last_line(report, f": {tally}", level, results=self.results, skipped=skipped, abandoned=abandoned)


def _tell_of_forgotten(forgotten: "asyncio.Future[int | None]") -> None:
    if forgotten.exception() is None and (count := forgotten.result()):
        log("warning", f"starting over: forgetting {counted(count, 'call')} that earlier runs had skipped")
