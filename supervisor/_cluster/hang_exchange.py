"""Where the ranks of all nodes stand. While a job makes progress, nothing is written.

A node whose ranks are quiet says for how long. A survey is a request on the board, which every node answers. The chair
makes one when all are quiet, and then posts a notice. Any node makes one for `supervisor stacks`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

from supervisor._child.waiting import first_of
from supervisor._cluster.etcd import Mirror
from supervisor._cluster.node import NODES, Node, read
from supervisor._core.failure import hangs
from supervisor._core.failure.hangs import Age, Ages, Notice
from supervisor._core.failure.whereabouts import Whereabouts
from supervisor._core.nodes import abridge

Survey = Callable[[bool], Awaitable[list[Whereabouts]]]  # of this node; whether with native frames

_AGES = "ages/"
_NOTICE = "notice/"
_SURVEY = "survey"
_SURVEY_SECONDS = 20.0


class HangExchange:
    def __init__(self, node: Node, folder: str, ids: Sequence[str]) -> None:
        self._node = node
        self._etcd = node.etcd
        self._folder = folder
        self._ids = ids
        self._unsent: dict[str, Ages] = {}
        self._jobs: set[str] = set()  # of which this node has told

    def tell(self, job: str, ages: Ages) -> None:
        self._unsent[job] = ages
        self._jobs.add(job)
        self._node.changes.note()

    async def attend(self, board: Mirror, on_notice: Callable[[Notice], None], survey: Survey) -> NoReturn:
        await first_of(self._send(), self._listen(board, on_notice), self._answer(board, survey))

    async def survey(self, *, native: bool) -> tuple[list[Whereabouts], list[int]]:
        """With the nodes that have not answered in time."""
        asked = await self._etcd.transact([], [self._node.post(self._folder + _SURVEY, native)])
        nodes = await self._node.mirror(NODES)

        def answers() -> list[Any]:
            said = (nodes.stored.get(f"{who}/{_SURVEY}") for who in self._ids)
            return [each.value[1] if each and each.value[0] >= asked else None for each in said]

        async def all_have_answered() -> None:
            async for _ in self._node.changes:
                if all(answers()):
                    return

        with suppress(TimeoutError):
            async with asyncio.timeout(_SURVEY_SECONDS):
                await first_of(all_have_answered(), nodes.follow())
        found = answers()
        return await asyncio.to_thread(_ranks_in, filter(None, found)), [at for at, it in enumerate(found) if not it]

    async def _send(self) -> NoReturn:
        async for _ in self._node.changes:
            while self._unsent:
                job, ages = self._unsent.popitem()
                await self._etcd.transact([], [self._node.say(_AGES + job, ages)])
        raise AssertionError("changes never end")

    async def _listen(self, board: Mirror, on_notice: Callable[[Notice], None]) -> NoReturn:
        heard: dict[str, int] = {}
        async for _ in self._node.changes:
            for name, stored in board.stored.items():
                if name.startswith(_NOTICE) and heard.get(name) != stored.modified:
                    heard[name] = stored.modified
                    on_notice(read(stored.value, Notice))
        raise AssertionError("changes never end")

    async def _answer(self, board: Mirror, survey: Survey) -> NoReturn:
        answered = 0
        async for _ in self._node.changes:
            if (request := board.stored.get(_SURVEY)) and request.modified > answered:
                answered = request.modified
                packed = abridge.pack_ranks(await survey(request.value), abridge.account_bytes(len(self._ids)))
                await self._etcd.transact([], [self._node.say(_SURVEY, [answered, packed])])
        raise AssertionError("changes never end")

    # The chair's part

    async def act_as_chair(self, nodes: Mirror) -> NoReturn:
        posted: dict[str, Age] = {}
        async for _ in self._node.changes:
            for job in list(self._jobs):
                if (age := self._age_of(job, nodes)) != posted.get(job, Age.BRIEF):
                    ranks = [each for each in (await self.survey(native=False))[0] if each.job == job] if age else []
                    notice = await asyncio.to_thread(hangs.notice_of, job, age, ranks)
                    if age == self._age_of(job, nodes):
                        posted[job] = age
                        await self._etcd.transact([], [self._node.post(self._folder + _NOTICE + job, notice)])
        raise AssertionError("changes never end")

    def _age_of(self, job: str, nodes: Mirror) -> Age:
        said = []
        for who in self._ids:
            if (stored := nodes.stored.get(f"{who}/{_AGES}{job}")) is None:
                return Age.BRIEF
            said.append(stored.value)
        return hangs.age_of_job(read(said, list[Ages]))


def _ranks_in(packed: Any) -> list[Whereabouts]:
    return [rank for each in packed for rank in read(abridge.unpack(each), list[Whereabouts])]
