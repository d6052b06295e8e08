"""When the nodes that have arrived under a job's id may start, and which is which.

A node that was killed stays registered until its lease ends, so to have arrived proves nothing. The roll is called
once the room looks full, and only those count who were there before the call and have answered it.

A job with a range of nodes starts when it is full, or when the least that it needs have waited for the last call.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from supervisor._core.failure.wording import some
from supervisor._core.kinds import Span
from supervisor._core.placement import LOOPBACK

_FAILURES_REMEMBERED = 4
_FAILURES_TO_BE_LEFT_OUT = 2


@dataclass(frozen=True)
class Terms:
    """What all nodes have to agree on. There is a count for each process that runs as ranks."""

    nodes: Span
    counts: tuple[int, ...]

    def __str__(self) -> str:
        return f"nodes = {self.nodes}, count = {' and '.join(map(str, self.counts))}"


@dataclass(frozen=True)
class Past:
    """What a job has been through. Each node brings what it knows, and all go on with the longest story."""

    restarts: int = 0
    culprits: tuple[str, ...] = ()  # the nodes that caused its last few failures

    def with_culprit(self, name: str) -> "Past":
        return Past(self.restarts, (*self.culprits, name)[-_FAILURES_REMEMBERED:])

    def faults_of(self, arrival: "Arrival") -> int:
        return sum(each in (arrival.host, arrival.name) for each in self.culprits)

    def leaves_out(self, arrival: "Arrival") -> bool:
        return self.faults_of(arrival) >= _FAILURES_TO_BE_LEFT_OUT


@dataclass(frozen=True)
class Arrival:
    host: str
    terms: Terms
    serves_store: bool = False
    pid: int = 0
    past: Past = Past()

    @property
    def name(self) -> str:
        """For a node that shares its host with others."""
        return f"{self.host}:{self.pid}"


@dataclass(frozen=True)
class Answer:
    """Where the ranks would meet if this were node 0. No address means that it knows only its loopback one."""

    address: str | None
    ports: tuple[int, ...]


@dataclass(frozen=True, kw_only=True)
class Candidate:
    id: str
    arrival: Arrival
    is_new: bool  # it came after the last call, or there has been none
    is_overdue: bool
    has_waited: bool = False  # for the last call
    answer: Answer | None


@dataclass(frozen=True, kw_only=True)
class Decision:
    """For the nodes `ids`, in the order of their ranks. They start unless there is a `problem`."""

    ids: tuple[str, ...]
    hosts: tuple[str, ...] = ()
    address: str = LOOPBACK
    ports: tuple[int, ...] = ()
    store_node: int | None = None  # the rank of the node that serves the store, if one does
    names: tuple[str, ...] = ()  # in place of `hosts`, if those do not tell the nodes apart
    past: Past = Past()
    left_out: tuple[str, ...] = ()  # the ids of those that have caused too many failures
    is_elastic: bool = False
    problem: str | None = None
    is_mistake: bool = False


def needs_call(candidates: Sequence[Candidate]) -> bool:
    """Whether there would be something to decide, or more nodes to start with, if the newcomers had answered too."""
    answered, hopeful = ([each for each in candidates if each.answer or (each.is_new and too)] for too in (False, True))
    if _can_decide(answered):
        return len(hopeful) > len(answered) and _has_room(answered)
    return _can_decide(hopeful)


def decide(candidates: Sequence[Candidate], *, answers_have_ceased: bool) -> Decision | None:
    """`candidates` are in the order of their arrival."""
    answered = [each for each in candidates if each.answer]
    if not _can_decide(answered) or needs_call(candidates):
        return None
    terms, silent = answered[0].arrival.terms, sum(not (each.answer or each.is_new) for each in candidates)
    may_start = _agree(answered) and len(answered) >= terms.nodes.least
    if silent and not answers_have_ceased and (not may_start or _has_room(answered)):
        return None  # a refusal should reach, and count, everyone
    if may_start:
        return _assign_ranks(answered)
    ids = tuple(each.id for each in answered)
    if not _agree(answered):
        return Decision(ids=ids, problem=_disagreement(answered), is_mistake=True)
    problem = f"only {len(answered):,} of {terms.nodes.least:,} arrived in time ({some(_hosts(answered))})"
    if silent:
        problem += f"; {silent:,} more under this id have died, or have started without them"
    return Decision(ids=ids, problem=problem)


def _can_decide(candidates: Sequence[Candidate]) -> bool:
    if not candidates or not _agree(candidates):
        return bool(candidates)
    least, most = candidates[0].arrival.terms.nodes
    has_had_last_call = sum(each.has_waited for each in candidates) >= least
    return len(candidates) >= most or has_had_last_call or any(each.is_overdue for each in candidates)


def _has_room(candidates: Sequence[Candidate]) -> bool:
    """Whether they could start, and so could more."""
    least, most = candidates[0].arrival.terms.nodes
    return _agree(candidates) and least <= len(_chosen(candidates)) < most


def _chosen(candidates: Sequence[Candidate]) -> Sequence[Candidate]:
    past, (least, most) = _past_of(candidates), candidates[0].arrival.terms.nodes
    sound = [each for each in candidates if not past.leaves_out(each.arrival)]
    return (
        sound[:most]
        if len(sound) >= least
        else sorted(candidates, key=lambda each: past.faults_of(each.arrival))[:least]
    )


def _past_of(candidates: Sequence[Candidate]) -> Past:
    return max((each.arrival.past for each in candidates), key=lambda past: (len(past.culprits), past.restarts))


def _agree(candidates: Sequence[Candidate]) -> bool:
    return len({each.arrival.terms for each in candidates}) <= 1


def _assign_ranks(candidates: Sequence[Candidate]) -> Decision:
    """By host name, so that a node has the same rank in every run, and neighbours are likely to be close."""
    ranked = sorted(_chosen(candidates), key=lambda each: _natural(each.arrival.host))
    hosts, master = tuple(each.arrival.host for each in ranked), ranked[0].answer
    assert master is not None
    address = master.address or (LOOPBACK if len(set(hosts)) == 1 else hosts[0])
    store_node = next((rank for rank, each in enumerate(ranked) if each.arrival.serves_store), None)
    ids = tuple(each.id for each in ranked)
    past, is_elastic = _past_of(candidates), ranked[0].arrival.terms.nodes.is_range
    return Decision(
        ids=ids,
        hosts=hosts,
        address=address,
        ports=master.ports,
        store_node=store_node,
        names=tuple(each.arrival.name for each in ranked) if is_elastic and len(set(hosts)) < len(hosts) else (),
        past=past,
        left_out=tuple(each.id for each in candidates if past.leaves_out(each.arrival) and each.id not in ids),
        is_elastic=is_elastic,
    )


def _disagreement(candidates: Sequence[Candidate]) -> str:
    parties: dict[Terms, list[Candidate]] = {}
    for each in candidates:
        parties.setdefault(each.arrival.terms, []).append(each)
    return "; ".join(sorted(f"{some(_hosts(party))}: {terms}" for terms, party in parties.items()))


def _hosts(candidates: Sequence[Candidate]) -> list[str]:
    return sorted((each.arrival.host for each in candidates), key=_natural)


def _natural(name: str) -> list[str | int]:
    """So that gpu2 comes before gpu10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]
