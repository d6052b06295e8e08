"""Results as JSON lines. The last stage's workers do this in place of pickling, so it is hot."""

import json
import marshal
import math
import os
import re
from collections import deque
from collections.abc import KeysView, Mapping, ValuesView
from datetime import timedelta
from typing import Any

import msgspec


class NotJSON(ValueError):
    """A result holds something that JSON cannot."""


def encode(result: Any) -> bytes:
    try:
        image = marshal.dumps(result)  # which refuses a subclass at any depth, and is quicker than any walk of ours
        line = _encode_builtins(result)
    except (TypeError, ValueError, RecursionError):
        return _encode_with_care(result)
    if _may_have_float_key(line) and _has_float_key(line):
        return _encode_with_care(result)
    # The top byte of NaN and the infinities is one of these two.
    return _if_finite(result, line) if 0x7F in image or 0xFF in image else line + b"\n"


def _encode_with_care(result: object) -> bytes:
    try:
        result = _as_json_sees(result)
        try:
            return _if_finite(result, _encode(result))
        except UnicodeEncodeError:  # a lone surrogate, as in a file name that is not UTF-8, has to be escaped
            text = json.dumps(msgspec.to_builtins(result, enc_hook=_plain), ensure_ascii=False, separators=(",", ":"))
            return _if_finite(result, text.encode(errors="backslashreplace"), is_suspect=True)
    except (TypeError, UnicodeEncodeError) as error:
        raise NotJSON(f"the result cannot be written as JSON: {error}") from None
    except RecursionError:
        raise NotJSON("the result cannot be written as JSON: it contains itself, or is too deep") from None


def _if_finite(result: object, line: bytes, *, is_suspect: bool = False) -> bytes:
    """msgspec writes NaN and the infinities as null, so only a line with a null needs a second look."""
    if (is_suspect or b"null" in line) and (found := _non_finite(result)):
        raise NotJSON(f"the result cannot be written as JSON: result{found}; use None or a string instead")
    return line + b"\n"


def _as_json_sees(value: Any) -> object:
    """msgspec looks past a subclass's order and contents, and has its own spelling for a float that is a key."""
    if isinstance(value, dict):
        return {_key(key): _as_json_sees(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [member if type(member) in _ALWAYS_FINITE else _as_json_sees(member) for member in value]
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return int.__int__(value) if isinstance(value, int) else float.__float__(value)
    return value


def _key(key: Any) -> object:
    if isinstance(key, float):
        return json.dumps(key)
    return _as_json_sees(key) if isinstance(key, str | int) else key


def _plain(value: Any) -> object:
    """Converts what msgspec does not know to something it does."""
    if value is None or isinstance(value, bool):  # as a key, which is spelled as Python's json spells it
        return _encode(value).decode()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "tolist"):
        return _from_array(value)
    if isinstance(value, str | int | float):
        return _as_json_sees(value)
    if isinstance(value, Mapping):
        return _as_json_sees(dict(value))
    if isinstance(value, deque | range | KeysView | ValuesView):
        return _as_json_sees(list(value))
    raise TypeError(f"it has a key or value of type {type(value).__name__}; convert that in the last stage")


def _from_array(value: Any) -> object:
    """Arrays and scalars of numpy, torch and their like, without importing any of them."""
    match getattr(getattr(value, "dtype", None), "kind", None):
        case "M":  # At nanosecond precision, tolist() gives bare integers for these two.
            return value.astype(str).tolist()
        case "m" if value.dtype.name.endswith("[ns]"):
            return _from_nanoseconds(value.tolist())
        case "m":
            return value.astype("timedelta64[us]").tolist()
        case "f":  # A long double's tolist() gives a long double.
            return value.astype(float).tolist()
    return value.tolist()


def _from_nanoseconds(count: int | list[Any] | None) -> object:
    """Durations, spelt as msgspec does those that a timedelta can hold."""
    if not isinstance(count, int):
        return count and list(map(_from_nanoseconds, count))
    if not count % 1000:
        return timedelta(microseconds=count // 1000)
    seconds, fraction = divmod(abs(count), 10**9)
    days, seconds = divmod(seconds, 86400)
    return f"{'-' * (count < 0)}P{f'{days}D' * bool(days)}T{seconds}.{fraction:09}S"


def _non_finite(value: Any) -> str | None:
    """Where in `value` the first NaN or infinity is, such as "['loss'][2] is nan"."""
    if isinstance(value, float):
        return None if math.isfinite(value) else f" is {value}"
    if isinstance(value, dict):
        members: Any = value.items()
    elif isinstance(value, list | tuple):
        members = enumerate(value)
    elif type(value) in _ALWAYS_FINITE:
        return None
    else:
        return _non_finite(msgspec.to_builtins(value, enc_hook=_plain))
    for key, member in members:
        if type(member) not in _ALWAYS_FINITE and (found := _non_finite(member)):
            return f"[{key!r}]{found}"
    return None


_ALWAYS_FINITE = frozenset({str, int, bool, type(None), msgspec.Raw})
_may_have_float_key = re.compile(rb'":(?<=[-\d.eni][-\d.ean][\dnf]":)').search  # by the last three of its characters
_has_float_key = re.compile(rb'"[-\dni][-\d.aefin]*":').search
_encode = msgspec.json.Encoder(enc_hook=_plain).encode
_encode_builtins = msgspec.json.Encoder().encode
