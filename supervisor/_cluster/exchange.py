"""The nodes that have started together: the alarm that stops them all, their accounts, and the joint account."""

import asyncio
from collections.abc import Callable

from supervisor._child.waiting import first_of, stand_by
from supervisor._cluster.etcd import Mirror, Stored
from supervisor._cluster.gateway import Json
from supervisor._cluster.hang_exchange import HangExchange, Survey
from supervisor._cluster.node import Node, read
from supervisor._cluster.rendezvous import END, JOINS
from supervisor._core.failure.hangs import Notice
from supervisor._core.nodes import abridge, accounts
from supervisor._core.nodes.accounts import Account
from supervisor._core.nodes.meeting import Arrival, Decision

RUNS = "runs/"

_ALARM = "alarm"
_JOINT = "verdict"


class Exchange:
    def __init__(self, node: Node, run: str, decision: Decision) -> None:
        self.hosts = decision.hosts
        self.store_node = decision.store_node
        self.node_rank = decision.ids.index(node.id)
        self.alarm: Account | None = None  # the first; it vanishes from the board if its author does
        self._ids = decision.ids
        self._decision = decision
        self._began = int(run)  # a revision
        self._node = node
        self._etcd = node.etcd
        self._folder = f"{RUNS}{run}/"
        self.hangs = HangExchange(node, self._folder, decision.ids)

    async def attend(
        self, on_alarm: Callable[[Account], None], on_notice: Callable[[Notice], None], survey: Survey
    ) -> Account:
        """Returns the joint account, which comes when every node has filed its account or is lost."""
        board = await self._node.mirror(self._folder)
        return await first_of(
            self._listen(board, on_alarm),
            self.hangs.attend(board, on_notice, survey),
            board.follow(),
            self._node.chair_when_needed(
                board, lambda nodes: first_of(self._act_as_chair(nodes), self.hangs.act_as_chair(nodes))
            ),
        )

    async def raise_alarm(self, alarm: Account) -> None:
        """Only the first is heard, but each takes a revision, by which the failures are put in order."""
        await self._sound(alarm, self._node.say("alarmed"))

    async def file(self, account: Account) -> None:
        packed = await asyncio.to_thread(abridge.pack, account, abridge.account_bytes(len(self._ids)))
        await self._etcd.transact([], [self._node.say("account", packed)])

    async def _sound(self, alarm: Account, *anyway: Json) -> None:
        key = self._folder + _ALARM
        posts = [] if self.alarm else [self._node.post(key, abridge.pack(alarm, abridge.ALARM_BYTES))]
        await self._etcd.transact([self._etcd.is_still(key, None)], [*posts, *anyway], anyway)

    async def _listen(self, board: Mirror, on_alarm: Callable[[Account], None]) -> Account:
        async for _ in self._node.changes:
            if self.alarm is None and (stored := board.stored.get(_ALARM)):
                self.alarm = _account_in(stored)
                on_alarm(self.alarm)
            if stored := board.stored.get(_JOINT):
                return _account_in(stored)
        raise AssertionError("changes never end")

    # The chair's part

    async def _act_as_chair(self, nodes: Mirror) -> None:
        async for _ in self._node.changes:
            lost = [rank for rank, who in enumerate(self._ids) if f"{who}/arrival" not in nodes.stored]
            filed = sum(f"{who}/account" in nodes.stored for who in self._ids)
            if len(lost) + filed == len(self._ids):
                break
            if lost and self.alarm is None:
                await self._sound(accounts.loss_of(lost[0], self.hosts[lost[0]]))
            elif self._decision.is_elastic and not filed and self.alarm is None and (host := self._newcomer(nodes)):
                await self._sound(accounts.change_by(self.node_rank, f"{host} has joined"))
        await self._hear_alarm()
        # With a thousand accounts this takes a while, and the lease has to be kept up meanwhile.
        joint = await asyncio.to_thread(self._judge, dict(nodes.stored))
        key, packed = self._folder + _JOINT, await asyncio.to_thread(abridge.pack, joint, abridge.JOINT_BYTES)
        posts = [await self._node.post_lasting(key, packed)]
        if self._decision.is_elastic and not joint.goes_on:
            posts.append(await self._node.post_lasting(END, joint.outcome))
        await self._etcd.transact([self._etcd.is_still(key, None)], posts)
        await stand_by()

    async def _hear_alarm(self) -> None:
        """The accounts come by another watch, and may have overtaken it."""
        if self.alarm is None and (stored := (await self._node.mirror(self._folder)).stored.get(_ALARM)):
            self.alarm = _account_in(stored)

    def _newcomer(self, nodes: Mirror) -> str | None:
        """One that asked before this run began may be dead."""
        for key, stored in nodes.stored.items():
            if (
                key.endswith(f"/{JOINS}")
                and stored.modified > self._began
                and (who := key.partition("/")[0]) not in self._ids
            ):
                arrival = read(nodes.stored[f"{who}/arrival"].value, Arrival)
                if len(self._ids) < arrival.terms.nodes.most and not self._decision.past.leaves_out(arrival):
                    return arrival.host
        return None

    def _judge(self, said: dict[str, Stored]) -> Account:
        filed = {
            rank: _account_in(said[f"{who}/account"], said.get(f"{who}/alarmed"))
            for rank, who in enumerate(self._ids)
            if f"{who}/account" in said
        }
        return accounts.merge(accounts.gather(self.hosts, filed, self.alarm), self.alarm.change if self.alarm else None)


def _account_in(stored: Stored, alarmed: Stored | None = None) -> Account:
    return read(abridge.unpack(stored.value), Account).dated((alarmed or stored).created, stored.created)
