"""From the bytes of a file to its text. A byte that cannot be decoded stays as a surrogate, which no good text has."""

import codecs
import io
import re
from collections.abc import Iterator
from itertools import chain

from supervisor._child.formats.compression import Damaged, codec_of

_CHUNK_BYTES = 64 * 1024
_LONGEST_MAGIC = 10
_NOT_TEXT = {b"PK\x03\x04": "this is zip data; unpack it first", b"PAR1\x15": "this is Parquet; use that key"}
_ENCODINGS = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8-sig",
}
_UNMARKED_UTF16 = re.compile(rb"([^\0]\0){2}|(\0[^\0]){2}")  # which is valid UTF-8, of other characters


class Unreadable(Exception):
    """No more text can be had from the file."""


def texts(stream: io.BufferedIOBase, path: str, encoding: str | None = None) -> Iterator[str]:
    """The text as it arrives, for which `TextIOWrapper` has no call. Look through it with `bad_byte_in`."""
    start, chunks = _with_start(_contents(stream, path))
    encoding = encoding_of(start, encoding)
    try:
        yield from codecs.iterdecode(chunks, encoding, errors_for(encoding))
    except UnicodeError as error:
        raise Unreadable(f"this is not valid {encoding.upper()}: {getattr(error, 'reason', error)}") from None


def encoding_of(start: bytes, given: str | None = None) -> str:
    """The encoding of a text that begins with `start`. Its decoder drops the byte order mark, if any."""
    marked = next((name for marks, name in _ENCODINGS.items() if start.startswith(marks)), given)
    if marked is None and _UNMARKED_UTF16.match(start):
        raise Unreadable("this looks like UTF-16 without a byte order mark; save the file as UTF-8")
    return marked or "utf-8"


def errors_for(encoding: str) -> str:
    is_wide = codecs.lookup(encoding).name.startswith(("utf-16", "utf-32"))
    return "surrogatepass" if is_wide else "surrogateescape"


def bad_byte_in(text: str, encoding: str | None = None) -> str | None:
    """What to tell the user, if there is one."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        code = ord(text[error.start])
        if 0xDC80 <= code <= 0xDCFF:
            return f"byte 0x{code % 256:02x} is not valid {encoding or 'UTF-8'}; save the file as UTF-8"
        return f"0x{code:04x} is only half of a UTF-16 character; save the file as UTF-8"
    return None


def _contents(stream: io.BufferedIOBase, path: str) -> Iterator[bytes]:
    start, chunks = _with_start(iter(lambda: stream.read1(_CHUNK_BYTES), b""))
    for magic, advice in _NOT_TEXT.items():
        if start.startswith(magic):
            raise Unreadable(advice)
    if (codec := codec_of(start, path)) is None:
        yield from chunks
        return
    try:
        yield from codec.decompress(chunks, _CHUNK_BYTES)
    except Damaged as error:
        raise Unreadable(f"the {codec.name} data is damaged or cut short ({error})") from None


def _with_start(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Enough bytes to tell what they are, and all of them again. A whole line from a pipe waits for no more."""
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) >= _LONGEST_MAGIC or b"\n" in start or b"\r" in start:
            return start, chain([start], chunks)
    return start, iter([start] if start else [])
