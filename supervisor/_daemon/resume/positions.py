"""From a position to what it means in the source: so many lines of each file, these paths, or these items."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

from supervisor._state.records import Checkpoint
from supervisor._wire import notes
from supervisor._wire.frames import Message
from supervisor._wire.item_checksums import ChecksumReader, landmarks
from supervisor._wire.notes import FileProgress, Signature


class _Lines(NamedTuple):
    first_index: int
    before: FileProgress
    text: bytes
    malformed: set[int]


class FileNote(NamedTuple):
    position: int  # from which this holds; 0 if it is about no item of this run
    path: str
    signature: Signature | None  # None: its name is free again


class Positions:
    """The source's notes on the items that are not yet committed."""

    def __init__(self) -> None:
        self._blocks: deque[_Lines] = deque()
        self._read: deque[tuple[int, FileProgress]] = deque()  # each with the position from which it holds
        self._located = 0
        self._places: deque[notes.Places] = deque()
        self.keeps_places_from = math.inf  # for the items that a standstill has left over
        self._files: deque[FileNote] = deque()

    def hear(self, note: Message) -> None:
        if note[0] == notes.LINES:
            self._blocks.append(_Lines(note[1], FileProgress(*note[2]), note[3], set()))
        elif note[0] == notes.READ:
            self._read.extend((note[1], FileProgress(*each)) for each in note[2])
        elif note[0] == notes.MALFORMED and self._blocks and not note[-1]:  # a file's rest is in no block
            self._blocks[-1].malformed.add(note[2])
        elif note[0] == notes.PLACES:
            self._places.append(note[1:])
        elif note[0] == notes.FILE:
            self._files.append(FileNote(*note[1:]))
        elif note[0] == notes.VANISHED:
            self._free_names(set(note[1]))

    def _free_names(self, gone: set[str]) -> None:
        """Each as soon as its own item is committed. Any later, and a new file of that name could pass for done."""
        pending, self._files = self._files, deque()
        self._files.extend(FileNote(0, path, None) for path in gone - {each.path for each in pending})
        for file in pending:
            self._files.append(file)
            if file.signature is not None and file.path in gone:
                self._files.append(file._replace(signature=None))

    def place_of(self, index: int) -> str | None:
        return notes.place_among(self.places_between(index, index), index)

    def places_between(self, first: int, last: float) -> list[notes.Places]:
        start, end = (bisect_right(self._places, each, key=itemgetter(0)) for each in (first, last))
        return list(islice(self._places, max(start - 1, 0), end))

    def forget_before(self, position: int) -> None:
        while len(self._places) > 1 and self._places[1][0] <= min(position, self.keeps_places_from):
            self._places.popleft()
        while len(self._blocks) > 1 and self._blocks[1].first_index < position:
            self._blocks.popleft()

    @property
    def has_files(self) -> bool:
        return bool(self._files)

    def take_files(self, position: int) -> list[FileNote]:
        taken = []
        while self._files and self._files[0].position <= position:
            taken.append(self._files.popleft())
        return taken

    def paths_of(self, indices: Iterable[int]) -> dict[int, str]:
        """Of items that are not committed."""
        wanted = set(indices)
        found = (file for file in self._files if file.position - 1 in wanted)
        return {file.position - 1: file.path for file in found}

    def take_progress(self, position: int) -> list[FileProgress]:
        """Of the files that have got further since the last call. Of two for one file, the later holds."""
        self.forget_before(position)
        taken = []
        while self._read and self._read[0][0] <= position:
            taken.append(self._read.popleft()[1])
        if self._blocks and (block := self._blocks[0]).first_index < position != self._located:
            lines = block.text.decode(errors="surrogatepass").split("\n")
            items = [
                n for n, line in enumerate(lines, 1) if line.strip() and block.before.lines + n not in block.malformed
            ]
            last = block.before.after(lines[: items[position - block.first_index - 1]])
            if not any(each[:2] == last[:2] for each in taken):
                taken.append(last)
        self._located = position
        return taken


def with_checksums(
    checkpoint: Checkpoint, last: Checkpoint, checksums: ChecksumReader
) -> tuple[Checkpoint, list[tuple[int, int]]]:
    """For a call source: the checkpoint that follows the `last`, and the landmarks between them."""
    position = checkpoint.position
    if position == last.position:
        return checkpoint._replace(source_lines=last.source_lines, source_checksum=last.source_checksum), []
    if (checksum := checksums.of_first(position)) is None:
        return checkpoint._replace(source_lines=0, source_checksum=0), []
    passed = [(count, checksums.of_first(count) or 0) for count in landmarks(last.position, position)]
    checksums.forget_before(position)
    return checkpoint._replace(source_lines=position, source_checksum=checksum), passed
