"""One node's presence in etcd, for one run. Under /supervisor/JOB/ there are:

    nodes/ID/...    what a node says. It lasts as long as the node's lease
    lobby/...       the board of the nodes that wait to start
    runs/N/...      the board of those that started together

Every node watches one board, where little is written. Only the board's chair watches the nodes, so the traffic grows
with their number and not with its square. The chair keeps nothing to itself, and anyone can take its place.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any, NoReturn, TypeVar
from urllib.parse import quote

import msgspec

from supervisor._child.waiting import Changes, first_of
from supervisor._cluster.etcd import Etcd, Lease, Mirror
from supervisor._cluster.gateway import EtcdError, Gateway, Json, Refused

T = TypeVar("T")

NODES = "nodes/"
CHAIR = "chair"

_LEAVING_SECONDS = 2.0


class Node:
    def __init__(self, etcd: Etcd) -> None:
        self.etcd = etcd
        self.lease = Lease(etcd)
        self.changes = Changes()

    @property
    def id(self) -> str:
        return f"{self.lease.id:x}"

    def say(self, topic: str, message: object = None) -> Json:
        return self.post(f"{NODES}{self.id}/{topic}", message)

    def post(self, key: str, message: object) -> Json:
        return self.etcd.put(key, msgspec.to_builtins(message), self.lease.id)

    async def post_lasting(self, key: str, message: object) -> Json:
        """As `post`, but it outlasts this node for long enough that all the others can read it."""
        return self.etcd.put(key, msgspec.to_builtins(message), await self.etcd.grant(2 * self.etcd.time_to_live))

    async def mirror(self, folder: str) -> Mirror:
        mirror = Mirror(self.etcd, folder, self.changes)
        await mirror.load()
        return mirror

    async def chair_when_needed(self, board: Mirror, duty: Callable[[Mirror], Coroutine[Any, Any, object]]) -> NoReturn:
        """Takes the chair whenever nobody has it. While it is ours, `duty` runs with a mirror of the nodes."""
        async for _ in self.changes:
            if CHAIR not in board.stored:
                await self.take_chair(board)
            elif self._is_chair(board):
                nodes = await self.mirror(NODES)
                await first_of(nodes.follow(), duty(nodes), self._until_replaced(board))
        raise AssertionError("changes never end")

    async def take_chair(self, board: Mirror) -> None:
        """Unless someone else has since we last looked."""
        key = board.folder + CHAIR
        await self.etcd.transact([self.etcd.is_still(key, board.stored.get(CHAIR))], [self.post(key, self.id)])

    async def leave(self) -> None:
        """The last one out clears up. If that fails, the leases will."""
        etcd = self.etcd
        if self.lease.is_good:
            with suppress(EtcdError, TimeoutError):
                async with asyncio.timeout(_LEAVING_SECONDS):
                    await self.lease.give_up()
                    if not await etcd.count(NODES):  # which is much cheaper for etcd than the condition below
                        await etcd.transact([etcd.is_still(NODES, None)], [etcd.delete("")])

    def _is_chair(self, board: Mirror) -> bool:
        return CHAIR in board.stored and board.stored[CHAIR].value == self.id

    async def _until_replaced(self, board: Mirror) -> None:
        async for _ in self.changes:
            if not self._is_chair(board):
                return


@asynccontextmanager
async def open_node(gateway: Gateway, job: str, *, tolerance: float, nodes: int) -> AsyncIterator[Node]:
    async with aclosing(gateway):
        node = Node(Etcd(gateway, f"/supervisor/{quote(os.fsencode(job), safe='')}/", tolerance, nodes))
        try:
            yield node
        finally:
            await node.leave()


def read(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise Refused(f"another node's message makes no sense ({error}); do all run the same release?") from None
