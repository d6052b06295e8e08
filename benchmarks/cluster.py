"""How soon a job on three hosts ends after a fault, and what a crowd of nodes costs etcd. Needs root, etcd and torch.

python -m benchmarks.cluster [--rounds N]
python -m benchmarks.cluster --crowd 1000 [--elastic]
"""

import argparse
import asyncio
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil
import uvloop

from supervisor._child.waiting import first_of, stand_by
from supervisor._cluster.etcd_gateway import EtcdGateway
from supervisor._cluster.exchange import Exchange
from supervisor._cluster.node import open_node
from supervisor._cluster.rendezvous import Patience, Rendezvous
from supervisor._core.failure.hangs import Age, Ages
from supervisor._core.failure.whereabouts import Whereabouts, spot_of
from supervisor._core.kinds import Span
from supervisor._core.nodes.accounts import Account, NodeEvidence
from supervisor._core.nodes.meeting import Arrival, Terms
from supervisor._core.report import Failure, ProcessRecord
from tests.cluster import network as networks
from tests.cluster.nodes import Job, all_say, statuses, the_same

GLOO_JOB = Path(networks.__file__).with_name("summing_ranks.py")
LEASE = 3
RANKS = 8  # on each node of the crowd
IDLE_SECONDS = 4


def raise_on_one(job, network, nodes):
    (job.folder / "raise").touch()
    return nodes, nodes[1]


def kill_one(job, network, nodes):
    nodes[2].process.kill()
    return nodes[:2], nodes[2]


def kill_the_chair(job, network, nodes):
    victim = job.chair_among(nodes)
    victim.process.kill()
    return [each for each in nodes if each is not victim], victim


def cut_one_off(job, network, nodes):
    network.cut(nodes[2].host)
    return nodes, nodes[2]


def outage_then_raise(job, network, nodes):
    began = time.monotonic()
    for host in network.hosts:
        network.cut(host)
    time.sleep(began + LEASE - 0.1 - time.monotonic())
    for host in network.hosts:
        network.mend(host)
    print(f"  (the outage took {time.monotonic() - began:.2f} s, from the first cut to the last mend)", flush=True)
    time.sleep(LEASE)
    return raise_on_one(job, network, nodes)


def seconds_to_the_end(fault, folder):
    with (
        networks.Network(["a", "b", "c"]) as network,
        networks.Etcd(network, folder) as etcd,
        Job(network, etcd, folder) as job,
    ):
        nodes = job.launch("--lease", LEASE, GLOO_JOB, "endless")
        all_say(nodes, "the sum is")
        time.sleep(os.urandom(1)[0] / 256)  # to meet the refreshes and etcd's own timer at any phase
        survivors, culprit = fault(job, network, nodes)
        began = time.monotonic()
        assert set(statuses(survivors)) == {1}
        seconds = time.monotonic() - began
        assert the_same(each.cause["host"] for each in survivors) == culprit.host.name, survivors[0].cause
        return seconds


def time_faults(rounds):
    print(f"From the fault to the exit of the last node. gloo, lease {LEASE} s, {rounds} rounds")
    for fault in (raise_on_one, kill_one, kill_the_chair, cut_one_off, outage_then_raise):
        times = []
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as folder:
                times.append(seconds_to_the_end(fault, Path(folder)))
        print(f"  {fault.__name__:18} median {statistics.median(times):.2f} s, worst {max(times):.2f} s", flush=True)


