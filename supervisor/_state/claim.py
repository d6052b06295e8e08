"""A run's hold on the sink's file or shards. A complete output stays until the run that replaces it has completed.

Hidden beside the output NAME, there may be:

    .NAME.lock       who writes it. It outlasts a run only if what has the name is unfinished
    .NAME.partial/   the results that are to replace it
    .NAME.complete/  those results, while they are being put in its place
    .NAME.earlier/   what a daemon has replaced, as that never completes

All of this blocks.
"""

import errno
import fcntl
import json
import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from supervisor._state.moves import sync
from supervisor._state.records import Output, StateError, UnusableState
from supervisor._wire.notes import Signature

_IN_USE = "in use"  # for a signature: the run has not ended, or was killed
_OLD_SHARDS_REMAIN = ".old shards remain"


class Claim:
    """Making one takes the lock. By `state`, a job knows its own unfinished output."""

    def __init__(self, output: Output, job: Path, state: Path | str, *, resumes: bool) -> None:
        path = _real_path(output)
        self._output = output._replace(path=path)
        self.partial = partial_of(output)
        self._owner = {"job": str(job), "state": str(state), "pid": os.getpid(), "host": os.uname().nodename}
        self._new_folders = [each for each in path.parents if not each.exists()]
        path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = self._take_lock()
        try:
            self._move_in()
            last = self._read_lock()
            is_own = last.get("state") == str(state)
            self._is_unfinished = is_own and last.get("signature") in (_IN_USE, self._signature())
            self._has_commits = self._is_unfinished and bool(last.get("has_commits"))
            self._resumes = resumes
            self._write_lock(_IN_USE)
        except BaseException:
            self._unlock()
            raise

    def must_keep_output(self, *, is_fresh: bool) -> bool:
        """Whether a run that starts over would destroy something that may be complete, or was to be resumed."""
        is_spare = self._is_unfinished and (is_fresh or self._resumes or not self._has_commits)
        return not is_spare and any(size for size, _ in self._signatures())

    def start_over(self) -> None:
        """In place."""
        self._is_unfinished, self._has_commits = True, self._resumes
        self._write_lock(_IN_USE)

    def make_partial(self) -> None:
        """The new results are no more widely readable than the old."""
        self.partial.path.parent.mkdir(mode=0o700, exist_ok=True)

    def set_aside(self) -> str:
        shutil.rmtree(folder := self._beside("earlier"), ignore_errors=True)
        folder.mkdir()
        for file in files_of(self._output):
            file.rename(folder / file.name)
        return str(folder)

    def complete(self, *, replaces: bool, shards: int) -> None:
        if replaces:
            self._replace(shards)
        shutil.rmtree(self.partial.path.parent, ignore_errors=True)
        self._is_unfinished = False

    def release(self) -> None:
        with suppress(OSError):
            if self._is_unfinished and files_of(self._output):
                self._write_lock(self._signature())
            else:
                self._beside("lock").unlink()
        self._unlock()
        with suppress(OSError):
            for folder in self._new_folders:
                folder.rmdir()

    def _replace(self, shards: int) -> None:
        new, old = files_of(self.partial), files_of(self._output)
        if len(new) != (shards if self._output.is_sharded else 1):
            raise StateError(f"some of {self.partial.path} has been removed, so {self._output.path} stays as it was")
        for file in new:
            sync(file)
            if old:
                _copy_permissions(old[0], file)
        if self._output.is_sharded:
            self.partial.path.with_name(_OLD_SHARDS_REMAIN).touch()
        self.partial.path.parent.rename(self._beside("complete"))
        self._move_in()

    def _move_in(self) -> None:
        """After a kill, the next claim goes on with it. Old and new shards are never there together."""
        folder, place = self._beside("complete"), self._output.path
        if not folder.exists():
            return
        if (folder / _OLD_SHARDS_REMAIN).exists():
            for file in files_of(self._output):
                file.rename(folder / f".old {file.name}")  # which is far quicker than to remove it
            (folder / _OLD_SHARDS_REMAIN).unlink()
        for file in files_of(self._output._replace(path=folder / place.name)):
            _move_over(file, place.with_name(file.name))
        with suppress(OSError):  # not every file system can
            sync(place.parent)
        shutil.rmtree(folder)

    def _take_lock(self) -> int | None:
        """None in a folder that we may not add to."""
        path = self._beside("lock")
        while True:
            try:
                self._lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EROFS) and not path.exists():
                    return None
                raise
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                other = self._read_lock()
                self._unlock()
                who = f" ({other['job']}, pid {other['pid']} on {other['host']})" if other else ""
                raise UnusableState(
                    f"another run{who} is writing to {self._output.path}; stop it, or write to another place"
                ) from None
            except OSError:
                pass  # this file system has no locks
            if os.fstat(self._lock).st_nlink:  # else its last holder has just removed it
                return self._lock
            self._unlock()

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _read_lock(self) -> dict[str, Any]:
        with suppress(ValueError):
            return {} if self._lock is None else dict(json.loads(os.pread(self._lock, 1 << 16, 0)))
        return {}

    def _write_lock(self, signature: str) -> None:
        facts = {"signature": signature if self._is_unfinished else None, "has_commits": self._has_commits}
        self._store_lock(self._owner | facts)

    def _store_lock(self, facts: dict[str, Any]) -> None:
        if self._lock is not None:
            os.ftruncate(self._lock, os.pwrite(self._lock, json.dumps(facts).encode(), 0))

    def _signature(self) -> str:
        signatures = self._signatures()
        return f"{sum(size for size, _ in signatures)} {sum(time for _, time in signatures)}"

    def _signatures(self) -> list[Signature]:
        return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files_of(self._output))]

    def _beside(self, suffix: str) -> Path:
        return Path(beside(str(self._output.path), suffix))


def beside(path: str, suffix: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{suffix}")


def partial_of(output: Output) -> Output:
    path, upload = _real_path(output), output.upload
    upload = upload and upload._replace(address=f"{beside(upload.address, 'partial')}/{path.name}")
    return output._replace(path=Path(beside(str(path), "partial"), path.name), upload=upload)


def _real_path(output: Output) -> Path:
    return output.path if output.is_sharded else Path(os.path.realpath(output.path))


def files_of(output: Output) -> list[Path]:
    return list(map(Path, output.files()))


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    for owner in (status.st_uid, -1):  # only root may give a file away
        with suppress(OSError):
            os.chown(new, owner, status.st_gid)
    with suppress(OSError):  # not every file system has them
        new.chmod(stat.S_IMODE(status.st_mode))


def _move_over(new: Path, old: Path) -> None:
    try:
        new.replace(old)
    except OSError as error:
        if error.errno != errno.EBUSY:  # a container has that one file mounted
            raise
        shutil.copyfile(new, old)
        sync(old)
