"""A bucket, through fsspec. Only its calls for one file are used, since the others take `[` in a name for a pattern."""

import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from supervisor._child import context
from supervisor._child.formats.storage.interface import InputChanged, Storage, StoreError, missing
from supervisor._child.formats.storage.remote_file import Interrupted, Pieces, RemoteFile, number_for, patiently
from supervisor._child.imports import import_own
from supervisor._core.failure.hiding import hide
from supervisor._core.failure.secret_values import secrets_in
from supervisor._core.limits import MIB
from supervisor._wire.notes import Signature

T = TypeVar("T")

PACKAGES = {"s3": "s3fs", "gs": "gcsfs", "az": "adlfs", "hf": "huggingface_hub"}  # each scheme is also an extra

_TALKATIVE_LOGGERS = {"s3": ["aiobotocore"], "az": ["azure"], "hf": ["httpx", "httpx2"]}
# What changes with a file's content, as each package calls it. Google's ETag also changes with the metadata.
_VERSION_KEYS = ("generation", "ETag", "etag", "blob_id", "xet_hash")
_FIRST_PIECE, _LATER_PIECES = MIB, 8 * MIB
_REQUESTS_AT_ONCE = 10  # as many as botocore has connections


class ObjectStore(Storage):
    def __init__(self, bucket: str) -> None:
        self._bucket = bucket
        scheme = bucket.partition(":")[0]
        try:
            import_own(PACKAGES[scheme])
            self._fsspec = import_own("fsspec")
        except ImportError as error:
            raise StoreError(f"{scheme}:// needs {error.name}: pip install 'worker-supervisor[{scheme}]'") from None
        if context.this_process is not None:
            _quieten(scheme)

    def files_in(self, folder: str, *, deep: bool = False) -> dict[str, Signature]:
        with suppress(FileNotFoundError), self._asking(folder) as store:
            key = store._strip_protocol(folder).rstrip("/")
            listed = (
                store.find(key, detail=True) if deep else {each["name"]: each for each in store.ls(key, detail=True)}
            )
            return {
                name[len(key) + 1 :]: _signature_in(listed[name])
                for name in listed
                if name.startswith(f"{key}/") and not name.endswith("/") and listed[name]["type"] == "file"
            }
        return {}

    def signature(self, path: str) -> Signature | None:
        facts = self._facts(path)
        return _signature_in(facts) if facts.get("type") == "file" else None

    def is_folder(self, path: str) -> bool:
        return self._facts(path.rstrip("/")).get("type") == "directory"

    def open(self, path: str, signature: Signature | None = None) -> "io.BufferedReader":
        if (expected := signature or self.signature(path)) is None:
            raise missing(path)
        return io.BufferedReader(RemoteFile(partial(self._pieces, path, expected), lambda: expected[0]))

    def read(self, path: str) -> bytes:
        def in_one_request() -> bytes:
            with self._asking(path) as store:
                return store.cat_file(store._strip_protocol(path))  # type: ignore[no-any-return]

        return patiently(in_one_request)

    def write(self, path: str, data: bytes) -> None:
        with self._asking(path) as store:
            store.pipe_file(store._strip_protocol(path), data)

    def create(self, path: str, data: bytes) -> bool:
        try:
            with self._asking(path) as store:
                store.pipe_file(store._strip_protocol(path), data, mode="create")
        except StoreError:  # each package has its own error for the loser
            if self.signature(path) is None:
                raise
            return False
        return True

    def put(self, local_path: str, path: str) -> None:
        os.stat(local_path)  # or the store would be blamed
        with self._asking(path) as store:
            store.put_file(local_path, store._strip_protocol(path))
        os.unlink(local_path)

    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        def copy(pair: tuple[str, str]) -> None:
            with self._asking(pair[0]) as store:
                store.cp_file(*map(store._strip_protocol, pair))
            patiently(partial(check, *pair))

        def check(path: str, target: str) -> None:
            if (size := self._facts(path).get("size")) is None:  # another process has moved it meanwhile
                raise missing(path)
            if size != self._facts(target).get("size"):  # Azure's copy may only have begun
                raise Interrupted(f"{target} has not become a whole copy of {path}")

        _at_once(copy, pairs)
        self.remove([path for path, _ in pairs])

    def remove(self, paths: Sequence[str]) -> None:
        def remove(path: str) -> None:
            with suppress(FileNotFoundError), self._asking(path) as store:
                store.rm_file(store._strip_protocol(path))

        _at_once(remove, paths)

    def _pieces(self, path: str, expected: Signature, start: int) -> Pieces:
        """The first is small, as for a look at a Parquet footer. Each later one is fetched while the last is used."""
        size, piece = expected[0], partial(self._piece, path, expected)
        if start < size:
            yield piece(start, min(start + _FIRST_PIECE, size))
        thread, coming = _threads(1), None
        try:
            for offset in range(start + _FIRST_PIECE, size, _LATER_PIECES):
                ready, coming = coming, thread.submit(piece, offset, min(offset + _LATER_PIECES, size))
                yield from [ready.result()] if ready else []
            yield from [coming.result()] if coming else []
        finally:
            thread.shutdown(wait=False, cancel_futures=True)

    def _piece(self, path: str, expected: Signature, start: int, end: int) -> bytes:
        """The file is looked at afterwards, as not every package can make a read conditional."""
        try:
            with self._asking(path) as store:
                piece = self._range(store, store._strip_protocol(path), start, end, expected[0])
        finally:
            if self.signature(path) != expected:
                raise InputChanged(path) from None
        if len(piece) != end - start:
            raise Interrupted(f"{path}: the store sent {len(piece):,} bytes in place of {end - start:,}")
        return piece

    def _facts(self, path: str) -> Mapping[str, Any]:
        with suppress(FileNotFoundError), self._asking(path) as store:
            return self._info(store, store._strip_protocol(path))
        return {}

    def _info(self, store: Any, key: str) -> Mapping[str, Any]:
        return store.info(key)  # type: ignore[no-any-return]

    def _range(self, store: Any, key: str, start: int, end: int, size: int) -> bytes:
        return store.cat_file(key, start=start, end=end)  # type: ignore[no-any-return]

    @contextmanager
    def _asking(self, path: str) -> Iterator[Any]:
        """fsspec keeps one client for each process. Its packages raise errors of their own, which may quote a key."""
        try:
            yield self._fsspec.url_to_fs(self._bucket, use_listings_cache=False)[0]
        except FileNotFoundError:
            raise missing(path) from None
        except Exception as error:
            secrets = secrets_in([dict(os.environ), self._fsspec.config.conf])
            is_refused = isinstance(error, PermissionError) or "Credential" in type(error).__name__
            kind = StoreError if is_refused else Interrupted
            raise kind(hide(f"{path}: {type(error).__name__}: {error}", secrets)) from None


