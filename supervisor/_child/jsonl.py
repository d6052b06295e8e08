"""The `jsonl` sink. The last stage's workers encode their own results, so the sink process only writes."""

import math
import os
from collections import deque
from collections.abc import Mapping
from typing import Any

import msgspec

CLOSED_PIPE = -1


class NotJSON(ValueError):
    """A result holds something that JSON cannot."""


def encode(result: object) -> bytes:
    try:
        line = _encode(result)
    except (TypeError, UnicodeEncodeError) as error:
        raise NotJSON(f"the result cannot be written as JSON: {error}") from None
    except RecursionError:
        raise NotJSON("the result cannot be written as JSON: it contains itself, or is too deep") from None
    # msgspec writes NaN and the infinities as null, so only a line with a null needs a second look.
    if b"null" in line and (found := _non_finite(result)):
        raise NotJSON(f"the result cannot be written as JSON: result{found}; use None or a string instead")
    return line + b"\n"


class Writer:
    """Writes encoded lines to `target`: a path, whose file it replaces, or an open descriptor."""

    def __init__(self, target: str | int) -> None:
        if isinstance(target, str):
            os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
            target = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
        self._descriptor = target

    def __call__(self, lines: list[bytes]) -> int:
        """Returns the number of lines written, or CLOSED_PIPE if nobody reads them any more."""
        unwritten = memoryview(b"".join(lines))
        while unwritten:
            try:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
            except BlockingIOError:
                self._wait_for_room()
            except BrokenPipeError:
                return CLOSED_PIPE
        return len(lines)

    def close(self) -> None:
        os.close(self._descriptor)

    def _wait_for_room(self) -> None:
        # Whoever shares an inherited descriptor may have made it non-blocking, and relies on that.
        import select

        poller = select.poll()
        poller.register(self._descriptor, select.POLLOUT)
        poller.poll()


def _plain(value: Any) -> object:
    """Converts what msgspec does not know to something it does."""
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if hasattr(value, "tolist"):
        return _from_array(value)
    for base in (str, int, float):
        if isinstance(value, base):
            return base(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, deque | range):
        return list(value)
    raise TypeError(f"it has a key or value of type {type(value).__name__}; convert that in the last stage")


def _from_array(value: Any) -> object:
    """Arrays and scalars of numpy, torch and their like, without importing any of them."""
    match getattr(getattr(value, "dtype", None), "kind", None):
        case "M":  # At nanosecond precision, tolist() gives bare integers for these two.
            return value.astype(str).tolist()
        case "m":
            return value.astype("timedelta64[us]").tolist()
        case "f":  # A long double's tolist() gives a long double.
            return value.astype(float).tolist()
    return value.tolist()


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
_encode = msgspec.json.Encoder(enc_hook=_plain).encode
