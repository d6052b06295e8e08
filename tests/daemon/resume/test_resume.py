import os
import signal
import sqlite3
from contextlib import closing

import pytest

from benchmarks.daemon.kills import survive
from tests.processes import wait_for_orphans, wait_until

TEN = list(range(10))


def test_output_survives_kills_at_random_moments(tmp_path):
    killed = survive(tmp_path, kills=5, seed=1)
    wait_for_orphans()
    assert killed["supervisor"] + killed["sink process"] + killed["worker process"] + killed["dispatching process"] == 5


@pytest.mark.parametrize("source", ["ten", "ten_from", "ten_async"])
def test_a_failed_run_goes_on_at_the_failed_item(daemon, source):
    daemon.resumable(source, "fail_at_3", sink="append", top="resume = true\ndrain = 30")
    assert daemon.run() == 1
    daemon.fix()
    assert daemon.run() == 0
    assert daemon.lines_of("sunk") == [[number, number] for number in TEN]
    assert ("starting at 3" in daemon.log) == (source == "ten_from")


def test_half_an_items_results_are_not_committed(daemon):
    daemon.resumable("ten", "fail_half_way_through_3", top="resume = true\ndrain = 30")
    assert daemon.run() == 1
    assert daemon.lines_of() == [0, 0, 1, 1, 2, 2, 3]
    daemon.fix()
    assert daemon.run() == 0
    assert daemon.lines_of() == sorted(TEN * 2)


def test_a_finished_run_is_not_repeated_until_fresh(daemon):
    daemon.resumable("ten", sink="append")
    assert [daemon.run(), daemon.run()] == [0, 0]
    assert len(daemon.lines_of("sunk")) == 10
    assert daemon.run("--fresh") == 0
    assert len(daemon.lines_of("sunk")) == 20


def test_a_stop_leaves_a_short_batch_for_the_next_run(daemon):
    daemon.resumable("ten_then_silence", 'call = "jobs:same", batch = 4')
    daemon.start()
    daemon.wait_for_status(committed=8)
    assert daemon.stop() == -signal.SIGTERM
    daemon.let_go()
    assert daemon.run() == 0
    assert daemon.lines_of() == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11], [12, 13]]


def test_items_without_results_are_committed_too(daemon):
    daemon.resumable("ten_then_silence", "nothing")
    daemon.start()
    assert daemon.wait_for_status(committed=10)["stages"][-1]["done"] == 0


def test_the_bad_line_may_be_put_right_but_not_one_before_it(daemon):
    source = daemon.folder / "in.jsonl"
    source.write_text("1\n\n2\n{oops\n4\n")
    daemon.resumable('jsonl = "in.jsonl"', top="resume = true\ndrain = 30")
    assert daemon.run() == 1
    source.write_text("1\n\n9\n3\n4\n")
    assert daemon.run() == 2
    assert "in.jsonl has changed in the part that is done, up to line 3" in daemon.log
    source.write_text("1\n\n2\n3\n4\n5\n")
    assert daemon.run() == 0
    assert daemon.lines_of() == [1, 2, 3, 4, 5]


def test_files_are_tracked_by_path(daemon):
    daemon.resumable('files = "*.txt"')
    for names in (["b", "c"], ["a", "d"]):
        for name in names:
            (daemon.folder / f"{name}.txt").touch()
        assert daemon.run() == 0
        (daemon.folder / "b.txt").unlink(missing_ok=True)
    assert daemon.lines_of() == ["b.txt", "c.txt", "a.txt", "d.txt"]


def test_watching_takes_each_file_once_and_only_when_whole(daemon):
    (spool := daemon.folder / "spool").mkdir()
    daemon.resumable('files = "spool/*", watch = true', "read")
    daemon.start()
    with open(spool / "a", "w") as slow:
        print("half", end="", file=slow, flush=True)
        (spool / "b").write_text("quick")
        wait_until(daemon.lines_of)
        slow.write(" and half")
    daemon.wait_for_status(committed=2)
    daemon.stop()
    (spool / "c").write_text("later")
    daemon.start()
    daemon.wait_for_status(committed=3)
    assert daemon.lines_of() == ["quick", "half and half", "later"]


