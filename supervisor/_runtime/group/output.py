"""A child's standard output and error, turned into whole, labelled log lines."""

import fcntl
import os
import re
import termios
from array import array
from collections import deque

from supervisor._core.failure.hiding import hide
from supervisor._core.limits import KIB, MAX_LINE_BYTES, TAIL_LINES
from supervisor._core.text import describe_size
from supervisor._runtime.group.spec import Route, Spec
from supervisor._runtime.loop.log import log
from supervisor._runtime.loop.reactor import Reactor, Timer
from supervisor._wire.protocol import NEWLINE_IN_RECORD

_READ_SIZE = 8 * KIB  # little, so that a talkative child takes turns with everything else
_FIRST_REDRAW_PAUSE, _LONGEST_REDRAW_PAUSE = 1.0, 10.0
_TAIL_LINES_OF_A_RANK = 2000  # torch follows an error with hundreds of lines of stacks
_RECORD = re.compile(r"(DEBUG|INFO|WARNING|ERROR|CRITICAL):([\w.]+):(.*)", re.DOTALL)
_FRAME = re.compile(r'[ |]*+File ".*", line \d')
_ANY_FRAME = 'File "", line 1\n'  # after which `mask` takes a line for source code


class Output:
    def __init__(self, reactor: Reactor, spec: Spec, pipes: dict[str, int]) -> None:
        self.tail: deque[str] = deque(maxlen=TAIL_LINES if spec.rank is None else _TAIL_LINES_OF_A_RANK)
        self.bytes_read = 0
        self._reactor = reactor
        self._process = spec.name
        self._quiet = spec.errand
        self._redraw, self._redraw_pause = Timer(reactor, self._show_drawings), _FIRST_REDRAW_PAUSE
        self._streams = [_Stream(name, fd, spec.routes.get(name, Route())) for name, fd in pipes.items()]
        for stream in self._streams:
            os.set_blocking(stream.fd, False)
            reactor.when_readable(stream.fd, lambda stream=stream: self._read(stream))  # type: ignore[misc]

    def catch_up(self) -> None:
        """Take what is in the pipes. A grandchild that holds one open, or keeps filling it, delays nothing."""
        for stream in list(self._streams):
            waiting = array("i", [0])
            fcntl.ioctl(stream.fd, termios.FIONREAD, waiting)
            if waiting[0]:
                self._read(stream, waiting[0])

    def close(self) -> None:
        self.catch_up()
        self._redraw.cancel()
        for stream in list(self._streams):
            self._end(stream)

    def _read(self, stream: "_Stream", size: int = _READ_SIZE) -> None:
        try:
            data = os.read(stream.fd, size)
        except BlockingIOError:
            return
        if not data:
            self._end(stream)
            return
        self.bytes_read += len(data)
        if stream.route.copy is not None:
            stream.route.copy(data)
        *ended, rest = data.split(b"\n")
        for piece in ended:
            stream.extend(piece)
            self._emit(stream)
        stream.extend(rest)
        if stream.is_redrawn and not self._redraw.is_set:
            self._redraw.set(self._redraw_pause)

    def _show_drawings(self) -> None:
        """A progress bar ends its line only when it is done."""
        self._redraw_pause = min(2 * self._redraw_pause, _LONGEST_REDRAW_PAUSE)
        for stream in self._streams:
            if stream.is_redrawn and (drawing := stream.text).strip():
                self._log(stream, "info", hide(drawing))
            stream.is_redrawn = False

    def _end(self, stream: "_Stream") -> None:
        self._streams.remove(stream)
        self._reactor.loop.remove_reader(stream.fd)
        os.close(stream.fd)
        if stream.line:
            self._emit(stream)

    def _emit(self, stream: "_Stream") -> None:
        line = stream.take_line()
        if record := _RECORD.fullmatch(line):
            level, fields = record[1].lower(), {"logger": record[2]}
            event = hide(record[3].replace(NEWLINE_IN_RECORD, "\n"))
            line = line[: record.start(3)] + event
        else:
            is_source, stream.has_named_a_frame = stream.has_named_a_frame, bool(_FRAME.match(line))
            line = hide(_ANY_FRAME + line).partition("\n")[2] if is_source else hide(line)
            level, event, fields = "info", line, {}
        self.tail.extend(line.split("\n"))
        self._log(stream, level, event, **fields)

    def _log(self, stream: "_Stream", level: str, event: str, **fields: object) -> None:
        if not self._quiet:
            hidden = {} if stream.route.is_shown else {"is_shown": False}
            log(level, event, process=self._process, stream=stream.name, **fields, **hidden)


class _Stream:
    def __init__(self, name: str, fd: int, route: Route) -> None:
        self.name = name
        self.route = route
        self.fd = fd
        self.line = b""
        self.is_redrawn = False  # since it was last shown
        self.has_named_a_frame = False  # in its last line
        self._left_out = 0

    def extend(self, piece: bytes) -> None:
        line = self.line + piece
        self.is_redrawn |= b"\r" in piece
        # A progress bar redraws its line. As on a terminal, the last drawing is what stays.
        if (redrawn := line.rstrip(b"\r").rfind(b"\r")) >= 0:
            line, self._left_out = line[redrawn + 1 :], 0
        self._left_out += max(len(line) - MAX_LINE_BYTES, 0)
        self.line = line[:MAX_LINE_BYTES]

    @property
    def text(self) -> str:
        text = self.line.rstrip(b"\r").decode(errors="backslashreplace")
        if self._left_out:
            text += f" ... [{describe_size(self._left_out)} left out: the limit is {describe_size(MAX_LINE_BYTES)}]"
        return text

    def take_line(self) -> str:
        text, self.line, self._left_out, self.is_redrawn = self.text, b"", 0, False
        return text
