"""What each node of a job has to say about a run, and the one story that follows from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from supervisor._core.failure import blame, hangs
from supervisor._core.failure.blame import Evidence, Sighting
from supervisor._core.report import Failure, Outcome, ProcessRecord, Suspect

_LAST = 2**63


@dataclass
class NodeEvidence:
    """A piece of evidence that can travel. Clocks differ between nodes, so its time is one of etcd's revisions."""

    failure: Failure
    node: int
    number: int | None = None  # in that node's own evidence
    after_stop: bool = False
    in_pipeline: bool = False
    is_early: bool = True  # it was known when the node raised the alarm
    revision: int = _LAST


@dataclass(kw_only=True)
class Account:
    """Of one node, with its best claim to the root cause first. An alarm is a hasty one; the joint one is of all."""

    node: int = 0
    outcome: Outcome
    was_asked: bool = False  # to stop, before it knew of any failure
    pause: float | None = None  # after which it would start again
    change: str | None = None  # a node has joined or left, and the job starts again at no charge
    ends_job: bool = False  # it was asked to stop, and the others cannot go on without it
    testimonies: list[NodeEvidence] = field(default_factory=list)  # nodes of other releases know it by this name
    processes: list[ProcessRecord] = field(default_factory=list)
    sightings: list[Sighting] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    hang: str | None = None
    failures_left_out: int = 0
    processes_left_out: int = 0

    @property
    def failures(self) -> list[Failure]:
        return [each.failure for each in self.testimonies]

    @property
    def goes_on(self) -> bool:
        return self.change is not None or (self.outcome == "failed" and self.pause is not None)

    def dated(self, early: int, late: int) -> "Account":
        dated = [replace(each, revision=early if each.is_early else late) for each in self.testimonies]
        return replace(self, testimonies=dated)


def node_evidence(evidence: Sequence[Evidence], node: int, *, early: int) -> list[NodeEvidence]:
    """The first `early` pieces were known at the alarm."""
    ranked = sorted(enumerate(evidence), key=lambda pair: (pair[1].standing(has_peers=True), pair[1].at))
    return [
        NodeEvidence(replace(each.failure), node, number, each.after_stop, each.in_pipeline, is_early=number < early)
        for number, each in ranked
    ]


def loss_of(node: int, host: str, why: str = "it died or was cut off, and its lease has ended") -> Account:
    failure = Failure(process=f"node {node}", host=host, kind="lost", message=f"was lost: {why}")
    return Account(node=node, outcome="lost", testimonies=[NodeEvidence(failure=failure, node=node)])


def change_by(node: int, change: str) -> Account:
    return Account(node=node, outcome="stopped", was_asked=True, pause=0.0, change=change)


def gather(hosts: Sequence[str], filed: Mapping[int, Account], alarm: Account | None) -> list[Account]:
    """The accounts of all nodes. Of one that has gone there is only that fact, and the alarm if it was about it."""
    accounts = []
    for node, host in enumerate(hosts):
        if node in filed:
            accounts.append(filed[node])
        elif alarm is None or alarm.node != node:
            accounts.append(loss_of(node, host))
        else:
            accounts += [alarm, loss_of(node, host)] if alarm.outcome == "failed" else [alarm]
    return accounts


def merge(accounts: Sequence[Account], change: str | None = None) -> Account:
    """`change` is that of the alarm."""
    # A node may see its peers go away before it hears that they were asked to.
    was_asked = change is not None or any(each.was_asked for each in accounts)
    pieces = {_evidence(each, was_asked): each for account in accounts for each in account.testimonies}
    ranked, suspects, hang = hangs.explain(list(pieces), [seen for each in accounts for seen in each.sightings])
    testimonies = [pieces.get(each) or _of_the_rank_waited_for(each.failure, accounts) for each in ranked]
    is_complete = all(each.outcome == "completed" for each in accounts)
    pauses = [each.pause for each in accounts if each.outcome != "lost"]
    outcome: Outcome = "failed" if testimonies else "completed" if is_complete else "stopped"
    return Account(
        outcome=outcome,
        change=change if outcome == "stopped" and not any(each.ends_job for each in accounts) else None,
        pause=None if None in pauses else max(filter(None, pauses), default=0.0),
        testimonies=testimonies,
        processes=[record for each in accounts for record in each.processes],
        suspects=suspects,
        hang=hang,
        failures_left_out=sum(each.failures_left_out for each in accounts) if testimonies else 0,
        processes_left_out=sum(each.processes_left_out for each in accounts),
    )


def _of_the_rank_waited_for(failure: Failure, accounts: Sequence[Account]) -> NodeEvidence:
    nodes = (each.node for each in accounts if any(seen.record.name == failure.process for seen in each.sightings))
    return NodeEvidence(failure, next(nodes))


def _evidence(piece: NodeEvidence, was_asked: bool) -> Evidence:
    after_stop = piece.after_stop or (was_asked and blame.says_peer_is_gone(piece.failure))
    return Evidence(piece.failure, piece.revision, after_stop, in_pipeline=piece.in_pipeline)


def with_own_failures(joint: Account, node: int, evidence: Sequence[Evidence]) -> list[Failure]:
    """The joint account's failures, with those of `node` as whole as they were before they had to fit into etcd."""
    own = {number: each.failure for number, each in enumerate(evidence)}
    failures = []
    for each in joint.testimonies:
        failure = own.pop(each.number) if each.node == node and each.number is not None else each.failure
        failure.consequence = each.failure.consequence
        failures.append(failure)
    return [*failures, *own.values()] if failures else []
