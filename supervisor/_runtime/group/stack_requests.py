"""Asking a running child for its stacks. It answers in `_child/stacks.py`."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from supervisor._wire import protocol
from supervisor._wire.tracebacks import tidy_dump

_LOOK_SECONDS = 0.02
_LOOKS = {protocol.TELL_STACKS: 25, protocol.DUMP_STACKS: 100}


async def request_stacks(pid: int | None, send_signal: Callable[[int], None]) -> str:
    if (file := answer_file(pid)) is None:
        return "(it cannot be asked)"
    with suppress(OSError):  # it has ended
        os.truncate(file, 0)
        for number, looks in _LOOKS.items():
            send_signal(number)
            if answer := await _await_answer(file, looks):
                stacks = answer if number == protocol.TELL_STACKS else tidy_dump(answer) or ""
                return stacks.strip("\n") or "(in none of your code)"
    return "(it did not answer)"


def answer_file(pid: int | None) -> Path | None:
    with suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            with suppress(OSError):
                if os.readlink(link).startswith(f"/memfd:{protocol.STACKS_FILE}"):
                    return link
    return None


async def _await_answer(file: Path, looks: int) -> str:
    """It is whole once it has stopped growing."""
    answer = b""
    for _ in range(looks):
        await asyncio.sleep(_LOOK_SECONDS)
        before, answer = answer, file.read_bytes()
        if answer and answer == before:
            break
    return answer.decode(errors="backslashreplace")
