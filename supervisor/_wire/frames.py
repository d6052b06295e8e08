"""Messages on a byte stream: a length, then a marshalled tuple of built-in values."""

import marshal
import struct
from typing import Any

Message = tuple[Any, ...]

READ_SIZE = 512 * 1024

_LENGTH = struct.Struct("=Q")
_HEADER = _LENGTH.size
# Version 2 does not look for repeated objects, which costs more than it saves here.
_MARSHAL_VERSION = 2


def frame(message: Message) -> bytes:
    body = marshal.dumps(message, _MARSHAL_VERSION)
    return _LENGTH.pack(len(body)) + body


class Decoder:
    """Yields only whole messages, so the fragment that a killed writer leaves is never seen."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, data: bytes | memoryview) -> list[Message]:
        if not self._partial and (size := len(data) - _HEADER) > 0 and _LENGTH.unpack_from(data)[0] == size:
            return [marshal.loads(data[_HEADER:])]
        messages: list[Message] = []
        if self._partial:
            self._partial += data
            with memoryview(self._partial) as view:
                used = _parse(view, messages)
            del self._partial[:used]
        else:
            used = _parse(data, messages)
            if used < len(data):
                self._partial += data[used:]
        return messages


def _parse(data: bytes | memoryview, messages: list[Message]) -> int:
    start, size = 0, len(data)
    while size - start >= _HEADER:
        end = start + _HEADER + _LENGTH.unpack_from(data, start)[0]
        if end > size:
            break
        messages.append(marshal.loads(data[start + _HEADER : end]))
        start = end
    return start
