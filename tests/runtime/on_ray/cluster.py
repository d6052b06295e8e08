"""A real two-node Ray cluster, shut in where it can reach nothing but itself.

`python -m tests.runtime.on_ray.cluster COMMAND...` runs a command beside one, with RAY_ADDRESS set. It needs root.
"""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from supervisor._wire import linux

# Ray asks cloud metadata services and its makers' servers about itself, even with usage statistics off.
_UNSHARE = ["unshare", "--net", "--pid", "--mount", "--ipc", "--uts", "--fork", "--kill-child", "--mount-proc"]
_SET_UP = 'ip link set lo up && hostname localhost && mount -t tmpfs tmpfs /dev/shm && "$@"; exit $?'
_QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
_QUICK_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_timeout_ms": 10_000,
    "health_check_failure_threshold": 3,
}
# Ray's default is 15, at which any other busy process gets thirty times an actor's share of a core.
_FAIR_SHARE = {"RAY_worker_niceness": "0"}
NODE = {"node_ip_address": "127.0.0.1", "object_store_memory": 2**29}


def shut_in(command):
    return [*_UNSHARE, "sh", "-c", _SET_UP, "sh", *command]


def _run_beside_a_cluster(command):
    from ray.cluster_utils import Cluster

    head = {**NODE, "num_cpus": 1, "include_dashboard": False, "_system_config": _QUICK_HEALTH_CHECKS}
    cluster = Cluster(initialize_head=True, head_node_args=head, shutdown_at_exit=False)
    far = cluster.add_node(**NODE, num_cpus=1, resources={"far": 100}, labels={"place": "far"})

    def add_a_third(*_):
        """Its workers know that they are there."""
        os.environ["TEST_NODE"] = "third"
        third = cluster.add_node(**NODE, num_cpus=1, wait=False)
        Path.home().joinpath("third raylet").write_text(str(third.all_processes["raylet"][0].process.pid))

    signal.signal(signal.SIGUSR1, add_a_third)
    env = {
        **os.environ,
        "CLUSTER_PID": str(os.getpid()),
        "RAY_ADDRESS": cluster.address,
        "FAR_RAYLET_PID": str(far.all_processes["raylet"][0].process.pid),
    }
    return subprocess.run(command, env=env).returncode


def _run_to_the_last_process(command, env):
    """However we leave, the namespace is empty by then: the kernel lets its first process be reaped last."""
    linux.adopt_orphans()
    unshare = subprocess.Popen(command, env=env, preexec_fn=lambda: linux.die_with_parent(signal.SIGKILL))
    try:
        return unshare.wait()
    finally:
        unshare.kill()
        with suppress(ChildProcessError):
            while True:
                os.wait()


def main(arguments):
    if arguments[0] == "--inside":
        os._exit(_run_beside_a_cluster(arguments[1:]))  # the end of the PID namespace ends the cluster
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="ray") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        env = {**os.environ, **_QUIET, **_FAIR_SHARE, "HOME": home, "RAY_TMPDIR": home}
        return _run_to_the_last_process(shut_in([sys.executable, "-m", __spec__.name, "--inside", *arguments]), env)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
