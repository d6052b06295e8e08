"""One run of a file's pipeline, from its first process to its report."""

import asyncio
import os
import signal
import stat
from pathlib import Path

from supervisor._child.jsonl_writer import CLOSED_PIPE
from supervisor._cli.config import Config, JsonlSink
from supervisor._cli.console import Console
from supervisor._cli.foreground import Foreground
from supervisor._cli.plan import plan
from supervisor._cli.process_run import ProcessRun
from supervisor._cli.progress import show_progress
from supervisor._cli.terminal import can_redraw, counted
from supervisor._core.chunk import INTS
from supervisor._core.report import Report
from supervisor._runtime.engine import Engine
from supervisor._runtime.log import log


class PipelineRun(ProcessRun):
    def __init__(self, config: Config, foreground: Foreground, console: Console, state_dir: str | None) -> None:
        self._layout, self._source = plan(config)
        super().__init__(config, foreground, console, state_dir)
        self._results = 0
        self._reader_left = False

    async def complete(self, report_path: Path | None) -> int:
        status = await super().complete(report_path)
        return status or (-signal.SIGPIPE if self._reader_left else 0)

    async def _supervise(self) -> None:
        engine = Engine(self._group, self._layout, drain=self._config.options.drain)
        try:
            await self._start_processes()
            await engine.start()
            await self._make_the_pass(engine)
        except OSError as error:
            self._foreground.fail(error)
        finally:
            await asyncio.gather(engine.close(), self._team.finish())
        self._results = engine.flow.ledgers[-1].done

    async def _make_the_pass(self, engine: Engine) -> None:
        group = self._group
        if group.is_stopping:
            return
        # In a shell pipeline, be as quiet as its other members.
        level = "debug" if self._config.writes_stdout else "info"
        log(level, f"{self._config.name} started: {counted(len(group.report.processes), 'process', 'processes')}")

        def finish() -> None:
            engine.stop_source()
            self._team.stop_work()
            group.reactor.call_later(group.grace, out_of_time)

        def out_of_time() -> None:
            if not group.is_closing:
                log("warning", f"the items in flight did not finish in {group.grace:g} s (see `grace`): stopping")
                group.stop()

        self._foreground.finish = finish
        display = asyncio.create_task(show_progress(engine, self._console)) if self._may_draw() else None
        engine.begin(self._source)
        while receipts := await engine.take():
            if any(each.kind == INTS and CLOSED_PIPE in each.table for each in receipts):
                self._reader_left = True
                group.stop()
        self._foreground.finish = self._team.stop_work  # The pipeline's own processes have only to close.
        if display is not None:
            display.cancel()
            self._console.show_footer([])

    def _may_draw(self) -> bool:
        """Not where the user is typing the input, or the results may come out on the same screen."""
        is_typed = self._config.reads_stdin and os.isatty(0)
        may_collide = self._config.writes_stdout and (os.isatty(1) or stat.S_ISFIFO(os.fstat(1).st_mode))
        return can_redraw() and not (self._console.as_json or is_typed or may_collide)

    def _log_outcome(self, report: Report) -> None:
        config, text = self._config, f": {counted(self._results, 'result')}"
        if isinstance(config.sink, JsonlSink) and not config.writes_stdout and self._results:
            text += f" in {_as_the_user_would_type(config.folder / config.sink.path)}"
        if report.skipped:
            text += f", {len(report.skipped):,} skipped"
        level = "debug" if self._reader_left else "info"
        self._log_last_line(report, text, level, results=self._results, skipped=len(report.skipped))


def _as_the_user_would_type(path: Path) -> Path:
    try:
        return path.relative_to(Path.cwd())
    except (ValueError, OSError):
        return path
