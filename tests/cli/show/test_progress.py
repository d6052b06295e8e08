import os
import re
import termios
from contextlib import suppress

import pytest

from supervisor._daemon.live.progress import render_progress
from supervisor._daemon.live.terminal import Look, cells
from supervisor._runtime.pipeline.stats import StageStats

STATS = {
    "decode": StageStats(done=2499, skipped=1, busy=2, queued=9, rate=100, bottleneck=True),
    "写真\x1b": StageStats(done=7, skipped=0, busy=0, queued=0, rate=0.25, bottleneck=False),
}
TOTALS = dict(zip(STATS, [10_000, None], strict=True))


def test_time_left_only_where_the_total_is_known():
    assert render_progress(STATS, TOTALS, Look(columns=100)) == [
        "decode    [#####...............]  2,499/10,000   100/s  1m15s left  1 skipped, slowest",
        r"写真\x1b                                7 done  0.25/s",
    ]


def test_lines_fit_any_window():
    for columns in range(2, 100):
        assert max(map(cells, render_progress(STATS, TOTALS, Look(columns=columns)))) < columns
    assert len(render_progress(STATS, TOTALS, Look(columns=80, rows=2))) == 1


@pytest.mark.parametrize("no_color", ["", "1"])
def test_on_a_terminal(job, no_color):
    job.pipeline("ten", "gated", "fail_at_3")
    job.env |= {"TERM": "xterm", "NO_COLOR": no_color}
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    job.start(stderr=theirs)
    os.close(theirs)
    screen = b""
    while b"0/10" not in screen:
        screen += os.read(ours, 4096)
    job.let_go()
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while more := terminal.read(4096):
            screen += more
    assert job.wait() == 1
    assert b"0/10" not in screen.rpartition(b"\r\x1b[J")[2]
    assert b"job failed: ValueError" in screen.rpartition(b"\r\x1b[J")[2]
    assert bool(re.search(rb"\x1b\[[\d;]+m", screen)) != bool(no_color)


def test_a_screen_that_is_redrawn_fits_the_window():
    assert Look(columns=18, rows=4).fit("写真" * 9 + "\nb\nc\nd") == "写真" * 4 + "\nb\nand 2 more lines"
    assert Look(columns=18, rows=4).fit("a\nb\nc") == "a\nb\nc"
