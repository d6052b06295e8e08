"""The nodes that have started together: the alarm that stops them all, their accounts, and the joint account."""

import asyncio
from collections.abc import Callable

from supervisor._child.waiting import first_of, stand_by
from supervisor._cluster.etcd import Mirror, Stored
from supervisor._cluster.gateway import Json
from supervisor._cluster.node import Node, read
from supervisor._core.nodes import abridge, accounts
from supervisor._core.nodes.accounts import Account
from supervisor._core.nodes.meeting import Decision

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
        self._node = node
        self._etcd = node.etcd
        self._folder = f"{RUNS}{run}/"

    async def attend(self, on_alarm: Callable[[Account], None]) -> Account:
        """Returns the joint account, which comes when every node has filed its account or is lost."""
        board = await self._node.mirror(self._folder)
        return await first_of(
            self._listen(board, on_alarm), board.follow(), self._node.chair_when_needed(board, self._act_as_chair)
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
            if len(lost) + sum(f"{who}/account" in nodes.stored for who in self._ids) == len(self._ids):
                break
            if lost and self.alarm is None:
                await self._sound(accounts.loss_of(lost[0], self.hosts[lost[0]]))
        # With a thousand accounts this takes a while, and the lease has to be kept up meanwhile.
        packed = await asyncio.to_thread(self._judge, dict(nodes.stored))
        key = self._folder + _JOINT
        await self._etcd.transact([self._etcd.is_still(key, None)], [await self._node.post_lasting(key, packed)])
        await stand_by()

    def _judge(self, said: dict[str, Stored]) -> object:
        filed = {
            rank: _account_in(said[f"{who}/account"], said.get(f"{who}/alarmed"))
            for rank, who in enumerate(self._ids)
            if f"{who}/account" in said
        }
        return abridge.pack(accounts.merge(accounts.gather(self.hosts, filed, self.alarm)), abridge.JOINT_BYTES)


def _account_in(stored: Stored, alarmed: Stored | None = None) -> Account:
    return read(abridge.unpack(stored.value), Account).dated((alarmed or stored).created, stored.created)
