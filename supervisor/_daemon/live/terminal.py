"""What a terminal can show, and text cut to fit it."""

import os
import unicodedata
from typing import Literal, NamedTuple

_STDOUT, _STDERR = 1, 2

Style = Literal["bold", "dim", "red", "yellow"]
_CODES: dict[Style, str] = {"bold": "1", "dim": "2", "red": "1;31", "yellow": "33"}


class Look(NamedTuple):
    """`columns` is None where lines are for a program, which wants them whole."""

    colour: bool = False
    columns: int | None = None
    rows: int = 24

    @classmethod
    def of_stdout(cls) -> "Look":
        return cls._of(_STDOUT)

    @classmethod
    def of_stderr(cls) -> "Look":
        return cls._of(_STDERR)

    @classmethod
    def _of(cls, descriptor: int) -> "Look":
        try:
            columns, rows = os.get_terminal_size(descriptor)
        except OSError:
            return cls()
        return cls(can_redraw(descriptor) and not os.environ.get("NO_COLOR"), columns or 80, rows or 24)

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

    def fit(self, text: str) -> str:
        """As much as one screen holds, with a row left for the cursor."""
        lines, room = text.split("\n"), max(self.rows - 1, 2)
        if len(lines) > room:
            lines[room - 1 :] = [f"and {len(lines) - room + 1} more lines"]
        return "\n".join(clip(line, (self.columns or 80) - 1) for line in lines)


def can_redraw(descriptor: int = _STDERR) -> bool:
    return os.isatty(descriptor) and os.environ.get("TERM", "dumb") != "dumb"


def in_background() -> bool:
    try:
        return os.tcgetpgrp(_STDERR) != os.getpgrp()
    except OSError:
        return False


def cells(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(character) in "WF" for character in text)


def clip(text: str, columns: int) -> str:
    text = text[:columns]
    while cells(text) > columns:
        text = text[:-1]
    return text
