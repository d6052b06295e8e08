"""How long an exception asks us to wait."""

import math
import time
from contextlib import suppress
from typing import Any

from supervisor._child.context import Retry


def seconds_to_wait(error: BaseException, *, heeds_headers: bool) -> float | None:
    if isinstance(error, Retry):
        return error.after
    with suppress(Exception):  # it is the user's, and its properties may raise anything
        if heeds_headers and (value := _header_of(error)) is not None:
            return _seconds_in(value)
    return None


def _header_of(error: Any) -> str | None:
    """The errors of urllib and aiohttp have the headers, and those of requests and httpx the response."""
    for holder in (error, getattr(error, "response", None)):
        for name, value in headers.items() if (headers := getattr(holder, "headers", None)) else ():
            if name.lower() == "retry-after":
                return str(value)
    return None


def _seconds_in(value: str) -> float | None:
    with suppress(ValueError):
        return seconds if 0 <= (seconds := float(value)) < math.inf else None
    from email.utils import mktime_tz, parsedate_tz

    date = parsedate_tz(value)
    return None if date is None else max(mktime_tz((*date[:9], date[9] or 0)) - time.time(), 0)
