"""Telling the cause from its consequences."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from supervisor._core.failure import logscan, peer_errors
from supervisor._core.failure.whereabouts import Whereabouts
from supervisor._core.report import Failure, ProcessRecord, Suspect
from supervisor._core.text import lazy_pattern

# To be handling one of these is no fault.
_INTERRUPTIONS = {"Shutdown", "KeyboardInterrupt", "SystemExit", "CancelledError", "GeneratorExit", "TimeoutError"}
_THREAD_ID = lazy_pattern(r"(?<=hread )0x[0-9a-f]+")
# NCCL's collectives return at once, and a rank waits for them when it next waits for its GPU.
_IN_A_COLLECTIVE = lazy_pattern(r"/torch/((distributed|nn/parallel|autograd)/|cuda/\w+\.py\", line \d+ in synchronize)")


class Standing(IntEnum):
    """How strong a claim a failure has to be the root cause. The lowest wins."""

    FIRST_HAND = 0
    AFTER_STOP = 1  # it came to light only when the process was asked to stop
    PEER_GONE = 2
    ASIDE = 3  # as AFTER_STOP, outside a job: there, a program that handles an error has seldom cut anyone off


@dataclass(eq=False)
class Evidence:
    failure: Failure
    at: float
    after_stop: bool = False
    pickled: bytes | None = None  # the exception itself
    in_pipeline: bool = False

    def standing(self, *, has_peers: bool) -> Standing:
        if has_peers and says_peer_is_gone(self.failure):
            return Standing.PEER_GONE
        if self.after_stop and _is_bare_abort(self.failure):
            return Standing.ASIDE
        return Standing.AFTER_STOP if self.after_stop else Standing.FIRST_HAND


@dataclass(frozen=True)
class Sighting:
    """The last that was seen of a rank. `has_left` says that its code ended of its own accord."""

    record: ProcessRecord
    rank: int
    job: str | None
    has_left: bool
    was_waiting: bool = False  # by its own output
    whereabouts: Whereabouts | None = None  # as the job began to end


def says_peer_is_gone(failure: Failure) -> bool:
    if failure.kind in ("lost", "out_of_memory", "timeout", "unhealthy"):  # whose message may quote the network's error
        return False
    if failure.signal == "SIGPIPE" or peer_errors.is_peer_error(failure.type, failure.message):
        return True
    return _began_with_a_peer(logscan.chain(failure.traceback)) and not peer_errors.is_own(failure.message)


def error_behind(failure: Failure) -> logscan.LoggedException | None:
    """The rank's own exception, if it was handling one when it found that a peer had gone."""
    links = logscan.chain(failure.traceback)
    if _began_with_a_peer(links) or not says_peer_is_gone(failure):
        return None
    for error, was_being_handled in reversed(links):
        if was_being_handled and not (error.type in _INTERRUPTIONS or peer_errors.is_peer_error(*error[:2])):
            return error
    return None


def _began_with_a_peer(links: Sequence[logscan.Link]) -> bool:
    return any(peer_errors.is_torchs(*link.exception[:2]) for link in links[:1])


def _is_bare_abort(failure: Failure) -> bool:
    """As when a process exits in the middle of one of gloo's collectives."""
    says_nothing = not failure.error_lines or failure.message.endswith("without an active exception")
    return failure.signal == "SIGABRT" and failure.type is None and says_nothing


