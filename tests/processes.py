"""Looking at, and waiting for, the processes that a test has started."""

import asyncio
import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress
from pathlib import Path

import psutil

PATIENCE = int(os.environ.get("TEST_PATIENCE", "30"))  # seconds; reached only by a test that is failing
ROOT = Path(__file__).parent.parent
SHARED_SERVERS = set()  # the pids of those that serve many tests, and are ended after the last


def descendants():
    return [each for each in psutil.Process().children(recursive=True) if each.pid not in SHARED_SERVERS]


def describe(process):
    with suppress(psutil.Error):
        return f"{process.pid} {process.status()} {' '.join(process.cmdline())[:80]}"
    return str(process.pid)


def titled(title, parent=None):
    """The one descendant that `ps` shows as "supervisor: TITLE"."""
    found = []
    for process in psutil.Process(parent).children(recursive=True):
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).strip().split(" (")[0] == f"supervisor: {title}":
                found.append((process, process.ppid()))
    pids = {process.pid for process, _ in found}
    (process,) = (each for each, parent in found if parent not in pids)  # a new fork has its parent's title
    return process


def open_descriptors():
    return {fd for fd in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{fd}")}


def wait_until(condition):
    """For what another process brings about, and no event tells of."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return result


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not (result := condition()):
            await asyncio.sleep(0.005)
    return result


def wait_for_orphans():
    """After killing a host: wait until all that it had started has died, and reap it as init would."""

    def all_gone():
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        return not descendants()

    wait_until(all_gone)


def start_script(folder, code, **options):
    script = folder / "script.py"
    script.write_text(textwrap.dedent(code))
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": folder, **options}
    return subprocess.Popen([sys.executable, str(script)], **options)


def run_script(folder, code, **options):
    with start_script(folder, code, **options) as process:
        try:
            out, err = process.communicate(timeout=2 * PATIENCE)
        finally:
            process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, out, err)


def arena_bytes():
    """The memory that this process's one arena takes."""
    (arena,) = (fd for fd in Path("/proc/self/fd").iterdir() if "supervisor arena" in os.path.realpath(fd))
    return arena.stat().st_blocks * 512
