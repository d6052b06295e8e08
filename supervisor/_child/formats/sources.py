"""The sources that a file can name without any code and that read lines: `lines` and `jsonl`."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from supervisor._child.formats.decoding import Unreadable, bad_byte_in, texts
from supervisor._child.formats.in_lists import InLists
from supervisor._child.formats.input_file import InputFile
from supervisor._child.formats.reading import Block, Reading, warn
from supervisor._core.checks import is_deeper_than
from supervisor._core.limits import MAX_INPUT_LINE, MAX_JSON_DEPTH
from supervisor._wire.items import json_parser
from supervisor._wire.notes import place_of

_TOO_DEEP = f"too deep: the limit is {MAX_JSON_DEPTH} levels"
_SHOWN_OF_A_LONG_LINE = 200
_CUT_OFF = "\udeff"  # before the start of such a line: it makes that no text, and stored checksums have it


def lines(path: str, reading: Reading | None = None) -> InLists:
    def lists(reading: Reading) -> Iterator[list[str]]:
        for block in reading.follow(path, lines_in):
            is_text = all(map(str.isascii, block.lines)) or not bad_byte_in("".join(block.lines))
            if is_text and all(map(str.strip, block.lines)):
                yield reading.all_of(block, block.lines)
            else:
                yield from reading.sift(block, partial(_checked_text, block))

    return InLists(lists(reading or Reading()))


def jsonl(path: str, reading: Reading | None = None) -> InLists:
    """Lines are only checked here. To build their values is most of the work, and the first stage's workers do it."""
    import msgspec

    check = msgspec.json.Decoder(msgspec.Raw).decode

    def is_sound(lines: list[str]) -> bool:
        try:
            deque(map(check, lines), maxlen=0)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return False
        if max(map(len, lines), default=0) <= 2 * MAX_JSON_DEPTH:
            return True
        long_lines = (line for line in lines if len(line) > 2 * MAX_JSON_DEPTH)
        return not any(line.count("[") + line.count("{") > MAX_JSON_DEPTH for line in long_lines)

    def is_whole(line: str) -> bool:
        return not line[-1].isdigit() and is_sound([line])

    def checked(block: Block, place: int) -> str:
        return line if is_sound([line := block.lines[place]]) else _checked_json(block, place)

    def lists(reading: Reading) -> Iterator[list[str]]:
        for block in reading.follow(path, partial(lines_in, is_whole=is_whole)):
            if is_sound(block.lines):
                yield reading.all_of(block, block.lines)
            else:
                yield from reading.sift(block, partial(checked, block))

    return InLists(lists(reading or Reading()), json_parser())


def _checked_text(block: Block, place: int) -> str:
    if problem := block.problem or bad_byte_in(block.lines[place]):
        raise block.bad(block.first + place, problem)
    return block.lines[place]


def _checked_json(block: Block, place: int) -> str:
    """Python's own parser reads the NaN that Python writes, and explains a real mistake better."""
    import json

    line, problem = _checked_text(block, place), _TOO_DEEP
    try:
        if not is_deeper_than(MAX_JSON_DEPTH, json_parser()(line)):
            return line
    except json.JSONDecodeError as error:
        problem = f"not one JSON value: {error.msg.removesuffix(' at')} at column {error.colno}"
    except RecursionError:
        pass
    except ValueError as error:
        problem = f"too long to be read: {error}"
    if line.strip() in ("[", "{"):
        problem += "; this looks like indented JSON, and JSON Lines has one whole value on each line"
    raise block.bad(block.first + place, problem) from None


def lines_in(
    file: InputFile,
    encoding: str | None = None,
    *,
    keeps_ends: bool = False,
    is_whole: Callable[[str], bool] = lambda _: False,
) -> Iterator[Block]:
    """The lines that each read completes, with the number of the first. No line waits for a later one."""
    path, number, length = file.path, 1, 0
    unfinished: list[str] | None = []  # None in the rest of a line that is too long
    try:
        with file.open() as stream:
            for *block, rest in _split(texts(stream, path, encoding), keeps_ends):
                if unfinished is not None and (length := length + len(block[0] if block else rest)) > MAX_INPUT_LINE:
                    start, unfinished = "".join(unfinished[:2])[:_SHOWN_OF_A_LONG_LINE], None
                    problem = f"the line is longer than the limit of {MAX_INPUT_LINE:,} characters"
                    yield Block(path, "line", number, [_CUT_OFF + start], problem=problem)
                    number += 1
                if block:
                    block[:1] = [] if unfinished is None else ["".join([*unfinished, block[0]])]
                    unfinished, length = [], len(rest)
                    yield Block(path, "line", number, block)
                    number += len(block)
                if unfinished is not None:
                    unfinished.append(rest)
            if (last := "".join(unfinished or ())) and not is_whole(last) and file.is_being_written(stream):
                warn(f"{place_of(path, 'line', number)} is left out: it has no end yet, and is still being written")
                unfinished = []
    except Unreadable as error:
        raise Block(path, "line", number, []).damaged(number, str(error)) from None
    if unfinished is not None:
        yield Block(path, "line", number, ["".join(unfinished)])


def _split(pieces: Iterator[str], keeps_ends: bool) -> Iterator[list[str]]:
    """For each piece, the lines that end in it, and then what follows them."""
    newlines = io.IncrementalNewlineDecoder(None, translate=not keeps_ends)
    for piece in chain(pieces, [""]):
        text = newlines.decode(piece, final=not piece)
        if keeps_ends:
            yield io.StringIO(text, newline="").readlines() + [""] * (text[-1:] in ("", "\r", "\n"))
        else:
            yield text.split("\n")
