"""When it is etcd that has the trouble."""

import asyncio
import shutil
import signal
import subprocess

import pytest

from supervisor._cluster.etcd_gateway import EtcdGateway
from supervisor._cluster.gateway import Unreachable
from tests.cluster.network import SWITCH, Etcd
from tests.cluster.nodes import Job, all_say, statuses, the_same
from tests.processes import wait_until

UNTIL_TOLD = ["--", "sh", "-c", "echo training; until [ -e told-$RANK ]; do sleep 0.02; done; exit 3"]


def test_a_node_catches_up_after_etcd_has_restarted_and_compacted(job, network):
    etcd = job.etcd
    first, second = nodes = job.launch("--lease", 30, *UNTIL_TOLD, on=job.hosts[:2])
    all_say(nodes, "training")
    network.cut(second.host)
    etcd.members[0].kill()
    etcd.members[0].wait()
    (job.folder / "told-0").touch()
    first.wait_for("exited with status 3")
    etcd.start(0)
    etcd.wait_until_ready()
    wait_until(lambda: any(key.endswith("/alarm") for key in etcd.contents()))
    etcd.compact()
    network.mend(second.host)
    assert statuses(nodes) == [1, 1]
    (failure,) = the_same(node.report["failures"] for node in nodes)
    assert (failure["host"], failure["exit_code"]) == ("gpu1", 3)


def test_nodes_pass_over_an_endpoint_that_is_dead_and_one_that_hangs(network, tmp_path):
    with Etcd(network, tmp_path, members=3) as etcd, Job(network, etcd, tmp_path) as job:
        etcd.urls.insert(0, f"http://{SWITCH}:9")
        nodes = job.launch("--lease", 4, *UNTIL_TOLD, on=job.hosts[:2])
        all_say(nodes, "training")
        etcd.members[0].send_signal(signal.SIGSTOP)
        (tmp_path / "told-1").touch()
        assert statuses(nodes) == [1, 1]
        (failure,) = the_same(node.report["failures"] for node in nodes)
        assert (failure["host"], failure["exit_code"]) == ("gpu2", 3)


async def test_the_first_call_after_an_outage_outlasts_the_failure_of_an_older_one():
    arrivals = asyncio.Queue()

    async def hear(reader, writer):
        await reader.readuntil(b"{}")
        arrivals.put_nowait(writer)

    async with await asyncio.start_server(hear, "127.0.0.1", 0) as server:
        gateway = EtcdGateway([f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"], None)
        older = asyncio.create_task(gateway.call_once("lease/keepalive", {}, 60))
        first = await arrivals.get()
        newer = asyncio.create_task(gateway.call_once("lease/keepalive", {}, 60))
        second = await arrivals.get()
        first.close()
        with pytest.raises(Unreachable):
            await older
        second.write(b'HTTP/1.1 200 OK\r\nContent-Length: 12\r\n\r\n{"TTL": "4"}')
        second.close()
        try:
            assert await newer == {"TTL": "4"}
        finally:
            await gateway.aclose()


def test_an_etcd_that_never_answers_is_named(job):
    job.etcd.urls[0] = f"http://{SWITCH}:9"
    (node,) = job.launch("--join-timeout", 0.2, "--", "true", on=job.hosts[:1])
    assert node.wait() == 1
    assert node.cause["message"].endswith(f"etcd at http://{SWITCH}:9: Connection refused")


def certify(folder, name, *options):
    files = ["-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"]
    words = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", *files]
    subprocess.run([*words, *options], cwd=folder, check=True, capture_output=True)


@pytest.mark.skipif(shutil.which("openssl") is None, reason="needs openssl")
def test_tls_with_client_certificates(network, tmp_path):
    certify(tmp_path, "ca")  # with no key usage, which Python demands from 3.13 on
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    certify(tmp_path, "etcd", *signed, "-addext", f"subjectAltName=IP:{SWITCH}")
    certify(tmp_path, "node", *signed)
    files = {"cert": "etcd.pem", "key": "etcd.key", "trusted-ca": "ca.pem"}
    tls = ["--client-cert-auth", *(f"--{kind}-file={tmp_path / name}" for kind, name in files.items())]
    with Etcd(network, tmp_path, tls=tls) as etcd, Job(network, etcd, tmp_path) as job:
        (distrustful,) = job.launch("--", "true", on=job.hosts[:1])
        job.env["ETCDCTL_CACERT"] = "ca.pem"
        (anonymous,) = job.launch("--", "true", on=job.hosts[:1])
        table = f'etcd = "{etcd.urls[0]}"\nnodes = 2\njob = "a job/7"\ncert = "node.pem"\nkey = "node.key"'
        job.write("job.toml", f'[[process]]\ncommand = ["true"]\ncount = 1\n[cluster]\n{table}')
        by_file = job.start(job.hosts[0], "run", "job.toml")
        job.env |= {"ETCDCTL_CERT": "node.pem", "ETCDCTL_KEY": "node.key"}
        (by_flags,) = job.launch("--", "true", on=job.hosts[1:2], nodes=2)
        assert statuses([distrustful, anonymous, by_file, by_flags]) == [1, 1, 0, 0]
        assert "its certificate is not trusted" in distrustful.cause["message"]
        assert "it wants a client certificate" in anonymous.cause["message"]
