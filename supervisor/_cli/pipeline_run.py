"""One run of a file's pipeline, from its first process to its report."""

import asyncio
import os
import signal
import stat
import time
from dataclasses import asdict
from pathlib import Path

from supervisor._child.jsonl_writer import CLOSED_PIPE
from supervisor._cli.config import Config, JsonlSink
from supervisor._cli.console import Console
from supervisor._cli.foreground import Foreground, show_report
from supervisor._cli.plan import plan
from supervisor._cli.progress import show_progress
from supervisor._cli.summary import gist
from supervisor._cli.terminal import can_redraw, counted, describe_duration
from supervisor._core.chunk import INTS
from supervisor._core.report import Report
from supervisor._daemon.log_files import LogFiles
from supervisor._daemon.report_file import save_report
from supervisor._daemon.state import create_private, find_state_folder
from supervisor._runtime.engine import Engine
from supervisor._runtime.log import log

_SAVE_SECONDS = 30.0


class PipelineRun:
    def __init__(self, config: Config, foreground: Foreground, console: Console, state_dir: str | None) -> None:
        self._config = config
        self._console = console
        self._began = time.monotonic()
        self._layout, self._source = plan(config)
        self._foreground = foreground
        self._group = foreground.group
        self._results = 0
        self._reader_left = False
        console.files = _open_logs(find_state_folder(config.file, state_dir, config.state_dir))

    async def complete(self, report_path: Path | None) -> int:
        await self._supervise()
        report = self._foreground.final_report()
        is_saved = report_path is None or await _save(report, report_path)
        show_report(report, self._console)
        self._log_outcome(report)
        status = self._foreground.exit_status(failed=report.outcome == "failed" or not is_saved)
        return status or (-signal.SIGPIPE if self._reader_left else 0)

    async def _supervise(self) -> None:
        engine = Engine(self._group, self._layout, drain=self._config.options.drain)
        try:
            await engine.start()
            await self._make_the_pass(engine)
        except OSError as error:
            self._foreground.fail(error)
        finally:
            await engine.close()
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
        self._foreground.finish = lambda: None  # All that is left is for the processes to close.
        if display is not None:
            display.cancel()
            self._console.show_footer([])

    def _may_draw(self) -> bool:
        """Not where the user is typing the input, or the results may come out on the same screen."""
        is_typed = self._config.reads_stdin and os.isatty(0)
        may_collide = self._config.writes_stdout and (os.isatty(1) or stat.S_ISFIFO(os.fstat(1).st_mode))
        return can_redraw() and not (self._console.as_json or is_typed or may_collide)

    def _log_outcome(self, report: Report) -> None:
        config, seconds = self._config, time.monotonic() - self._began
        text = f"{config.name} {report.outcome} after {describe_duration(seconds)}: {counted(self._results, 'result')}"
        if isinstance(config.sink, JsonlSink) and not config.writes_stdout and self._results:
            text += f" in {_as_the_user_would_type(config.folder / config.sink.path)}"
        if report.skipped:
            text += f", {len(report.skipped):,} skipped"
        if cause := report.root_cause:
            text += f"; {gist(cause)}"
        log(
            "error" if cause else "debug" if self._reader_left else "info",
            text,
            outcome=report.outcome,
            results=self._results,
            skipped=len(report.skipped),
            root_cause=cause and asdict(cause),
        )


def _open_logs(state: Path) -> LogFiles | None:
    def complain(error: OSError) -> None:
        log("warning", f"cannot write the log files in {state}: {error.strerror or error}; the run goes on")

    try:
        create_private(state)
        create_private(state / "logs")
    except OSError as error:
        complain(error)
        return None
    return LogFiles(state / "logs", complain)


async def _save(report: Report, path: Path) -> bool:
    try:
        await asyncio.wait_for(save_report(report, path), _SAVE_SECONDS)
    except OSError as error:
        log("error", f"cannot write the report to {path}: {error.strerror or 'timed out'}")
        return False
    return True


def _as_the_user_would_type(path: Path) -> Path:
    try:
        return path.relative_to(Path.cwd())
    except (ValueError, OSError):
        return path
