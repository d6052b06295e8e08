"""The sources that a file can name without any code: `files`, `lines` and `jsonl`."""

import codecs
import glob
import io
import os
from collections.abc import Iterator
from typing import Any

from supervisor._child.reading import Block, Reading

STANDARD_STREAM = "-"

_CHUNK_BYTES = 64 * 1024
_GZIP_MAGIC = b"\x1f\x8b"

# A byte that cannot be decoded stays in its line as one of these plus its value: a surrogate, as no good text has.
_BAD_IN_UTF8, _BAD_IN_OTHERS = 0xDC00, 0xDD00
_MARK_BAD_BYTES = "supervisor.mark"


class BadInput(ValueError):
    """An input file cannot be read as what it is said to be."""


def files(pattern: str) -> list[str]:
    return sorted(matching_files(pattern))


def matching_files(pattern: str, folder: str = "") -> Iterator[str]:
    for path in glob.iglob(pattern, root_dir=folder or None, recursive=True):
        if not os.path.isdir(os.path.join(folder, path)):
            yield path


def lines(path: str, reading: Reading | None = None) -> Iterator[str]:
    reading = reading or Reading()
    for first, block in reading.follow(_blocks(path), path):
        if all(map(str.isascii, block)) or not _bad_byte_in("".join(block)):
            items = list(filter(str.strip, block))
            reading.gaps += len(block) - len(items)
            yield from items
            continue
        for number, line in enumerate(block, first):
            if problem := _bad_byte_in(line):
                reading.skip(number, line, _bad(path, number, problem))
            elif line.strip():
                yield line
            else:
                reading.gaps += 1


def jsonl(path: str, reading: Reading | None = None) -> Iterator[Any]:
    import msgspec

    decode = msgspec.json.Decoder().decode
    reading = reading or Reading()
    for first, block in reading.follow(_blocks(path), path):
        for number, line in enumerate(block, first):
            try:
                value = decode(line)
            except (msgspec.DecodeError, UnicodeError, RecursionError):
                if not line.strip():
                    reading.gaps += 1
                    continue
                try:
                    value = _decode_leniently(line, path, number)
                except BadInput as error:
                    reading.skip(number, line, error)
                    continue
            yield value


def encoding_of(start: bytes) -> str:
    """The encoding of a text that begins with `start`. Its decoder drops the byte order mark, if any."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if start[:1] == b"\0":
        return "utf-16-be"
    if start[1:2] == b"\0" and start[2:3] != b"\0":
        return "utf-16-le"
    return "utf-8-sig"


def undecodable(error: UnicodeDecodeError) -> tuple[str, str]:
    """The good text before a decoding error, and what to tell the user."""
    before = error.object[: error.start].decode(error.encoding).removeprefix("\ufeff")
    byte = error.object[error.start]
    return before, f"byte 0x{byte:02x} is not valid {error.encoding.upper()}; save the file as UTF-8"


def _decode_leniently(line: str, path: str, number: int) -> Any:
    """Python's own parser reads the NaN that Python writes, and explains a real mistake better."""
    import json

    if problem := _bad_byte_in(line):
        raise _bad(path, number, problem)
    try:
        return json.loads(line.removeprefix("\ufeff"))  # Joined files keep their marks.
    except json.JSONDecodeError as error:
        excerpt = line[max(0, error.pos - 40) : error.pos + 40]
        problem = f"not one JSON value: {error.msg.removesuffix(' at')} at column {error.colno}: {excerpt!r}"
    except (RecursionError, ValueError) as error:
        problem = f"too deep or too long to be read: {error}"
    if line.strip() in ("[", "{"):
        problem += "; this looks like indented JSON, and JSON Lines has one whole value on each line"
    raise _bad(path, number, problem) from None


def _mark_bad_bytes(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    base = _BAD_IN_UTF8 if error.encoding.startswith("utf-8") else _BAD_IN_OTHERS
    return "".join(chr(base + byte) for byte in error.object[error.start : error.end]), error.end


def _bad_byte_in(text: str) -> str | None:
    """What to tell the user, if there is one."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        mark = ord(text[error.start])
        encoding = "UTF-8" if mark < _BAD_IN_OTHERS else "UTF-16 or UTF-32"
        return f"byte 0x{mark % 256:02x} is not valid {encoding}; save the file as UTF-8"
    return None


def _blocks(path: str) -> Iterator[Block]:
    """The lines that each read completes, with the number of the first. No line waits for a later one."""
    number = 1
    unfinished: list[str] = []
    try:
        for text in _texts(path):
            *block, rest = text.split("\n")
            if block:
                block[0] = "".join([*unfinished, block[0]])
                unfinished.clear()
                yield number, block
                number += len(block)
            unfinished.append(rest)
    except BadInput as error:
        raise _bad(path, number, str(error)) from None
    yield number, ["".join(unfinished)]


def _texts(path: str) -> Iterator[str]:
    """The file's text as it arrives, with every line ending as a newline."""
    chunks = _chunks(path)
    chunk = next(chunks, b"")
    codecs.register_error(_MARK_BAD_BYTES, _mark_bad_bytes)
    decoder = codecs.getincrementaldecoder(encoding_of(chunk))(_MARK_BAD_BYTES)
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    while chunk:
        yield newlines.decode(decoder.decode(chunk))
        chunk = next(chunks, b"")
    yield newlines.decode(decoder.decode(b"", final=True), final=True)


def _chunks(path: str) -> Iterator[bytes]:
    standard = path == STANDARD_STREAM
    with open(0 if standard else path, "rb", closefd=not standard) as stream:
        if stream.peek(2).startswith(_GZIP_MAGIC):
            yield from _inflated(stream)
        else:
            yield from iter(lambda: stream.read1(_CHUNK_BYTES), b"")


def _inflated(stream: io.BufferedReader) -> Iterator[bytes]:
    import gzip
    import zlib

    try:
        with gzip.GzipFile(fileobj=stream) as inflating:
            yield from iter(lambda: inflating.read1(_CHUNK_BYTES), b"")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(f"the gzip data is damaged or cut short ({error})") from None


def _bad(path: str, number: int, problem: str) -> BadInput:
    return BadInput(f"{'standard input' if path == STANDARD_STREAM else path}, line {number}: {problem}")
