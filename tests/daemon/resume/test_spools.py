import os
import shutil
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest

from supervisor._state import moves, store
from supervisor._state.records import Move, Update
from supervisor._wire.notes import signature_of
from tests.processes import wait_until

MOVING = 'files = "in/**/*.txt", move_done = "done", move_failed = "failed"'
SKIPPING = 'call = "jobs:read_unless_bad", on_error = "skip"'
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)


def drop(daemon, **texts):
    for name, text in texts.items():
        (path := daemon.folder / "in" / f"{name}.txt").parent.mkdir(parents=True, exist_ok=True)
        (draft := path.with_name(".draft")).write_text(text)
        draft.rename(path)


def held(daemon, folder):
    root = daemon.folder / folder
    return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*.txt")}


def test_a_folder_that_cannot_be_read_fails_a_run_and_is_waited_for_by_a_watch(daemon):
    drop(daemon, a="1", **{"locked/b": "2"})
    (daemon.folder / "in/locked").chmod(0)
    daemon.resumable('files = "in/**/*.txt"', "read")
    assert daemon.run(through=UNPRIVILEGED) == 1
    assert "in/locked cannot be read" in daemon.log
    daemon.resumable('files = "in/**/*.txt", watch = true', "read")
    daemon.start(through=UNPRIVILEGED)
    wait_until(daemon.lines_of)
    (daemon.folder / "in/locked").chmod(0o700)
    wait_until(lambda: daemon.lines_of() == ["1", "2"])
    assert daemon.log.count("in/locked cannot be read yet") == 1


def test_a_changed_file_is_taken_again_unless_that_is_turned_off_and_it_was_not_empty(daemon):
    drop(daemon, empty="", full="1", same="2")
    daemon.resumable('files = "in/*", retake_changed = false', "read")
    assert daemon.run() == 0
    drop(daemon, empty="3", full="44")
    assert (daemon.run(), daemon.lines_of()) == (0, ["", "1", "2", "3"])
    assert daemon.log.count("has changed since") == daemon.log.count("in/full.txt has changed") == 1
    daemon.resumable('files = "in/*"', "read")
    assert (daemon.run(), daemon.run(), daemon.lines_of()[4:]) == (0, 0, ["44"])


def test_files_move_keep_their_paths_and_get_numbers(daemon):
    daemon.resumable(MOVING, SKIPPING)
    for round_ in "123":
        drop(daemon, b=f"bad {round_}", **{"deep/a": round_})
        assert daemon.run() == 0
    assert held(daemon, "done") == {"deep/a.txt": "1", "deep/a.1.txt": "2", "deep/a.2.txt": "3"}
    assert held(daemon, "failed") == {"b.txt": "bad 1", "b.1.txt": "bad 2", "b.2.txt": "bad 3"}
    assert (held(daemon, "in"), daemon.lines_of()) == ({}, ["1", "2", "3"])


def test_a_failed_file_is_redone_where_it_is_and_then_moves_on(daemon):
    daemon.resumable(f"{MOVING}, watch = true", SKIPPING)
    drop(daemon, a="bad")
    daemon.start()
    (entry,) = wait_until(lambda: [each for each in daemon.skipped() if "/failed/" in each["files"][0]])
    assert entry["files"] == [str(daemon.folder / "failed/a.txt")]
    assert "1 skipped again" in daemon.command("skipped", "--redo").stderr
    drop(daemon, a="new")
    wait_until(lambda: held(daemon, "done"))
    (daemon.folder / "failed/a.txt").write_text("mended")
    assert daemon.command("replay").stdout == '"mended"\n'
    assert "1 call redone, 0 skipped" in daemon.command("skipped", "--redo").stderr
    assert (held(daemon, "done"), held(daemon, "failed")) == ({"a.txt": "new", "a.1.txt": "mended"}, {})
    assert (daemon.lines_of(), daemon.skipped()) == (["new", "mended"], [])