def execute(sql):
    def change(daemon):
        with closing(sqlite3.connect(daemon.state / "state.db")) as connection:
            connection.executescript(sql)

    return change


def test_state_that_cannot_be_trusted_is_never_a_restart_from_zero(daemon):
    daemon.resumable("ten")
    assert daemon.run() == 0
    database = daemon.state / "state.db"
    good = {path: path.read_bytes() for path in (database, daemon.out, daemon.file)}
    for harm, message in [
        (lambda _: database.write_bytes(b""), "is damaged (it is empty"),
        (lambda _: database.write_bytes(good[database][:6000]), "is damaged"),
        (lambda _: database.unlink(), "knows of no run to resume"),
        (execute("UPDATE progress SET position = 7"), "does not match its checksum"),
        (execute("PRAGMA user_version = 99"), "has format 99"),
        (lambda _: daemon.out.write_text("0\n"), "no longer has the 20 bytes"),
        (lambda _: daemon.resumable("ten_async"), "is of another source"),
    ]:
        harm(daemon)
        output = daemon.out.read_bytes()
        assert (daemon.run(), daemon.out.read_bytes()) == (2, output)
        assert message in daemon.log
        for path, content in good.items():
            path.write_bytes(content)
    database.write_bytes(b"not a database" * 100)
    assert (daemon.run("--fresh"), daemon.lines_of()) == (0, TEN)
    assert (daemon.state / "state.db.damaged").exists()


def test_a_state_that_cannot_grow_fails_the_run_and_loses_nothing(daemon):
    names = [f"{number:03}{'x' * 200}.txt" for number in range(400)]
    for name in names:
        (daemon.folder / name).touch()
    daemon.resumable('files = "*.txt"', 'call = "builtins:len"')
    # To SQLite, a limit on the size of files is as a full disk. Below it, the status pages are private memory.
    for size in (60_000, 100_000):  # too little to make the state, and to fill it
        assert daemon.run(through=["prlimit", f"--fsize={size}"]) == 1
        assert "cannot use the state in" in daemon.log
    assert daemon.run() == 0
    assert len(daemon.lines_of()) == len(names)


def test_the_state_is_private_and_holds_no_secret(daemon):
    daemon.env["SECRET"] = "hunter2"
    service = '{ command = ["sh", "-c", "sleep 3600", "${SECRET}"], service = true, env.KEY = "${SECRET}" }'
    source = 'call = "builtins:dict", kwargs = { password = "${SECRET}" }'
    stage = 'call = "builtins:int", kwargs = { base = "${SECRET}" }'  # which fails
    daemon.resumable(source, stage, top=f"resume = true\nprocess = [{service}]")
    assert daemon.run() == 1
    assert daemon.report["root_cause"]["type"] == "TypeError"
    assert "hunter2" not in f"{daemon.report}{daemon.log}"
    assert daemon.state.stat().st_mode & 0o777 == 0o700
    for path in filter(os.path.isfile, daemon.state.rglob("*")):
        assert path.stat().st_mode & 0o077 == 0
        assert b"hunter2" not in path.read_bytes()


@pytest.mark.parametrize("last", [[], ['call = "builtins:list", batch = 40']])
def test_there_are_checkpoints_behind_generators_that_lose_each_items_first_result(daemon, last):
    daemon.resumable("endless", 'call = "jobs:pages", workers = 2', 'call = "jobs:some_pages", workers = 2', *last)
    committed = 0
    for _ in range(3):
        daemon.start()
        committed = wait_until(lambda: (now := daemon.status().get("committed") or 0) > committed + 4 and now)  # noqa: B023
        daemon.kill()
    pages = [page for line in daemon.lines_of() for page in (line if last else [line])]
    assert pages == [[book, page] for book in range(pages[-1][0] + 1) for page in range(7, 3000, 50)][: len(pages)]
