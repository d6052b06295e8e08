import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from supervisor._child.formats.taking import TakenFiles
from supervisor._child.formats.watching import Spool
from supervisor._config.config import load_config
from supervisor._config.document import BadConfig
from supervisor._daemon.admin.systemd import for_journal
from supervisor._daemon.resume.positions import Positions
from supervisor._state import store
from supervisor._wire import notes
from tests.processes import ROOT, wait_until


def test_a_name_is_free_again_once_its_file_has_gone_but_not_its_folder(tmp_path):
    (folder := tmp_path / "spool").mkdir()
    path, taken = str(folder / "a"), TakenFiles(None, retake_changed=False)
    spool, taken.signatures[path] = Spool(f"{folder}/*", taken), (1, 1)
    folder.rmdir()
    assert spool.scan(0) == ({}, [])
    folder.mkdir()
    assert spool.scan(10) == ({}, [path])
    for now, text in ((20, "grow"), (30, "growing")):
        Path(path).write_text(text)
        assert spool.scan(now) == ({}, [])
    assert spool.scan(40) == ({path: notes.signature_of(path)}, [])
    assert [spool.take(path, (1, 1)), spool.take(path, notes.signature_of(path))] == [False, True]
    assert spool.scan(50) == ({}, [])


def test_no_line_for_the_journal_is_without_our_mark():
    lines = for_journal("warning", "a\n\n<0>b\n" + "x" * 48000 + "<0>c").split("\n")
    assert [line[:7] for line in lines] == ["<4>a", "<4><0>b", "<4>xxxx", "<4><0>c"]


def test_history_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "MAX_RUNS", 2)
    with closing(store.open_for_writing(tmp_path / "state.db", verify=True, replace_damaged=False)) as state:
        for _ in range(4):
            state.begin_run("job", "2026-01-01T00:00:00Z")
        assert [(run.id, run.outcome) for run in state.runs()] == [(3, "lost"), (4, None)]


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ('resume = true\nordered = false\nsource.call = "a:b"', "resume: it needs ordered"),
        ('resume = true\nsource.lines = "-"', "resume: standard input cannot be read again"),
        ('restart.max = 1\nsource.lines = "-"', "restart: standard input cannot be read again"),
        ('resume = true\nprocess = [{ call = "a:b" }]', "resume: it is for a pipeline"),
        ('resume = true\nsource = { call = "a:b", kwargs.start = 1 }', "source: kwargs has start"),
        ('source = { lines = "a", watch = true }', "source: watch goes with files, not with lines"),
        ('source = { files = "a", on_error = "skip" }', "on_error goes with lines or jsonl"),
        ('source = { lines = "a", on_error = "ignore" }', "on_error must be 'stop' or 'skip'"),
        ('restart.max = -1\nsource.lines = "a"', "restart: max must be at least 0"),
        ('metrics.listen = 9180\nsource.lines = "a"', "metrics: listen must be a host and a port"),
        ('metrics = {}\nsource.lines = "a"', "metrics: listen is missing"),
    ],
)
def test_mistakes_in_the_file(tmp_path, toml, message):
    (tmp_path / "job.toml").write_text(toml)
    with pytest.raises(BadConfig, match=message):
        load_config(str(tmp_path / "job.toml"))


def test_the_spool_example(daemon):
    for name in ("spool.toml", "readings.py"):
        shutil.copy(ROOT / "examples/spool" / name, daemon.folder)
    daemon.file = daemon.folder / "spool.toml"
    daemon.env["SPOOL"] = os.fspath(daemon.root)
    (incoming := daemon.root / "incoming").mkdir()
    (incoming / "bad.csv").write_text("sensor,celsius\nattic,warm\n")
    for second_name in ("good.csv", "good.1.csv"):
        (incoming / "good.csv").write_text("sensor,celsius\nattic,21.5\ncellar,9\n")
        daemon.start()
        wait_until(lambda: (daemon.root / "done" / second_name).exists() and (daemon.root / "failed/bad.csv").exists())  # noqa: B023
        daemon.kill()
    with closing(sqlite3.connect(daemon.root / "readings.db")) as connection:
        assert connection.execute("SELECT sensor, celsius FROM readings").fetchall() == [("attic", 21.5), ("cellar", 9)]


def test_a_name_is_freed_as_soon_as_its_own_item_is_committed():
    positions = Positions()
    for position, path in enumerate("abc", 1):
        positions.hear((notes.FILE, position, path, (1, 1)))
    assert positions.take_files(1) == [(1, "a", (1, 1))]
    positions.hear((notes.VANISHED, ["a", "b"]))
    assert positions.take_files(1) == [(0, "a", None)]
    assert positions.take_files(2) == [(2, "b", (1, 1)), (2, "b", None)]
