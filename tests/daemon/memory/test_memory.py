"""A job that remembers ends as an undisturbed run does."""

from collections import Counter

import pytest

from benchmarks.daemon.kills import survive
from tests.processes import wait_for_orphans, wait_until

ROWS = [str(n) for n in (*range(400), *range(200))]
LINES = 'lines = "in.txt"'


def write_rows(daemon, rows=ROWS):
    (daemon.folder / "in.txt").write_text("".join(f"{row}\n" for row in rows))


def numbered(rows):
    counts = Counter()
    return [f"{row}:{counts.update(row[-1]) or counts[row[-1]]}" for row in rows]


def die_and_resume(daemon):
    assert (daemon.run(), daemon.run()) == (1, 0), daemon.log
    assert "done before" in daemon.log


@pytest.mark.parametrize(
    ("stage", "expected"),
    [
        ("FirstOnly", ROWS[:400]),
        ('call = "supervisor:Unique", kwargs = { key = "jobs:same" }', ROWS[:400]),
        ('call = "jobs:SavedNumbers", workers = 3, key = "jobs:last_digit"', numbered(ROWS)),
        ("Sum", [sum(map(int, ROWS))]),
        ("numbered_if_new", [f"{number}:{row}" for number, row in enumerate(ROWS[:400], 1)]),
    ],
    ids=["attributes", "Unique", "key", "close", "globals"],
)
def test_a_stage_remembers_across_a_resume(daemon, stage, expected):
    write_rows(daemon)
    daemon.resumable(LINES, "dies_after_a_commit", stage)
    die_and_resume(daemon)
    assert daemon.lines_of() == expected
    if stage == "Sum":
        assert (daemon.run(), daemon.lines_of()) == (0, expected)


def test_commits_change_no_batch_and_no_total_and_drop_each_row_once(daemon):
    write_rows(daemon)
    stages = "dies_after_a_commit", "FirstOnly", 'call = "jobs:sift", workers = 2', 'call = "jobs:joined", batch = 37'
    daemon.resumable(LINES, *stages, top='resume = true\ndropped = { jsonl = "dropped.jsonl" }')
    die_and_resume(daemon)
    kept = [row for row in ROWS[:400] if row[-1] not in "01"]
    assert daemon.lines_of() == ["+".join(kept[at : at + 37]) for at in range(0, len(kept), 37)]
    assert daemon.report["dropped"] == {"FirstOnly": {"seen": 200}, "sift": {"round": 40, "no reason": 40}}
    assert daemon.report["counts"] == {"sift": {"characters": sum(map(len, ROWS[:400]))}}
    assert "200 dropped by FirstOnly (200 seen)" in daemon.log
    why = {"0": ("sift", "round"), "1": ("sift", "no reason")}
    assert [tuple(each.values()) for each in daemon.lines_of("dropped.jsonl")] == [
        (*(why[row[-1]] if line <= 400 else ("FirstOnly", "seen")), f"in.txt, line {line}", row)
        for line, row in enumerate(ROWS, 1)
        if line > 400 or row[-1] in why
    ]


def test_totals_are_exact_without_a_standstill(daemon):
    write_rows(daemon)
    daemon.resumable(LINES, "sift", 'call = "jobs:count_lists", batch = 9, unbatch = true', "dies_after_a_commit")
    die_and_resume(daemon)
    assert daemon.report["dropped"] == {"sift": {"round": 60, "no reason": 60}}
    assert daemon.report["counts"] == {"sift": {"characters": sum(map(len, ROWS))}, "count_lists": {"rows": 480}}


def test_whole_parquet_shards_are_committed_with_the_state(daemon):
    parquet = pytest.importorskip("pyarrow.parquet")
    (daemon.folder / "in.csv").write_text("".join(f"{row}\n" for row in ["id", *ROWS]))
    stages, sink = (
        ("dies_after_a_commit", 'call = "supervisor:Unique", key = "id"'),
        'parquet = "{n}.parquet", shard_rows = 30',
    )
    daemon.resumable('csv = "in.csv"', *stages, sink=sink, top='resume = true\ndropped = { csv = "dropped.csv" }')
    die_and_resume(daemon)
    shards = [parquet.read_table(path)["id"].to_pylist() for path in sorted(daemon.folder.glob("*.parquet"))]
    assert shards == [ROWS[:400][at : at + 30] for at in range(0, 400, 30)]
    lines = (daemon.folder / "dropped.csv").read_text().splitlines()
    assert (len(lines), lines[1]) == (201, 'Unique,duplicate,"in.csv, row 402","{""id"":""0""}"')


