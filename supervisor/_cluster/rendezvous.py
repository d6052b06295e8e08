"""Waiting for the job's other nodes. `meeting` has the rules.

While a job with a range of nodes is running, nothing is decided, so it never runs twice. Those who wait ask to join it.
"""

import asyncio
import ipaddress
import socket
from contextlib import suppress
from typing import NamedTuple, NoReturn
from urllib.parse import urlsplit

from supervisor._child.waiting import first_of, stand_by
from supervisor._cluster.etcd import Mirror
from supervisor._cluster.node import CHAIR, Node, read
from supervisor._core.nodes import meeting
from supervisor._core.nodes.meeting import Answer, Arrival, Candidate, Decision, Terms
from supervisor._core.report import Outcome
from supervisor._runtime.loop.log import log
from supervisor._runtime.loop.machine import free_ports

_BOARD = "lobby/"
_CALL = "call"
_DECISION = "decision-"
_RUNNING = "running"  # what the nodes of such a job say, and the chair repeats on the board
_END = "end"
DECISIONS = _BOARD + _DECISION
END = _BOARD + _END
JOINS = "joins"

_PROMPT_SECONDS = 1.0  # in which a node that is alive is expected to act


class Patience(NamedTuple):
    deadline: float  # by the loop's clock
    join_timeout: float = 0.0  # to wait afresh for, after a run without this node
    last_call: float = 0.0
    later_calls: float = 0.0  # the last call after a run without this node


