"""A run's hold on shards in an object store, which has no locks and cannot rename a folder.

Their place is taken by what `.NAME.lock` says: who may write, and how far a replacement has got. Nobody can tell
whether that run still lives, so only its own state or `--fresh` takes over. A run looks again before each shard.
"""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from supervisor._child.formats.storage import storage_of
from supervisor._state.claim import Claim, beside
from supervisor._state.records import Output, StateError, UnusableState
from supervisor._wire.notes import Signature


class StoreClaim(Claim):
    def __init__(self, output: Output, job: Path, state: Path, *, resumes: bool, is_fresh: bool) -> None:
        assert output.upload is not None
        self._upload, self._storage = output.upload, storage_of(output.upload.address)
        self._lock_address = beside(output.upload.address, "lock")
        self._is_fresh, self._has_lock = is_fresh, False
        self._facts: dict[str, Any] = {}
        super().__init__(output, job, _mark_of(state), resumes=resumes)

    def set_aside(self) -> str:
        folder = beside(self._upload.address, "earlier")
        self._storage.remove([f"{folder}/{name}" for name in self._storage.files_in(folder)])
        self._note(moving="aside")
        self._move_in()
        return folder

    def complete(self, *, replaces: bool, shards: int) -> None:
        self._upload.check_lock()
        super().complete(replaces=replaces, shards=shards)
        self._storage.remove(self.partial.files())

    def release(self) -> None:
        with suppress(OSError):
            self._upload.check_lock()
            if self._facts.get("moving") or (self._is_unfinished and self._signatures()):
                self._facts["holder"] = None
                self._write_lock(self._signature())
            else:
                self._storage.remove([self._lock_address])

    def _replace(self, shards: int) -> None:
        if len(self.partial.files()) != shards:
            raise StateError(f"some of {self.partial.name} has been removed, so {self._output.name} stays as it was")
        self._note(moving="old shards")
        self._move_in()

    def _move_in(self) -> None:
        if self._facts.get("moving") == "aside":
            folder = beside(self._upload.address, "earlier")
            self._storage.move([(each, f"{folder}/{os.path.basename(each)}") for each in self._output.files()])
            self._note(moving=None)
        if self._facts.get("moving") == "old shards":
            self._storage.remove(self._output.files())
            self._note(moving="new shards")
        if self._facts.get("moving") == "new shards":
            old, new = self.partial.shards, self._output.shards
            self._storage.move([(old.final(number), new.final(number)) for number in old.find()])
            shutil.rmtree(self.partial.path.parent, ignore_errors=True)
            self._note(moving=None)

    def _take_lock(self) -> None:
        last = self._facts = self._upload.read_lock()
        if last.get("holder") and last.get("state") != self._owner["state"] and not self._is_fresh:
            raise UnusableState(
                f"another run ({last.get('job')}, pid {last.get('pid')} on {last.get('host')}) is writing to "
                f"{self._output.name}, or was killed; write to another place, or take it over with --fresh"
            )
        self._facts["holder"] = self._upload.holder

    def _read_lock(self) -> dict[str, Any]:
        return self._facts

    def _store_lock(self, facts: dict[str, Any]) -> None:
        self._note(**facts)

    def _note(self, **facts: object) -> None:
        if self._has_lock:
            self._upload.check_lock()
        self._facts |= facts
        self._storage.write(self._lock_address, json.dumps(self._facts).encode())
        self._has_lock = True

    def _signatures(self) -> list[Signature]:
        return list(self._output.shards.signatures().values())


def _mark_of(state: Path) -> str:
    """Its path would not do: two containers may have the same one."""
    path = str(state / "drafts" / "mark")
    if not os.path.exists(path):
        storage_of(path).write(path, os.urandom(8).hex().encode())
    return Path(path).read_text()
