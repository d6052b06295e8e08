"""gzip, bzip2, xz and zstd. A file is any number of streams, each with its own checksum."""

import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from supervisor._child.imports import import_own

_GZIP_WINDOW = 16 + 15  # how zlib is asked for gzip's header and checksum


class Damaged(Exception):
    pass


class Codec(NamedTuple):
    name: str
    suffix: str
    magic: bytes  # a pattern
    module_name: str
    error_name: str | None = None  # if it is no OSError

    @property
    def module(self) -> ModuleType:
        return import_own(self.module_name)

    @property
    def compress(self) -> Callable[[bytes], bytes]:
        if self.name == "gzip":
            return partial(import_own("gzip").compress, compresslevel=6, mtime=0)  # as its command does
        if self.name == "zstd":
            return partial(self.module.compress, options={self.module.CompressionParameter.checksum_flag: 1})
        return partial(self.module.compress)

    def decompress(self, chunks: Iterator[bytes], most: int) -> Iterator[bytes]:
        """In pieces of `most` bytes. `bz2.open` and `lzma.open` would take a damaged stream for the file's end."""
        error_type = getattr(self.module, self.error_name) if self.error_name else OSError
        data: bytes | None = b""
        while data is not None:
            stream = self._decompressor()
            while not stream.eof:
                try:
                    piece = stream.decompress(data, most)
                except error_type as error:
                    raise Damaged(error) from None
                data = getattr(stream, "unconsumed_tail", b"")  # only zlib hands back what it has not used
                if piece:
                    yield piece
                elif not stream.eof and not (data := next(chunks, b"")):
                    raise Damaged("it ends in the middle of a stream")
            data = self._next_stream(stream.unused_data, chunks)

    def _next_stream(self, data: bytes, chunks: Iterator[bytes]) -> bytes | None:
        """Its start. Zeros may pad a file's end, but only xz has them between streams; elsewhere they are a hole."""
        is_padded = False
        while data or (data := next(chunks, b"")):
            is_padded |= data.startswith(b"\0")
            if data := data.lstrip(b"\0"):
                if is_padded and self.name != "xz":
                    raise Damaged("there are zeros in place of a stream")
                return data
        return None

    def _decompressor(self) -> Any:
        module = self.module
        if self.name == "gzip":
            return module.decompressobj(_GZIP_WINDOW)
        if self.name == "zstd":
            window = module.DecompressionParameter.window_log_max
            return module.ZstdDecompressor(options={window: window.bounds()[1]})
        return module.LZMADecompressor(module.FORMAT_XZ) if self.name == "xz" else module.BZ2Decompressor()


_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
CODECS = (
    Codec("gzip", ".gz", b"\x1f\x8b", "zlib", "error"),
    Codec("bzip2", ".bz2", rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", "bz2"),
    Codec("xz", ".xz", b"\xfd7zXZ", "lzma", "LZMAError"),
    Codec("zstd", ".zst", rb"\(\xb5/\xfd|[P-_]\*M\x18", _ZSTD, "ZstdError"),
)


def codec_named_by(path: str) -> Codec | None:
    return next((each for each in CODECS if path.lower().endswith(each.suffix)), None)


def codec_of(start: bytes, path: str) -> Codec | None:
    """By the first bytes. The name counts only if those are nearly right, or damage there would pass for text."""
    if codec := next((each for each in CODECS if re.match(each.magic, start)), None):
        return codec
    if named := codec_named_by(path):
        wrong = sum(found != right for found, right in zip(start, named.compress(b"")[:3], strict=False))
        return named if wrong <= 1 else None
    return None
