"""Lines that stay below the log."""

from supervisor._runtime.loop import log

ERASE_BELOW = "\r\x1b[J"


class Footer:
    def __init__(self) -> None:
        self.is_drawn = False
        self._text = ""

    def show(self, lines: list[str]) -> None:
        """They must fit the window."""
        # The cursor rests at the footer's top, so erasing never has to know how a resize has wrapped it.
        back_up = f"\x1b[{len(lines) - 1}A" if len(lines) > 1 else ""
        self._text = "\x1b[K\n".join(lines) + f"\x1b[J{back_up}\r" if lines else ""
        if lines:
            log.stderr.write(f"\r{self._text}")
        elif self.is_drawn:
            log.stderr.write(ERASE_BELOW)
        self.is_drawn = bool(lines)

    def erase(self) -> str:
        """What to write before a line of the log."""
        was_drawn, self.is_drawn = self.is_drawn, False
        return ERASE_BELOW * was_drawn

    def restore(self) -> None:
        if self._text and not self.is_drawn:
            self.is_drawn = True
            log.stderr.write(self._text)
