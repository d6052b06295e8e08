"""Files over HTTP. Unlike fsspec's client, this streams from a server that gives no ranges, and tells 404 from 503."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from supervisor._child.formats.storage.interface import InputChanged, Storage, StoreError, missing
from supervisor._child.formats.storage.remote_file import Interrupted, Pieces, RemoteFile, number_for, patiently
from supervisor._child.imports import import_own
from supervisor._core.failure.hiding import hide
from supervisor._core.limits import MIB
from supervisor._wire.notes import Signature, without_secrets

_SILENT_SECONDS = 60.0
_UNKNOWN_SIZE = -1
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)


class WebServer(Storage):
    is_read_only = True

    def files_in(self, folder: str, *, deep: bool = False) -> dict[str, Signature]:
        raise StoreError(f"{without_secrets(folder)}: a web server's files cannot be listed; name one file")

    def signature(self, path: str) -> Signature | None:
        def ask() -> Signature:
            with _response(path, 0) as response:  # a signed address allows no HEAD
                return _signature_in(response)

        with suppress(FileNotFoundError):
            return patiently(ask)
        return None

    def is_folder(self, path: str) -> bool:
        return False

    def open(self, path: str, signature: Signature | None = None) -> "io.BufferedReader":
        if (expected := signature or self.signature(path)) is None:
            raise missing(path)

        def size() -> int:
            if expected[0] == _UNKNOWN_SIZE:
                raise StoreError(
                    f"{without_secrets(path)}: the server does not tell the file's size; download it first"
                )
            return expected[0]

        return io.BufferedReader(RemoteFile(partial(_pieces, path, expected), size))


def _pieces(address: str, expected: Signature, start: int) -> Pieces:
    size = expected[0]
    if start >= size != _UNKNOWN_SIZE:
        return
    with _response(address, 0 if size == _UNKNOWN_SIZE else start) as response:
        if _signature_in(response) != expected:
            raise InputChanged(address)
        offset = start if response.status == 206 else 0  # a server is free to send it all
        while piece := response.read1(MIB):
            if (offset := offset + len(piece)) > start:
                yield piece[max(len(piece) - (offset - start), 0) :]
    if offset < max(size, start):
        raise Interrupted(f"{without_secrets(address)}: the connection was cut after {offset:,} bytes")


@contextmanager
def _response(address: str, start: int) -> Iterator[Any]:
    client, errors = import_own("urllib.request"), import_own("urllib.error")
    try:
        request = _request_for(address)
        if start:
            request.add_header("Range", f"bytes={start}-")
        with client.urlopen(request, timeout=_SILENT_SECONDS) as response:
            yield response
    except errors.HTTPError as error:
        error.close()
        if error.code in (404, 410):
            raise missing(address) from None
        kind = Interrupted if error.code in _PASSING_STATUSES else StoreError
        raise kind(f"{without_secrets(address)}: the server answers {error.code} {error.reason}") from None
    except (OSError, ValueError, import_own("http.client").HTTPException) as error:
        reason = error.reason if isinstance(error, errors.URLError) else error
        kind = StoreError if isinstance(reason, ValueError | str) else Interrupted  # as is a bad certificate
        raise kind(hide(f"{without_secrets(address)}: {type(reason).__name__}: {reason}")) from None


def _request_for(address: str) -> Any:
    parse = import_own("urllib.parse")
    parts = parse.urlsplit(address)
    login, _, host = parts.netloc.rpartition("@")
    path, query = (parse.quote(each, safe="%/:?=&+,;@!$'()*[]") for each in (parts.path, parts.query))
    request = import_own("urllib.request").Request(parse.urlunsplit((parts.scheme, host, path, query, "")))
    request.add_header("User-Agent", "worker-supervisor")
    if login:
        encoded = import_own("base64").b64encode(parse.unquote_to_bytes(login if ":" in login else f"{login}:"))
        request.add_unredirected_header("Authorization", f"Basic {encoded.decode()}")
    return request


def _signature_in(response: Any) -> Signature:
    headers = response.headers
    size = headers.get("Content-Range", "").rpartition("/")[2] if response.status == 206 else headers["Content-Length"]
    version = headers["ETag"] or headers["Last-Modified"]
    return int(size) if size and size.isdecimal() else _UNKNOWN_SIZE, number_for(version)