def weigh(evidence: Sequence[Evidence]) -> list[Evidence]:
    """Put the root cause first and mark the consequences. Empty if all of it merely followed a stop."""
    # A pipeline's processes do not talk to each other, so among them a reset connection is an error like any other.
    has_peers = not all(each.in_pipeline for each in evidence)
    standing = {each: each.standing(has_peers=has_peers) for each in evidence}
    ranks_lost_a_peer = any(standing[each] is Standing.PEER_GONE and each.failure.rank is not None for each in evidence)
    for each in evidence:
        if standing[each] is Standing.AFTER_STOP and not (ranks_lost_a_peer and each.failure.rank is not None):
            standing[each] = Standing.ASIDE
    ranked = sorted(evidence, key=lambda each: (standing[each], each.at))
    if all(each.after_stop for each in ranked):
        return []
    root = _signature(ranked[0].failure)
    for each in ranked:
        # Among ranks, such an error is never the cause. Elsewhere the peer may be a database, and no process of ours.
        is_echo = standing[each] is Standing.PEER_GONE and (each.failure.rank is not None or each is not ranked[0])
        follows_stop = standing[each] in (Standing.AFTER_STOP, Standing.ASIDE) and _signature(each.failure) != root
        each.failure.consequence = is_echo or follows_stop
    return ranked


def suspects(failures: Sequence[Failure], sightings: Sequence[Sighting]) -> list[Suspect]:
    """Whom the others may have been waiting for, if the root cause is itself only a consequence."""
    if not failures or not failures[0].consequence:
        return []
    jobs = {each.job for each in sightings if each.record.name == failures[0].process}
    # A rank that was ended without having waited may be the one that the others waited for.
    complaints = [each for each in failures if not (peer_errors.is_hearsay(each.message) or _is_bare_abort(each))]
    if not complaints and not any(each.was_waiting for each in sightings):
        complaints = [failures[0]]
    complainers = {each.process for each in complaints} | {each.record.name for each in sightings if each.was_waiting}
    silent = [each for each in sightings if each.job in jobs and each.record.name not in complainers]
    left = [each for each in silent if each.has_left or "destroy_process_group" in (each.record.stack or "")]
    gave_up_at = {_innermost(each.traceback) for each in complaints} - {""}
    stalled = [each for each in silent if not _was_waiting_too(each.record.stack, gave_up_at)]
    late = {rank for each in complaints for rank in peer_errors.late_ranks(each.message)}
    stalled = [each for each in stalled if each.rank in late] or stalled
    return [suspect(each, has_left=bool(left)) for each in sorted(left or stalled, key=lambda each: each.rank)]


def suspect(sighting: Sighting, *, has_left: bool) -> Suspect:
    record = sighting.record
    return Suspect(
        process=record.name,
        rank=sighting.rank,
        pid=record.pid,
        reason="left_early" if has_left else "stalled",
        stack=record.stack,
        host=record.host,
    )


def _was_waiting_too(stack: str | None, gave_up_at: set[str]) -> bool:
    """It stood in a collective, or on the very line where another rank gave up."""
    return stands_in_a_collective(stack) or _innermost(stack) in gave_up_at


def stands_in_a_collective(stack: str | None) -> bool:
    return _IN_A_COLLECTIVE.search(_innermost(stack)) is not None


def _innermost(stack: str | None) -> str:
    """Where the main thread stood. `faulthandler` puts that thread last, and its latest call first."""
    _, is_dump, main = (stack or "").rpartition("(most recent call first):\n  File ")
    places = _places(f"  File {main}")[:1] if is_dump else _places(stack)[-1:]
    return "".join(places).replace(", in ", " in ")


def _places(traceback: str | None) -> tuple[str, ...]:
    return tuple(line for line in (traceback or "").split("\n") if line.startswith("  File "))


def alike(failures: Iterable[Failure]) -> list[list[Failure]]:
    """Group the failures that say the same thing, in order of first appearance."""
    groups: dict[object, list[Failure]] = {}
    for failure in failures:
        groups.setdefault(_signature(failure), []).append(failure)
    return list(groups.values())


def _signature(failure: Failure) -> object:
    if failure.rank is not None and failure.traceback and says_peer_is_gone(failure):
        return failure.type, _places(failure.traceback)  # each names another peer and port
    return failure.kind, failure.type, failure.message, _THREAD_ID.sub("", failure.traceback or "")
