"""What torch knows of this rank's collectives. All of it is private to torch, so any part may be missing."""

import pickle
import sys
from contextlib import suppress
from typing import Any

from supervisor._wire.protocol import Sample


def with_groups(sample: Sample) -> Sample:
    """Cheap enough to ask every second."""
    groups = _process_groups()
    calls, timeouts = 0, []
    for group in groups:
        with suppress(RuntimeError):  # a backend that does not count
            calls += group._get_sequence_number_for_group()
        with suppress(AttributeError, IndexError, RuntimeError):
            timeouts.append(group._get_backend(group._device_types[-1]).options._timeout.total_seconds())
    # The groups' own counts leave out NCCL's sends, and a group's second backend.
    counts = [each for dump in _recorders() for each in _counts_in(dump)] if groups else []
    return sample._replace(
        calls=calls + sum(int(each["last_enqueued_collective"]) for each in counts),
        groups=tuple(each.group_name for each in groups),
        timeout=min(filter(None, timeouts), default=None),
        has_record=bool(counts),
    )


def with_pending(sample: Sample) -> Sample:
    """To read a flight recorder's entries takes 25 ms, and NCCL's asks the GPU."""
    for dump in _recorders():
        # Collectives may end out of order, so the counts can only rule one out.
        if any(int(it["last_enqueued_collective"]) > int(it["last_completed_collective"]) for it in _counts_in(dump)):
            for entry in pickle.loads(dump(includeCollectives=True, includeStackTraces=False)).get("entries", ()):
                if not entry["retired"] and entry["process_group"][0] in sample.groups:
                    name = entry["profiling_name"].partition(":")[2].partition(" ")[0]
                    return sample._replace(pending=(name, entry["process_group"][0]))
    return sample


def _recorders() -> list[Any]:
    """NCCL has its own."""
    c10d = getattr(sys.modules.get("torch._C"), "_distributed_c10d", None)
    return [dump for name in ("_dump_nccl_trace", "_dump_fr_trace") if (dump := getattr(c10d, name, None))]


def _counts_in(dump: Any) -> list[Any]:
    return list(pickle.loads(dump(includeCollectives=False, includeStackTraces=False)).get("pg_status", {}).values())


def _process_groups() -> list[Any]:
    """A group that this rank is no member of is only a number there."""
    world = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    return [each for each in list(getattr(world, "pg_group_ranks", ())) if not isinstance(each, int)]
