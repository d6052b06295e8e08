"""A sink that buffers, a row that it refuses, and a service that is down or pushes back."""

import json

import pytest

from tests.daemon.memory.test_memory import LINES, write_rows
from tests.processes import wait_until

SKIPS = 'on_error = "skip", max_skipped = inf'


def table(daemon, name="table"):
    return list(map(int, (daemon.folder / name).read_text().split()))


def test_a_sink_is_flushed_before_each_commit(daemon):
    write_rows(daemon, range(400))
    daemon.resumable(LINES, "dies_after_a_commit", sink="Flushing")
    daemon.start()
    wait_until(lambda: daemon.status().get("committed"))
    daemon.kill()
    (daemon.folder / "died").touch()
    assert (daemon.run(), set(table(daemon))) == (0, set(range(400)))


def test_a_sink_is_flushed_before_each_acknowledgement(daemon):
    daemon.resumable("Queue", "same", sink="Flushing", top="")
    assert (daemon.run(), table(daemon, "acknowledged")) == (0, list(range(20))), daemon.log
    daemon.resumable("Queue", "same", sink="Holding", top="")
    assert (daemon.run(), "give it a flush()" in daemon.log) == (2, True)


def test_the_rows_that_a_crashed_sink_held_are_given_again(daemon):
    write_rows(daemon, range(100))
    daemon.resumable(LINES, "same", sink='call = "jobs:CrashingOnce", retries = 1', top="")
    assert (daemon.run(), table(daemon)) == (0, list(range(100)))


def test_a_flush_that_hangs_times_out_and_loses_no_row(daemon):
    write_rows(daemon, range(100))
    daemon.resumable(LINES, "same", sink='call = "jobs:StuckFlushingOnce", retries = 1, timeout = 1')
    assert (daemon.run(), table(daemon)) == (0, list(range(100))), daemon.log
    assert "timed out after 1 s in flush()" in daemon.log


def test_one_bad_row_does_not_cost_a_sink_its_batch(daemon):
    write_rows(daemon, range(100))
    daemon.resumable(LINES, "same", sink=f'call = "jobs:insert", batch = 50, retries = 1, {SKIPS}')
    assert (daemon.run(), sorted(table(daemon))) == (0, [*range(77), *range(78, 100)])
    assert [each["place"] for each in daemon.report["skipped"]] == ["in.txt, line 78"]
    (of_batch,) = (line for line in daemon.log.splitlines() if "trying its items apart" in line)
    assert ("the batch that begins at item 50;" in of_batch, of_batch.count("item 50")) == (True, 1)


def test_a_job_leaves_an_outages_items_to_the_next_run(daemon):
    write_rows(daemon, range(300))
    daemon.resumable(LINES, f'call = "jobs:fetch", workers = 2, concurrency = 4, {SKIPS}')
    assert (daemon.run(), daemon.skipped(), "outage_after" in daemon.log) == (1, [], True)
    daemon.fix()
    assert (daemon.run(), len(daemon.lines_of())) == (0, 300)


@pytest.mark.parametrize("systemd", ["path"], indirect=True)
def test_a_daemon_outlasts_an_outage(daemon, systemd):
    (daemon.folder / "in").mkdir()
    for number in range(20):
        (daemon.folder / f"in/{number:02}").touch()
    daemon.resumable(
        'files = "in/*", watch = true', 'call = "jobs:fetch", outage_after = 5, on_error = "skip", max_skipped = 5'
    )
    daemon.start()
    cause = "ConnectionRefusedError: db://me:***@host is down"
    systemd(f"STATUS=running: 0 results; stage fetch is waiting out an outage: {cause}")
    daemon.wait_for(f"s. The last: {cause}", times=2)
    assert (daemon.log.count(", in fetch\n"), "hunter2" in daemon.log) == (1, False)
    daemon.fix()
    daemon.wait_for_status(committed=20)
    assert (len(daemon.lines_of()), daemon.skipped()) == (20, [])


def test_a_job_whose_every_item_is_skipped_fails(daemon):
    write_rows(daemon, range(3))
    daemon.resumable(LINES, f'call = "jobs:fetch", {SKIPS}')
    assert (daemon.run(), daemon.run(), "every item was skipped" in daemon.log) == (1, 1, True)
    daemon.fix()
    assert (daemon.run("--only-skipped"), daemon.run(), daemon.lines_of()) == (0, 0, ["0", "1", "2"])


def test_status_shows_a_wait_and_max_wait_bounds_it(daemon):
    write_rows(daemon, range(3))
    daemon.resumable(LINES, "banned")
    daemon.start()
    daemon.wait_for("waits for 10m")
    assert "for Retry: after 600 s" in daemon.command("status").stdout
    daemon.kill()
    daemon.resumable(LINES, f'call = "jobs:banned", max_wait = "5m", {SKIPS}')
    assert (daemon.run(), "max_wait of 300 s" in daemon.log, daemon.skipped()) == (1, True, [])


def test_skips_are_totalled_and_redone_by_cause(daemon):
    write_rows(daemon, [json.dumps({"id": n, "password": "hunter2!"}) for n in range(450)])
    daemon.resumable('jsonl = "in.txt"', f'call = "jobs:refuse", {SKIPS}')
    assert (daemon.run(), daemon.log.count("  150 times, such as")) == (0, 2)
    assert "150 refuse: OSError: HTTP Error 404: no row ..." in " ".join(daemon.command("skipped").stdout.split())
    daemon.fix()
    assert daemon.command("skipped", "--redo", "--cause", "Error 500").returncode == 0
    assert [each["rows"] for each in daemon.skipped()] == [[{"id": n, "password": "***"}] for n in range(1, 450, 3)]


def test_a_sink_that_is_down_skips_no_row_and_one_that_stops_names_its_row(daemon):
    write_rows(daemon, range(100))
    daemon.resumable(LINES, "same", sink=f'call = "jobs:fetch", batch = 30, {SKIPS}')
    assert (daemon.run(), daemon.skipped(), "outage_after" in daemon.log) == (1, [], True)
    daemon.resumable(LINES, "same", sink='call = "jobs:insert", batch = 30')
    assert (daemon.run(), daemon.report["root_cause"]["item"]) == (1, "['77']")
