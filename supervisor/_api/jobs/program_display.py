"""What `Pipeline.run` shows: nothing, or with `progress` the command's display, in a terminal, a notebook or a log."""

import asyncio
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from supervisor._config.config import Config
from supervisor._core.report import Report
from supervisor._daemon.live.footer import Footer
from supervisor._daemon.live.progress import draw_progress, lines_of
from supervisor._daemon.live.terminal import Look, can_redraw
from supervisor._runtime.loop import log
from supervisor._runtime.pipeline.engine import Engine
from supervisor._state.log_files import LogFiles

_SECONDS_BETWEEN_LOG_LINES = 30.0
_WIDE = Look(columns=120, rows=1000)


class ProgramDisplay:
    """Make it in the program's thread, which is where a notebook knows its cell."""

    def __init__(self, *, shows_progress: bool) -> None:
        self.files: LogFiles | None = None
        self._shows_progress = shows_progress
        self._update_cell = _notebook_cell() if shows_progress else None

    @contextmanager
    def show_progress(self, engine: Engine, config: Config) -> Iterator[None]:
        if not self._shows_progress:
            yield
            return
        footer, write = Footer(), self._update_cell or _write_lines
        if self._update_cell is not None:
            drawing = asyncio.create_task(draw_progress(engine, write, _WIDE))
        elif sys.stderr is sys.__stderr__ and can_redraw():
            drawing, log.before_line = asyncio.create_task(draw_progress(engine, footer.show)), footer.erase
        else:
            drawing = asyncio.create_task(_write_now_and_then(engine))
        try:
            yield
        finally:
            drawing.cancel()
            footer.show([])
            log.before_line = str
            write(lines_of(engine, _WIDE))

    def show_report(self, report: Report, skipped: int | None = None, causes: Mapping[str, int] = {}) -> None:
        """The program gets it."""


def _notebook_cell() -> Callable[[list[str]], None] | None:
    ipython: Any = sys.modules.get("IPython")
    if ipython is None or getattr(ipython.get_ipython(), "kernel", None) is None:
        return None
    handle = ipython.display.display({"text/plain": ""}, raw=True, display_id=True)
    return lambda lines: handle.update({"text/plain": "\n".join(lines)}, raw=True)


def _write_lines(lines: list[str]) -> None:
    log.stderr.write("\n".join([*lines, ""]))


async def _write_now_and_then(engine: Engine) -> NoReturn:
    while True:
        await asyncio.sleep(_SECONDS_BETWEEN_LOG_LINES)
        _write_lines(lines_of(engine, _WIDE))
