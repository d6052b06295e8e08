"""What standard error can show, and text cut to fit it."""

import os
import unicodedata
from dataclasses import dataclass
from typing import Literal

STDERR = 2

Style = Literal["bold", "dim", "red", "yellow"]
_CODES: dict[Style, str] = {"bold": "1", "dim": "2", "red": "1;31", "yellow": "33"}


@dataclass(frozen=True)
class Look:
    """`columns` is None where lines are for a program, which wants them whole."""

    colour: bool = False
    columns: int | None = None
    rows: int = 24

    @classmethod
    def of_stderr(cls) -> "Look":
        try:
            columns, rows = os.get_terminal_size(STDERR)
        except OSError:
            return cls()
        return cls(can_redraw() and not os.environ.get("NO_COLOR"), columns or 80, rows or 24)

    def paint(self, text: str, style: Style) -> str:
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.colour else text

    def wrap(self, prose: str) -> str:
        if self.columns is None:
            return prose
        import textwrap

        wrapper = textwrap.TextWrapper(
            self.columns, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
        )
        return "\n".join(wrapper.fill(line) for line in prose.split("\n"))


def can_redraw() -> bool:
    return os.isatty(STDERR) and os.environ.get("TERM", "dumb") != "dumb"


def in_background() -> bool:
    try:
        return os.tcgetpgrp(STDERR) != os.getpgrp()
    except OSError:
        return False


def cells(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(character) in "WF" for character in text)


def clip(text: str, columns: int) -> str:
    text = text[:columns]
    while cells(text) > columns:
        text = text[:-1]
    return text


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {plural or noun + 's'}"


def describe_duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"
