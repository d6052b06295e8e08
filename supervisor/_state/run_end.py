"""How a run ended, if the database could not be told: its error, or what was in flight when it was killed.

The error's room is taken beforehand, as the disk may be full.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_NAME, _IN_FLIGHT = "run-end", "in-flight"
_SIZE = 4096
_ERROR_CHARACTERS = 300  # JSON takes up to 12 bytes for one


class RunEnd(NamedTuple):
    run: int
    ended_at: str | None
    error: str


def reserve(folder: Path) -> None:
    with suppress(OSError), open(folder / _NAME, "xb", opener=_private) as file:
        file.write(b" " * _SIZE)


def write(folder: Path, end: RunEnd) -> None:
    with suppress(OSError), open(folder / _NAME, "r+b") as file:
        file.write(json.dumps(end._replace(error=end.error[:_ERROR_CHARACTERS])).encode().ljust(_SIZE))


def read(folder: Path) -> RunEnd | None:
    with suppress(OSError, ValueError, TypeError):
        return RunEnd(*json.loads((folder / _NAME).read_bytes()))
    return None


def write_in_flight(folder: Path, calls: list[str]) -> None:
    """It is not synced: it is for a kill, and a run must not be slowed for it."""
    with suppress(OSError):
        with open(draft := folder / f"{_IN_FLIGHT}.new", "w", opener=_private) as file:
            json.dump([os.getpid(), calls], file)
        draft.replace(folder / _IN_FLIGHT)


def read_in_flight(folder: Path, pid: int) -> list[str]:
    """As the supervisor with that pid has last seen them."""
    with suppress(OSError, ValueError, TypeError):
        writer, calls = json.loads((folder / _IN_FLIGHT).read_bytes())
        return list(calls) if writer == pid else []
    return []


def forget_in_flight(folder: Path) -> None:
    with suppress(OSError):
        (folder / _IN_FLIGHT).unlink()


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
