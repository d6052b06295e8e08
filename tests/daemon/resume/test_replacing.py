"""A complete output stays until the run that replaces it has completed, and nobody else writes to a live one."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from supervisor._state import claim as claims
from supervisor._state.records import Output
from tests.processes import PATIENCE, wait_until
from tests.slices import sliced

pytest.importorskip("pyarrow", reason="needs pyarrow")

from tests.daemon.formats.tables import unpacked, write_rows

FILE, SHARDS = 'jsonl = "out/all.jsonl"', 'jsonl = "out/{n}.jsonl", shard_rows = 2'
TEN = "".join(f"{number}\n" for number in range(10))


def contents(folder):
    return {path.name: unpacked(path) for path in sorted(folder.glob("[!.]*"))}


def text_in(folder):
    return b"".join(contents(folder).values()).decode()


@pytest.mark.parametrize("sink", [FILE, SHARDS])
@pytest.mark.parametrize("resume", ["", "resume = true"])
def test_a_failed_run_leaves_the_earlier_output_and_says_where_its_own_is(daemon, sink, resume):
    out = daemon.folder / "out"
    daemon.resumable("ten", "twice", sink=sink, top=resume)
    assert daemon.run() == 0
    earlier = contents(out)
    for path in out.iterdir():
        path.chmod(0o600)
    daemon.resumable("ten", "fail_at_3", sink=sink, top=f"{resume}\ndrain = 30")
    for flags in (["--fresh"], []):
        assert (daemon.run(*flags), contents(out)) == (1, earlier)
        partial = daemon.root / daemon.log.partition("the partial results are in ")[2].partition(";")[0]
        assert text_in(partial.parent) == "0\n1\n2\n"
    daemon.fix()
    assert (daemon.run(), text_in(out), sorted(os.listdir(out))) == (0, TEN, list(contents(out)))
    assert {path.stat().st_mode & 0o777 for path in out.iterdir()} == {0o600}
    assert (daemon.run(), text_in(out)) == (0, TEN)


def test_a_jobs_own_unfinished_output_is_replaced_at_once_unless_it_has_changed(daemon):
    daemon.resumable("ten_then_silence", top="")
    for end in (daemon.kill, daemon.stop, daemon.stop):
        daemon.start()
        daemon.wait_for("waiting")
        wait_until(lambda: len(daemon.lines_of()) == 10)
        end()
        assert "partial" not in daemon.log
    daemon.out.write_text('"put back"\n')
    daemon.resumable("ten", "fail_at_3", top="")
    assert (daemon.run(), daemon.lines_of()) == (1, ["put back"])


def test_forgetting_resume_does_not_destroy_what_was_committed(daemon):
    daemon.resumable("ten", "fail_at_6", top="resume = true\ndrain = 30")
    assert daemon.run() == 1
    daemon.resumable("ten", "fail_at_3", top="")
    assert (daemon.run(), daemon.lines_of()) == (1, list(range(6)))


def test_a_daemon_sets_an_earlier_output_aside(daemon):
    (daemon.folder / "in").mkdir()
    (daemon.folder / "in/a").touch()
    daemon.out.write_text('"old"\n')
    daemon.resumable('files = "in/*", watch = true', top="")
    daemon.start()
    daemon.wait_for("the earlier output has been moved to")
    wait_until(lambda: daemon.lines_of() == ["in/a"])
    assert daemon.lines_of(".out.jsonl.earlier/out.jsonl") == ["old"]


def test_so_does_one_that_acknowledges_and_has_no_state_yet(daemon):
    daemon.out.write_text('"old"\n')
    daemon.resumable("Acknowledging")
    daemon.start("--fresh")
    daemon.wait_for_status(committed=1)
    assert (daemon.lines_of(), daemon.lines_of(".out.jsonl.earlier/out.jsonl")) == (["message"], ["old"])


def test_a_link_stays_a_link(daemon):
    (daemon.root / "real").write_text('"old"\n')
    daemon.out.symlink_to(daemon.root / "real")
    daemon.resumable("ten", top="")
    assert (daemon.run(), daemon.out.is_symlink(), (daemon.root / "real").read_text()) == (0, True, TEN)


def test_what_a_failed_run_has_skipped_is_redone_into_its_own_results(daemon):
    daemon.out.write_text('"old"\n')
    daemon.resumable("ten", 'call = "jobs:fail_at_3", on_error = "skip"', "fail_at_6", top="drain = 30")
    assert daemon.run() == 1
    daemon.fix()
    assert (daemon.run("--only-skipped"), daemon.lines_of()) == (0, ["old"])
    assert daemon.lines_of(".out.jsonl.partial/out.jsonl") == [0, 1, 2, 4, 5, 3]


@pytest.mark.parametrize(("old", "new"), [(4, 2), (2, 4), (2, 0)])
def test_shards_that_a_kill_leaves_half_moved_are_never_mixed_and_are_moved_at_the_next_start(
    tmp_path, monkeypatch, old, new
):
    class Killed(BaseException):
        pass

    def dying(real):
        def step(*arguments, **options):
            if not steps:
                raise Killed
            steps.pop()
            return real(*arguments, **options)

        return step

    for most in range(old + new + 3):
        output, steps = Output(tmp_path / f"{most}/{{n}}", is_sharded=True), [None] * most
        claim = claims.Claim(output, tmp_path, tmp_path, resumes=False)
        claim.make_partial()
        for folder, count, text in ((output.path.parent, old, "old"), (claim.partial.path.parent, new, "new")):
            for number in range(count):
                (folder / f"{number:05}").write_text(text)
        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink"):
                patch.setattr(Path, name, dying(getattr(Path, name)))
            try:
                claim.complete(replaces=True, shards=new)
            except Killed:
                assert most <= old + new + 1
        claim.release()
        assert len(set(contents(output.path.parent).values())) <= 1
        claims.Claim(output, tmp_path, tmp_path, resumes=False).release()
        assert text_in(output.path.parent) == ("new" * new if most else "old" * old)


@pytest.mark.parametrize("sink", [FILE, SHARDS])
def test_a_second_job_with_another_state_leaves_a_live_output_alone(daemon, sink):
    daemon.resumable("ten_then_silence", sink=sink)
    daemon.start()
    daemon.wait_for_status(committed=10)
    second = daemon.command("run", "--fresh", "--state-dir", daemon.root / "other")
    assert (second.returncode, f"another run ({daemon.file}, pid {daemon.process.pid} " in second.stderr) == (2, True)
    daemon.let_go()
    assert (daemon.wait(), text_in(daemon.folder / "out").split()) == (0, list(map(str, range(14))))


def overwrite(path):
    with open(path, "r+") as file:
        file.write("7")


def replace(path):
    subprocess.run(["sed", "-i", "s/0/7/", path], check=True, timeout=PATIENCE)


@pytest.mark.parametrize("harm", [lambda path: path.write_text(""), overwrite, replace, Path.unlink])
@pytest.mark.parametrize("resume", ["", "resume = true"])
def test_an_output_that_is_changed_under_the_run_fails_it(daemon, harm, resume):
    daemon.resumable("ten_then_silence", top=resume)
    daemon.start()
    wait_until(lambda: len(daemon.lines_of()) == 10 and (not resume or daemon.status()["committed"] == 10))
    wait_until(lambda: time.time() > daemon.out.stat().st_mtime + 0.02)  # a file's time moves in steps
    harm(daemon.out)
    daemon.let_go()
    assert (daemon.wait(), len(daemon.lines_of()) <= 10) == (1, True)
    assert daemon.report["root_cause"]["message"].startswith("out.jsonl has been ")


def test_a_shard_that_is_emptied_fails_the_run_but_a_touch_does_not(daemon):
    for harm, status in ((Path.touch, 0), (lambda path: path.write_text(""), 1)):
        daemon.resumable("ten_then_silence", sink=f'jsonl = "{status}/{{n}}", shard_rows = 4', top="")
        (daemon.folder / "go").unlink(missing_ok=True)
        daemon.start()
        wait_until(lambda: daemon.lines_of(f"{status}/.00002.part") == [8, 9])  # noqa: B023
        (daemon.folder / f"{status}/.00002.part").touch()
        harm(daemon.folder / f"{status}/00000")
        daemon.let_go()
        assert (daemon.wait(), "00000 has been changed" in daemon.log) == (status, bool(status))


ENDS = {
    "jsonl": ("jsonl.gz", 'jsonl = "out/part.jsonl"'),
    "jsonl zstd": ("jsonl", 'jsonl = "out/part.jsonl.zst"'),
    "lines": ("jsonl.zst", 'jsonl = "out/part-{n}.jsonl.gz", shard_rows = 70'),
    "csv": ("csv.bz2", 'csv = "out/part.csv.xz"'),
    "csv shards": ("csv", 'csv = "out/part-{n}.csv.bz2", shard_rows = 70'),
    "parquet": ("parquet", 'parquet = "out/part-{n}.parquet", shard_rows = 70'),
}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("kills", sliced([2, 50], always=[2]))
@pytest.mark.parametrize("name", sliced(ENDS, always=["jsonl zstd", "csv shards", "parquet"]))
def test_kills_change_no_byte_and_leave_the_earlier_output_whole(daemon, name, kills):
    (suffix, sink), count, out = ENDS[name], 400 * (kills + 3), daemon.folder / "out"
    for first in range(0, count, 400):
        write_rows(daemon.folder / f"in/{first:06}.{suffix}", [{"n": number} for number in range(first, first + 400)])
    stages = 'call = "jobs:number_in"', 'call = "jobs:rows_of", workers = 2'
    daemon.resumable(f'{name.split()[0]} = "in/*"', *stages, sink=sink)
    assert daemon.run() == 0
    undisturbed = contents(out)
    daemon.resumable("hundreds", "as_row", sink=sink)
    assert daemon.run("--fresh") == 0
    earlier = contents(out)
    daemon.resumable(f'{name.split()[0]} = "in/*"', *stages, sink=sink)
    for kill in range(kills):
        daemon.start(*["--fresh"] * (not kill), through=["env", "SLOW=1"])
        if kill % 4 < 3:  # else at any moment of a start
            wait_until(lambda: daemon.status().get("state") == "running")
        time.sleep(random.uniform(0.1, 0.6))
        os.kill(daemon.process.pid, signal.SIGKILL)
        assert daemon.wait() == -signal.SIGKILL, daemon.log
        daemon.kill()
        assert contents(out) == earlier
    assert daemon.run() == 0, daemon.log
    assert (contents(out), sorted(os.listdir(out))) == (undisturbed, list(undisturbed))
