"""The `files` source with `watch = true`. It polls, which works on network file systems too."""

import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from supervisor._child.formats.input_file import has_writer
from supervisor._child.formats.listing import Listing, root_of
from supervisor._child.formats.reading import heard, tell, warn
from supervisor._child.formats.storage import is_address
from supervisor._child.formats.taking import TakenFiles
from supervisor._wire import notes
from supervisor._wire.frames import Decoder, Message
from supervisor._wire.notes import Signature, signature_of

_PAUSE_SECONDS = 1.25
_PAUSE_PER_SCAN = 20  # so that a huge folder costs a twentieth of a core at most
# How long a file has to stay as it is, when the kernel says that nobody has it open for writing, or will not say.
_STILL_IF_CLOSED = 1.0
_STILL_IF_UNKNOWN = 5.0


class _Sighting(NamedTuple):
    signature: Signature
    since: float


class Spool:
    """The files that match a pattern. Each is taken once, when it is whole."""

    def __init__(self, pattern: str, taken: TakenFiles) -> None:
        self._pattern = pattern
        self._taken = taken
        self._pending: dict[str, _Sighting] = {}
        self._had_folder = True

    def scan(self, now: float) -> tuple[dict[str, Signature], list[str]]:
        """The files that are whole, and those taken earlier that have gone, whose names are free again."""
        present = set(listing := Listing(self._pattern))
        earlier, self._pending = self._pending, {}
        whole = {}
        for path in self._taken.find_new(listing, present):
            signature = listing.signature_of(path)
            if signature is not None and is_address(path):  # where a file appears only when it is whole
                whole[path] = signature
            elif signature is not None and os.path.isfile(path):
                last = earlier.get(path)
                sighting = last if last and last.signature == signature else _Sighting(signature, now)
                if _is_whole(path, still_for=now - sighting.since):
                    whole[path] = signature
                else:
                    self._pending[path] = sighting
        absent = self._taken.signatures.keys() - present
        if is_address(self._pattern):
            gone = [] if listing.unreadable else list(absent)
        else:  # if the folder itself is missing, it has more likely been unmounted than emptied
            gone = list(filter(_is_gone, absent)) if self._has_folder() else []
        for path in gone:
            del self._taken.signatures[path]
        return whole, gone

    def take(self, path: str, signature: Signature) -> bool:
        """Not if it has changed while the files before it had their turn."""
        if not is_address(path) and signature_of(path) != signature:
            return False
        self._taken.signatures[path] = signature
        return True

    def hear(self, note: Message) -> None:
        if note[0] == notes.NEW_FOLDER:
            os.chdir(note[1])
            return
        for path, signature in note[1]:
            if self._taken.signatures.get(path) == signature:
                del self._taken.signatures[path]

    def _has_folder(self) -> bool:
        folder = root_of(self._pattern) or "."
        had_folder, self._had_folder = self._had_folder, os.path.isdir(folder)
        if had_folder and not self._had_folder:
            warn(f"the folder {folder} has gone; waiting for it")
        return self._had_folder


def watch(pattern: str, position: int | None = None, database: str | None = None, retake: bool = True) -> Iterator[str]:
    """With a `position`, the supervisor is told which file each item is."""
    spool, decoder = Spool(pattern, TakenFiles(database, retake_changed=retake)), Decoder()
    while True:
        for note in heard(decoder):
            spool.hear(note)
        began = time.monotonic()
        whole, gone = spool.scan(began)
        pause = max(_PAUSE_SECONDS, _PAUSE_PER_SCAN * (time.monotonic() - began))
        if gone and position is not None:
            tell(notes.VANISHED, gone)
        for path, signature in whole.items():
            if spool.take(path, signature):
                if position is not None:
                    tell(notes.FILE, position := position + 1, path, signature)
                yield path
        time.sleep(_PAUSE_SECONDS if whole else pause)


def _is_whole(path: str, *, still_for: float) -> bool:
    if still_for < _STILL_IF_CLOSED:
        return False
    is_open = _is_open_for_writing(path)
    return still_for >= _STILL_IF_UNKNOWN if is_open is None else not is_open


def _is_open_for_writing(path: str) -> bool | None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        return has_writer(descriptor)
    finally:
        os.close(descriptor)


def _is_gone(path: str) -> bool:
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False
