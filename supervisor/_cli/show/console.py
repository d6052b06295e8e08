"""Everything that the command says: log lines, the display below them, and the last word."""

import asyncio
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from supervisor._cli.show.summary import render_report
from supervisor._core.report import Report
from supervisor._core.text import printable
from supervisor._daemon.admin.systemd import for_journal, stderr_is_journal
from supervisor._daemon.live.footer import Footer
from supervisor._daemon.live.terminal import Look
from supervisor._runtime.loop import log

if TYPE_CHECKING:
    from supervisor._config.config import Config
    from supervisor._runtime.pipeline.engine import Engine
    from supervisor._state.log_files import LogFiles

Event = MutableMapping[str, Any]

_RUN_LOG = "run"
_TIME_OF_DAY = re.compile(r"^\d\d:\d\d:\d\d ", re.MULTILINE)


class Console:
    """Making one routes this process's logs to standard error, and to `files` once that is set."""

    def __init__(self, *, as_json: bool = False) -> None:
        self.as_json = as_json
        self.files: LogFiles | None = None
        self._loop = asyncio.get_running_loop()
        self._to_journal = stderr_is_journal()
        self._footer = Footer()
        self._render = _json_renderer() if as_json else log.render_line
        log.console = self._receive

    def refuse(self, file: str, problem: str) -> None:
        if self.as_json:
            log.log("error", f"{file}: {problem}", file=file)
        else:
            self._write(f"{Look.of_stderr().paint('error:', 'red')} {printable(f'{file}: {problem}')}", "error")

    def say(self, text: str) -> None:
        self._write(text)

    def show_report(self, report: Report, skipped: int | None = None, causes: Mapping[str, int] = {}) -> None:
        if not self.as_json and (plain := render_report(report, Look(), skipped, causes)):
            self._write(
                f"\n{render_report(report, Look.of_stderr(), skipped, causes)}\n",
                "error" if report.root_cause else "warning",
            )
            if self.files is not None:
                self.files.append(_RUN_LOG, plain)

    @contextmanager
    def show_progress(self, engine: "Engine", config: "Config") -> Iterator[None]:
        from supervisor._daemon.live.progress import draw_progress, may_draw

        if self.as_json or not may_draw(config):
            yield
            return
        drawing = asyncio.create_task(draw_progress(engine, self._footer.show))
        try:
            yield
        finally:
            drawing.cancel()
            self._footer.show([])

    async def close(self) -> None:
        self._footer.show([])
        if self.files is not None:
            await self.files.close()
        await log.stderr.flush()

    def _receive(self, level: str, event: Event) -> None:
        if threading.current_thread() is threading.main_thread():
            self._deliver(level, event)
        else:
            self._loop.call_soon_threadsafe(self._deliver, level, event)

    def _deliver(self, level: str, event: Event) -> None:
        is_shown = event.pop("is_shown", "stream" in event or level != "debug")
        line = self._render(None, level, event)
        if is_shown:
            self._write(_TIME_OF_DAY.sub("", line) if self._to_journal else line, level)  # which has its own clock
        if self.files is not None:
            dated = line if self.as_json else time.strftime("%Y-%m-%d ") + line
            self.files.append(_RUN_LOG, dated)
            if "process" in event:
                self.files.append(event["process"], dated)

    def _write(self, text: str, level: str = "info") -> None:
        if self._to_journal:
            text = for_journal(level, text)
        if erasing := self._footer.erase():
            self._loop.call_soon(self._footer.restore)
        log.stderr.write(erasing + text + "\n")


def _json_renderer() -> Callable[[object, str, Event], str]:
    # Only here, as it would be a tenth of every start. It would import rich for another renderer, which takes 60 ms.
    sys.modules.setdefault("rich", None)  # type: ignore[arg-type]
    from structlog.processors import JSONRenderer

    def render(_: object, level: str, event: Event) -> str:
        timestamp = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return str(as_json(None, level, {"timestamp": timestamp, "level": level, "event": event["event"], **event}))

    as_json = JSONRenderer()
    return render
