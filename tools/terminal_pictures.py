"""The manual's pictures of a terminal, from real runs: python -m tools.terminal_pictures. It needs pyte and torch."""

import fcntl
import os
import pty
import shutil
import struct
import subprocess
import sys
import sysconfig
import tempfile
import termios
import time
from contextlib import suppress
from html import escape
from itertools import groupby
from pathlib import Path

import pyte

from tools.docstrings import ROOT

COLUMNS, CELL_WIDTH, CELL_HEIGHT, MARGIN = 118, 7.8, 18, 14
COLOURS = {"red": "#ff7b72", "brown": "#e3b341", "green": "#7ee787", "cyan": "#79c0ff"}
BOLD = ' font-weight="bold"'
FRAME_SECONDS, LAST_FRAME_SECONDS = 0.25, 3
TRAIN = """\
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
try:
    for step in range(9):
        batch = {} if (dist.get_rank(), step) == (2, 5) else {"label": 1.0}
        loss = torch.tensor(batch["label"])
        dist.all_reduce(loss)
finally:
    dist.destroy_process_group()
"""


def record(command, folder):
    """What the screen shows as time passes, with the paths of this machine cut short."""
    screen, frames = pyte.Screen(COLUMNS, 100), []
    stream = pyte.Stream(screen)
    stream.feed(f"$ supervisor {command}\r\n")
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", screen.lines, COLUMNS, 0, 0))
    env = os.environ | {"TERM": "xterm", "XDG_STATE_HOME": str(folder), "GLOO_SOCKET_IFNAME": "lo"}
    env["TORCH_CPP_LOG_LEVEL"] = "ERROR"
    words = [sys.executable, "-m", "supervisor", *command.split()]
    with subprocess.Popen(words, cwd=folder, env=env, stdout=theirs, stderr=theirs), suppress(OSError):
        os.close(theirs)
        while text := os.read(ours, 1 << 20).decode():
            stream.feed(text.replace(f"{folder}/", "").replace(sysconfig.get_path("purelib"), "..."))
            height = max(y for y, line in enumerate(screen.display, 1) if line.strip())
            frames.append([[screen.buffer[y][x] for x in range(COLUMNS)] for y in range(height)])
            time.sleep(FRAME_SECONDS)
    os.close(ours)
    return frames


def draw_line(number, cells):
    spans = []
    for (colour, is_bold), run in groupby(cells, lambda cell: (cell.fg, cell.bold)):
        style = f' fill="{COLOURS[colour]}"' if colour in COLOURS else ""
        spans.append(f"<tspan{style}{BOLD * is_bold}>{escape(''.join(cell.data for cell in run))}")
    text = "</tspan>".join(spans).rstrip()
    return f'<text x="{MARGIN}" y="{MARGIN + CELL_HEIGHT * number + 13}" xml:space="preserve">{text}</tspan></text>'


def draw(frames):
    """Several frames play in a loop. A viewer that cannot play them shows the one in the middle."""
    width, height = round(COLUMNS * CELL_WIDTH) + 2 * MARGIN, max(map(len, frames)) * CELL_HEIGHT + 2 * MARGIN
    steps = [*range(len(frames)), *[len(frames) - 1] * round(LAST_FRAME_SECONDS / FRAME_SECONDS)]
    groups = []
    for at, frame in enumerate(frames):
        values = ";".join(str(int(step == at)) for step in steps)
        timing = f'values="{values}" dur="{len(steps) * FRAME_SECONDS}s" calcMode="discrete" repeatCount="indefinite"'
        playing = f'<animate attributeName="opacity" {timing}/>' * (len(frames) > 1)
        lines = "\n".join(draw_line(*each) for each in enumerate(frame))
        groups.append(f'<g opacity="{int(at == len(frames) // 2)}">{playing}\n{lines}</g>')
    font = 'font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="13" fill="#e6edf3"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {font}>'
    return "\n".join([head, '<rect width="100%" height="100%" rx="8" fill="#161b22"/>', *groups, "</svg>\n"])


def main():
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(ROOT / "examples", (folder := Path(name)) / "examples")
        shutil.copy(ROOT / "config.example.toml", folder)
        (folder / "train.py").write_text(TRAIN)
        pictures = {
            "progress": record("run config.example.toml", folder),
            "ranks": record("launch -n 4 train.py", folder)[-1:],
        }
    for name, frames in pictures.items():
        (ROOT / f"docs/pictures/{name}.svg").write_text(draw(frames))


if __name__ == "__main__":
    main()
