"""One call of `Pipeline.run`: the job is made in the program's thread, and then run as the command would run it."""

import asyncio
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from supervisor._api.jobs.files import Reader, Writer
from supervisor._api.jobs.program_display import ProgramDisplay
from supervisor._api.jobs.program_words import for_a_program, reword
from supervisor._api.own_source import is_used_up
from supervisor._child.memory.accumulators import may_be_fused
from supervisor._config.config import Config, Shipped, check_can_go_on
from supervisor._config.document import BadConfig
from supervisor._config.formats import FileSink, Source
from supervisor._config.paths import check_paths
from supervisor._core.callables import has_ack
from supervisor._core.options import PipelineOptions, Stage
from supervisor._core.report import Report
from supervisor._daemon.engine_run import EngineRun
from supervisor._daemon.in_parts.other_shares import as_share
from supervisor._daemon.in_parts.part_plan import in_parts_unless, plan_parts, state_in
from supervisor._daemon.plan import MEMORY, plan, with_fused_stages
from supervisor._daemon.run_context import RunContext
from supervisor._daemon.run_flags import RunFlags
from supervisor._daemon.runs import make_run
from supervisor._daemon.stop_requests import Stops
from supervisor._runtime.group.findings import raise_as_it_was
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.guard_start import Guard
from supervisor._runtime.loop.reactor import wait_through_cancellation
from supervisor._runtime.pipeline.stats import StageStats
from supervisor._wire.by_value.shipper import Shipper
from supervisor._wire.named import Given, stable_name


class ProgramJob:
    """Making one raises for what is wrong with its arguments, before any process exists."""

    def __init__(
        self,
        stages: Sequence[Stage],
        options: PipelineOptions,
        ends: tuple[Any, Any, Any, Any],
        flags: RunFlags,
        *,
        grace: float,
        start: str,
        shows_progress: bool,
    ) -> None:
        source, sink, dropped, ray = ends
        self.report = Report()
        self._run: EngineRun | None = None
        self._stops: Stops | None = None
        self._ended = asyncio.Event()
        self._scratch = None if flags.state_dir else f"{tempfile.gettempdir()}/supervisor-{os.urandom(8).hex()}"
        self._flags = flags._replace(state_dir=os.path.abspath(flags.state_dir or self._scratch or ""))
        script = Path(sys.argv[0] if sys.argv and sys.argv[0].endswith(".py") else "pipeline.py")
        config = Config(
            file=Path.cwd() / script.name,
            name=script.stem,
            grace=grace,
            options=options,
            source=_source_of(source),
            stages=tuple(stages),
            sink=_sink_of(sink, "sink"),
            dropped=None if dropped is None else _sink_of(dropped, "dropped"),
            resume=self._scratch is None,
            ray=None if ray is None else dict(ray),
            start=start,
        )
        try:
            check_can_go_on(config)
            check_paths(config, trace=flags.trace_path, needs_input=not flags.only_skipped)
            if config.has_parts:
                config = in_parts_unless(state_in(config), config, "share" if flags.share else None)
            are_plain = [may_be_fused(each.call, each.kwargs) and flags.trace_path is None for each in stages]
            self._config = self._ship(with_fused_stages(config, are_plain), source)
        except BadConfig as error:
            raise ValueError(for_a_program(str(error))) from None
        self._guard = Guard(forks=True) if start == "fork" else None
        self._display = ProgramDisplay(shows_progress=shows_progress)

    def stats(self) -> dict[str, StageStats]:
        return self._run.engine.stats() if self._run and self._run.engine else {}

    async def run(self, new_group: Callable[..., Group] = Group) -> Report:
        """A cancellation stops it, and is passed on once what was done is committed."""
        running = asyncio.ensure_future(self._complete(partial(new_group, guard=self._guard)))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            await self.stop()
            if not running.cancelled():
                running.exception()
            raise

    async def stop(self) -> None:
        if self._stops is not None:
            self._stops.group.stop()
        await wait_through_cancellation(self._ended)

    def _ship(self, config: Config, source: Any) -> Config:
        memory = os.path.join(self._flags.state_dir or "", MEMORY)
        code = (
            plan_parts(config, -1)
            if config.has_parts
            else plan(config, memory_folder=memory if config.resume else None)
        ).code
        assert code is not None
        assert config.source is not None
        self._code = code
        updates: list[bytes | None] = []
        if isinstance(given := config.source.call, Given):
            shipper = Shipper(into_main=True)
            pickled = shipper.ship(source if callable(source) and not hasattr(source, "__iter__") else lambda: source)
            code.refuse_globals_set_by(source, shipper.met)
            prefix, updates = code.begin_pass(shipper.met)
            given.pickled = prefix + pickled
        return replace(config, shipped=Shipped(code.first, updates))

    async def _complete(self, new_group: Callable[..., Group]) -> Report:
        config, flags = self._config, self._flags
        try:
            async with Stops(config, new_group=new_group) as stops:
                self._stops = stops
                try:
                    if flags.share is not None:
                        config, flags = await as_share(config, flags)
                    await self._complete_in(RunContext(config, flags, self._display, stops))
                finally:
                    self.report = self.report if self.report.outcome else stops.group.report
            if (error := stops.group.findings.error()) is not None:
                reword(error)
                raise_as_it_was(error)
            return self.report
        except BadConfig as error:
            raise ValueError(for_a_program(str(error))) from None
        finally:
            self._code.close()
            if self._scratch is not None:
                await asyncio.to_thread(shutil.rmtree, self._scratch, ignore_errors=True)
            self._ended.set()

    async def _complete_in(self, context: RunContext) -> None:
        try:
            run = make_run(self._config, context)
            assert isinstance(run, EngineRun)
            self._run = run
            report = (await run.complete()).report
            if stored := await context.store.ask(lambda store: list(store.skips_only_here())):
                report.skipped = sorted(
                    [*context.stops.group.findings.skipped, *stored], key=lambda each: each.item_index or 0
                )
            self.report = report
        finally:
            await asyncio.wrap_future(context.close())
            if self._display.files is not None:
                await self._display.files.close()


def _source_of(source: Any) -> Source:
    if isinstance(source, Reader):
        return source.source
    if is_used_up(source) and not has_ack(source):
        raise TypeError(f"run() reads its source in another process: give the function that makes {source!r}")
    if isinstance(source, str | os.PathLike) or not (
        callable(source) or hasattr(source, "__iter__") or hasattr(source, "__aiter__")
    ):
        raise TypeError(f"a source must be one of `read`, an iterable, or a function that returns one, not {source!r}")
    given = Given(stable_name(source if callable(source) else type(source)), "source", os.getcwd(), takes_item=False)
    given.offered = ("start",)
    return Source("call", call=given)


def _sink_of(sink: Any, name: str) -> Stage | FileSink:
    if isinstance(sink, Writer):
        return sink.sink
    if not (isinstance(sink, Stage) or callable(sink)):
        raise TypeError(f"{name} must be one of `write`, a callable or a Stage, not {sink!r}")
    stage = sink if isinstance(sink, Stage) else Stage(sink)
    if stage.workers != 1 or stage.concurrency != 1:
        raise ValueError(f"{name} has one worker, and makes one call at a time")
    return replace(stage, name=name)