@pytest.mark.parametrize("top", ["", "ordered = false"])
def test_without_resume_every_file_of_a_skipped_batch_fails_and_stays_listed(daemon, top):
    drop(daemon, a="1", b="bad", c="3", d="4")
    stages = 'call = "builtins:list", batch = 2', 'call = "jobs:read_all", on_error = "skip"'
    daemon.resumable(MOVING, *stages, sink="append", top=top)
    assert (daemon.run(), daemon.run()) == (0, 0)
    assert (sorted(held(daemon, "failed")), sorted(held(daemon, "done"))) == (["a.txt", "b.txt"], ["c.txt", "d.txt"])
    assert [len(each["files"]) for each in daemon.skipped()] == [2]


def test_a_file_that_was_replaced_meanwhile_is_not_moved_but_taken(daemon):
    drop(daemon, a="old")
    daemon.resumable(f"{MOVING}, watch = true", "read", "gated")
    daemon.start()
    daemon.wait_for("waiting")
    drop(daemon, a="newer")
    daemon.let_go()
    wait_until(lambda: held(daemon, "done"))
    assert (held(daemon, "done"), daemon.lines_of()) == ({"a.txt": "newer"}, ["old", "newer"])


@pytest.mark.parametrize(
    ("source", "top", "message"),
    [
        (MOVING, "", "needs resume = true"),
        ('files = "in/**/*.txt", move_done = "in/done"', "resume = true", "would find the files again"),
        ('files = "*/[a-c]?txt", move_failed = "."', "resume = true", "would find the files again"),
        ('files = "in/*", move_done = "jobs.py"', "resume = true", "is not a folder"),
    ],
)
def test_mistakes(daemon, source, top, message):
    drop(daemon, a="1")
    daemon.resumable(source, top=top)
    assert (daemon.run(), message in daemon.log) == (2, True)


@pytest.mark.parametrize("elsewhere", [None, "/dev/shm"])
def test_a_move_that_is_cut_off_at_any_step_is_made_later(tmp_path, monkeypatch, elsewhere):
    steps_left = 0

    def dying(call):
        def step(*arguments, **options):
            nonlocal steps_left
            if (steps_left := steps_left - 1) == 0:
                raise KeyboardInterrupt
            return call(*arguments, **options)

        return step

    for module, name in ((os, "rename"), (os, "unlink"), (shutil, "copy2"), (moves, "sync")):
        monkeypatch.setattr(module, name, dying(getattr(module, name)))
    with tempfile.TemporaryDirectory(dir=elsewhere) as done:
        for step in range(1, 10):
            (origin := tmp_path / "a.txt").write_text(str(step))
            update = Update(0, 0, moves=[Move(str(origin), f"{done}/a.txt", signature_of(origin))])
            with closing(store.open_for_writing(tmp_path / "state.db", verify=True, replace_damaged=False)) as state:
                steps_left = step
                with suppress(KeyboardInterrupt):
                    state.apply(update, None)
                steps_left = 0
                state.finish_moves()
            assert not origin.exists()
            assert sorted(path.read_text() for path in Path(done).iterdir()) == list(map(str, range(1, step + 1)))


def test_a_redo_finds_a_file_that_moves_only_as_it_begins(daemon):
    drop(daemon, a="waits for a full batch", b="bad")
    daemon.resumable(f"{MOVING}, watch = true", SKIPPING, 'call = "builtins:len", batch = 5')
    daemon.start()
    wait_until(daemon.skipped)
    assert "1 skipped again" in daemon.command("skipped", "--redo").stderr
    (entry,) = daemon.skipped()
    assert (entry["cause"], entry["files"]) == ("ValueError: bad", [str(daemon.folder / "failed/b.txt")])


@pytest.mark.parametrize("name", ["caf\udce9", "new\nline", "é [*]", "x" * 251])
def test_a_file_of_any_name_is_moved_listed_and_redone(daemon, name):
    daemon.resumable(MOVING, SKIPPING)
    for _ in range(2):
        drop(daemon, **{name: "bad"})
        assert daemon.run() == 1  # as every item is skipped
    assert daemon.command("skipped").returncode == 0
    for entry in daemon.skipped():
        Path(entry["files"][0]).write_text("mended")
    assert daemon.command("skipped", "--redo").returncode == 0
    assert (daemon.lines_of(), len(held(daemon, "done")), held(daemon, "failed")) == (["mended"] * 2, 2, {})
