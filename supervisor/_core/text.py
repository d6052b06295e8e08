"""Users' text, made fit to show."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import Any, cast

FORMULA_SIGNS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # to a spreadsheet

_CONTROLS = (*range(0x20), *range(0x7F, 0xA0))
_REORDERING = (0x2028, 0x2029, *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in (*_CONTROLS, *_REORDERING) if chr(code) not in "\t\n"}


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey or could not encode. Tabs and newlines stay."""
    if text.isprintable():
        return text
    return text.translate(_ESCAPES).encode(errors="backslashreplace").decode()


def shorten(text: str, limit: int) -> str:
    """Keep both ends of a long text: about `limit` characters in all."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} ... [{len(text) - 2 * half:,} characters left out] ... {text[len(text) - half :]}"


def describe_size(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} {unit}"
        size /= 1024
    return f"{size:.1f} GiB"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {plural or noun + 's'}"


def describe_rate(per_second: float) -> str:
    return f"{per_second:,.0f}/s" if per_second >= 10 else f"{per_second:.2g}/s"


def describe_duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def describe_numbers(numbers: Iterable[int]) -> str:
    """Such as "3, 4, 7 to 20"."""
    runs = groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{span[0]} to {span[-1]}" if len(span) > 4 else ", ".join(map(str, span)) for span in spans)


def lazy_pattern(pattern: str, flags: int = 0) -> "re.Pattern[str]":
    """For one that only a failure needs. To compile them all would be a thirtieth of the command's start."""

    return cast("re.Pattern[str]", _LazyPattern(pattern, flags))


class _LazyPattern:
    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    def __getattr__(self, name: str) -> object:
        setattr(self, name, found := getattr(re.compile(*self._arguments), name))
        return found
