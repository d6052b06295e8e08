import pytest

from tests.cluster.network import Etcd, Network, why_not
from tests.cluster.nodes import Job
from tests.processes import wait_for_orphans


@pytest.fixture
def network():
    if reason := why_not():
        pytest.skip(reason)
    with Network(["gpu1", "gpu2", "gpu10"]) as network:
        yield network
    wait_for_orphans()  # of the nodes that were killed


@pytest.fixture
def etcd(network, tmp_path):
    with Etcd(network, tmp_path) as etcd:
        yield etcd


@pytest.fixture
def job(network, etcd, tmp_path):
    with Job(network, etcd, tmp_path) as job:
        yield job
