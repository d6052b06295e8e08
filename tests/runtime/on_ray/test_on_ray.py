"""Stages on Ray. The tests that need a cluster run in a pytest of their own, shut in with it."""

import importlib.util
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from supervisor import Pipeline, Stage
from supervisor._config.config import load_config
from supervisor._config.document import BadConfig
from supervisor._daemon.plan import plan
from supervisor._runtime.on_ray.ray_backend import find_target
from tests import jobs
from tests.processes import PATIENCE, ROOT, descendants, wait_until
from tests.runtime.on_ray.cluster import shut_in

HERE = Path(__file__).parent
ALL_BEHAVIOUR = ["test_results.py", "test_tolerance.py"]
# Each pipeline takes seconds to start on Ray, so without --long it is those that lean most on the relay.
SOME_BEHAVIOUR = [
    "test_results.py::test_every_kind_of_callable[twice-kwargs2-expected2-3]",
    "test_results.py::test_every_kind_of_callable[twice_async-kwargs3-expected3-1]",
    "test_results.py::test_a_class_is_built_once_per_worker_and_closed",
    "test_tolerance.py::test_a_retry_knows_its_attempt[raise]",
]


@pytest.fixture
def beside_a_cluster():
    """Starts a command. If the test times out or is interrupted, the cluster is gone before the next one starts."""
    if importlib.util.find_spec("ray") is None:
        pytest.skip("Ray is not installed")
    if os.geteuid() != 0 or subprocess.run(shut_in(["true"])).returncode:
        pytest.skip("Ray runs only in namespaces of its own, which need root, unshare and ip")

    def start(*command):
        env = {**os.environ, "TEST_PATIENCE": str(4 * PATIENCE)}  # a pipeline starts a Python with Ray for each actor
        cluster = [sys.executable, "-m", "tests.runtime.on_ray.cluster"]
        process = started.enter_context(subprocess.Popen([*cluster, *command], cwd=ROOT, env=env))
        started.callback(process.terminate)
        return process

    with ExitStack() as started:
        yield start


@pytest.mark.early
@pytest.mark.timeout(3600)  # each test inside has a deadline of its own
def test_on_a_cluster_of_two_nodes(beside_a_cluster, request):
    """They share one cluster, so the test that kills a node comes last."""
    behaviour = ALL_BEHAVIOUR if request.config.getoption("--long") else SOME_BEHAVIOUR
    tests = [
        *(f"tests/api/pipeline/{each}" for each in behaviour),
        HERE / "actors.py",
        HERE / "parts.py",
        HERE / "dying_node.py",
    ]
    options = ["-p", "tests.runtime.on_ray.plugin", "-p", "no:cacheprovider", "--tb=short", "--durations=30"]
    options += [] if request.config.getoption("--long") else ["-k", "not s3"]
    inner = beside_a_cluster(sys.executable, "-m", "pytest", *options, f"--timeout={12 * PATIENCE}", "--long", *tests)
    assert inner.wait() == 0


def home_of_the_cluster():
    """None until its first server runs."""
    for process in descendants():
        with suppress(psutil.NoSuchProcess):
            if process.name() == "gcs_server":
                return process.environ().get("RAY_TMPDIR")  # which is empty during the exec
    return None


def test_a_cluster_that_is_stopped_leaves_nothing(beside_a_cluster):
    cluster = beside_a_cluster("sleep", str(jobs.FOREVER))
    home = Path(wait_until(home_of_the_cluster))
    cluster.terminate()
    cluster.wait()
    assert (descendants(), home.exists()) == ([], False)


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"ray": True}, "ray must map the names"),
        ({"ray": {"lifetime": "detached"}}, "no actor may outlive the run"),
        ({"ray": {"max_restarts": 3}}, "use the stage's retries"),
        ({"ray": {"start_timeout": 0}}, "start_timeout must be"),
        ({"ray": {}, "workers": "auto"}, "workers must be a number with ray"),
        ({"ray": {}, "preload": True}, "preload cannot be used with ray"),
    ],
)
def test_options_that_cannot_work_are_refused(options, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        Stage(jobs.same, **options)


@pytest.mark.skipif(importlib.util.find_spec("ray") is None, reason="Ray is not installed")
@pytest.mark.parametrize("address", ["local", "ray://127.0.0.1:9"])
def test_an_address_that_is_no_cluster_of_this_machine_is_refused(monkeypatch, address):
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(ValueError, match="must name a running cluster"):
        find_target({}, None)


def test_without_ray_the_message_has_the_install_command(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", None)
    advice = r"pip install 'worker-supervisor\[ray\]'"
    with pytest.raises(ModuleNotFoundError, match=advice), Pipeline(Stage(jobs.same, ray={})):
        pass
    (tmp_path / "job.toml").write_text('[source]\nlines = "-"\n[[stage]]\ncall = "json:loads"\nray = {}\n')
    with pytest.raises(BadConfig, match=advice):
        plan(load_config(str(tmp_path / "job.toml")))
