"""What the kernel says about this machine and our share of it."""

import math
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

ROOT = Path("/")


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0))
    for folder in _cgroup_folders("cpu"):
        limit = (
            _read(folder / "cpu.max") or f"{_read(folder / 'cpu.cfs_quota_us')} {_read(folder / 'cpu.cfs_period_us')}"
        )
        with suppress(ValueError):  # "max", or no such file
            quota, period = map(int, limit.split())
            if quota > 0:
                cpus = min(cpus, math.ceil(quota / period))
    return cpus


def memory_room() -> tuple[int, int]:
    """All that we may have and what is free of it, in bytes, by whichever limit has the least free."""
    machine = _numbers(ROOT / "proc/meminfo")
    rooms = [(1024 * machine["MemTotal:"], 1024 * machine["MemAvailable:"])] if "MemAvailable:" in machine else []
    rooms += _cgroup_rooms("memory.max", "memory.high", "memory.limit_in_bytes")
    return min(rooms, key=lambda room: room[1], default=(0, sys.maxsize))


def room_before_a_group_kill() -> tuple[int, int] | None:
    """As `memory_room`, if a cgroup of ours kills all its processes as soon as one has to go."""
    folders = list(_cgroup_folders("memory"))
    if not any(_read(folder / "memory.oom.group").strip() == "1" for folder in folders):
        return None
    swaps = [(_read(each / "memory.swap.max").strip(), _read(each / "memory.swap.current").strip()) for each in folders]
    swap_rooms = [int(most) - int(used) for most, used in swaps if most.isdecimal() and used.isdecimal()]
    swap = max(min([1024 * _numbers(ROOT / "proc/meminfo").get("SwapFree:", 0), *swap_rooms]), 0)
    return min(
        ((limit, free + swap) for limit, free in _cgroup_rooms("memory.max")), key=lambda room: room[1], default=None
    )


def _cgroup_rooms(*limits: str) -> Iterator[tuple[int, int]]:
    """Files' pages count as free, as the kernel gives them up first."""
    for folder in _cgroup_folders("memory"):
        values = (_read(folder / name).strip() for name in limits)
        used = (_read(folder / "memory.current") or _read(folder / "memory.usage_in_bytes")).strip()
        if used and (limit := min(map(int, filter(str.isdecimal, values)), default=0)):
            parts = _numbers(folder / "memory.stat")
            cached = sum(
                parts.get(f"total_{each}_file", parts.get(f"{each}_file", 0)) for each in ("active", "inactive")
            )
            yield limit, limit - int(used) + cached


def cpu_seconds_of(pid: int) -> tuple[float, float] | None:
    """On a CPU, with the children that it has waited for; and ready to run, but with no CPU free."""
    ticks = _read(ROOT / f"proc/{pid}/stat").rpartition(")")[2].split()[11:15]
    delay = _read(ROOT / f"proc/{pid}/schedstat").split()[1:2]
    return (sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), sum(map(int, delay)) / 1e9) if ticks else None


def free_ports(count: int) -> tuple[int, ...]:
    """Free on every address, as that is where torch's store will listen."""
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("", 0))
        return tuple(probe.getsockname()[1] for probe in probes)


class OomKills:
    """The kernel's count of processes that it killed for memory: our cgroup's, or else the machine's."""

    def __init__(self) -> None:
        names = ("memory.events", "memory.oom_control")
        files = (folder / name for folder in _cgroup_folders("memory") for name in names)
        self._file = next((file for file in files if _oom_kills(file) is not None), ROOT / "proc/vmstat")
        self._explained = _oom_kills(self._file) or 0

    def explain_one(self) -> bool:
        """Whether there is a kill that no earlier death has been put down to."""
        if (_oom_kills(self._file) or 0) <= self._explained:
            return False
        self._explained += 1
        return True


def _oom_kills(file: Path) -> int | None:
    return _numbers(file).get("oom_kill")


def _numbers(file: Path) -> dict[str, int]:
    return {
        words[0]: int(words[1])
        for words in map(str.split, _read(file).splitlines())
        if words[1:2] and words[1].isdecimal()
    }


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Our cgroup and those above it, in either version of the hierarchy."""
    for line in _read(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for folder in (own, *own.parents):
                yield ROOT / "sys/fs/cgroup" / controllers / folder


def _read(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
