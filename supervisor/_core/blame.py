"""Telling the cause from its consequences."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from supervisor._core.report import Failure
from supervisor._core.text import describe_place

_PEER_GONE_TYPES = frozenset(
    {
        "BrokenBarrierError",
        "BrokenPipeError",
        "ConnectionAbortedError",
        "ConnectionResetError",
        "DistNetworkError",
    }
)
_PEER_GONE_TEXT = re.compile(
    r"connection (reset|closed) by (remote )?peer|broken pipe|connection was likely closed"
    r"|gloo.*(read error|write error|socket closed|connection closed|timed out waiting)"
    r"|nccl.*(remote process exited|communicator was aborted|ncclRemoteError)"
    r"|watchdog caught collective operation timeout",
    re.IGNORECASE,
)
_SEARCHED_CHARACTERS = 2000


class Standing(IntEnum):
    """How strong a claim a failure has to be the root cause. The lowest wins."""

    FIRST_HAND = 0
    AFTER_STOP = 1  # it came to light only when the process was asked to stop
    PEER_GONE = 2


@dataclass(eq=False)
class Evidence:
    failure: Failure
    at: float
    after_stop: bool = False
    pickled: bytes | None = None  # the exception itself

    @property
    def standing(self) -> Standing:
        if says_peer_is_gone(self.failure):
            return Standing.PEER_GONE
        return Standing.AFTER_STOP if self.after_stop else Standing.FIRST_HAND


def says_peer_is_gone(failure: Failure) -> bool:
    if failure.type in _PEER_GONE_TYPES or failure.signal == "SIGPIPE":
        return True
    return _PEER_GONE_TEXT.search(failure.message[:_SEARCHED_CHARACTERS]) is not None


def weigh(evidence: Iterable[Evidence]) -> list[Evidence]:
    """Put the root cause first and mark the consequences. Empty if all of it merely followed a stop."""
    ranked = sorted(evidence, key=lambda each: (each.standing, each.at))
    if all(each.after_stop for each in ranked):
        return []
    root = _signature(ranked[0].failure)
    for each in ranked:
        each.failure.consequence = each.standing is Standing.PEER_GONE or (
            each.standing is Standing.AFTER_STOP and _signature(each.failure) != root
        )
    return ranked


def alike(failures: Iterable[Failure]) -> list[list[Failure]]:
    """Group the failures that say the same thing, in order of first appearance."""
    groups: dict[object, list[Failure]] = {}
    for failure in failures:
        groups.setdefault(_signature(failure), []).append(failure)
    return list(groups.values())


def where(failure: Failure) -> str:
    return describe_place(failure.process, failure.stage, failure.item_index, failure.item)


def headline(failure: Failure) -> str:
    """One sentence. Unless a failure has a `type`, its message is a predicate: "was killed by SIGSEGV"."""
    if failure.type is not None:
        return f"Caught {failure.type} {where(failure)}."
    return f"{where(failure).removeprefix('in ')} {failure.message}"


def _signature(failure: Failure) -> object:
    return failure.kind, failure.type, failure.message, failure.traceback
