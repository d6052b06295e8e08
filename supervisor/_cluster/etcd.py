"""Leases, transactions and watches on the keys under one prefix. Values are JSON.

The gateway spells keys and values in base64 and 64-bit numbers as strings, and leaves out every zero and false.
"""

import asyncio
import json
import math
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from supervisor._child.waiting import Changes
from supervisor._cluster.gateway import EtcdError, Gateway, Json, Refused, Unreachable

_TICK_SECONDS = 0.5
_MOST_REFRESHES_PER_TICK = 250  # by a whole job; one costs etcd about 0.4 ms
_REWATCH_PAUSE = 0.1
_QUIET_SECONDS = 60.0  # after which a watch is made anew, in case a firewall has dropped it without a word


class Stored(NamedTuple):
    value: Any
    created: int
    modified: int


class Etcd:
    """An outage of up to `tolerance` seconds goes unnoticed. A longer one is an EtcdError."""

    def __init__(self, gateway: Gateway, prefix: str, tolerance: float, nodes: int) -> None:
        self.gateway = gateway
        self.prefix = prefix
        self.refresh_seconds = _TICK_SECONDS * math.ceil(nodes / _MOST_REFRESHES_PER_TICK)
        # An outage may begin just before a refresh is due, and end just after a further try.
        self.time_to_live = math.ceil(tolerance + self.refresh_seconds + _TICK_SECONDS)

    async def call(self, method: str, request: Json) -> Json:
        return await self.gateway.call(method, request, self.time_to_live + _TICK_SECONDS)

    async def transact(self, conditions: Sequence[Json], then: Sequence[Json], otherwise: Sequence[Json] = ()) -> int:
        """Returns the revision that the store has afterwards."""
        reply = await self.call("kv/txn", {"compare": conditions, "success": then, "failure": otherwise})
        return int(reply["header"]["revision"])

    async def grant(self, seconds: int) -> int:
        return int((await self.call("lease/grant", {"TTL": seconds}))["ID"])

    async def count(self, folder: str) -> int:
        return int((await self.call("kv/range", {**self.span(folder), "count_only": True})).get("count", 0))

    def put(self, key: str, value: object, lease: int) -> Json:
        text = json.dumps(value, separators=(",", ":"))
        return {"request_put": {**self.span(key), "value": _encode(text), "lease": str(lease)}}

    def delete(self, key: str) -> Json:
        return {"request_delete_range": self.span(key)}

    def is_still(self, key: str, stored: Stored | None) -> Json:
        """That the key is as it was seen. None is for a key that is absent, or a folder that is empty."""
        return {**self.span(key), "target": "MOD", "result": "EQUAL", "mod_revision": stored.modified if stored else 0}

    def span(self, key: str) -> Json:
        """One key, or all that are in a folder, whose name ends with a slash."""
        whole = self.prefix + key
        if whole.endswith("/"):
            return {"key": _encode(whole), "range_end": _encode(whole[:-1] + chr(ord("/") + 1))}
        return {"key": _encode(whole)}


class Lease:
    """The keys that are put under it vanish when this process dies or is cut off."""

    def __init__(self, etcd: Etcd) -> None:
        self.id = 0
        self._etcd = etcd
        self._seconds = etcd.time_to_live
        self._loop = asyncio.get_running_loop()
        self._good_until = 0.0

    @property
    def is_good(self) -> bool:
        return self._loop.time() < self._good_until

    async def take(self, patience: float, on_trouble: Callable[[EtcdError], object]) -> None:
        reply = await self._etcd.gateway.call("lease/grant", {"TTL": self._seconds}, patience, on_trouble)
        self.id, self._good_until = int(reply["ID"]), self._loop.time() + self._seconds

    async def keep(self) -> NoReturn:
        """Raises when the lease may have ended, which is no later than others can learn of it."""
        refreshes: set[asyncio.Task[None]] = set()
        try:
            while self.is_good:
                age = self._loop.time() - (self._good_until - self._seconds)
                if age > self._etcd.refresh_seconds - _TICK_SECONDS / 2:
                    # One that is stuck must not hold up the next, which may be the first after an outage.
                    refreshes = {task for task in refreshes if not task.done()} | {asyncio.create_task(self._refresh())}
                await asyncio.sleep(min(_TICK_SECONDS, self._good_until - self._loop.time()))
        finally:
            for task in refreshes:
                task.cancel()
            await asyncio.gather(*refreshes, return_exceptions=True)
        problem = self._etcd.gateway.last_problem
        raise Unreachable("its lease has ended" + (f" ({problem})" if problem else ""))

    async def give_up(self) -> None:
        with suppress(Refused):  # it has ended already
            await self._etcd.call("lease/revoke", {"ID": str(self.id)})

    async def _refresh(self) -> None:
        sent_at = self._loop.time()
        with suppress(EtcdError):
            reply = await self._etcd.gateway.call_once("lease/keepalive", {"ID": str(self.id)}, self._seconds / 4)
            is_alive = int(reply.get("TTL", 0)) > 0
            self._good_until = max(self._good_until, sent_at + self._seconds) if is_alive else 0.0


class Mirror:
    """The keys in a folder, as of some recent revision. Each change is noted in `changes`."""

    def __init__(self, etcd: Etcd, folder: str, changes: Changes) -> None:
        self.folder = folder
        self.stored: dict[str, Stored] = {}
        self._etcd = etcd
        self._changes = changes
        self._revision = 0

    async def load(self) -> None:
        reply = await self._etcd.call("kv/range", self._etcd.span(self.folder))
        self.stored = {self._name(pair): self._stored(pair) for pair in reply.get("kvs", ())}
        self._revision = int(reply["header"]["revision"])
        self._changes.note()

    async def follow(self) -> NoReturn:
        """Load it first. Any break is mended by loading again, so it is no matter what history has been compacted."""
        while True:
            request = {"create_request": {**self._etcd.span(self.folder), "start_revision": self._revision + 1}}
            with suppress(Unreachable):
                await self._etcd.gateway.stream("watch", request, self._apply, _QUIET_SECONDS)
            await asyncio.sleep(_REWATCH_PAUSE)
            await self.load()

    def _apply(self, reply: Json) -> bool:
        for event in reply.get("events", ()):
            if event.get("type") == "DELETE":
                self.stored.pop(self._name(event["kv"]), None)
            else:
                self.stored[self._name(event["kv"])] = self._stored(event["kv"])
        self._changes.note()
        return not (reply.get("canceled") or reply.get("compact_revision"))

    def _name(self, pair: Json) -> str:
        return b64decode(pair["key"]).decode(errors="replace").removeprefix(self._etcd.prefix + self.folder)

    def _stored(self, pair: Json) -> Stored:
        try:
            value = json.loads(b64decode(pair.get("value", "")))
        except ValueError:
            raise Refused(f"the key {self._etcd.prefix}{self.folder}{self._name(pair)} is not one of ours") from None
        return Stored(value, int(pair["create_revision"]), int(pair["mod_revision"]))


def _encode(text: str) -> str:
    return b64encode(text.encode()).decode()
