"""A state that another rank has saved. It says how far all have come, but its generators are that rank's."""

import os
import zlib
from collections.abc import Sequence
from hashlib import blake2b
from itertools import chain, repeat
from typing import Any

import torch

from supervisor._child.loading.generators import states_of

State = dict[str, Any]


def own_rank() -> int:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_rank())
    return int(rank) if (rank := os.environ.get("RANK", "")).isdecimal() else 0


def world_size() -> int:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return int(torch.distributed.get_world_size())
    return int(size) if (size := os.environ.get("WORLD_SIZE", "")).isdecimal() else 1


def origins_of(generators: Sequence[Any]) -> list[int | None]:
    """As a loader is made. They are the same on ranks that were seeded alike. torch's states hold their seeds."""
    return [None if isinstance(each, torch.Generator) else _checksum(each) for each in generators]


def keep_own_generators(state: State, generators: Sequence[Any], origins: Sequence[int | None], seeder: Any) -> None:
    """Take out of it all that this rank has not seeded as that one did. `seeder` gives the base seed."""
    is_alike = [
        (stored is not None and each.initial_seed() == int.from_bytes(bytes(stored[:8]), "little"))
        if isinstance(each, torch.Generator)
        else (ours is not None and ours == theirs)
        for each, stored, ours, theirs in zip(
            generators, state["generators"], _padded(origins), _padded(state["origins"]), strict=False
        )
    ]

    def own(states: list[Any]) -> list[Any]:
        """Such a list is of all the generators, or of the global ones, which come last."""
        return [each if keeps else None for each, keeps in zip(states, is_alike[-len(states) :], strict=False)]

    state["generators"], state["held"] = own(state["generators"]), []
    if (epoch := state["epoch"]) is None:
        return
    epoch["generators"] = own(epoch["generators"])
    if state["is_iterable"]:
        epoch["places"] = [place and place | {"generators": []} for place in epoch["places"]]
    else:
        epoch["of_workers"] = []
    if not any(keeps for each, keeps in zip(generators, is_alike, strict=False) if each is seeder):
        digest = blake2b(b"%d %d" % (state["base_seed"], own_rank()), digest_size=7).digest()
        state["base_seed"] = int.from_bytes(digest)


def _checksum(generator: Any) -> int:
    return zlib.crc32(repr(states_of([generator])).encode())


def _padded(origins: Sequence[int | None]) -> Any:
    return chain(origins, repeat(None))
