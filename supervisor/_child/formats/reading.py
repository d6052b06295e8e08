"""One pass over the lines or rows of files: where it starts, and what becomes of one that is no item.

The files count as one long text, in which each row has a line that stands for it.
"""

import logging
import os
import select
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from supervisor._child import context
from supervisor._child.formats.input_file import STANDARD_STREAM as STANDARD_STREAM
from supervisor._child.formats.input_file import InputFile
from supervisor._child.formats.listing import LEFT_OUT, Listing, has_wildcard
from supervisor._child.stopping import stopper
from supervisor._wire import notes
from supervisor._wire.frames import READ_SIZE, Decoder, Message, frame
from supervisor._wire.named import BadName


class BadInput(ValueError):
    """An input file cannot be read as what it is said to be."""

    shown: str | None = None  # in place of the line, if only its reader can tell where that has secrets


class Block(NamedTuple):
    path: str
    unit: str  # "line" or "row"
    first: int  # the number of the first in its file
    lines: list[str]  # blank for one that is no item
    rows: Any = None  # whatever the format needs beside them; it is sliced as they are
    problem: str | None = None  # with its one line, which is not there whole

    def bad(self, number: int, problem: str) -> BadInput:
        return BadInput(f"{notes.place_of(self.path, self.unit, number)}: {problem}")


class Bookmark(NamedTuple):
    """The committed part of the files."""

    items: int = 0
    lines: int = 0
    checksum: int = 0


class InLists:
    """A source's items, many at a time. With `parse`, they are lines of JSON, which any process may give to that."""

    def __init__(self, lists: Iterator[list[Any]], parse: Callable[[str], Any] | None = None) -> None:
        self.lists = lists
        self.parse = parse

    def __iter__(self) -> Iterator[Any]:
        items = chain.from_iterable(self.lists)
        return items if self.parse is None else map(self.parse, items)


class Reading:
    """With a `bookmark`, the pass starts there and tells the supervisor enough to make the next one."""

    def __init__(self, bookmark: Bookmark | None = None, max_skipped: float = 0, *, tells_places: bool = False) -> None:
        self._bookmark = bookmark
        self._skips_left = max_skipped
        self._tells_places = tells_places
        self._index = bookmark.items if bookmark else 0  # of the next item
        self._lines_before = 0  # the present block

    @property
    def is_resumable(self) -> bool:
        return self._bookmark is not None

    def follow(
        self,
        pattern: str,
        read: Callable[[InputFile], Iterator[Block]],
        *,
        paths: list[str] | None = None,
        older_form: Callable[[str], str] | None = None,
    ) -> Iterator[Block]:
        """`older_form` gives a line as earlier releases had it, whose checksums count too."""
        files = list(map(InputFile, paths or paths_of(pattern)))
        blocks = chain.from_iterable(map(read, files))
        return blocks if self._bookmark is None else self._after(self._bookmark, blocks, pattern, older_form)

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
                if self._skips_left < 1:
                    raise error from None
                self._skips_left -= 1
                tell(notes.MALFORMED, self._index, self._lines_before + place + 1, line, str(error), error.shown)
        yield self._announced(block, numbers, items)

    def _announced(self, block: Block, numbers: int | Sequence[int], items: list[Any]) -> list[Any]:
        if items and self._tells_places:
            tell(notes.PLACES, self._index, notes.without_secrets(block.path), block.unit, numbers)
        self._index += len(items)
        return items

    def _after(
        self, bookmark: Bookmark, blocks: Iterator[Block], path: str, older_form: Callable[[str], str] | None
    ) -> Iterator[Block]:
        checksum = older = 0
        for block in blocks:
            if (unchecked := bookmark.lines - self._lines_before) > 0:
                old = block.lines[:unchecked]
                checksum = notes.checksum(notes.text_of(old), checksum)
                older = notes.checksum(notes.text_of(list(map(older_form, old))), older) if older_form else checksum
                self._lines_before += len(old)
                if self._lines_before == bookmark.lines and bookmark.checksum not in (checksum, older):
                    raise _changed(path, bookmark)
                rows = None if block.rows is None else block.rows[len(old) :]
                block = block._replace(first=block.first + len(old), lines=block.lines[len(old) :], rows=rows)
            if block.lines:
                text = notes.text_of(block.lines)
                tell(notes.LINES, self._index, self._lines_before, checksum, text)
                checksum = notes.checksum(text, checksum)
                yield block
                self._lines_before += len(block.lines)
        if self._lines_before < bookmark.lines:
            raise _changed(path, bookmark)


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


def _changed(path: str, bookmark: Bookmark) -> BadName:
    return BadName(
        f"resume: {path} has changed in the part that is done, up to line {bookmark.lines:,}; "
        "put it back, or start over with --fresh"
    )


def warn(text: str) -> None:
    logging.getLogger("supervisor").warning("%s", text)


def tell(*note: object) -> None:
    """Send a note to the supervisor."""
    assert context.this_process is not None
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
