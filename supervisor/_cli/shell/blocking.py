"""What the commands that start no process share: they block, print and exit."""

import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from supervisor._core.refusal import CannotDo
from supervisor._core.text import printable
from supervisor._daemon.live.terminal import Look, cells


def carry_out(command: Callable[[], object], file: str) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        command()
    except CannotDo as error:
        print(Look.of_stderr().paint("error:", "red"), printable(f"{file}: {error}"), file=sys.stderr)
        sys.exit(error.status)
    sys.exit(0)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Each cell is one line of text, whatever it held."""
    texts = [["-" if cell is None else printable(" ".join(str(cell).split())) for cell in row] for row in rows]
    widths = [max(map(cells, column)) for column in zip(heading, *texts, strict=True)]
    return "\n".join(
        "  ".join(text + " " * (width - cells(text)) for text, width in zip(row, widths, strict=True)).rstrip()
        for row in (heading, *texts)
    )
