"""Reading a file over a network, and going on from the same byte when the connection is cut."""

import io
import os
import time
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from supervisor._child.formats.storage.interface import StoreError
from supervisor._child.imports import import_own

T = TypeVar("T")
Pieces = Generator[bytes, None, None]

_PAUSES = (0.0, 0.1, 0.5, 2.0, 5.0, 10.0)  # between tries that bring no byte


class Interrupted(StoreError):
    """Another try may well succeed."""


class RemoteFile(io.RawIOBase):
    """`pieces_from` gives the file's bytes from an offset to its end, and raises if the file is no longer the same."""

    def __init__(self, pieces_from: Callable[[int], Pieces], size: Callable[[], int]) -> None:
        self._pieces_from, self._size = pieces_from, size
        self._pieces: Pieces | None = None  # those after the present one
        self._piece, self._start = b"", 0
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (self._size() if whence == os.SEEK_END else self._offset if whence else 0)
        return self._offset

    def readinto(self, buffer: Any) -> int:
        if not 0 <= self._offset - self._start < len(self._piece):
            if self._offset != self._start + len(self._piece):
                self._hang_up()
            self._piece, self._start = patiently(self._next_piece), self._offset
        data = memoryview(self._piece)[self._offset - self._start :][: len(buffer)]
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _next_piece(self) -> bytes:
        pieces, self._pieces = self._pieces or self._pieces_from(self._offset), None
        piece, self._pieces = next(pieces, b""), pieces
        return piece

    def _hang_up(self) -> None:
        pieces, self._pieces = self._pieces, None
        if pieces is not None:
            pieces.close()


def patiently(attempt: Callable[[], T]) -> T:
    for pause in _PAUSES:
        try:
            return attempt()
        except Interrupted:
            time.sleep(pause)
    return attempt()


def number_for(version: object) -> int:
    """For a signature, in place of a time. It fits SQLite's integers."""
    return int.from_bytes(import_own("hashlib").sha256(str(version).encode()).digest()[:8]) >> 1
