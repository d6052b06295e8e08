"""Tracebacks and stacks as text, with the supervisor's own frames left out."""

import ast  # noqa: F401  # `traceback` would import it at the worst moment, in each child that fails
import os
import re
import traceback
from contextlib import suppress
from itertools import dropwhile, takewhile
from types import FrameType, TracebackType

from supervisor._core.failure.hiding import hide
from supervisor._core.failure.secret_values import secrets_in

_OWN_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
# A child's stack begins here. In a fork of the program, what lies beyond is where the program stood.
_BOOT_FILE = os.path.join(_OWN_FOLDER, "_child", "boot", "bootstrap.py")
_MOST_FRAMES, _MOST_PARTS_OF_A_FRAME = 50, 300  # in which to look for secrets
_PLUMBING = re.compile(r"/(threading\.py|asyncio/\w+\.py)\"")


def is_own(filename: str) -> bool:
    return filename.startswith(_OWN_FOLDER)


def format_exception(error: BaseException, *, in_flight: bool = False) -> str:
    """One that is `in_flight` is shown with the frames that it has yet to pass through."""
    head = error.__traceback__
    while in_flight and head and head.tb_frame.f_code.co_filename != _BOOT_FILE and (caller := head.tb_frame.f_back):
        head = TracebackType(head, caller, caller.f_lasti, caller.f_lineno or 0)
    summary = traceback.TracebackException(type(error), error, head, lookup_lines=False, compact=True)
    pending = [summary]
    while pending:
        each = pending.pop()
        each.stack[:] = _users_frames(each.stack) + _our_mistake(each.stack)
        linked = (each.__cause__, each.__context__, *(each.exceptions or ()))
        pending.extend(other for other in linked if other is not None)
    return "".join(summary.format(chain=True))


def secrets_around(error: BaseException) -> set[str]:
    """Those in the variables of the users' functions that it, or what led to it, has come through."""
    errors = [error]
    frames: dict[FrameType, None] = {}
    for each in errors:
        frames.update((frame, None) for frame, _ in traceback.walk_tb(each.__traceback__))
        linked = (each.__cause__, each.__context__, *(each.exceptions if isinstance(each, BaseExceptionGroup) else ()))
        errors += [other for other in linked if other is not None][: _MOST_FRAMES - len(errors)]
    users = [frame for frame in frames if not is_own(frame.f_code.co_filename)][:_MOST_FRAMES]
    secrets: set[str] = set()
    for frame in users:
        with suppress(Exception):  # another thread may be changing a module's
            variables = {name: value for name, value in frame.f_locals.items() if not name.startswith("__")}
            secrets |= secrets_in(variables, _MOST_PARTS_OF_A_FRAME)
    return secrets


def format_stack(frame: FrameType, leave_out: tuple[str, ...] = ()) -> str:
    """`leave_out` are the paths of further code that leads to the user's."""
    stack = traceback.extract_stack(frame)
    start = max((at for at, each in enumerate(stack) if each.filename == _BOOT_FILE), default=0)
    frames = dropwhile(lambda each: each.filename.startswith((_OWN_FOLDER, *leave_out)), stack[start + 1 :])
    return hide("".join(traceback.format_list(_users_frames(list(frames)))))


def outline_stack(frame: FrameType | None) -> str:
    """As `format_stack`, but with no source, so that it reads no file."""
    lines = []
    while frame is not None and (file := frame.f_code.co_filename) != _BOOT_FILE:
        if not is_own(file):
            lines.append(f'  File "{file}", line {frame.f_lineno or 0}, in {frame.f_code.co_name}\n')
        frame = frame.f_back
    return "".join(reversed(lines))


def users_part(lines: list[str]) -> str:
    """Of a stack with a line for each frame, native ones too, the outermost first. Empty for a thread of ours."""
    start = max((at for at, line in enumerate(lines) if line.startswith(f'  File "{_BOOT_FILE}"')), default=0)
    own = f'  File "{_OWN_FOLDER}'
    is_users = [not line.startswith(own) and re.search(r'\.py"|"<', line) is not None for line in lines[start:]]
    return (
        "".join(line for line in lines[start + is_users.index(True) :] if not line.startswith(own))
        if any(is_users)
        else ""
    )


def format_frames_of(error: BaseException) -> str:
    return hide("".join(traceback.format_list(_users_frames(traceback.extract_tb(error.__traceback__)))))


def tidy_dump(dump: str) -> str | None:
    """`faulthandler`'s output, less our frames and the threads that have no others."""
    threads = []
    for thread in dump.partition("\nExtension modules:")[0].split("\n\n"):
        lines = thread.partition(f'  File "{_BOOT_FILE}"')[0].strip("\n").splitlines()
        own = [at for at, line in enumerate(lines) if line.startswith(f'  File "{_OWN_FOLDER}')]
        outer = lines[own[0] :] if own else []  # the frames on the way to users' code; the latest call comes first
        noise = {line for line in outer if line.startswith(f'  File "{_OWN_FOLDER}') or _PLUMBING.search(line)}
        kept = [line for line in lines if line not in noise]
        if any(line.startswith("  File ") for line in kept):
            threads.append("\n".join(kept) + "\n")
    return "\n".join(threads) or None


def _users_frames(frames: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    kept: list[traceback.FrameSummary] = []
    for frame in frames:
        # What we call on the way to the user's code is as much noise as we are.
        on_the_way = not kept and ("importlib" in frame.filename or "/asyncio/" in frame.filename)
        if not is_own(frame.filename) and not on_the_way:
            kept.append(frame)
    return kept


def _our_mistake(frames: list[traceback.FrameSummary]) -> list[traceback.FrameSummary]:
    """The last frames, if the user's code has called ours, and that has failed without meaning to."""
    ours = list(takewhile(lambda each: is_own(each.filename), reversed(frames)))
    is_unmeant = ours and _users_frames(frames) and not (ours[0].line or "raise").startswith("raise")
    return ours[::-1] if is_unmeant else []
