"""What a file's source tells the supervisor beside its items. A note is sent before any item that it is about."""

import zlib
from collections.abc import Sequence

LINES = 1  # index of the first item, lines before these, their checksum, the text
MALFORMED = 2  # index of the next item, line number, the line, what is wrong with it
PATHS = 3  # index of the first, the paths
VANISHED = 4  # index of the next item, paths that were items and are gone


def text_of(lines: Sequence[str]) -> bytes:
    """What the checksum is taken of. Stored checksums depend on this, so it can never change."""
    return "\n".join([*lines, ""]).encode(errors="surrogatepass")


def checksum(text: bytes, before: int) -> int:
    return zlib.crc32(text, before)
