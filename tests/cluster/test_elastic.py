"""Jobs with a range of nodes."""

import csv
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.cluster.nodes import Node, all_say, statuses, the_same
from tests.cluster.test_etcd import needs_torch
from tests.slices import sliced

TRAINING = Path(__file__).with_name("elastic_training.py")
# It runs until there is a file "end", and fails on the host that has a file of its name.
WORK = """
    echo "size $WORLD_SIZE after $TORCHELASTIC_RESTART_COUNT"
    until [ -e end ]; do [ -e "$(hostname)" ] && exit 3; sleep 0.02; done
"""


def launch(job, hosts, nodes, *flags, last_call="1h"):
    return job.launch("--last-call", last_call, *flags, "--", "sh", "-c", WORK, on=hosts, nodes=nodes)


def history(job, node, target):
    words = [*node.host.enter, sys.executable, "-m", "supervisor", "history", "--csv", target]
    text = subprocess.check_output(words, cwd=job.folder, env=job.env, text=True)
    return [(each["outcome"], each["has_error"], each["errors"]) for each in csv.DictReader(text.splitlines())]


def end(job, nodes):
    (job.folder / "end").touch()
    assert statuses(nodes) == [0] * len(nodes), [node.log for node in nodes]


class Torchrun(Node):
    def __init__(self, job, host, flags):
        self.host, self._log = host, job.folder / f"torchrun-{len(job.nodes)}.log"
        words = [*host.enter, sys.executable, "-m", "torch.distributed.run", *flags]
        env = job.env | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}  # or its ranks meet the keys of the run before
        with open(self._log, "w") as log:
            self.process = job.enter_context(subprocess.Popen(words, cwd=job.folder, env=env, stdout=log, stderr=log))
        job.nodes.append(self)
        job.callback(power_off, self)


def power_off(node):
    if node.process.poll() is None:
        ranks = psutil.Process(node.process.pid).children(recursive=True) if isinstance(node, Torchrun) else []
        for each in (node.process, *ranks):
            each.kill()


@needs_torch
@pytest.mark.early
@pytest.mark.timeout(300)
@pytest.mark.parametrize("launcher", sliced(["supervisor", "torchrun"], always=["supervisor"]))
def test_training_goes_from_three_nodes_to_two_to_three_and_sees_each_sample_once(job, launcher):
    import torch

    def start(host):
        flags = [
            *("--nnodes=2:3", "--max-restarts=1", "--rdzv-backend=c10d", "--rdzv-id=7", f"--local-addr={host.address}"),
            f"--rdzv-endpoint={job.hosts[0].address}",
            f"--rdzv-conf=last_call_timeout=3,keep_alive_interval=1,is_host={int(host is job.hosts[0])}",
            *(TRAINING, "0:3", "2:2", "5:3"),
        ]
        return Torchrun(job, host, flags) if launcher == "torchrun" else job.start(host, "launch", *flags)

    *lasting, lost = map(start, job.hosts)
    all_say([*lasting, lost], "3 ranks are at step 2")
    power_off(lost)
    all_say(lasting, "2 ranks are at step 5")
    nodes = [*lasting, start(lost.host)]
    assert statuses(nodes) == [0, 0, 0], [node.log for node in nodes]

    steps = torch.load(job.folder / "checkpoint.pt")["steps"]
    assert [len(step) for step in steps] == [3, 3, 2, 2, 2, 3, 3, 3]
    seen = [index for step in steps for batch in step for index in batch]
    assert sorted(seen[:-1]) == list(range(41))
    assert seen[-1] == seen[0]  # the sampler's padding
    if launcher == "supervisor":
        assert [
            (outcome, errors.partition(":")[0]) for outcome, _, errors in history(job, nodes[0], TRAINING)[-3:]
        ] == [
            ("failed", "node 2 on gpu10 was lost"),
            ("stopped", "gpu10 has joined"),
            ("completed", ""),
        ]


def test_a_file_grows_and_shrinks_at_no_charge_and_never_runs_twice(job):
    table = f'etcd = "{job.etcd.urls[0]}", job = "j", nodes = [1, 2], last_call = 0'
    job.write("job.toml", f"cluster = {{{table}}}\n[[process]]\ncommand = ['sh', '-c', '''{WORK}''']\ncount = 1")
    first = job.start(job.hosts[0], "run", "job.toml")
    first.wait_for("size 1 after 0")
    assert "to go on after the loss of a node takes a restart, and none is allowed; add [restart]" in first.log
    second = job.start(job.hosts[1], "run", "job.toml")
    all_say([first, second], "size 2 after 0")
    spare = job.start(job.hosts[2], "run", "job.toml")
    spare.wait_for("this node joins it as soon as it has room")
    assert "] size" not in spare.log
    second.process.terminate()
    assert second.wait() == -signal.SIGTERM
    spare.wait_for("size 2 after 0")
    end(job, [first, spare])
    runs = history(job, first, "job.toml")
    assert runs[0] == ("stopped", "false", "gpu2 has joined")
    assert ("stopped", "false", "gpu2 has left") in runs
    assert runs[-1] == ("completed", "false", "")


def test_a_node_that_fails_twice_is_left_out_and_ends_with_the_job(job):
    (job.folder / "gpu2").touch()
    good, bad, other = nodes = launch(job, job.hosts, "2:3", "--max-restarts=2")
    all_say([good, other], "size 2 after 2")
    bad.wait_for("this node is left out, as it has caused several failures")
    end(job, nodes)
    assert "job a job/7 has completed without this node" in bad.log
    assert the_same(re.findall(r"this is node \d of (\d)", node.log) for node in (good, other)) == ["3", "3", "2"]


def test_a_spare_outwaits_its_timeout_and_hears_that_the_job_has_failed(job):
    (lonely,) = launch(job, job.hosts[:1], "2:3", "--join-timeout=0.1", "--job=another")
    nodes = launch(job, job.hosts[:2], "1:2")
    all_say(nodes, "size 2")
    (spare,) = launch(job, job.hosts[2:], "1:2", "--join-timeout=0.1")
    spare.wait_for("as soon as it has room")
    (other,) = launch(job, job.hosts[2:], "1:3")
    assert other.wait() == 2
    assert "those that are running: nodes = 1:2, count = 1; gpu10: nodes = 1:3, count = 1" in other.log
    (job.folder / "gpu1").touch()
    assert statuses([*nodes, spare]) == [1, 1, 1]
    assert spare.cause["message"].startswith("was a spare of job a job/7, which has failed")
    assert lonely.wait() == 1
    assert "only 1 of 2 arrived in time (gpu1)" in lonely.cause["message"]


def test_with_no_last_call_the_nodes_of_a_run_still_wait_for_each_other(job):
    nodes = []
    for size, host in enumerate(job.hosts, 1):
        nodes += launch(job, [host], "1:3", "--lease=3", last_call=0)
        all_say(nodes, f"size {size}")
    end(job, nodes)
    assert re.findall(r"this is node 0 of (\d)", nodes[0].log) == ["1", "2", "3"]
