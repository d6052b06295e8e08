"""For a pytest that runs beside a cluster: no actor is left, and the ordinary tests' stages are on Ray."""

import psutil
import pytest

from supervisor import Stage
from tests.processes import wait_until

LEAST_TIMEOUT = 3  # seconds. On a busy machine, news of a crash or a blocked loop can take one to get through Ray


def actors():
    """The PID namespace holds nothing but the cluster and these tests."""
    found = psutil.process_iter(["name", "status"])
    return [
        each
        for each in found
        if each.info["name"].startswith(("ray::Worker", "ray::Host")) and each.info["status"] != "zombie"
    ]


@pytest.fixture(autouse=True)
def _no_actor_is_left():
    yield
    wait_until(lambda: not actors())


@pytest.fixture(autouse=True)
def _stages_are_on_ray(request, monkeypatch):
    def on_ray(stage):
        object.__setattr__(stage, "ray", {})
        if stage.timeout is not None:
            object.__setattr__(stage, "timeout", max(stage.timeout, LEAST_TIMEOUT))
        validate(stage)

    validate = Stage.__post_init__
    if request.path.parent.name != "on_ray":
        monkeypatch.setattr(Stage, "__post_init__", on_ray)
        for fault in getattr(request.module, "KINDS", {}).keys() & {"segfault", "exit"}:
            monkeypatch.setitem(request.module.KINDS, fault, "lost")  # Ray does not say how an actor died
