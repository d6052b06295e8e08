"""A rank that hangs is named, on gloo and over three hosts."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.nodes import all_say, statuses, the_same
from tests.cluster.test_etcd import needs_torch
from tests.slices import sliced

pytestmark = needs_torch

JOB = Path(__file__).with_name("hanging_ranks.py")
HOSTS = ["gpu1", "gpu2", "gpu10"]


def at(code):
    """The place of the last line that has it."""
    return f"(hanging_ranks.py:{max(n for n, line in enumerate(JOB.read_text().splitlines(), 1) if code in line)})"


def anywhere_in(function):
    return rf"{function} \(hanging_ranks.py:\d+\)"


WAITING = f"wait in all_reduce {at('dist.all_reduce')}"
FAULTS = {
    "sleeps": f"is in {anywhere_in('wait_for_file')}",
    "locks": re.escape(f"is in locks {at('lock.acquire')}"),
    "spins": re.escape(f"holds the GIL in spins {at('PyDLL')}"),
    "loads": f"is in {anywhere_in('loads')}, and its worker is in {anywhere_in('__getitem__')}",
    "loads_ours": f"is in {anywhere_in('loads_ours')}, and its worker is in {anywhere_in('__getitem__')}",
    "stops": f"is suspended by a signal, and was last seen in {anywhere_in('stops')}",
    "skips": f"waits in {anywhere_in('barrier')}",
}


def assert_names(text, rank, fault):
    others = ["1-2", "0, 2", "0-1"][rank]
    expected = rf"ranks {others} {re.escape(WAITING)}; rank {rank} {FAULTS[fault]}\. The odd one out is rank {rank} on "
    assert re.fullmatch(expected + HOSTS[rank], text.partition("\n")[0]), text


def notices(node):
    return re.findall(r"the ranks are stuck: no progress for [\d.]+s; (.*)\n", node.log)


@pytest.mark.early
@pytest.mark.parametrize("repeat", sliced(range(20), always={1}))
def test_each_kind_of_hang_is_noticed_on_every_node_and_the_job_goes_on(job, repeat):
    rank = repeat % 3
    nodes = job.launch("--stall-after=1", "--grace=1", JOB, rank, 1800, *FAULTS)
    for count, fault in enumerate(FAULTS, 1):
        all_say(nodes, "the ranks are stuck", count)
        assert_names(the_same(notices(node)[count - 1] for node in nodes), rank, fault)
        if fault == "spins":
            assert_shown_with_native_frames(job, nodes[rank - 1], rank)
        (job.folder / fault).touch()
        if fault == "stops":
            os.kill(int(re.findall(r"stops as pid (\d+)", nodes[rank].log)[0]), signal.SIGCONT)
    assert all(f"1 worker of rank {rank}:\n" in node.log and "making progress again" in node.log for node in nodes)
    nodes[0].process.terminate()
    assert statuses(nodes) == [-signal.SIGTERM] * 3


def assert_shown_with_native_frames(job, node, rank):
    words = [*node.host.enter, sys.executable, "-m", "supervisor", "stacks", JOB]
    shown = subprocess.run(words, cwd=job.folder, env=job.env, capture_output=True, text=True, check=True).stdout
    assert_names(shown.removeprefix("worker process: "), rank, "spins")
    waiting, spinning = shown.split(f"\nrank {rank} on {HOSTS[rank]}:\n")
    assert waiting.count("in all_reduce\n") == 1
    assert "libtorch" in waiting
    assert "in spins\n" in spinning  # whether py-spy has native frames below that depends on the instant


ENDINGS = {"--hang-timeout=2": 1800, "--stall-after=1h": 4, "--timeout=3": 1800}  # and the collectives' timeout
CASES = [(flag, fault, repeat) for flag in ENDINGS for fault in FAULTS for repeat in range(20 if "hang" in flag else 1)]


@pytest.mark.parametrize(
    "case",
    sliced(CASES, always=[("--hang-timeout=2", "spins", 2), ("--stall-after=1h", "stops", 0)]),
    ids=lambda case: "-".join(map(str, case)),
)
def test_whichever_timeout_ends_the_job_the_rank_that_was_waited_for_is_the_cause(job, case):
    flag, fault, repeat = case
    rank = repeat % 3
    healthy = ["dawdles"] * ((flag, fault) == ("--hang-timeout=2", "spins"))  # for longer than that, in all
    nodes = job.launch(flag, "--grace=1", JOB, rank, ENDINGS[flag], *healthy, fault)
    assert statuses(nodes) == [1, 1, 1]
    assert f"{fault} as pid" in nodes[rank].log
    cause = the_same((node.cause["rank"], node.cause["host"], node.cause["kind"]) for node in nodes)
    assert cause == (rank, HOSTS[rank], "timeout"), nodes[0].log
    assert_names(the_same(node.report["hang"] for node in nodes), rank, fault)
    assert all(each["consequence"] for each in nodes[0].report["failures"] if each["rank"] != rank)
    assert f"The odd one out is rank {rank}" in the_same(node.summary for node in nodes)
