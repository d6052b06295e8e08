import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fixtures.daemon import Daemon

pytest.importorskip("pyarrow", reason="needs pyarrow")

from tests.daemon.formats.tables import read_rows, write_rows


def numbered(first, end):
    return [{"n": number} for number in range(first, end)]


class Corpus(Daemon):
    """A job over the files in `in`, which at first are a, b and c with ten rows each."""

    def __init__(self, root):
        super().__init__(root)
        shutil.copy(Path(__file__).with_name("part_callables.py"), self.folder / "jobs.py")
        (self.folder / "in").mkdir()
        for at, name in enumerate("abc"):
            self.put(f"{name}.jsonl", numbered(10 * at, 10 * at + 10))

    def put(self, name, rows):
        (path := self.folder / "in" / name).parent.mkdir(exist_ok=True)
        write_rows(path, rows)

    def define(self, *stages, source='jsonl = "in/*"', sink='jsonl = "out/{part}-{n}.jsonl"', top="resume = true"):
        self.resumable(source, *stages, sink=sink, top=top)

    def start_script(self, code, *arguments):
        (self.folder / "script.py").write_text(code)
        with open(self.root / "stdout", "w") as stdout, open(self.root / "stderr", "w") as stderr:
            command = [sys.executable, "script.py", *arguments]
            self.process = subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=stdout, stderr=stderr)
        return self.process

    def shards(self):
        files = sorted(each for each in (self.folder / "out").rglob("*") if "/." not in str(each) and each.is_file())
        return {str(each.relative_to(self.folder / "out")): read_rows(each) for each in files}

    def numbers(self):
        return sorted(row["n"] for rows in self.shards().values() for row in rows)

    def calls(self):
        path = self.folder / "calls"
        calls = path.read_text().split() if path.exists() else []
        path.unlink(missing_ok=True)
        return calls

    def drafts(self):
        return list(self.folder.glob("out/.*.parts/drafts/*"))


@pytest.fixture
def corpus(tmp_path):
    corpus = Corpus(tmp_path)
    yield corpus
    if corpus.process is not None:
        corpus.kill()
