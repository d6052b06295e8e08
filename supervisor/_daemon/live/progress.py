"""The live display: one line for each stage."""

import asyncio
import os
import stat
from collections.abc import Callable, Mapping
from typing import NoReturn

from supervisor._config.config import Config
from supervisor._core.text import describe_duration, describe_rate, printable
from supervisor._daemon.live.terminal import Look, can_redraw, cells, clip, in_background
from supervisor._runtime.pipeline.engine import Engine
from supervisor._runtime.pipeline.stats import StageStats

_FRAME_SECONDS = 0.25
_NAME_CELLS = 20
_BAR_CELLS = 20

# As the window narrows, columns go in this order.
_EXPENDABLE = ("bar", "remark", "rate", "left")
_RIGHT_ALIGNED = ("done", "rate", "left")


def may_draw(config: Config) -> bool:
    """Not where the user is typing the input, or the results may come out on the same screen."""
    is_typed = config.reads_stdin and os.isatty(0)
    may_collide = config.writes_stdout and (os.isatty(1) or stat.S_ISFIFO(os.fstat(1).st_mode))
    return can_redraw() and not (is_typed or may_collide)


async def draw_progress(engine: Engine, draw: Callable[[list[str]], None], look: Look | None = None) -> NoReturn:
    """By default for the terminal."""
    while True:
        await asyncio.sleep(_FRAME_SECONDS)
        draw([] if look is None and in_background() else lines_of(engine, look or Look.of_stderr()))


def lines_of(engine: Engine, look: Look) -> list[str]:
    rows = list(engine.progress())
    return render_progress({name: stats for name, stats, _ in rows}, {name: total for name, _, total in rows}, look)


def render_progress(stats: Mapping[str, StageStats], totals: Mapping[str, int | None], look: Look) -> list[str]:
    rows = [_row(name, each, totals[name]) for name, each in stats.items()][: max(look.rows - 1, 1)]
    room = (look.columns or 80) - 1  # Some terminals wrap as soon as the last column is written.
    widths = {column: width for column in rows[0] if (width := max(cells(row[column]) for row in rows))}
    for column in _EXPENDABLE:
        if sum(widths.values()) + 2 * (len(widths) - 1) > room:
            widths.pop(column, None)
    lines = ("  ".join(_pad(row[column], column, width) for column, width in widths.items()) for row in rows)
    return [clip(line.rstrip(), room) for line in lines]


def _row(name: str, stats: StageStats, total: int | None) -> dict[str, str]:
    handled = stats.done + stats.skipped
    bar, done, left = "", f"{stats.done:,} done", ""
    if total:
        filled = min(_BAR_CELLS * handled // total, _BAR_CELLS)
        bar, done = f"[{'#' * filled:.<{_BAR_CELLS}}]", f"{stats.done:,}/{total:,}"
        if stats.rate and handled < total:
            left = f"{describe_duration((total - handled) / stats.rate)} left"
    remarks = [f"{stats.skipped:,} skipped"] * bool(stats.skipped) + ["slowest"] * stats.bottleneck
    return {
        "name": clip(printable(" ".join(name.split())), _NAME_CELLS),
        "bar": bar,
        "done": done,
        "rate": describe_rate(stats.rate),
        "left": left,
        "remark": ", ".join(remarks),
    }


def _pad(text: str, column: str, width: int) -> str:
    padding = " " * (width - cells(text))
    return padding + text if column in _RIGHT_ALIGNED else text + padding
