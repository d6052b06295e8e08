"""The rules of the meeting and of the joint account, and what fits into etcd. None of this needs etcd."""

import json
from dataclasses import asdict, replace

import pytest

from supervisor._cluster.node import read
from supervisor._core.failure import blame
from supervisor._core.failure.blame import Evidence, Sighting
from supervisor._core.kinds import Span
from supervisor._core.nodes import abridge, accounts, meeting
from supervisor._core.nodes.accounts import Account
from supervisor._core.nodes.meeting import Answer, Arrival, Candidate, Past, Terms
from supervisor._core.report import Failure, ProcessRecord

HOSTS = ["a", "b", "c"]


def candidate(host, state="answered", *, overdue=False, address=None):
    answer = Answer(address, (1234,)) if state == "answered" else None
    arrival = Arrival(host, Terms(Span(2, 2), (1,)))
    return Candidate(id=f"id of {host}", arrival=arrival, is_new=state == "new", is_overdue=overdue, answer=answer)


@pytest.mark.parametrize(
    ("states", "is_needed"),
    [
        ("new", False),
        ("new new", True),
        ("silent silent new", False),
        ("silent answered new", True),
        ("answered answered new", False),
    ],
)
def test_the_roll_is_called_when_the_room_looks_full(states, is_needed):
    assert (
        meeting.needs_call([candidate(host, state) for host, state in zip(HOSTS, states.split(), strict=False)])
        is is_needed
    )


def test_the_first_to_answer_start_and_the_rest_wait():
    candidates = [candidate("dead", "silent"), candidate("n10"), candidate("n9", address="10.0.0.9"), candidate("n1")]
    decision = meeting.decide(candidates, answers_have_ceased=False)
    assert (decision.hosts, decision.address, decision.problem) == (("n9", "n10"), "10.0.0.9", None)


@pytest.mark.parametrize(("hosts", "address"), [("aa", "127.0.0.1"), ("ab", "a")])
def test_a_master_that_reaches_etcd_on_loopback(hosts, address):
    assert meeting.decide([candidate(host) for host in hosts], answers_have_ceased=False).address == address


def test_a_refusal_waits_for_slow_answers_and_does_not_count_the_dead():
    candidates = [candidate("a", "silent"), candidate("b", overdue=True)]
    assert meeting.decide(candidates, answers_have_ceased=False) is None
    problem = meeting.decide(candidates, answers_have_ceased=True).problem
    assert problem.startswith("only 1 of 2 arrived in time (b); 1 more under this id have died")


def elastic(host, state="answered", *, has_waited=False, culprits=""):
    arrival = Arrival(host, Terms(Span(2, 4), (1,)), past=Past(len(culprits), tuple(culprits)))
    return replace(candidate(host, state), arrival=arrival, has_waited=has_waited)


def starters(candidates, *, ceased=False):
    decision = meeting.decide(candidates, answers_have_ceased=ceased)
    return decision and "".join(decision.hosts)


def test_a_range_starts_when_it_is_full_or_the_least_have_had_the_last_call():
    assert starters([elastic(host) for host in "abcde"]) == "abcd"
    assert starters([elastic("a", has_waited=True), elastic("b"), elastic("c")]) is None
    assert starters([elastic("a", has_waited=True), elastic("b", has_waited=True), elastic("c")]) == "abc"


def test_a_range_does_not_start_without_one_that_is_about_to_answer():
    ready = [elastic(host, has_waited=True) for host in "ab"]
    assert [starters([*ready, elastic("c", "silent")], ceased=each) for each in (False, True)] == [None, "ab"]
    assert starters([*ready, elastic("c", "new")], ceased=True) is None
    assert meeting.needs_call([*ready, elastic("c", "new")])


@pytest.mark.parametrize(
    ("hosts", "culprits", "expected"),
    [("abc", "b", "abc"), ("abc", "bab", "ac"), ("ab", "bb", "ab"), ("abc", "bbcc", "ab")],
)
def test_a_node_that_has_caused_two_failures_is_left_out_while_enough_remain(hosts, culprits, expected):
    """Only the first node knows of them."""
    assert starters([elastic(host, has_waited=True, culprits=culprits * (host == "a")) for host in hosts]) == expected


def test_old_failures_are_forgotten():
    past, bad = Past(), elastic("a").arrival
    assert [(past := past.with_culprit(host)).leaves_out(bad) for host in "aabcd"] == [False, True, True, True, False]


def failure(rank, kind="ValueError", message="oops", **more):
    return Failure(process=f"rank {rank}", rank=rank, kind="exception", type=kind, message=message, **more)


