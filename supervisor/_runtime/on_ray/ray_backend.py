"""Finding Ray, and the process that connects to it and is the keeper of one stage's actors."""

import math
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from supervisor._child.on_ray.messages import RayTarget
from supervisor._core.options import Stage
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.preloader import Preloader
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.loop.reactor import Timer
from supervisor._runtime.on_ray.actor_process import ActorProcess
from supervisor._runtime.workers.worker_spec import Backend
from supervisor._wire.shipping import ship

_LINGER_SECONDS = 0.15  # a call through Ray costs each end about a millisecond
_DEPTH = 12  # so that many bundles share one way there and back
_START_TIMEOUT = 60.0
_LEAST_CONNECTING_SECONDS = 20.0  # a short `start_timeout` is meant for placing, and importing Ray takes a while
_UPLOADS = ("working_dir", "py_modules", "excludes")
# Under `ray job submit`, Ray refuses a runtime_env that repeats what the job's has, as the supervisor's does.
_DRIVER_ENV = {"RAY_COLOR_PREFIX": "0", "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}


@dataclass(frozen=True, kw_only=True)
class RayBackend(Backend):
    target: RayTarget

    def start_keeper(self, group: Group, stage: str | None, assignment: bytes, env: Mapping[str, str]) -> Preloader:
        return RayDriver(group, stage, self.target)


def ray_backend(options: Mapping[str, Any], stage: Stage) -> Backend:
    target = find_target(options, stage.timeout)
    depth = _DEPTH if stage.recycle_above is None else Backend.depth
    return RayBackend(make_worker=ActorProcess, depth=depth, slack=target.linger, target=target)


def find_target(options: Mapping[str, Any], timeout: float | None) -> RayTarget:
    """The one that the supervisor has connected to, or else the one that RAY_ADDRESS or `ray start` names."""
    ray = sys.modules.get("ray")
    if ray is None and find_spec("ray") is None:
        raise ModuleNotFoundError("`ray` needs Ray: pip install 'worker-supervisor[ray]'", name="ray")
    actor_options = dict(options)
    start_timeout = actor_options.pop("start_timeout", _START_TIMEOUT)
    linger = min(_LINGER_SECONDS, (timeout or math.inf) / 4)  # silence must not pass for a hang
    uploads = _take_uploads(actor_options)
    if ray is None or not ray.is_initialized():
        return RayTarget(_named_address(), None, uploads or None, actor_options, start_timeout, linger)
    job = ray.get_runtime_context()
    runtime_env = {**job.runtime_env, **uploads}
    return RayTarget(job.gcs_address, job.namespace, runtime_env, actor_options, start_timeout, linger)


def _take_uploads(actor_options: dict[str, Any]) -> dict[str, Any]:
    """Ray sends local folders only for a whole job. Each stage is a job of its own."""
    runtime_env = actor_options.get("runtime_env")
    if not isinstance(runtime_env, Mapping):
        return {}
    actor_options["runtime_env"] = {key: value for key, value in runtime_env.items() if key not in _UPLOADS}
    return {key: value for key, value in runtime_env.items() if key in _UPLOADS}


def _named_address() -> str:
    address = os.environ.get("RAY_ADDRESS") or "auto"
    if address == "local" or address.startswith("ray://"):
        raise ValueError(f"RAY_ADDRESS must name a running cluster that this machine is a node of, not {address!r}")
    return address


class RayDriver(Preloader):
    """Ray ends an actor when its owner dies. So the owner is a child, which cannot outlive the run."""

    def __init__(self, group: Group, stage: str | None, target: RayTarget) -> None:
        settings = "supervisor._child.on_ray.driver", ship(target)
        super().__init__(group, Spec(name="Ray driver", role="keeper", settings=settings, env=_DRIVER_ENV, stage=stage))
        seconds = max(target.start_timeout, _LEAST_CONNECTING_SECONDS)
        self._unreachable = f"could not reach a Ray cluster at {target.address} within {seconds:g} s"
        self._connecting = Timer(group.reactor, self._give_up_connecting)
        self._connecting.set(seconds)

    def _give_up_connecting(self) -> None:
        if not self.ready.is_set():
            self.declare_hung(self._unreachable)

    def _on_end(self) -> None:
        self._connecting.cancel()
