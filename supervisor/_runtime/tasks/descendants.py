"""Where the processes under a rank stand, such as the workers of its loader."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from supervisor._core.failure.whereabouts import Spot, spot_of_worker
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.stack_requests import answer_file, request_stacks
from supervisor._runtime.tasks import py_spy
from supervisor._wire import linux

_MOST = 64
_OUR_OWN = (b"supervisor: guard", b"supervisor: keeper", b"supervisor: preloading")
_OF_MULTIPROCESSING = (b"multiprocessing.spawn", b"multiprocessing.forkserver")


async def busy_workers(group: Group, pid: int) -> list[Spot]:
    # In a thread, as to read of a process may wait for one that is stuck in the kernel.
    found = await asyncio.to_thread(lambda: list(_workers_under(pid))[:_MOST])
    spots = await asyncio.gather(*(_spot(group, *each) for each in found))
    return [each for each in spots if each is not None]


def main_threads_time(pid: int) -> object:
    """Changes with every 10 ms of the processor that it uses."""
    return _status(f"{pid}/task/{pid}")[11:13]


def _workers_under(parent: int) -> Iterator[tuple[int, int, bool]]:
    """Each with its parent, and whether it can be asked."""
    with suppress(OSError):  # it has ended
        for listing in list(Path(f"/proc/{parent}/task").glob("*/children")):
            with suppress(OSError):
                for pid in map(int, listing.read_text().split()):
                    title, answers = Path(f"/proc/{pid}/cmdline").read_bytes(), answer_file(pid) is not None
                    if not title.startswith(_OUR_OWN) and (answers or any(x in title for x in _OF_MULTIPROCESSING)):
                        yield pid, parent, answers
                    yield from _workers_under(pid)


async def _spot(group: Group, pid: int, parent: int, answers: bool) -> Spot | None:
    with suppress(OSError, py_spy.CannotSpy):
        pidfd = linux.pidfd_open(pid)  # it is no child of ours, so its pid could pass to a stranger
        try:
            status = _status(str(pid))
            if status[1:2] != [str(parent)]:
                return None
            if status[0] == "T":
                return Spot()
            if answers:
                return spot_of_worker(await request_stacks(pid, partial(linux.pidfd_send_signal, pidfd)))
            return spot_of_worker(await py_spy.read_stacks(group, pid, native=False))
        finally:
            os.close(pidfd)
    return None


def _status(path: str) -> list[str]:
    """The fields of its `stat`, from the state on."""
    with suppress(OSError):
        return Path(f"/proc/{path}/stat").read_bytes().rpartition(b")")[2].decode().split()
    return []
