"""What torchrun gives each rank of a node for itself, beside the usual variables."""

import os
from dataclasses import replace
from string import Template

from supervisor._cli.commands.torchrun import Arguments
from supervisor._runtime.group.spec import Spec


def check_devices(arguments: Arguments) -> None:
    if arguments.has_virtual_local_rank and len(devices := _devices(arguments)) < (arguments.count or 0):
        raise ValueError(f"--virtual-local-rank: CUDA_VISIBLE_DEVICES has {len(devices)} for {arguments.count} ranks")


def for_local_rank(spec: Spec, local_rank: int, arguments: Arguments) -> Spec:
    # To torchrun `$$` is one `$`. On a line of our own, it is more likely meant for a shell.
    templates = (each if arguments.is_torchruns else each.replace("$$", "$$$$") for each in spec.settings)
    words = [Template(each).safe_substitute(local_rank=local_rank) for each in templates]
    own = (
        {"LOCAL_RANK": "0", "CUDA_VISIBLE_DEVICES": _devices(arguments)[local_rank]}
        if arguments.has_virtual_local_rank
        else {}
    )
    return replace(spec, settings=words, env={**spec.env, **own})


def _devices(arguments: Arguments) -> list[str]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return list(map(str, range(arguments.count or 0)))
    return [each.strip() for each in visible.split(",")]
