"""Finding the secrets that a value holds, as a message may quote one without its name."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice, pairwise
from types import FunctionType, ModuleType
from typing import Any

from supervisor._core.failure.masking import secret_spans
from supervisor._core.failure.secret_names import is_secret_name
from supervisor._core.limits import KIB

SHORTEST = 6  # characters; a shorter one would be found in any text
SEARCHED_CHARACTERS = 64 * KIB

_LONGEST_WORD = 15
_MOST_MEMBERS = 1000
_SEQUENCES = (list, tuple, set, frozenset, deque)


def secrets_in(value: object, most_parts: int = 5000) -> set[str]:
    """Each as it may be spelled in a message. It looks at the outer parts first, and never raises."""
    found: set[str] = set()
    pending: deque[tuple[object, object, bool]] = deque([(None, value, False)])
    seen: dict[tuple[int, bool], object] = {}
    characters = 4 * SEARCHED_CHARACTERS
    while pending:
        name, part, is_secret = pending.popleft()
        with suppress(Exception):
            is_secret = is_secret or is_secret_name(name)
            # Not `isinstance`, which would wake a lazy proxy.
            if issubclass(kind := type(part), str | bytes | bytearray) or (is_secret and kind is int):
                text = _text_of(part)
                if is_secret and not _is_ordinary(str(name), text):
                    found.update(_spellings(text))
                if (characters := characters - len(text)) > 0 and len(text) > SHORTEST:
                    found.update(each for start, end in secret_spans(text) for each in _spellings(text[start:end]))
            elif most_parts and (id(part), is_secret) not in seen:
                seen[id(part), is_secret] = part
                for member in islice(_members(part), min(most_parts, _MOST_MEMBERS)):
                    pending.append((*member, is_secret))
                    most_parts -= 1
    return {each for each in found if len(each) >= SHORTEST}


def _text_of(part: Any) -> str:
    if type(part) is int:
        return str(part)
    if isinstance(part, str):
        return str.__str__(part)[:SEARCHED_CHARACTERS]
    return bytes(part[:SEARCHED_CHARACTERS]).decode(errors="replace")


def _is_ordinary(name: str, text: str) -> bool:
    """A word of a text that is being parsed, or the shell's folder."""
    is_word = name == "token" and text.isalpha() and len(text) <= _LONGEST_WORD
    return is_word or (name == "PWD" and text.startswith("/"))


def _spellings(text: str) -> Iterator[str]:
    yield from (text, text.strip(), repr(text)[1:-1], repr(text.encode(errors="replace"))[2:-1])
    yield from (line.strip() for line in text.split("\n", 100) if not line.startswith("-----"))
    if text.startswith(("Bearer ", "Basic ", "Token ")):
        yield text.partition(" ")[2]


def _members(part: Any) -> Iterator[tuple[object, object]]:
    """Each with its name, if it has one."""
    kind = type(part)
    if issubclass(kind, dict):
        yield from dict.items(part)
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        yield from zip(part._fields, part, strict=False)
    elif kind in _SEQUENCES:
        for before, member in pairwise([None, *islice(part, _MOST_MEMBERS)]):
            is_flag = type(before) is str and before.startswith("-") and not str(member).startswith("--")
            yield before if is_flag or (len(part) == 2 and type(before) in (str, bytes)) else None, member
    elif not issubclass(kind, type | ModuleType | FunctionType):
        for name in (name for each in kind.__mro__ for name in vars(each).get("__slots__", ())):
            with suppress(AttributeError):
                yield name, object.__getattribute__(part, name)
        with suppress(AttributeError):  # another mapping too has its entries there, and might load them if asked
            attributes: Mapping[str, object] = object.__getattribute__(part, "__dict__")
            yield from attributes.items()