class Crowd:
    """Nodes without ranks, all in this process. One rank hangs and then raises, and every other loses its peer."""

    def __init__(self, size, url, pid, is_elastic):
        self.is_elastic, self.notices = is_elastic, []
        self.hang, self.noticed = asyncio.Event(), asyncio.Event()
        self.size, self.url, self.etcd = size, url, psutil.Process(pid)
        self.met, self.go = asyncio.Barrier(size + 1), asyncio.Event()

    async def run(self):
        self.last = self.counters()
        nodes = asyncio.gather(*(self.node() for _ in range(self.size)))
        await first_of(self.met.wait(), asyncio.wait_for(asyncio.shield(nodes), None))
        self.show("meeting")
        await asyncio.sleep(IDLE_SECONDS)
        self.show("settling")
        await asyncio.sleep(IDLE_SECONDS)
        self.show("running")
        self.hang.set()
        await first_of(self.noticed.wait(), asyncio.wait_for(asyncio.shield(nodes), None))
        self.show("hanging")
        print(f"  every node logs: {the_same(self.notices)}")
        self.go.set()
        listed, left_out = the_same(await nodes)
        self.show("failing")
        print(f"  the report lists {listed:,} failures and leaves out {left_out:,}")

    async def node(self):
        async with open_node(EtcdGateway([self.url], None), "crowd", tolerance=60, nodes=self.size) as node:
            await node.lease.take(600, print)
            verdict = await first_of(self.take_part(node), node.lease.keep())
        assert verdict.failures[0].type == "ValueError"
        return len(verdict.failures), verdict.failures_left_out

    async def take_part(self, node):
        deadline = asyncio.get_running_loop().time() + 600
        arrival = Arrival("node", Terms(Span(self.size // 2 if self.is_elastic else self.size, self.size), (RANKS,)))
        exchange = Exchange(node, *await Rendezvous(node, arrival, Patience(deadline, 600, 600)).meet())

        async def survey(_):
            return [whereabouts_of(exchange.node_rank * RANKS + local) for local in range(RANKS)]

        return await first_of(exchange.attend(lambda _: None, self.hear, survey), self.fail(exchange))

    def hear(self, notice):
        self.notices.append(notice.summary)
        if len(self.notices) == self.size:
            self.noticed.set()

    async def fail(self, exchange):
        await self.met.wait()
        await self.hang.wait()
        exchange.hangs.tell("job", Ages(quiet=Age.STUCK, waiting=Age.STUCK))
        await self.go.wait()
        node = exchange.node_rank
        said = [NodeEvidence(failure=failure_of(rank), node=node) for rank in range(node * RANKS, (node + 1) * RANKS)]
        ended = [ProcessRecord(name=each.failure.process, pid=123456, ended="failed", host="gpu1234") for each in said]
        await exchange.raise_alarm(Account(node=node, outcome="failed", testimonies=said[:1]))
        await exchange.file(Account(node=node, outcome="failed", testimonies=said, processes=ended))
        await stand_by()

    def counters(self):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/metrics") as page:
            metrics = dict(line.rsplit(" ", 1) for line in page.read().decode().splitlines() if line[0] != "#")
        names = ("etcd_server_proposals_applied_total", "etcd_network_client_grpc_sent_bytes_total")
        return time.monotonic(), sum(self.etcd.cpu_times()[:2]), *(float(metrics[name]) for name in names)

    def show(self, phase):
        before, self.last = self.last, self.counters()
        seconds, cpu, writes, sent = (new - old for old, new in zip(before, self.last, strict=True))
        print(
            f"  {phase:9} {seconds:5.1f} s; etcd: {cpu:5.1f} s of CPU, {writes:6,.0f} writes, {sent / 1e6:6.1f} MB out"
        )


def whereabouts_of(rank):
    calls = '  File "/site-packages/framework/loops/training_loop.py", line 100, in advance\n' * 30
    state, last = (
        ("waiting", '"train.py", line 88, in step') if rank != 3 else ("running", '"data.py", line 41, in read')
    )
    spot = spot_of(stack := f"{calls}  File {last}\n")
    known = {"has_waited": True, "collective": "all_reduce", "group": "0"} if state == "waiting" else {}
    return Whereabouts(
        job="job",
        rank=rank,
        host=f"gpu{rank // RANKS}",
        state=state,
        spot=spot,
        groups=["0"],
        threads=stack * 2,
        **known,
    )


def failure_of(rank):
    kind, message = ("RuntimeError", f"Connection closed by peer {rank}") if rank else ("ValueError", "bad batch")
    frames = (
        '  File "/site-packages/torch/distributed/distributed_c10d.py", line 2800, in all_reduce\n    wait()\n' * 10
    )
    return Failure(
        process=f"worker process {rank}",
        rank=rank,
        host="gpu1234",
        pid=123456,
        kind="exception",
        type=kind,
        message=message,
        traceback=f"{frames}{kind}: {message}",
        log_tail=[f"rank {rank}, step {step}: loss 0.123456" for step in range(100)],
    )


def gather_a_crowd(size, is_elastic):
    print(f"{size:,} nodes of {RANKS} ranks, simulated in one process", flush=True)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with (
        tempfile.TemporaryDirectory() as folder,
        networks.Network([]) as network,
        networks.Etcd(network, Path(folder)) as etcd,
    ):
        inside = ["--crowd", str(size), *["--elastic"] * is_elastic, "--inside", etcd.urls[0], str(etcd.members[0].pid)]
        subprocess.run([*network.switch.enter, sys.executable, "-m", "benchmarks.cluster", *inside], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--crowd", type=int, metavar="NODES")
    parser.add_argument("--elastic", action="store_true", help="the crowd's job has a range of nodes")
    parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if reason := networks.why_not():
        sys.exit(f"This {reason}.")
    if arguments.inside:
        uvloop.run(Crowd(arguments.crowd, arguments.inside[0], int(arguments.inside[1]), arguments.elastic).run())
    elif arguments.crowd:
        gather_a_crowd(arguments.crowd, arguments.elastic)
    else:
        time_faults(arguments.rounds)


if __name__ == "__main__":
    main()
