"""One pass over the lines or rows of files: where it starts, and what becomes of one that is no item.

Each row has a line that stands for it, and a file's progress is a count of those lines, with their checksum.
"""

import logging
import os
import select
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from supervisor._child import context
from supervisor._child.formats.committed_files import GoneFiles, checksum_of_first, split_by_file, version_of
from supervisor._child.formats.input_file import STANDARD_STREAM as STANDARD_STREAM
from supervisor._child.formats.input_file import InputFile
from supervisor._child.formats.listing import LEFT_OUT, Listing, has_wildcard
from supervisor._child.formats.storage.addresses import is_address, is_on_the_web, signatures_of
from supervisor._child.stopping import stopper
from supervisor._wire import notes
from supervisor._wire.frames import READ_SIZE, Decoder, Message, frame
from supervisor._wire.named import BadName
from supervisor._wire.notes import FileProgress


class BadInput(ValueError):
    """An input file cannot be read as what it is said to be."""

    shown: str | None = None  # in place of the line, if only its reader can tell where that has secrets
    is_damage = False  # the rest of the file cannot be read, and no other setting would help


class Block(NamedTuple):
    path: str
    unit: str  # "line" or "row"
    first: int  # the number of the first in its file
    lines: list[str]  # blank for one that is no item
    rows: Any = None  # whatever the format needs beside them; it is sliced as they are
    problem: str | None = None  # with its one line, which is not there whole

    def bad(self, number: int, problem: str) -> BadInput:
        return BadInput(f"{notes.place_of(self.path, self.unit, number)}: {problem}")

    def damaged(self, number: int, problem: str) -> BadInput:
        error = self.bad(number, problem)
        error.is_damage = True
        return error


class Bookmark(NamedTuple):
    """The committed part of a source."""

    items: int = 0
    lines: int = 0  # of a call source, or of the files as one text in an older state
    checksum: int = 0
    files: Callable[[], Iterable[FileProgress]] = tuple  # for the source to call, as there may be very many
    settings: str = ""  # by which its files are read


Read = Callable[[InputFile], Iterator[Block]]


