"""`supervisor run --only-skipped`: each kept item joins the pipeline at the stage that skipped it."""

import asyncio
from dataclasses import replace

from supervisor._config.config import Config
from supervisor._core.refusal import BadRequest
from supervisor._core.text import counted
from supervisor._daemon.pipeline_run import PipelineRun
from supervisor._daemon.plan import stage_names
from supervisor._daemon.resume import start_point
from supervisor._daemon.resume.checkpointer import Checkpointer
from supervisor._daemon.resume.redo import Redo, choose
from supervisor._daemon.resume.start_point import Start
from supervisor._daemon.run_context import RunContext
from supervisor._runtime.loop.log import log
from supervisor._runtime.pipeline.engine import Engine
from supervisor._state.records import UnusableState
from supervisor._wire.shipping import ship


class RedoRun(PipelineRun):
    def __init__(self, config: Config, context: RunContext) -> None:
        assert config.source is not None
        super().__init__(replace(config, source=replace(config.source, max_pending=None)), context)  # it is not read

    async def _find_start(self) -> Start:
        await self._unless_stopped(self._registered)
        await self._keep_to_plain_text()
        store, claim = self._context.store, self._destination.claim
        await self._unless_stopped(store.ask(lambda store: store.finish_moves()))
        end = await self._unless_stopped(store.ask(lambda store: start_point.find_end(store, self.config, claim)))
        skipped = await self._unless_stopped(store.ask(lambda store: store.kept.ids("skipped")))
        try:
            self._choice = choose(skipped or [], self._context.flags.only_ids, stage_names(self.config))
        except BadRequest as error:
            raise UnusableState(str(error)) from None
        self._destination.is_replacing = end is not None and end.is_replacing
        return end or Start()

    async def _note_completion(self, checkpointer: Checkpointer) -> None:
        """The job is no more finished than it was, but its user has now run the mended code."""
        await self._context.store.ask(lambda store: store.set_code(self._code))

    async def _work(self, engine: Engine, checkpointer: Checkpointer, start: Start) -> None:
        checkpoint = start.checkpoint
        assert checkpoint is not None
        first = min((place for place, ids in self._choice.ids.items() if ids), default=len(engine.steps) + 1)
        for stage, _ in engine.steps[first - 1 :]:
            if stage.memory.traits.saves_state and not self.config.resume:
                raise UnusableState(f"stage {stage.spec.stage} has state, which is kept only with resume = true")
        self._announce(f", to redo {counted(self._choice.size, 'skipped call')}")
        engine.begin(ship(()), checkpoint.position)
        engine.flow.hold_source()
        for stage in engine.worker_sets[1:]:
            stage.ledger.owes_last_results = False  # the source has not ended by this
        checkpointer.follow(checkpoint, start.memories, start.totals)
        redo = Redo(engine, checkpointer, self._context.store)
        redoing = asyncio.ensure_future(redo.carry_out(self._choice))
        await self._take_receipts(engine, checkpointer)
        is_complete = await self._unless_stopped(redoing)
        await checkpointer.finish()
        for remark in [*self._choice.remarks, *redo.remarks]:
            log("warning", remark)
        if not is_complete:
            self._group.leave_incomplete()
        elif checkpoint.identity is None:
            await self._unless_stopped(self._context.store.ask(lambda store: store.forget_checkpoint()))
