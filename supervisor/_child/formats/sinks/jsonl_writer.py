"""The `jsonl` sink. It gets finished lines, so its process starts without importing an encoder."""

import re
from collections.abc import Callable

from supervisor._child.formats.sinks.output_file import File
from supervisor._child.formats.sinks.writing import Format

_OBEYED = "[\x7f-\x9f\u2028-\u202e\u2066-\u2069]"  # by a terminal, and yet left as they are by JSON


def load_encoder() -> Callable[[object], bytes]:
    """Only the last stage's workers need msgspec."""
    from supervisor._child.formats.sinks.jsonl import encode

    return encode


def load_lenient_encoder() -> Callable[[object], bytes]:
    """To show what is meant for another sink."""
    from supervisor._child.formats.sinks.jsonl import NotJSON, encode

    def encode_or_describe(result: object) -> bytes:
        try:
            return encode(result)
        except NotJSON:
            return encode(repr(result))

    return encode_or_describe


def for_terminal(lines: bytes) -> bytes:
    """The same JSON, with nothing in it that a terminal would obey."""
    return re.sub(_OBEYED, lambda found: f"\\u{ord(found[0]):04x}", lines.decode(errors="replace")).encode()


class Lines(Format):
    def write(self, file: File, rows: list[bytes]) -> None:
        file.write(for_terminal(b"".join(rows)) if file.is_terminal else b"".join(rows))