class JobHasEnded(Exception):
    """While this node waited to join it."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Rendezvous:
    def __init__(self, node: Node, arrival: Arrival, patience: Patience, address: str | None = None) -> None:
        self._node = node
        self._etcd = node.etcd
        self._arrival = arrival
        self._patience = patience
        self._address = address
        self._asked_to_join = 0  # the revision at which that run was first seen
        self._is_spare = False
        self._loop = asyncio.get_running_loop()

    async def meet(self) -> tuple[str, Decision]:
        """The decision about this node, and a name that no other run has had."""
        node = self._node
        self._address = self._address or await _address_towards(self._etcd.gateway.endpoint)
        self._arrived = await self._etcd.transact([], [node.say("arrival", self._arrival)])
        self._board = await node.mirror(_BOARD)
        met = await first_of(
            self._attend(),
            self._board.follow(),
            node.chair_when_needed(self._board, self._act_as_chair),
            self._replace_old_chair(),
            self._lose_patience(),
        )
        if met[1].is_elastic:
            await self._etcd.transact([], [node.say(_RUNNING)])
        return met

    async def _attend(self) -> tuple[str, Decision]:
        node, answered = self._node, self._arrived
        async for _ in node.changes:
            chair, is_deserted = self._board.stored.get(CHAIR), False
            for name, stored in self._board.stored.items():
                if name.startswith(_DECISION):
                    decision = read(stored.value, Decision)
                    if node.id in decision.ids:
                        return name.removeprefix(_DECISION), decision
                    if decision.problem is None and stored.created > self._arrived:
                        self._note_start_without_us(decision)
                    # A node may bid for the chair just before it reads that it is to start.
                    is_deserted |= chair is not None and chair.value in decision.ids
            if (end := self._board.stored.get(_END)) and end.modified > self._arrived:
                raise JobHasEnded(end.value)
            if (running := self._board.stored.get(_RUNNING)) and running.created > self._asked_to_join:
                if (terms := read(running.value, Terms)) != self._arrival.terms:
                    problem = f"those that are running: {terms}; {self._arrival.host}: {self._arrival.terms}"
                    return "", Decision(ids=(node.id,), problem=problem, is_mistake=True)
                if not (self._asked_to_join or self._is_spare):
                    log("info", "the job is running; this node joins it as soon as it has room")
                self._asked_to_join = running.created
                node.changes.note()
                await self._etcd.transact([], [node.say(JOINS, running.created)])
            if is_deserted:
                await node.take_chair(self._board)
            if (call := self._call) > answered:
                answer, answered = Answer(self._address, free_ports(len(self._arrival.terms.counts))), call
                await self._etcd.transact([], [node.say(f"answer-{call}", answer)])
        raise AssertionError("changes never end")

    def _note_start_without_us(self, decision: Decision) -> None:
        if not self._is_spare:
            self._is_spare = True
            if self._node.id in decision.left_out:
                log("warning", "this node is left out, as it has caused several failures; it waits as a spare")
            elif len(decision.ids) == self._arrival.terms.nodes.most:
                log("warning", "the job has started without this node, which is one too many; it waits as a spare")

    async def _replace_old_chair(self) -> NoReturn:
        await asyncio.sleep(_PROMPT_SECONDS)
        # A chair from before our time may be that of a run that was killed. It is cheaper to replace than to ask.
        if (chair := self._board.stored.get(CHAIR)) and chair.modified < self._arrived:
            await self._node.take_chair(self._board)
        await stand_by()

    async def _lose_patience(self) -> NoReturn:
        """Each run without this node begins its wait afresh. What it says has the last such run, and goes stale."""
        deadline = max(self._patience.deadline, self._loop.time() + _PROMPT_SECONDS)
        last_call, run = self._patience.last_call, 0
        while True:
            await first_of(self._say_when_due(last_call, deadline, run), self._until_run_after(run))
            async for _ in self._node.changes:
                if _RUNNING not in self._board.stored:
                    break
            last_call, deadline = self._patience.later_calls, self._loop.time() + self._patience.join_timeout
            run = self._asked_to_join

    async def _say_when_due(self, last_call: float, deadline: float, run: int) -> NoReturn:
        if self._arrival.terms.nodes.is_range:
            await asyncio.sleep(min(last_call, deadline - self._loop.time()))
            await self._etcd.transact([], [self._node.say("waited", run)])
        await asyncio.sleep(deadline - self._loop.time())
        await self._etcd.transact([], [self._node.say("overdue", run)])
        await stand_by()

    async def _until_run_after(self, run: int) -> None:
        async for _ in self._node.changes:
            if self._asked_to_join > run:
                return

    # The chair's part

    async def _act_as_chair(self, nodes: Mirror) -> None:
        node, etcd = self._node, self._etcd
        progress, progress_at = (0, 0), self._loop.time()
        async for _ in node.changes:
            call, candidates = self._call, self._candidates(nodes)
            running, is_known = self._terms_of_run(nodes, candidates), _RUNNING in self._board.stored
            if bool(running) != is_known:
                await etcd.transact(
                    [], [node.post(_BOARD + _RUNNING, running) if running else etcd.delete(_BOARD + _RUNNING)]
                )
            if running or is_known:
                continue
            if progress != (progress := (call, sum(each.answer is not None for each in candidates))):
                progress_at = self._loop.time()
                self._loop.call_later(1.1 * _PROMPT_SECONDS, node.changes.note)
            # A decision ends the call that it rests on, so no answer is counted twice, even by two chairs.
            unchanged = [etcd.is_still(_BOARD + _CALL, self._board.stored.get(_CALL))]
            have_ceased = self._loop.time() > progress_at + _PROMPT_SECONDS
            if decision := meeting.decide(candidates, answers_have_ceased=have_ceased):
                posting = await node.post_lasting(f"{DECISIONS}{call}", decision)
                await etcd.transact(unchanged, [posting, etcd.delete(_BOARD + _CALL), etcd.delete(_BOARD + CHAIR)])
            elif meeting.needs_call(candidates):
                await etcd.transact(unchanged, [node.post(_BOARD + _CALL, None)])

    def _terms_of_run(self, nodes: Mirror, candidates: list[Candidate]) -> Terms | None:
        """A decision is on the board for longer than its nodes take to say that they are running."""
        decisions = (each.value for name, each in self._board.stored.items() if name.startswith(_DECISION))
        starting = {who for each in decisions if each.get("is_elastic") for who in each["ids"]}
        running = (each for each in candidates if each.id in starting or f"{each.id}/{_RUNNING}" in nodes.stored)
        return next((each.arrival.terms for each in running), None)

    @property
    def _call(self) -> int:
        """The revision of the last roll call, or 0."""
        stored = self._board.stored.get(_CALL)
        return stored.modified if stored else 0

    def _candidates(self, nodes: Mirror) -> list[Candidate]:
        call, said, candidates = self._call, nodes.stored, []
        for key, stored in sorted(said.items(), key=lambda pair: pair[1].created):
            who, _, topic = key.partition("/")
            if topic == "arrival":
                answer = said.get(f"{who}/answer-{call}")
                run, waited, overdue = (said.get(f"{who}/{each}") for each in (JOINS, "waited", "overdue"))
                since = run.value if run else 0
                candidate = Candidate(
                    id=who,
                    arrival=read(stored.value, Arrival),
                    is_new=stored.modified > call,
                    is_overdue=overdue is not None and overdue.value >= since,
                    has_waited=waited is not None and waited.value >= since,
                    answer=read(answer.value, Answer) if answer else None,
                )
                candidates.append(candidate)
        return candidates


async def _address_towards(endpoint: str) -> str | None:
    """The address from which this node reaches etcd, as all the others do. To find it sends nothing."""
    url = urlsplit(endpoint)
    with suppress(OSError):
        found = await asyncio.get_running_loop().getaddrinfo(url.hostname, url.port or 1, type=socket.SOCK_DGRAM)
        for family, kind, _, _, place in found:
            with suppress(OSError), socket.socket(family, kind) as probe:
                probe.connect(place)
                address: str = probe.getsockname()[0]
                return None if ipaddress.ip_address(address).is_loopback else address
    return None
