"""The dispatching process's side of a source that is read in the program."""

import pickle
import socket
from collections.abc import Iterator
from typing import Any

from supervisor._wire.frames import READ_SIZE, Decoder, frame

_MOST_ITEMS = 1024  # in one request


class GivenUp(Exception):
    """The pass has ended before its source."""


class ProgramItems:
    """Each pass has a socket of its own, which comes with its `number` through the process's "sources" socket.

    Messages are lists of scalars, pickles in tuples, `...` once a request is met, and `StopIteration` at the end.
    """

    def __init__(self, number: int) -> None:
        self._number = number

    def lists(self, sources: int) -> Iterator[list[Any]]:
        decoder, wanted = Decoder(), 1
        with self._take_line(sources) as line:
            try:
                line.sendall(frame((wanted,)) * 2)  # so that the program reads while we dispatch
                while data := line.recv(READ_SIZE):
                    some: list[Any] = []
                    for entry in (entry for (entries,) in decoder.feed(data) for entry in entries):
                        if entry is StopIteration:
                            yield some
                            return
                        if entry is ...:
                            yield some
                            some, wanted = [], min(2 * wanted, _MOST_ITEMS)
                            line.sendall(frame((wanted,)))
                        else:
                            some.append(pickle.loads(entry[0]) if type(entry) is tuple else entry)
                    yield some
            except (BrokenPipeError, ConnectionResetError):
                pass
        raise GivenUp

    def _take_line(self, sources: int) -> socket.socket:
        """Those before it are of passes that were given up before they had begun."""
        door = socket.socket(fileno=sources)
        try:
            door.setblocking(True)
            while True:
                data, fds, _, _ = socket.recv_fds(door, 64, 1)
                if not fds:
                    raise GivenUp
                line = socket.socket(fileno=fds[0])
                if Decoder().feed(data) == [(self._number,)]:
                    line.setblocking(True)
                    return line
                line.close()
        finally:
            door.detach()
