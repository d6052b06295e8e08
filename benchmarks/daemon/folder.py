"""A folder with a TOML file, and the command run on it."""

import shutil
import subprocess
import sys
import textwrap
from pathlib import Path


class Folder:
    def __init__(self, path: Path, toml: str) -> None:
        path.mkdir(exist_ok=True)
        self.path = path
        self.file = path / "job.toml"
        self.state = path / "state"
        self.file.write_text(textwrap.dedent(toml))
        shutil.copy(Path(__file__).with_name("daemon_jobs.py"), path)

    def start(self, *arguments, env=None) -> subprocess.Popen:
        command = [sys.executable, "-m", "supervisor", "run", self.file, "--state-dir", self.state, *arguments]
        with open(self.path / "log", "w") as log:
            return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)

    def run(self, *arguments) -> None:
        if self.start(*arguments).wait():
            raise RuntimeError(self.log)

    def command(self, name: str) -> int:
        command = [sys.executable, "-m", "supervisor", name, self.file, "--state-dir", self.state]
        return subprocess.run(command, capture_output=True).returncode

    @property
    def log(self) -> str:
        return (self.path / "log").read_text()
