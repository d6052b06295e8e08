"""The manual's batch script, on a real Slurm."""

import re
import shutil

import pytest

from tests.processes import ROOT, wait_until

pytestmark = pytest.mark.skipif(shutil.which("etcd") is None, reason="needs etcd")

ETCD = "http://127.0.0.1:2379"
TRAIN = """
    import os, pathlib, time
    rank, life = os.environ["RANK"], os.environ.get("SLURM_RESTART_COUNT", "0")
    checkpoint = pathlib.Path(f"checkpoint-{rank}")
    if checkpoint.exists():
        print("resumed from", checkpoint.read_text())
    else:
        try:
            print(f"rank {rank} of {os.environ['WORLD_SIZE']} trains")
            while not (rank == "3" and os.path.exists("raise")):
                time.sleep(0.01)
            raise ValueError("bad batch")
        finally:
            checkpoint.write_text(f"life {life}")
"""


@pytest.fixture
def training(slurm):
    """Only the counts and etcd's address are ours."""
    (script,) = re.findall(r"```sh\n(#!/bin/bash\n#SBATCH.*?)```", (ROOT / "docs/guides/clusters.md").read_text(), re.S)
    changes = {"--nodes=4": "--nodes=3", " --gpus-per-node=8": "", "-n 8": "-n 2", "http://etcd0:2379": ETCD}
    for theirs, ours in changes.items():
        assert theirs in script
        script = script.replace(theirs, ours)
    slurm.write("train.sh", script)
    slurm.write("train.py", TRAIN)
    slurm.start_daemon("etcd", f"--listen-client-urls={ETCD}", f"--advertise-client-urls={ETCD}")
    job = slurm.submit("train.sh")
    slurm.wait_for(job, "of 6 trains", times=6)
    return job


def test_a_rank_that_raises_fails_the_job_and_every_node_names_it(slurm, training):
    slurm.write("raise", "")
    assert slurm.wait(training) == ["FAILED"]
    assert slurm.output(training).count("train failed: ValueError: bad batch\n") == 3


def test_a_preempted_job_saves_its_work_and_completes_when_it_is_requeued(slurm, training):
    urgent = slurm.submit("--partition=urgent", "--nodes=3", "--exclusive", "--wrap=true")
    assert slurm.wait(urgent) == ["COMPLETED"]
    assert slurm.output(training).count("train stopped after") == 3, slurm.output(training)
    wait_until(lambda: slurm.states(training) == ["PENDING"])
    slurm.run("scontrol", "update", f"job={training}", "StartTime=now")  # or it would wait for two minutes
    assert slurm.wait(training) == ["COMPLETED"], slurm.output(training)
    assert slurm.output(training).count("resumed from life 0") == 6
