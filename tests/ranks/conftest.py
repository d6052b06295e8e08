import functools
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.processes import wait_until

PATIENCE = 100  # seconds: several ranks may have to import torch on one busy core
BIN = Path(sys.executable).parent

# torch's store and mpiexec listen on every address, so they get a network that has no other than loopback.
_UNSHARE = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
_ON_LOOPBACK = [*_UNSHARE, "sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"', "sh"]


@functools.cache
def _why_no_private_network():
    try:
        return subprocess.run([*_ON_LOOPBACK, "true"], capture_output=True, text=True).stderr
    except OSError as error:
        return str(error)


@pytest.fixture
def on_loopback():
    """What to put before a command."""
    if problem := _why_no_private_network():
        pytest.skip(f"needs unshare, ip and a network namespace: {problem}")
    return _ON_LOOPBACK


class Shell:
    """The `supervisor` command, in a folder of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.through = []
        self.env = {
            **{name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"},
            "STATE_DIRECTORY": str(folder / "state"),
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        self.process = None

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def start(self, command, *arguments):
        report = [] if command == "check" else ["--report", "report.json"]
        words = [*self.through, sys.executable, "-m", "supervisor", command, *report, *map(str, arguments)]
        with open(self.folder / "stderr", "w") as stderr:
            self.process = subprocess.Popen(words, cwd=self.folder, env=self.env, stderr=stderr)
        return self.process

    def run(self, *arguments):
        self.start(*arguments)
        return self.wait()

    def wait(self):
        return self.process.wait(PATIENCE)

    def wait_for(self, text, times=1):
        wait_until(lambda: self.log.count(text) >= times)

    @property
    def log(self):
        return (self.folder / "stderr").read_text()

    @property
    def report(self):
        return json.loads((self.folder / "report.json").read_text())

    @property
    def cause(self):
        return self.report["root_cause"]

    @property
    def endings(self):
        return {process["name"]: process["ended"] for process in self.report["processes"]}


@pytest.fixture
def shell(tmp_path):
    shell = Shell(tmp_path)
    yield shell
    if shell.process is not None:
        with shell.process:
            shell.process.kill()
