"""Finding the error in the output of a process that could not send one."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_HEADING = "Traceback (most recent call last):"
_EXCEPTION_LINE = re.compile(r"([A-Za-z_][\w.]*)(?:: ?(.*))?$")


class LoggedException(NamedTuple):
    type: str
    message: str
    traceback: str


def last_traceback(lines: Sequence[str]) -> LoggedException | None:
    for start in reversed(range(len(lines))):
        prefix, found, rest = lines[start].partition(_HEADING)
        if not found or rest:
            continue
        # torch, for one, puts "[rank0]: " before every line.
        body = [line.removeprefix(prefix) for line in lines[start + 1 :]]
        for end, line in enumerate(body):
            if match := _EXCEPTION_LINE.match(line):
                text = "\n".join([_HEADING, *body[: end + 1], ""])
                return LoggedException(match[1].rpartition(".")[2], match[2] or "", text)
    return None
