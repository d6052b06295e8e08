"""What systemd is told: the notify protocol, and the journal's priorities."""

import asyncio
import os
import socket
import time
from contextlib import suppress

from supervisor._core.text import printable, shorten
from supervisor._runtime.loop.log import log

_PRIORITIES = {"critical": 2, "error": 3, "warning": 4, "info": 6, "debug": 7}
_STATUS_CHARACTERS = 400
_JOURNAL_LINE_BYTES = 48000  # journald would cut a longer one, and look for a mark in the rest
_RETRY_SECONDS = 0.05


class Notifier:
    """Does nothing without the `address` of a socket."""

    def __init__(self, address: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._address = address
        self._unsent: list[str] = []
        self._status = ""
        interval, meant_for = os.environ.get("WATCHDOG_USEC", ""), os.environ.get("WATCHDOG_PID")
        if self._address and interval.isdecimal() and int(interval) and meant_for in (None, str(os.getpid())):
            self._feed_watchdog(int(interval) / 1e6 / 3)

    def ready(self) -> None:
        self._send("READY=1")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self) -> None:
        self._send("STOPPING=1")

    def status(self, text: str) -> None:
        # A newline in a user's message would begin an order of its own.
        line = printable(shorten(text, _STATUS_CHARACTERS)).replace("\n", " ")
        if line != self._status:
            self._status = line
            self._send(f"STATUS={line}")

    def close(self) -> None:
        self._address = ""

    def _feed_watchdog(self, period: float) -> None:
        """From the event loop, so that it stops when the loop does."""
        if self._address:
            self._send("WATCHDOG=1")
            self._loop.call_later(period, self._feed_watchdog, period)

    def _send(self, message: str) -> None:
        if self._address:
            kind = message.partition("=")[0]
            was_empty = not self._unsent
            self._unsent = [*(each for each in self._unsent if not each.startswith(kind)), message]
            if was_empty:
                self._flush()

    def _flush(self) -> None:
        address = "\0" + self._address[1:] if self._address.startswith("@") else self._address
        while self._unsent:
            try:
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sock:
                    sock.sendto(self._unsent[0].encode(), address)
            except BlockingIOError:  # systemd is busy, and must still hear of READY
                self._loop.call_later(_RETRY_SECONDS, self._flush)
                return
            except OSError as error:
                if self._unsent[0].startswith("READY"):  # the others would only say the same, again and again
                    log("warning", f"cannot tell systemd at {self._address} that we are ready: {error}")
            del self._unsent[0]


def stderr_is_journal() -> bool:
    with suppress(OSError):
        status = os.fstat(2)
        return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
    return False


def for_journal(level: str, text: str) -> str:
    """Every line is marked, so none of a user's can pass for a mark."""
    most = _JOURNAL_LINE_BYTES if text.isascii() else _JOURNAL_LINE_BYTES // 4
    pieces = (line[at : at + most] for line in text.split("\n") for at in range(0, len(line), most))
    return "\n".join(f"<{_PRIORITIES[level]}>{piece}" for piece in pieces)
