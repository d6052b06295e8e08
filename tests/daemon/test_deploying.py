"""A file that is reached through a link, which a deployment moves."""

import re
import shutil
import signal
import zlib
from pathlib import Path

import pytest

from tests.processes import wait_until


@pytest.fixture
def release(daemon):
    del daemon.env["STATE_DIRECTORY"]
    daemon.env["XDG_STATE_HOME"] = str(daemon.root / "home")
    link = daemon.root / "current"

    def release(number, source="slowly_endless", sink=f'jsonl = "{daemon.out}"', top=""):
        (folder := daemon.root / f"v{number}").mkdir()
        code = (daemon.folder / "jobs.py").read_text()
        (folder / "jobs.py").write_text(f"{code}\ndef released(item): return [item, {number}]")
        link.unlink(missing_ok=True)
        link.symlink_to(folder.name)
        daemon.file = link / "job.toml"
        daemon.resumable(source, "released", sink=sink, top=f"resume = true\n{top}")
        return folder

    return release


def wait_for_release(daemon, number):
    wait_until(lambda: any(each == number for _, each in daemon.lines_of()[-1:]))


def test_reload_and_resume_follow_the_link(daemon, release):
    release(1)
    daemon.start()
    wait_for_release(daemon, 1)
    release(2)
    assert daemon.command("reload").returncode == 0
    wait_for_release(daemon, 2)
    release(3)
    assert daemon.command("stop").returncode == 0
    daemon.wait()
    daemon.start()
    wait_for_release(daemon, 3)
    items = [item for item, _ in daemon.lines_of()]
    assert items == list(range(len(items)))


def test_the_shell_finds_the_state_that_a_unit_names(daemon, release):
    release(1)
    refused = daemon.command("skipped", "--redo")
    assert (refused.returncode, "no run has left its state" in refused.stderr) == (2, True)
    assert not (daemon.root / "home").exists()
    assert daemon.command("init").returncode == 0
    unit = daemon.file.with_name("supervisor@job.service").read_text()
    daemon.state = Path(re.search(r'"STATE_DIRECTORY=(.*?)"', unit)[1])
    daemon.start(through=["env", f"STATE_DIRECTORY={daemon.state}"])
    daemon.wait_for_status(state="running")
    assert list(daemon.state.parent.iterdir()) == [daemon.state]  # the unit lets it write nowhere else
    tried_by_hand = daemon.state.with_name(f"job-{zlib.crc32(bytes(release(2) / 'job.toml')):08x}")
    tried_by_hand.mkdir()
    (tried_by_hand / "state.db").touch()
    assert daemon.command("stop").returncode == 0
    assert "stopped" in daemon.command("history").stdout


def test_a_watch_goes_on_when_the_old_release_is_removed(daemon, release):
    source = 'files = "../in/*", watch = true'
    (daemon.root / "in").mkdir()
    old = release(1, source)
    daemon.start()
    daemon.wait_for("started")
    release(2, source)
    assert daemon.command("reload").returncode == 0
    shutil.rmtree(old)
    (daemon.root / "in/a").write_text("1")
    assert wait_until(daemon.lines_of) == [["../in/a", 2]]


@pytest.mark.parametrize("options", [{"sink": 'jsonl = "out.jsonl"'}, {"top": 'state_dir = "state"'}])
def test_a_relative_path_that_has_moved_is_refused_with_the_remedy(daemon, release, options):
    release(1, **options)
    daemon.start()
    wait_until(
        lambda: '"committed": 0' not in (said := daemon.command("status", "--json").stdout) and "running" in said
    )
    moved = release(2, **options)
    refused = daemon.command("reload")
    assert (refused.returncode, "absolute path" in refused.stderr) == (2, True)
    daemon.stop()
    assert (daemon.run(), "absolute path" in daemon.log) == (2, True)
    assert not {"out.jsonl", "state"} & {each.name for each in moved.iterdir()}


def test_commits_go_on_when_the_release_that_named_the_sink_is_removed(daemon, release):
    options = {"sink": f'jsonl = "../{daemon.out.relative_to(daemon.root)}"', "top": 'state_dir = "../kept"'}
    old = release(1, **options)
    daemon.start()
    wait_for_release(daemon, 1)
    release(2, **options)
    assert daemon.command("reload").returncode == 0
    shutil.rmtree(old)
    daemon.state, written = daemon.root / "kept", len(daemon.lines_of())
    wait_until(lambda: (daemon.status().get("committed") or 0) > written + 10)
    assert daemon.stop() == -signal.SIGTERM


def test_an_edit_reaches_no_worker_that_is_replaced_without_a_reload(daemon):
    (daemon.folder / "edits.py").write_text(
        "def stamp(item):\n    open(__file__, 'w').write('def stamp(item): return 2')\n    return 1"
    )
    daemon.resumable("ten", 'call = "edits:stamp", recycle_after = 2', top="")
    assert (daemon.run(), daemon.lines_of()) == (0, [1] * 10)