class Hub(ObjectStore):
    """Hugging Face's. Without these options it would list a file's folder for each read, and tell no version."""

    is_read_only = True

    def _info(self, store: Any, key: str) -> Mapping[str, Any]:
        return store.info(key, refresh=True, expand_info=True)  # type: ignore[no-any-return]

    def _range(self, store: Any, key: str, start: int, end: int, size: int) -> bytes:
        return store.cat_file(key, start=start, end=end, size=size, cache_type="none")  # type: ignore[no-any-return]


def _signature_in(facts: Mapping[str, Any]) -> Signature:
    version = next(filter(None, map(facts.get, _VERSION_KEYS)), "")
    return int(facts["size"]), number_for(str(version).strip('"'))  # a listing may leave out an ETag's quotes


def _at_once(request: Callable[[T], None], arguments: Sequence[T]) -> None:
    with _threads(_REQUESTS_AT_ONCE) as threads:
        list(threads.map(request, arguments))


def _threads(count: int) -> Any:
    return import_own("concurrent.futures.thread").ThreadPoolExecutor(count)


def _quieten(scheme: str) -> None:
    """A child passes on records from INFO up, at which these libraries tell of each request."""
    logging = import_own("logging")
    for logger in map(logging.getLogger, _TALKATIVE_LOGGERS.get(scheme, ())):
        logger.setLevel(logger.level or logging.WARNING)
