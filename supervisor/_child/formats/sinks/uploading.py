"""Shards for an object store. A draft is on the disk, where it can be cut back, and to finish it is to upload it."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple

from supervisor._child.formats.sinks.shards import ShardNames
from supervisor._child.formats.storage import StoreError, storage_of
from supervisor._child.imports import import_own


class Upload(NamedTuple):
    address: str
    lock: str | None = None  # the address of a file that names the run which may write
    holder: str = ""  # this run

    def read_lock(self) -> dict[str, Any]:
        with suppress(FileNotFoundError, ValueError):
            return dict(import_own("json").loads(storage_of(self.lock).read(self.lock))) if self.lock else {}
        return {}

    def check_lock(self) -> None:
        if self.lock and self.read_lock().get("holder") != self.holder:
            raise StoreError(f"another run has taken {self.address} over, or {self.lock} has been removed")


def names_of(path: str, upload: Upload | None) -> ShardNames:
    return ShardNames(path) if upload is None else _UploadedNames(path, upload)


class _UploadedNames(ShardNames):
    def __init__(self, path: str, upload: Upload) -> None:
        super().__init__(path)
        self._upload, self._storage = upload, storage_of(upload.address)
        self._final_folder = os.path.dirname(upload.address)

    def finish(self, numbers: Iterable[int]) -> None:
        with self._turn():
            for number in numbers:
                self._finish(number)

    def replace(self, number: int) -> bool:
        with self._turn():
            return super().replace(number)

    def keep_pace(self) -> None:
        with self._turn():
            pass

    def open(self, number: int) -> BinaryIO:
        try:
            return open(self.draft(number), "rb")
        except FileNotFoundError:
            return self._storage.open(self.final(number))

    def _finish(self, number: int) -> None:
        if os.path.exists(self.draft(number)) or not self._has_name(number):
            self._upload.check_lock()
            self._storage.put(self.draft(number), self.final(number))

    def _names_of_finals(self) -> Iterable[str]:
        return self._storage.files_in(self._final_folder)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Unlike a rename, an upload takes time, in which the sink might give the draft a wider schema."""
        os.makedirs(self._folder, exist_ok=True)
        with open(os.path.join(self._folder, ".uploading"), "ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
