"""Logging that never holds up supervision, and never configures anything in the supervisor."""

import asyncio
import logging
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, MutableMapping
from contextlib import suppress
from functools import partial
from typing import Any

from supervisor._core.failure.hiding import hide
from supervisor._core.limits import MAX_UNWRITTEN_LOG_BYTES
from supervisor._core.text import printable, shorten

_FLUSH_SECONDS = 1.0
_SHOWN_CHARACTERS = 8000


class BackgroundWriter:
    """Writes text from a thread. When the reader has stalled for too long, it drops lines and says so."""

    def __init__(self, write: Callable[[str], object]) -> None:
        self._write = write
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._queue: deque[str | Callable[[], object]] = deque()
        self._changed = threading.Condition()
        self._unwritten = 0
        self._dropped = 0
        self._thread: threading.Thread | None = None

    def write(self, text: str, then: Callable[[], object] | None = None) -> None:
        """`then` is called in the thread, unless the text is dropped."""
        with self._changed:
            if self._unwritten > MAX_UNWRITTEN_LOG_BYTES:
                self._dropped += 1
            else:
                self._unwritten += len(text)
                self._enqueue(text)
                if then is not None:
                    self._enqueue(then)

    async def flush(self) -> None:
        """Wait until all is written, but not for long."""
        if not self._unwritten:
            return
        loop, written = asyncio.get_running_loop(), asyncio.Event()
        with self._changed:
            self._enqueue(lambda: loop.call_soon_threadsafe(written.set))
        timer = loop.call_later(_FLUSH_SECONDS, written.set)
        try:
            await written.wait()
        finally:
            timer.cancel()

    def _enqueue(self, entry: str | Callable[[], object]) -> None:
        self._queue.append(entry)
        self._changed.notify()
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, name="supervisor log", daemon=True)
            self._thread.start()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                entries, self._queue = self._queue, deque()
                dropped, self._dropped = self._dropped, 0
            text = "".join(entry for entry in entries if isinstance(entry, str))
            with suppress(Exception):
                self._write(text)
            for call in filter(callable, entries):
                with suppress(Exception):  # a flush's loop has closed, or the program's handler has failed
                    call()
            with self._changed:
                self._unwritten -= len(text)
            if dropped:
                log("warning", f"{dropped} log lines were dropped: they were not being read")


def write_to_stderr(text: str) -> None:
    stream: Any = sys.stderr
    if stream is not sys.__stderr__:  # as in a notebook
        stream.write(text)
        stream.flush()
        return
    # Past the stream's lock, which a stalled thread would still hold when the interpreter exits.
    data = memoryview(text.encode(sys.stderr.encoding, "backslashreplace"))
    while data:
        try:
            data = data[os.write(2, data) :]
        except BlockingIOError:
            poller = select.poll()
            poller.register(2, select.POLLOUT)
            poller.poll()


stderr = BackgroundWriter(write_to_stderr)
console: Callable[[str, MutableMapping[str, Any]], None] | None = None  # the command's, which gets every event
before_line: Callable[[], str] = str  # for a program that shows its progress


def render_line(_: object, level: str, event: MutableMapping[str, Any]) -> str:
    """A structlog renderer. Every line of a child's output carries its name, and stays text."""
    label = f"[{event['process'] if 'stream' in event else 'supervisor'}]"
    if level != "info" or "logger" in event:
        label += f" {level}:"
    if "logger" in event:
        label += f" {event['logger']}:"
    text = event["event"] if "stream" in event else shorten(event["event"], _SHOWN_CHARACTERS)
    prefix = f"{time.strftime('%H:%M:%S')} {printable(label)} "
    return prefix + printable(text).replace("\n", "\n" + prefix)


def log(level: str, event: str, **fields: object) -> None:
    """Log through the supervisor's structlog configuration, or to standard error if it has none.

    A child's output has the fields `process` and `stream`, and `logger` if it is a `logging` record.
    """
    if "stream" not in fields:  # `output` has masked those
        event = hide(event)
    # A program that has not imported it has not configured it. With rich installed, the import takes 8 MiB and 0.1 s.
    structlog: Any = sys.modules.get("structlog")
    with suppress(Exception):
        if console is not None:
            console(level, {**fields, "event": event})
        elif hasattr(structlog, "is_configured") and structlog.is_configured():
            getattr(structlog.get_logger("supervisor"), level)(event, **fields)
        elif level != "debug" or "stream" in fields:
            line = before_line() + render_line(None, level, {**fields, "event": event}) + "\n"
            stderr.write(line, partial(_hand_on, level, event, fields) if "logger" in fields else None)


def _hand_on(level: str, event: str, fields: dict[str, Any]) -> None:
    """A child's `logging` record, to those of the program's handlers that would not show it a second time."""
    name, number = fields["logger"], logging.getLevelName(level.upper())
    known = {"name": name, "levelno": number, "levelname": level.upper(), "processName": fields["process"]}
    record, logger = logging.makeLogRecord({**known, "msg": event}), logging.getLogger(name)
    while True:
        for handler in logger.handlers:
            if number >= handler.level and getattr(handler, "stream", None) not in (sys.stdout, sys.stderr):
                handler.handle(record)
        if not logger.propagate or logger.parent is None:
            return
        logger = logger.parent
