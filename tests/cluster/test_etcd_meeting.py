"""Who starts with whom, and what is said when they cannot."""

import json
import signal
from base64 import b64encode

from tests.cluster.nodes import all_say, statuses, the_same
from tests.processes import wait_until


def arrivals(etcd):
    return sum(key.endswith("/arrival") for key in etcd.contents())


def test_a_missing_node_ends_the_wait_of_all(job):
    (patient,) = job.launch("--", "touch", "ran", on=job.hosts[:1], nodes=3)
    wait_until(lambda: arrivals(job.etcd))
    (hasty,) = job.launch("--join-timeout", "0.1", "--", "touch", "ran", on=job.hosts[1:2], nodes=3)
    assert statuses([patient, hasty]) == [1, 1]
    assert the_same([patient.cause["message"], hasty.cause["message"]]).endswith(
        "job a job/7: only 2 of 3 arrived in time (gpu1, gpu2)"
    )
    assert not (job.folder / "ran").exists()
    assert job.etcd.contents() == {}


def test_nodes_that_disagree_are_told_how(job):
    nodes = job.launch("--", "true", on=job.hosts[:1], nodes=2) + job.launch(
        "--", "true", on=job.hosts[1:2], nodes=2, count=4
    )
    assert statuses(nodes) == [2, 2]
    all_say(nodes, "disagree. gpu1: nodes = 2, count = 1; gpu2: nodes = 2, count = 4")


def test_runs_that_were_killed_a_moment_ago_change_nothing(job):
    forever = ["--lease", "1h", "--", "sleep", 3600]
    running = job.launch(*forever, on=job.hosts[:1])
    all_say(running, "started")
    waiting = job.launch(*forever, on=job.hosts[:1], nodes=2)
    wait_until(lambda: arrivals(job.etcd) == 2 and any(key.endswith("lobby/chair") for key in job.etcd.contents()))
    for node in running + waiting:
        node.process.kill()
    nodes = job.launch("--", "true", on=job.hosts[1:])
    assert statuses(nodes) == [0, 0]
    assert [each["host"] for each in nodes[0].report["processes"]] == ["gpu2", "gpu10"]


def test_the_wait_can_be_interrupted(job):
    (node,) = job.launch("--", "true", on=job.hosts[:1], nodes=2)
    wait_until(lambda: arrivals(job.etcd))
    node.process.send_signal(signal.SIGINT)
    assert node.wait() == -signal.SIGINT
    assert node.report["outcome"] == "stopped"
    assert job.etcd.contents() == {}


def test_a_node_too_many_says_so_and_does_not_rely_on_a_chair_that_has_started(job):
    board = "/supervisor/a%20job%2F7/lobby/"

    def put(key, value):
        key, value = board + key, json.dumps(value)
        job.etcd.call("kv/put", key=b64encode(key.encode()).decode(), value=b64encode(value.encode()).decode())

    (spare,) = job.launch("--", "true", on=job.hosts[:1], nodes=2)
    wait_until(lambda: arrivals(job.etcd))
    spare.process.send_signal(signal.SIGUSR1)  # which is for ranks, and there are none yet
    put("decision-1", {"ids": ["a", "b"]})  # as a race leaves the board, now and then
    put("chair", "a")
    spare.wait_for("started without this node")
    wait_until(lambda: job.etcd.contents()[board + "chair"] != "a")  # or nobody would ever end its wait
    spare.process.terminate()
    assert spare.wait() == -signal.SIGTERM


def test_a_file_of_only_services_ends_if_the_nodes_do_not_meet(job):
    table = f'etcd = "{job.etcd.urls[0]}", nodes = 2, job = "j", join_timeout = 0.1'
    job.write("job.toml", f'process = [{{ command = ["cat"], count = 1, service = true }}]\ncluster = {{ {table} }}')
    assert job.start(job.hosts[0], "run", "job.toml").wait() == 1
