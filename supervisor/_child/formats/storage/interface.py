"""What every storage can do. A path is whole, and is spelled as the user spells it."""

import errno
import io
import os
from collections.abc import Sequence

from supervisor._wire.notes import Signature, without_secrets


class InputChanged(Exception):
    def __init__(self, path: str) -> None:
        name = "standard input" if path == "-" else without_secrets(path)
        super().__init__(f"{name} was cut or overwritten during the run; an input may only be appended to")


class StoreError(OSError):
    """A store cannot be used, which says nothing about the files in it."""


class Storage:
    is_read_only = False

    def files_in(self, folder: str, *, deep: bool = False) -> dict[str, Signature]:
        """By their paths from the folder, hidden ones too. A folder that is not there has none."""
        raise NotImplementedError

    def signature(self, path: str) -> Signature | None:
        """None if there is no such file."""
        raise NotImplementedError

    def is_folder(self, path: str) -> bool:
        raise NotImplementedError

    def open(self, path: str, signature: Signature | None = None) -> "io.BufferedReader":
        """A store's file has to keep its `signature` while it is read, or else the one that it has now."""
        raise NotImplementedError

    def read(self, path: str) -> bytes:
        """For a small file, which another process may replace or remove: one whole version, or FileNotFoundError."""
        with self.open(path) as file:
            return file.read()

    def write(self, path: str, data: bytes) -> None:
        """The file appears whole or not at all, and outlasts a power cut."""
        raise _read_only(path)

    def create(self, path: str, data: bytes) -> bool:
        """As `write`, unless the file is there. Of several who try at once, one gets True."""
        raise _read_only(path)

    def put(self, local_path: str, path: str) -> None:
        """As `write`, with the content of a local file, which is gone afterwards."""
        raise _read_only(path)

    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        """Each from its first path to its second, in any order. After a kill, a file may be at both."""
        for path, _ in pairs:
            raise _read_only(path)

    def remove(self, paths: Sequence[str]) -> None:
        """Those that are there."""
        for path in paths:
            raise _read_only(path)


def missing(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), without_secrets(path))


def _read_only(path: str) -> StoreError:
    return StoreError(f"{without_secrets(path)}: {path.partition(':')[0]}:// can only be read")
