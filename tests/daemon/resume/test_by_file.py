import gzip
import random
import sqlite3
import time
from contextlib import closing

import pytest

from tests.processes import wait_until
from tests.slices import sliced


def packed(numbers):
    return gzip.compress("".join(f"{number}\n" for number in numbers).encode())


def test_the_rest_of_a_cut_file_is_listed_until_it_is_mended(daemon):
    (folder := daemon.folder / "in").mkdir()
    (folder / "b.gz").write_bytes(packed([1, "{", 2]) + packed([3, 4])[:12])
    (folder / "c.gz").write_bytes(packed([5]))
    daemon.resumable('jsonl = "in/*", on_error = "skip"')
    assert (daemon.run(), daemon.lines_of(), "2 skipped" in daemon.log) == (0, [1, 2, 5], True)
    (folder / "a.gz").write_bytes(packed([0]))
    (folder / "c.gz").unlink()
    assert (daemon.run(), daemon.lines_of()) == (0, [1, 2, 5, 0])
    assert (daemon.run("--only-skipped"), "1 damaged file cannot be redone" in daemon.log) == (0, True)
    line, rest = daemon.skipped()
    assert (rest["item"], "in/b.gz, line 4: the gzip data is" in rest["cause"]) == ("'the rest of in/b.gz'", True)
    (folder / "b.gz").write_bytes(packed([1, "{", 2, 3, 4]))
    assert (daemon.run(), daemon.lines_of(), daemon.skipped()) == (0, [1, 2, 5, 0, 3, 4], [line])


def test_another_path_is_refused_unasked_and_a_moved_folder_is_not_done_again(daemon):
    (daemon.folder / "in").mkdir()
    (daemon.folder / "in/a").write_text("{\n1\n")
    daemon.resumable('jsonl = "in/*", on_error = "skip"')
    assert daemon.run() == 0
    (daemon.folder / "in").rename(daemon.folder / "moved")
    daemon.resumable('jsonl = "moved/*", on_error = "skip"')
    assert (daemon.run(), "the path of source has changed" in daemon.log) == (2, True)
    assert (daemon.run("--accept-changes"), daemon.run(), daemon.lines_of(), len(daemon.skipped())) == (0, 0, [1], 1)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("kills", sliced([3, 50], always=[3]))
def test_kills_give_each_row_once_while_files_come_grow_and_are_mended(daemon, kills):
    (folder := daemon.folder / "in").mkdir()
    daemon.resumable('jsonl = "in/*", on_error = "skip"', 'call = "jobs:tagged", kwargs.tag = 0, workers = 2')
    contents, numbers = {}, iter(range(10**6))
    for _ in range(kills):
        for name in (f"{random.randrange(30):02}.gz" for _ in range(4)):
            contents[name] = contents.get(name, b"") + packed(next(numbers) for _ in range(300))
            (folder / name).write_bytes(contents[name][: random.choice([None, -100])])
        daemon.start()
        wait_until(lambda: "job started" in daemon.log)
        time.sleep(random.uniform(0.1, 0.7))
        daemon.kill()
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    assert (daemon.run(), daemon.skipped()) == (0, [])
    assert sorted(number for number, _ in daemon.lines_of()) == list(range(next(numbers)))


@pytest.mark.timeout(600)
@pytest.mark.parametrize("count", sliced([1000, 100_000], always=[1000]))
def test_a_commit_writes_only_the_files_that_have_got_further(daemon, count):
    (folder := daemon.folder / "in").mkdir()
    for number in range(count):
        (folder / f"{number:06}").write_text(f"{number}\n")
    daemon.resumable('jsonl = "in/*"')
    assert daemon.start().wait(500) == 0
    wait_until(lambda: time.time() > (folder / f"{count - 1:06}").stat().st_ctime + 2)  # then its times are trusted
    assert daemon.start().wait(500) == 0
    with closing(sqlite3.connect(daemon.state / "state.db")) as db:
        db.executescript(
            "CREATE TABLE seen (name); "
            "CREATE TRIGGER watch AFTER INSERT ON read_files BEGIN INSERT INTO seen VALUES (new.name); END"
        )
        (folder / "0").write_text("-1\n")
        assert daemon.start().wait(500) == 0
        assert set(db.execute("SELECT name FROM seen")) == {(b"in/0",)}
    assert daemon.lines_of() == [*range(count), -1]