class Reading:
    """With a `bookmark`, the pass starts there and tells the supervisor enough to make the next one."""

    def __init__(self, bookmark: Bookmark | None = None, max_skipped: float = 0, *, tells_places: bool = False) -> None:
        self._bookmark = bookmark
        self._skips_left = max_skipped
        self._tells_places = tells_places
        self._index = bookmark.items if bookmark else 0  # of the next item
        self._last_item = self._last_skip = 0  # their numbers in the present file

    @property
    def is_resumable(self) -> bool:
        return self._bookmark is not None

    def follow(
        self,
        pattern: str,
        read: Read,
        *,
        paths: list[str] | None = None,
        older_form: Callable[[str], str] | None = None,
    ) -> Iterator[Block]:
        """`older_form` gives a line as earlier releases had it."""
        paths = paths or paths_of(pattern)
        signatures = signatures_of(paths) if is_address(pattern) and not is_on_the_web(pattern) else {}
        if (bookmark := self._bookmark) is None:
            files = [InputFile(path, signatures.get(path)) for path in paths]
            return chain.from_iterable(self._up_to_damage(file, read) for file in files)

        known = {each.name: each for each in bookmark.files()}
        if bookmark.lines and not known:
            lines_of = {notes.without_secrets(path): partial(_lines_of, path, read) for path in paths}
            if (split := split_by_file(bookmark.lines, bookmark.checksum, lines_of, older_form or str)) is None:
                raise _changed(pattern, bookmark.lines)
            tell(notes.READ, self._index, list(map(tuple, split)))
            known = {each.name: each for each in split}
        begun, new = [], []
        for path in paths:
            version = version_of(path, signatures.get(path), bookmark.settings)
            if (done := known.pop(notes.without_secrets(path), None)) is None:
                new.append((InputFile(path, signatures.get(path)), version))
            elif version is None or version != done.version:
                begun.append((InputFile(path, signatures.get(path)), version, done))
        gone = GoneFiles(known.values())
        recognised = ((file, version, self._earlier_progress(file, read, gone)) for file, version in new)
        return chain.from_iterable(self._rest_of(*each, read) for each in chain(begun, recognised))

    def all_of(self, block: Block, items: list[Any]) -> list[Any]:
        """For a block whose every line is an item."""
        return self._announced(block, block.first, items)

    def sift(self, block: Block, judge: Callable[[int], Any]) -> Iterator[list[Any]]:
        """`judge` gives the item at a place in the block, or raises BadInput for one that may be skipped."""
        numbers: list[int] = []
        items: list[Any] = []
        for place, line in enumerate(block.lines):
            try:
                items += [judge(place)] if line.strip() else []
                numbers += [block.first + place] if line.strip() else []
            except BadInput as error:
                yield self._announced(block, numbers, items)
                numbers, items = [], []
                self._skip(error, block.path, block.first + place, line)
        yield self._announced(block, numbers, items)

    def _announced(self, block: Block, numbers: int | Sequence[int], items: list[Any]) -> list[Any]:
        if items:
            self._last_item = numbers + len(items) - 1 if isinstance(numbers, int) else numbers[-1]
            if self._tells_places:
                tell(notes.PLACES, self._index, notes.without_secrets(block.path), block.unit, numbers)
        self._index += len(items)
        return items

    def _skip(self, error: BadInput, path: str, number: int, line: str) -> None:
        if self._skips_left < 1:
            raise error from None
        self._skips_left -= 1
        self._last_skip = number
        name = notes.without_secrets(path)
        tell(notes.MALFORMED, self._index, number, line, str(error), error.shown, name, error.is_damage)

    def _up_to_damage(self, file: InputFile, read: Read, committed: int = 0) -> Iterator[Block]:
        count = 0
        try:
            for block in read(file):
                count += len(block.lines)
                yield block
        except BadInput as error:
            if not error.is_damage:
                raise
            if count < committed:
                raise _changed(file.path, committed, f" ({error})") from None
            self._skip(error, file.path, count + 1, f"the rest of {notes.without_secrets(file.path)}")
        if count < committed:
            raise _changed(file.path, committed)

    def _earlier_progress(self, file: InputFile, read: Read, gone: GoneFiles) -> FileProgress:
        name = notes.without_secrets(file.path)
        if not gone or (done := gone.take_one_that_begins(_lines_of(file.path, read))) is None:
            return FileProgress(name)
        warn(f"{name} is taken for {done.name}, which is gone: it begins with the {done.lines:,} lines that are done")
        tell(notes.READ, self._index, [(name, done.lines, done.checksum, done.first_line, None, done.name)])
        return done._replace(name=name)

    def _rest_of(self, file: InputFile, version: int | None, done: FileProgress, read: Read) -> Iterator[Block]:
        """A file's committed part ends with an item, so that what is wrong after that can be put right."""
        committed, checksum, first_line = done, 0, None
        self._last_item = self._last_skip = 0
        for block in self._up_to_damage(file, read, committed.lines):
            first_line = checksum_of_first(block.lines) if first_line is None else first_line
            if old := block.lines[: max(committed.lines - block.first + 1, 0)]:
                checksum = notes.checksum(notes.text_of(old), checksum)
                rows = None if block.rows is None else block.rows[len(old) :]
                block = block._replace(first=block.first + len(old), lines=block.lines[len(old) :], rows=rows)
                if block.first > committed.lines and checksum != committed.checksum:
                    raise _changed(file.path, committed.lines)
            if block.lines:
                before = FileProgress(done.name, block.first - 1, checksum, first_line)
                tell(notes.LINES, self._index, tuple(before), text := notes.text_of(block.lines))
                checksum = notes.checksum(text, checksum)
                yield block
                if (count := self._last_item - before.lines) == len(block.lines):
                    done = before._replace(lines=self._last_item, checksum=checksum)
                elif count > 0:
                    done = before.after(block.lines[:count])
        is_whole = self._last_skip <= done.lines and not file.was_being_written
        tell(notes.READ, self._index, [tuple(done._replace(version=version if is_whole else None))])


def _lines_of(path: str, read: Read) -> Iterator[str]:
    """As far as they can be read. The pass itself tells why not further."""
    with suppress(BadInput):
        for block in read(InputFile(path)):
            yield from block.lines


def is_pattern(path: str, folder: str = "") -> bool:
    """A path that exists is just that file."""
    return has_wildcard(path) and not os.path.lexists(os.path.join(folder, path))


def paths_of(pattern: str, *, warns: bool = True) -> list[str]:
    if not is_pattern(pattern):
        return [pattern]
    paths = (listing := Listing(pattern)).all_sorted()
    for path in listing.left_out if warns else ():
        warn(f"{path} {LEFT_OUT}")
    return paths


def _changed(path: str, lines: int, how: str = "") -> BadName:
    return BadName(
        f"resume: {notes.without_secrets(path)} has changed in the part that is done, up to line {lines:,}{how}; "
        "put it back, or start over with --fresh"
    )


def warn(text: str) -> None:
    logging.getLogger("supervisor").warning("%s", text)


def tell(*note: object) -> None:
    """Send a note to the supervisor, unless the user's own loop is reading."""
    if context.this_process is None or "notes" not in context.this_process.fds:
        return
    unsent = memoryview(frame(note))
    with stopper:
        while unsent:
            unsent = unsent[os.write(context.this_process.fds["notes"], unsent) :]


def heard(decoder: Decoder) -> Iterator[Message]:
    """The supervisor's notes so far."""
    assert context.this_process is not None
    descriptor, poller = context.this_process.fds["notes"], select.poll()
    poller.register(descriptor, select.POLLIN)
    while poller.poll(0) and (data := os.read(descriptor, READ_SIZE)):
        yield from decoder.feed(data)
