"""The kinds of value that an option can have: how a file spells each, and which values are allowed.

A record declares an option as `Annotated[float, SECONDS]`. Its check, its key in a file and its schema follow.
"""

import contextlib
import math
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, cast

from supervisor._core import checks

_QUANTITY = re.compile(r"\s*(?P<number>\d+\.?\d*|\.\d+)\s*(?P<unit>[A-Za-z]*)\s*")
_HIGHEST_PORT = 65535
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600}
_BYTES = {"": 1, "B": 1, "kB": 10**3, "KB": 10**3, "MB": 10**6, "GB": 10**9, "TB": 10**12}
_BYTES |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


class Kind(NamedTuple):
    """`read` is for what a file has, where any value may be a string, as it may come from the environment.

    It leaves alone what it does not recognise, for `check` to refuse. Its errors read well after the option's name.
    """

    read: Callable[[object], object]
    check: Callable[[str, Any], None] = lambda name, value: None
    choices: tuple[str, ...] = ()


class Span(NamedTuple):
    least: int
    most: int

    @property
    def is_range(self) -> bool:
        return self.least < self.most

    def __str__(self) -> str:
        return str(self.least) if self.least == self.most else f"{self.least}:{self.most}"


Kinds = Mapping[str, Kind]  # by the option's name


def kinds_of(record: type) -> Kinds:
    """Of its `Annotated` fields."""
    hints = record.__annotations__
    return {name: hint.__metadata__[0] for name, hint in hints.items() if hasattr(hint, "__metadata__")}


def check_values(kinds: Kinds, values: Mapping[str, object], spell: Callable[[str], str] = str) -> None:
    """`spell` gives what the user calls an option."""
    for name, kind in kinds.items():
        if name in values:
            kind.check(spell(name), values[name])


def optional(kind: Kind) -> Kind:
    return kind._replace(check=lambda name, value: None if value is None else kind.check(name, value))


def count(*, least: int = 1, most: float = math.inf) -> Kind:
    return Kind(_count, partial(checks.check_count, least=least, most=most))


def span(*, most: int) -> Kind:
    """One count, or the least and the most, as a list or as "2:8"."""

    def check(name: str, value: Span) -> None:
        for each in value:
            checks.check_count(name, each, most=most)
        if value.least > value.most:
            raise ValueError(f"{name} must have the smaller number first, not {value}")

    return Kind(_span, check)


def choice(*choices: str) -> Kind:
    return Kind(_text, lambda name, value: checks.check_choice(name, value, *choices), choices)


def host_and_port(spelled: str) -> tuple[str, int] | None:
    host, _, port = spelled.rpartition(":")
    if not (host and host.isprintable() and port.isdecimal() and int(port) <= _HIGHEST_PORT):
        return None
    return host.removeprefix("[").removesuffix("]"), int(port)


def _count(value: object) -> object:
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            return float(value) if value == "inf" else int(value)
    return value


def _span(value: object) -> object:
    ends = value.split(":") if isinstance(value, str) else value if isinstance(value, list) else [value]
    if len(ends) not in (1, 2):
        raise ValueError(f"must be one number, or the least and the most, not {value!r}")
    least, most = cast("list[int]", [_count(ends[0]), _count(ends[-1])])
    return Span(least, most)


def _duration(value: object) -> object:
    if not isinstance(value, str):
        return value
    return _quantity(value, _SECONDS, 'seconds, or a duration such as "250ms", "5s", "2m" or "1h"')


def _size(value: object) -> object:
    if not isinstance(value, str):
        return value
    return round(_quantity(value, _BYTES, 'bytes, or a size such as "512MiB" or "2GB"'))


def _amount(value: object) -> object:
    return _quantity(value, {"": 1}, "a number") if isinstance(value, str) else value


def _quantity(spelled: str, units: Mapping[str, float], expected: str) -> float:
    match = _QUANTITY.fullmatch(spelled)
    if match is None or match["unit"] not in units:
        raise ValueError(f"must be {expected}, not {spelled!r}")
    return float(match["number"]) * units[match["unit"]]


def _switch(value: object) -> object:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower() == "true"
    raise ValueError(f"must be true or false, not {value!r}")


def _text(value: object) -> object:
    if not isinstance(value, str):
        raise ValueError(f"must be a string in quotes, not {value!r}")
    if not value:
        raise ValueError("must not be empty")
    if "\0" in value:
        raise ValueError("must not contain a null character")
    return value


def _address(value: object) -> object:
    if found := isinstance(value, str) and host_and_port(value):
        return found
    raise ValueError(f'must be a host and a port, such as "127.0.0.1:9180", not {value!r}')


def _table(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError(f"must be a table, such as {{ size = 128 }}, not {value!r}")
    return value


def _words(value: object) -> object:
    if not isinstance(value, list) or not value:
        raise ValueError(f'must be a list of words, such as ["python", "train.py"], not {value!r}')
    for word in value:
        if not isinstance(word, str) or "\0" in word:
            raise ValueError(f"must consist of strings in quotes, not {word!r}")
    return value


def _names(value: object) -> object:
    if not (isinstance(value, list) and value and all(isinstance(each, str) for each in value)):
        raise ValueError(f'must be a list of names, such as ["id", "text"], not {value!r}')
    if len(set(value)) < len(value):
        raise ValueError("has a name twice")
    return value


def _delimiter(value: object) -> object:
    if not isinstance(value, str) or len(value) != 1 or value in '"\r\n\0':
        raise ValueError(f'must be one character, such as ";" or "\\t", not {value!r}')
    return value


def _encoding(value: object) -> object:
    try:
        b"x".decode(str(_text(value)), "ignore")
    except LookupError:
        raise ValueError(f'must name an encoding, such as "cp1252", not {value!r}') from None
    return value


COUNT = count()
COUNT_OR_INF = Kind(_count, checks.check_count_or_inf)
SECONDS = Kind(_duration, checks.check_seconds)
POSITIVE_SECONDS = Kind(_duration, partial(checks.check_seconds, zero=False))
SIZE = Kind(_size, checks.check_count)
RATE = Kind(_amount, checks.check_rate)
SWITCH = Kind(_switch, lambda name, value: checks.check_choice(name, value, True, False))
NAME = Kind(_text, checks.check_name)
KEYWORDS = Kind(_table, checks.check_keywords)
VARIABLES = Kind(_table, checks.check_variables)

# These have no check but their reading.
TEXT = Kind(_text)
TRUTH = Kind(_switch)  # in Python, any value will do
ADDRESS = Kind(_address)
WORDS = Kind(_words)
NAMES = Kind(_names)
DELIMITER = Kind(_delimiter)
ENCODING = Kind(_encoding)
