"""Stacks by way of py-spy, where that is installed. It needs no help from the process, and sees native frames."""

import json
import os
import shutil
import sys
from typing import Any

from supervisor._core.text import shorten
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.spec import Route, Spec
from supervisor._runtime.tasks.task import Errand
from supervisor._wire.tracebacks import users_part

_SECONDS = 10.0


class CannotSpy(Exception):
    pass


def find() -> str | None:
    return shutil.which("py-spy", path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))


async def read_stacks(group: Group, pid: int, *, native: bool) -> str:
    """In the format of a traceback. For native frames, the process is paused for a moment."""
    if (program := find()) is None or group.is_closing:
        raise CannotSpy("py-spy is not installed" if program is None else "the run is ending")
    output = bytearray()
    command = [program, "dump", "--json", "--pid", str(pid), "--native" if native else "--nonblocking"]
    routes = {"stdout": Route(copy=output.extend)}
    spy = Errand(group, Spec(name="py-spy", role="command", settings=command, routes=routes, errand=True))
    limit = group.reactor.call_later(_SECONDS, spy.kill)
    try:
        await spy.ended.wait()
    finally:
        limit.cancel()
        spy.kill()
    try:
        return "".join(_thread(each, pid) for each in json.loads(output))
    except (ValueError, KeyError, TypeError):
        raise CannotSpy(f"py-spy: {shorten(next(iter(spy.output.tail), 'no answer'), 300)}") from None


def _thread(thread: dict[str, Any], pid: int) -> str:
    lines = [f'  File "{each["filename"]}", line {each["line"]}, in {each["name"]}\n' for each in thread["frames"]]
    name = "MainThread" if thread["os_thread_id"] == pid else thread["thread_name"] or thread["thread_id"]
    return f"Thread {name} (most recent call last):\n{users}" if (users := users_part(lines[::-1])) else ""
