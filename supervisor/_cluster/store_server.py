"""The store that a launcher serves when there is no etcd. A connection has one line of JSON, and gets its replies."""

import asyncio
import errno
import ipaddress
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import msgspec

from supervisor._child.waiting import Changes
from supervisor._cluster import store_keys
from supervisor._cluster.exchange import RUNS
from supervisor._cluster.gateway import CALL_SECONDS, Json, Refused, Unreachable
from supervisor._cluster.node import NODES
from supervisor._cluster.rendezvous import DECISIONS
from supervisor._core.limits import MAX_STORE_BYTES, MIB

_MOST_REQUEST_BYTES = MIB
_CONNECTIONS_PER_NODE = 8
_SPARE_CONNECTIONS = 64
_LINGERING_SECONDS = 5.0


class _Request(msgspec.Struct):
    method: str
    body: msgspec.Raw


class _Watch(msgspec.Struct):
    create_request: store_keys.Watched


class StoreServer:
    def __init__(self, nodes: int) -> None:
        keys = self._keys = store_keys.Keys()
        self._methods: dict[str, tuple[type, Callable[[Any], Json]]] = {
            "kv/range": (store_keys.Range, keys.read),
            "kv/txn": (store_keys.Transaction, keys.transact),
            "lease/grant": (store_keys.Grant, self._grant),
            "lease/keepalive": (store_keys.LeaseId, keys.keep_alive),
            "lease/revoke": (store_keys.LeaseId, keys.revoke),
        }
        self._most_connections = nodes * _CONNECTIONS_PER_NODE + _SPARE_CONNECTIONS
        self._connections: set[asyncio.StreamWriter] = set()
        self._changes = Changes()
        self._is_closing = False

    async def listen(self, endpoint: str, *, is_ours: bool = False) -> bool:
        """False if the endpoint is another machine's, or another launcher's on this one.

        One that `is_ours` is said to lead here, as a load balancer's address does.
        """
        try:
            listener = await asyncio.to_thread(_listener_for, endpoint, is_ours)
        except OSError:
            if is_ours:
                raise
            return False
        self._server = await asyncio.start_server(
            self._converse, sock=listener, limit=_MOST_REQUEST_BYTES, backlog=self._most_connections
        )
        return True

    async def close(self) -> None:
        """The other nodes may have yet to read a decision or the joint account. Then they get a while to leave."""
        self._is_closing = True
        has_news = any(self._keys.has_any_with(f"/{each}".encode()) for each in (DECISIONS, RUNS))
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGERING_SECONDS if has_news else 0):
                    async for _ in self._changes:
                        if not (self._connections or self._keys.has_any_with(f"/{NODES}".encode())):
                            break
        finally:
            self._server.close()
            for writer in self._connections:
                writer.transport.abort()

    def _grant(self, request: store_keys.Grant) -> Json:
        if self._is_closing:  # a node of the next job, which has to wait for that job's store
            raise Unreachable("it is closing")
        return self._keys.grant(request)

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def reply(message: Json) -> None:
            if writer.transport.get_write_buffer_size() > MAX_STORE_BYTES:
                writer.transport.abort()
            elif not writer.is_closing():
                writer.write(msgspec.json.encode(message) + b"\n")

        self._connections.add(writer)
        try:
            if len(self._connections) <= self._most_connections:
                with suppress(OSError, ValueError):  # such as a line that is too long
                    self._answer(await asyncio.wait_for(reader.readline(), CALL_SECONDS), reply)
                    # It hangs up when it has heard enough.
                    await asyncio.wait_for(reader.read(1), None if reply in self._keys.watchers else 12 * CALL_SECONDS)
        finally:
            self._keys.watchers.pop(reply, None)
            self._connections.remove(writer)
            writer.transport.abort()
            self._changes.note()

    def _answer(self, line: bytes, reply: store_keys.Watcher) -> None:
        try:
            request = msgspec.json.decode(line, type=_Request)
            if request.method == "watch":
                self._keys.watch(msgspec.json.decode(request.body, type=_Watch).create_request, reply)
            else:
                kind, carry_out = self._methods[request.method]
                reply(carry_out(msgspec.json.decode(request.body, type=kind, strict=False)))
        except (msgspec.DecodeError, KeyError, RecursionError):
            reply({"refused": "it does not know this request; do all nodes run the same release?"})
        except (Refused, Unreachable) as error:
            reply({"refused" if isinstance(error, Refused) else "later": str(error)})


def _listener_for(endpoint: str, is_ours: bool) -> socket.socket:
    """An address is taken at its word. A name may lead to 127.0.1.1 here and elsewhere on the other nodes."""
    url = urlsplit(endpoint)
    family, _, _, _, place = socket.getaddrinfo(url.hostname, url.port, type=socket.SOCK_STREAM)[0]
    is_name = url.hostname not in (place[0], "localhost")
    if not (is_name and ipaddress.ip_address(place[0]).is_loopback):
        try:
            return socket.create_server(place, family=family)
        except OSError as error:
            if not (is_ours and error.errno == errno.EADDRNOTAVAIL):
                raise
    has_both = socket.has_dualstack_ipv6()
    return socket.create_server(("", url.port), family=socket.AF_INET6 if has_both else family, dualstack_ipv6=has_both)