def failed(node, *failures, at=0.0, revision=1, **more):
    said = accounts.node_evidence([Evidence(each, at) for each in failures], node, early=1)
    return Account(node=node, outcome="failed", testimonies=said, **more).dated(revision, revision + 100)


def told(filed):
    return [(each.process, each.consequence) for each in accounts.merge(filed).failures]


def test_failures_are_ordered_by_revision_whatever_the_clocks_say():
    filed = [failed(0, failure(0), at=1, revision=8), failed(1, failure(1), failure(2), at=9e9, revision=7)]
    assert told(filed) == [("rank 1", False), ("rank 0", False), ("rank 2", False)]


def test_a_lost_node_outranks_the_errors_that_it_caused():
    filed = {0: failed(0, failure(0, "ConnectionResetError")), 1: Account(node=1, outcome="stopped")}
    assert told(accounts.gather(HOSTS, filed, filed[0])) == [("node 2", False), ("rank 0", True)]


def test_the_alarm_speaks_for_a_node_that_died_after_raising_it():
    filed = {node: Account(node=node, outcome="stopped") for node in (0, 1)}
    assert told(accounts.gather(HOSTS, filed, failed(2, failure(2)))) == [("rank 2", False), ("node 2", False)]


def test_a_stop_excuses_only_the_errors_that_it_caused():
    asked = Account(outcome="stopped", was_asked=True)
    assert accounts.merge([asked, failed(1, failure(1, "BrokenPipeError"))]).outcome == "stopped"
    assert accounts.merge([asked, failed(1, failure(1))]).outcome == "failed"


@pytest.mark.parametrize(("pauses", "agreed"), [((1.0, 4.0), 4.0), ((0.0, 0.0), 0.0), ((1.0, None), None)])
def test_a_restart_needs_every_node_that_is_left(pauses, agreed):
    filed = {node: Account(node=node, outcome="stopped", pause=pause) for node, pause in enumerate(pauses)}
    assert accounts.merge(accounts.gather(HOSTS, filed, None)).pause == agreed


def through_etcd(account, limit):
    text = json.dumps(abridge.pack(account, limit), separators=(",", ":"))
    assert len(text) <= limit
    return read(abridge.unpack(json.loads(text)), Account)


def test_a_suspect_is_found_on_another_node():
    left = Sighting(ProcessRecord(name="rank 1", host="b"), 1, "job", has_left=True)
    waiting = Sighting(ProcessRecord(name="rank 0", host="a"), 0, "job", has_left=False)
    filed = [failed(0, failure(0, "BrokenPipeError"), sightings=[waiting])]
    filed.append(Account(node=1, outcome="completed", sightings=[left]))
    (suspect,) = accounts.merge([through_etcd(each, abridge.ALARM_BYTES) for each in filed]).suspects
    assert (suspect.rank, suspect.host, suspect.reason) == (1, "b", "left_early")


def test_an_account_that_fits_arrives_whole():
    sent = failure(0, message="\ud800\0{}", traceback="line\n" * 100, log_tail=["$"] * 100, exit_code=0)
    (arrived,) = through_etcd(failed(0, sent), abridge.ALARM_BYTES).failures
    assert asdict(arrived) == asdict(sent)


def test_the_cause_survives_whatever_else_has_to_go():
    noise = "\N{FIRE}" * 2000
    cause = failure(0, message=f"begin {noise} end", traceback=noise * 100, log_tail=[noise] * 100)
    echoes = [failure(rank, "BrokenPipeError", f"peer {rank}", traceback=f"in {rank}") for rank in range(1, 2000)]
    processes = [ProcessRecord(name=f"rank {rank}", ended="stopped") for rank in range(2000)]
    processes[-1].ended = "survived"
    odd_one = failure(2000, "ConnectionResetError", traceback="elsewhere")
    arrived = through_etcd(failed(0, *echoes, odd_one, cause, processes=processes), abridge.ALARM_BYTES)
    assert [group[0].type for group in blame.alike(arrived.failures)] == [cause.type, echoes[0].type, odd_one.type]
    assert arrived.failures[0].message.startswith("begin ")
    assert arrived.failures[0].message.endswith(" end")
    assert arrived.processes[0].ended == "survived"
    assert len(arrived.failures) + arrived.failures_left_out == 2001
    assert len(arrived.processes) + arrived.processes_left_out == 2000


def test_a_loss_is_no_consequence_whatever_the_network_said():
    (failure,) = accounts.merge([accounts.loss_of(0, "a", "etcd at http://a:1: Connection reset by peer")]).failures
    assert not failure.consequence
