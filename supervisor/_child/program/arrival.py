"""What a worker, or its preloader, does before it runs any of the user's code."""

import os
from typing import Any

from supervisor._child import seeding
from supervisor._child.program import copied_generators, settings
from supervisor._child.program.kept_code import kept_code
from supervisor._child.program.snapshot import follower


def arrive(spec: dict[str, Any], fds: dict[str, int]) -> None:
    if settings.start.environment is None:  # else the preloader's imports may have changed it
        settings.start.environment = dict(os.environb)
    settings.start.own_variables = spec["own_variables"]
    kept_code.fd = fds.get("code")
    kept_code.install(behind_the_others=True)
    copied_generators.leave_the_preloader()
    seeding.seed_from_the_program(follower.snapshot.seeds, copied_generators.worker_salt())  # if the preloader has them
