"""The machine's own file systems, as a storage."""

import errno
import io
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from supervisor._child.formats.storage.interface import Storage
from supervisor._child.imports import import_own
from supervisor._wire.notes import Signature, signature_of


class Disk(Storage):
    def files_in(self, folder: str, *, deep: bool = False) -> dict[str, Signature]:
        found: dict[str, Signature] = {}
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder or ".") as entries:
            for entry in entries:
                if deep and entry.is_dir(follow_symlinks=False):
                    inner = self.files_in(entry.path, deep=True)
                    found |= {f"{entry.name}/{name}": signature for name, signature in inner.items()}
                elif entry.is_file() and (signature := signature_of(entry.path)):
                    found[entry.name] = signature
        return found

    def signature(self, path: str) -> Signature | None:
        return None if os.path.isdir(path) else signature_of(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def open(self, path: str, signature: Signature | None = None) -> "io.BufferedReader":
        return open(path, "rb")

    def read(self, path: str) -> bytes:
        try:
            return super().read(path)
        except OSError as error:
            if error.errno != errno.ESTALE:  # on NFS, another machine has just replaced or removed it
                raise
        return super().read(path)

    def write(self, path: str, data: bytes) -> None:
        _make_folder_for(path)
        with open(spare := _own_spare_for(path), "wb") as file:
            file.write(data)
        self.put(spare, path)

    def create(self, path: str, data: bytes) -> bool:
        self.write(spare := _own_spare_for(path), data)
        try:
            os.link(spare, path)  # which is atomic on NFS too
        except FileExistsError:
            return False
        finally:
            os.unlink(spare)
        return True

    def put(self, local_path: str, path: str) -> None:
        _sync([local_path])
        try:
            self.move([(local_path, path)])
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            self.put(import_own("shutil").copyfile(local_path, _spare_for(path)), path)
            os.unlink(local_path)

    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        for path, target in pairs:
            _make_folder_for(target)
            os.rename(path, target)
        _sync({_folder_of(path) for pair in pairs for path in pair})

    def remove(self, paths: Sequence[str]) -> None:
        folders = set()
        for path in paths:
            with suppress(FileNotFoundError):
                os.unlink(path)
                folders.add(_folder_of(path))
        _sync(folders)


def _folder_of(path: str) -> str:
    return os.path.dirname(path) or "."


def _spare_for(path: str) -> str:
    return os.path.join(_folder_of(path), f".{os.path.basename(path)}.new")


def _own_spare_for(path: str) -> str:
    """Another process may be writing the same file."""
    return _spare_for(f"{path}.{os.urandom(8).hex()}")


def _make_folder_for(path: str) -> None:
    if not os.path.isdir(folder := _folder_of(path)):
        _make_folder_for(folder)
        os.makedirs(folder, exist_ok=True)
        _sync([_folder_of(folder)])


def _sync(paths: Iterable[str]) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno != errno.EINVAL:  # some file systems cannot sync a folder
                raise
        finally:
            os.close(descriptor)