def test_a_reload_hands_the_state_on_and_keeps_the_workers(daemon):
    (inbox := daemon.folder / "in").mkdir()
    daemon.resumable('files = "in/*", watch = true', "Numbers", top="")
    (inbox / "a1").touch()
    daemon.start()
    wait_until(daemon.lines_of)
    assert daemon.command("reload").returncode == 0
    (inbox / "b1").touch()
    wait_until(lambda: len(daemon.lines_of()) == 2)
    assert daemon.lines_of() == ["in/a1:1", "in/b1:2"]
    daemon.resumable('files = "in/*", watch = true', 'call = "jobs:Numbers", workers = 2', top="")
    assert "which has state" in daemon.command("reload").stderr


def test_code_that_no_longer_remembers_is_deployed_without_its_state(daemon):
    write_rows(daemon, "12")
    daemon.resumable(LINES, 'name = "step", call = "jobs:numbered_if_new"')
    assert daemon.run() == 0
    write_rows(daemon, "121")
    daemon.resumable(LINES, 'name = "step", call = "jobs:same"')
    assert daemon.run("--accept-changes") == 0
    assert (daemon.lines_of(), "its saved state is left out" in daemon.log) == (["1:1", "2:2", "1"], True)


def test_state_that_has_no_place_is_not_forgotten_unasked(daemon):
    write_rows(daemon, "12")
    daemon.resumable(LINES, "Numbers")
    assert daemon.run() == 0
    daemon.resumable(LINES, 'call = "jobs:Numbers", workers = 2')
    assert (daemon.run(), "remembers something, and now has workers = 2" in daemon.log) == (2, True)
    assert daemon.run("--accept-changes") == 0


@pytest.mark.parametrize(
    ("stage", "sink", "status", "remedy"),
    [
        ("Connections", 'jsonl = "out.jsonl"', 1, "give the class save_state()"),
        ('call = "jobs:SavedNumbers", workers = 2', 'jsonl = "out.jsonl"', 2, "it needs a key"),
        ("Filtered", 'jsonl = "out.jsonl"', 1, "its calls have changed filter"),
        ('call = "jobs:StuckSaving", timeout = 0.5', 'jsonl = "out.jsonl"', 1, "after 0.5 s in save_state()"),
        ("same", "Holding", 2, "give it a flush()"),
        ("same", 'jsonl = "{language}.jsonl"', 2, "{language} would be part of the file's name"),
    ],
)
def test_what_cannot_be_kept_is_refused(daemon, stage, sink, status, remedy):
    write_rows(daemon, "12")
    daemon.resumable(LINES, stage, sink=sink)
    assert (daemon.run(), remedy in " ".join(daemon.log.split())) == (status, True), daemon.log


def test_a_stage_knows_its_rows_place(daemon):
    write_rows(daemon, ["a", "", "b"])
    daemon.resumable(LINES, "same", "place", top="")
    assert (daemon.run(), daemon.lines_of()) == (0, ["in.txt, line 1", "in.txt, line 3"])


@pytest.mark.parametrize("top", ["resume = true", ""])
def test_a_redo_adds_to_the_dropped_rows(daemon, top):
    write_rows(daemon, [f'{{"id": {n}}}' for n in (0, 3, 10, 4, 30)])
    stages = 'call = "jobs:refuse", on_error = "skip"', 'call = "builtins:str"', "sift"
    daemon.resumable('jsonl = "in.txt"', *stages, top=f'{top}\ndropped = {{ jsonl = "dropped.jsonl" }}')
    assert daemon.run() == 0
    daemon.fix()
    assert (daemon.run("--only-skipped"), daemon.lines_of()) == (0, ["3", "4"]), daemon.log
    assert [each["row"] for each in daemon.lines_of("dropped.jsonl")] == ["0", "30", "10"]


def test_a_daemon_redoes_with_its_state(daemon):
    (inbox := daemon.folder / "in").mkdir()
    stages = 'call = "jobs:fetch", on_error = "skip"', "Numbers"
    daemon.resumable('files = "in/*", watch = true', *stages, top='resume = true\ndropped = { call = "jobs:Flushing" }')
    (inbox / "a1").touch()
    daemon.start()
    daemon.wait_for_status(committed=1)
    daemon.fix()
    assert daemon.command("skipped", "--redo").returncode == 0
    daemon.kill()
    (inbox / "b1").touch()
    daemon.start()
    daemon.wait_for_status(committed=2)
    assert (daemon.lines_of(), daemon.skipped()) == (["in/a1:1", "in/b1:2"], [])


def test_random_kills_and_reloads_change_no_byte_and_no_total(tmp_path, request):
    survive(tmp_path, 50 if request.config.getoption("--long") else 3, seed=0, has_memory=True)
    wait_for_orphans()
