"""Calls to etcd's JSON gateway. When one fails, all move on to the next endpoint."""

import asyncio
import json
import os
import ssl
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager

import aiohttp

from supervisor._cluster.gateway import CALL_SECONDS, EtcdError, Gateway, Json, Refused, Unreachable, Unusable
from supervisor._core.text import shorten

# gRPC's Canceled, Unknown, DeadlineExceeded, Aborted, Internal and Unavailable.
_PASSING_CODES = frozenset({1, 2, 4, 10, 13, 14})
_TOO_MANY_REQUESTS = "etcdserver: too many requests"  # which shares its code with a full database

_LAST_CHANCE_SECONDS = 0.5

# Without this, a member that is cut off from the others keeps a watch open and silent.
_HEADERS = {"Grpc-Metadata-hasleader": "true"}


class EtcdGateway(Gateway):
    def __init__(self, endpoints: Sequence[str], tls: ssl.SSLContext | None) -> None:
        super().__init__(endpoints)
        self._in_flight: set[asyncio.Timeout] = set()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls or True), headers=_HEADERS, timeout=aiohttp.ClientTimeout()
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def call_once(self, method: str, request: Json, seconds: float) -> Json:
        async with self._post(method, request, seconds) as (response, limit):
            body = bytearray()
            async for chunk in response.content.iter_any():
                body += chunk
                self._extend(limit, seconds)  # a long answer may take its time
            reply, self.last_problem = _parse(response.status, body), None
            return reply

    async def stream(self, method: str, request: Json, on_reply: Callable[[Json], bool], quiet: float) -> None:
        async with self._post(method, request, CALL_SECONDS) as (response, limit):
            if response.status != 200:
                _parse(response.status, await response.read())
            pending = bytearray()  # a line may be too long for aiohttp's `readline`
            while chunk := await _within(quiet, response.content):
                self._extend(limit, quiet + CALL_SECONDS)
                pending += chunk
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    if not all(on_reply(_parse(response.status, line)) for line in lines):
                        return
            if chunk is not None:
                raise Unreachable("it has ended the stream")

    @asynccontextmanager
    async def _post(
        self, method: str, request: Json, seconds: float
    ) -> AsyncIterator[tuple[aiohttp.ClientResponse, asyncio.Timeout]]:
        turn, endpoint, limit = self._turn, self.endpoint, asyncio.timeout(seconds)
        try:
            async with limit:
                self._in_flight.add(limit)
                try:
                    async with self._session.post(
                        f"{endpoint}/v3/{method}", json=request, allow_redirects=False
                    ) as response:
                        yield response, limit
                finally:
                    self._in_flight.discard(limit)
        except (aiohttp.ClientError, OSError, EtcdError) as error:
            kind, problem = _judge(error)
            problem = f"etcd at {endpoint}: {problem}"
            if turn == self._turn:
                self.last_problem = problem
                if kind is not Refused:
                    self._move_on()
            raise kind(problem) from None

    def _move_on(self) -> None:
        """A watch cannot tell a dead endpoint from a quiet job, so one call's failure ends them all.

        Not at once: the newest may be the first after an outage, and the last that can save the lease.
        """
        self._turn += 1
        for limit in self._in_flight:
            self._extend(limit, min(_LAST_CHANCE_SECONDS, (limit.when() or 0) - asyncio.get_running_loop().time()))
        self._in_flight.clear()

    def _extend(self, limit: asyncio.Timeout, seconds: float) -> None:
        if limit in self._in_flight and not limit.expired():
            limit.reschedule(asyncio.get_running_loop().time() + seconds)


async def _within(seconds: float, content: aiohttp.StreamReader) -> bytes | None:
    try:
        async with asyncio.timeout(seconds):
            return await content.readany()
    except TimeoutError:
        return None


def _parse(status: int, body: bytes | bytearray) -> Json:
    try:
        reply = json.loads(body)
    except ValueError:
        reply = None
    if not isinstance(reply, dict):
        text = shorten(body.decode(errors="replace").strip(), 300)
        hint = "; is that the URL that etcdctl takes, with the gRPC gateway on?" if status in (200, 404) else ""
        raise (Unreachable if status >= 500 or not text else Unusable)(f"HTTP {status}: {text}{hint}")
    if status == 200 and not reply.get("error"):
        result: Json = reply.get("result", reply)  # the replies of a stream are wrapped
        return result
    details = reply["error"] if isinstance(reply.get("error"), dict) else reply
    message = details.get("message") or details.get("error") or f"HTTP {status}"
    code = details.get("grpc_code", details.get("code"))  # there is none from a proxy
    raise (Unreachable if code in _PASSING_CODES or code is None or message == _TOO_MANY_REQUESTS else Refused)(message)


def _judge(error: Exception) -> tuple[type[EtcdError], str]:
    if isinstance(error, EtcdError):
        return type(error), str(error)
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, ssl.SSLCertVerificationError) and not isinstance(cause, aiohttp.ClientError):
            return Unusable, f"its certificate is not trusted: {cause.verify_message} (see cacert, or $ETCDCTL_CACERT)"
        if isinstance(cause, ssl.SSLError) and "CERTIFICATE" in (getattr(cause, "reason", None) or ""):
            return Unusable, "it wants a client certificate that it trusts (see cert and key, or $ETCDCTL_CERT)"
        cause = cause.__cause__
    if isinstance(error, TimeoutError):
        return Unreachable, "no answer"
    if isinstance(error, aiohttp.ClientConnectorError):
        number = error.os_error.errno or 0
        is_plain = number > 0 and not isinstance(error.os_error, ssl.SSLError)
        return Unreachable, os.strerror(number) if is_plain else error.os_error.strerror or "the connection was closed"
    return Unreachable, shorten(" ".join(str(error).split()), 300) or type(error).__name__
