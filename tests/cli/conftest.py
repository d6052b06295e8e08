import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.processes import PATIENCE, wait_until

SUPERVISOR = (sys.executable, "-m", "supervisor")


class Job:
    """A folder with jobs.py and job.toml, and the command run on them from elsewhere."""

    def __init__(self, root):
        self.folder = root / "my données"
        self.folder.mkdir()
        self.root = root
        self.file = self.folder / "job.toml"
        self.state = root / "state"
        self.env = {**os.environ, "STATE_DIRECTORY": str(self.state)}
        self.process = None
        shutil.copy(Path(__file__).with_name("jobs.py"), self.folder)

    def write(self, toml):
        self.file.write_text(textwrap.dedent(toml))

    def pipeline(self, source, stage=None, sink=None, *, top="", options=""):
        """Writes a file of callables from jobs.py. `options` are the stage's."""
        text = f'{top}\n[source]\ncall = "jobs:{source}"\n'
        text += f'[[stage]]\ncall = "jobs:{stage}"\n{options}\n' if stage else ""
        self.write(text + (f'[sink]\ncall = "jobs:{sink}"\n' if sink else ""))

    def start(self, *arguments, command="run", through=(), **options):
        """Its output goes to files unless told otherwise, so that a test can wait for a line of it."""
        if command == "run":
            arguments = ("--report", "report.json", *arguments)
        with open(self.root / "stdout", "w") as stdout, open(self.root / "stderr", "w") as stderr:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr, "cwd": self.root}
            self.process = subprocess.Popen(
                [*through, *SUPERVISOR, command, str(self.file), *arguments], env=self.env, **defaults | options
            )
        return self.process

    def run(self, *arguments, **options):
        self.start(*arguments, **options)
        return self.wait()

    def wait(self):
        return self.process.wait(PATIENCE)

    def wait_for(self, text, times=1):
        wait_until(lambda: self.log.count(text) >= times)

    def let_go(self):
        (self.folder / "go").touch()

    @property
    def log(self):
        return (self.root / "stderr").read_text()

    @property
    def results(self):
        return [json.loads(line) for line in (self.root / "stdout").read_text().splitlines()]

    @property
    def report(self):
        return json.loads((self.root / "report.json").read_text())

    @property
    def endings(self):
        return {process["name"]: process["ended"] for process in self.report["processes"]}


@pytest.fixture
def job(tmp_path):
    job = Job(tmp_path)
    yield job
    if job.process is not None:
        with job.process:
            job.process.kill()
