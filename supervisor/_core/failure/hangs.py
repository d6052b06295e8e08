"""Whether a job has hung, and which of its ranks the others are waiting for."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from supervisor._core.failure import blame, hang_wording, peer_errors
from supervisor._core.failure.blame import Evidence, Sighting
from supervisor._core.failure.whereabouts import Whereabouts
from supervisor._core.report import Failure, Suspect

_LIKELIEST_FIRST = ("suspended", "holds_gil", "running", "waiting", "ended")


class Age(IntEnum):
    """How long something has gone on."""

    BRIEF = 0
    STUCK = 1  # for `stall_after`
    OVERDUE = 2  # for `hang_timeout`


class Ages(NamedTuple):
    """Of one node's ranks."""

    quiet: Age = Age.BRIEF  # none has begun a collective or called `heartbeat()`
    waiting: Age = Age.BRIEF  # one has waited in a collective
    idle: Age = Age.BRIEF  # none has moved, printed or computed
    have_ended: bool = False


@dataclass(frozen=True, kw_only=True)
class Notice:
    """For all nodes. One whose age is BRIEF says that the job moves again."""

    job: str
    age: Age
    summary: str = ""
    stacks: str = ""
    rank: int | None = None  # that is to fail once it is overdue
    charge: str = ""


class Explanation(NamedTuple):
    evidence: list[Evidence]
    suspects: list[Suspect]
    hang: str | None = None


def age_of_job(nodes: Sequence[Ages]) -> Age:
    """Ranks that work without collectives are healthy, for as long as none waits for them."""
    if all(each.have_ended for each in nodes):
        return Age.BRIEF
    stands_still = max(max(each.waiting for each in nodes), min(each.idle for each in nodes))
    return min(stands_still, *(each.quiet for each in nodes))


def notice_of(job: str, age: Age, ranks: Sequence[Whereabouts]) -> Notice:
    living = [each for each in ranks if each.state != "ended"]
    if age is Age.BRIEF or not living:
        return Notice(job=job, age=Age.BRIEF)
    odd = odd_ones(ranks)
    chosen = next((each for each in odd if each.state != "ended"), living[0])
    return Notice(
        job=job,
        age=age,
        summary=hang_wording.summary(ranks, odd),
        stacks=hang_wording.stacks(ranks, odd),
        rank=chosen.rank,
        charge=hang_wording.charge(chosen, ranks) if chosen in odd else "made no progress, nor did any other rank",
    )


def odd_ones(ranks: Sequence[Whereabouts]) -> list[Whereabouts]:
    """The likeliest cause first. None, unless some rank has been waiting."""
    waiting = [each for each in ranks if each.state == "waiting"]
    groups = {each.group for each in waiting if each.has_waited}
    # On a GPU a collective returns at once, so a rank on the same line as one that waits is no different.
    shared = {each.spot.stack for each in waiting if each.has_waited} - {""}
    absent = [
        each
        for each in ranks
        if each.state != "waiting"
        and not (each.state == "running" and each.spot.stack in shared)
        and any(_is_member(each, group) for group in groups)
    ]
    odd = absent or list({each.rank: each for group in groups for each in _outvoted(waiting, group)}.values())
    return sorted(odd, key=lambda each: (_LIKELIEST_FIRST.index(each.state), each.rank))


def _is_member(rank: Whereabouts, group: str) -> bool:
    return not (group and rank.groups) or group in rank.groups


def _outvoted(waiting: Sequence[Whereabouts], group: str) -> list[Whereabouts]:
    """Those who wait for something else than most of that group's members do."""
    members = [each for each in waiting if _is_member(each, group) and each.has_waited]
    (common, votes), *others = Counter(map(_call_of, members)).most_common(2)
    is_clear = common[0] == group and all(votes > fewer for _, fewer in others)
    return [each for each in members if _call_of(each) != common] if is_clear else []


def _call_of(rank: Whereabouts) -> tuple[str, str]:
    return rank.group, rank.collective or rank.wait


def explain(evidence: Sequence[Evidence], sightings: Sequence[Sighting]) -> Explanation:
    """`blame.weigh`, except that a timeout is the fault of the rank that was waited for."""
    ranked = blame.weigh(evidence)
    failures = [each.failure for each in ranked]
    suspects = blame.suspects(failures, sightings)
    jobs = {each.job for each in sightings if each.record.name == failures[0].process} if _timed_out(failures) else ()
    seen = {each.rank: each for each in sightings if each.job in jobs}
    ranks = [each.whereabouts for _, each in sorted(seen.items()) if each.whereabouts]
    if not any(each.has_waited for each in ranks):
        return Explanation(ranked, suspects)
    odd = odd_ones(ranks)
    hang = f"{hang_wording.summary(ranks, odd)}\n{hang_wording.stacks(ranks, odd)}"
    if not odd:
        return Explanation(ranked, suspects, hang)
    names = {seen[each.rank].record.name for each in odd}
    timeouts = [each for each in ranked if each.failure.kind == "timeout" and each.failure.rank is not None]
    for each in timeouts:
        each.failure.consequence = each.failure.process not in names
    own = (each for each in timeouts if each.failure.process == seen[odd[0].rank].record.name)
    cause = next(own, None) or Evidence(_failure_of(seen[odd[0].rank], odd[0], ranks), ranked[0].at)
    suspects = [blame.suspect(seen[each.rank], has_left=each.state == "ended") for each in odd]
    return Explanation([cause, *(each for each in ranked if each is not cause)], suspects, hang)


def _timed_out(failures: Sequence[Failure]) -> bool:
    if not failures or failures[0].rank is None:
        return False
    if failures[0].consequence:
        return any(peer_errors.is_timeout(each.message) for each in failures)
    return failures[0].kind == "timeout"


def _failure_of(sighting: Sighting, rank: Whereabouts, ranks: Sequence[Whereabouts]) -> Failure:
    record = sighting.record
    return Failure(
        process=record.name,
        rank=rank.rank,
        host=rank.host,
        pid=record.pid,
        kind="timeout",
        message=hang_wording.charge(rank, ranks),
        traceback=rank.threads or record.stack or rank.spot.stack or None,
        exit_code=record.exit_code,
        signal=record.signal,
    )
