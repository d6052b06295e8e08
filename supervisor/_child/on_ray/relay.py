"""One actor as the driver holds it: placing it, carrying its sockets' traffic, and ending it."""

import asyncio
import os
import re
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pickle import PickleBuffer
from typing import Any

import ray
from ray import exceptions as errors

from supervisor._child.on_ray.actor import our_version
from supervisor._child.on_ray.messages import LOST, MEMORY, PLACED, RayTarget
from supervisor._child.on_ray.outbox import STREAMS, Mail
from supervisor._child.waiting import first_of
from supervisor._core.dataflow.chunk import SHARED
from supervisor._core.failure.hiding import hide
from supervisor._core.limits import MIB
from supervisor._core.text import shorten
from supervisor._wire import linux, protocol
from supervisor._wire.arena import Arena
from supervisor._wire.frames import READ_SIZE, Decoder, Message, frame

_DYING_SECONDS = 1.5  # less than the supervisor waits after a SIGKILL
_GATHERING_SECONDS = 0.002  # the bundles that answer one piece of mail come close together
_NODE_HAS_GONE = re.compile(r"its node has died|the actor's node was")
_SENT_TO_THE_ACTOR = ("identity", "lanes", "cwd", "path", "log_level", "seed_salt")


class _NotStarted(Exception):
    pass


class Relay:
    """`tell` sends a message on the lifeline, with this child's id after its tag."""

    def __init__(self, actor: Any, target: RayTarget, fds: dict[str, int], tell: Callable[..., None]) -> None:
        self._actor = actor
        self._target = target
        self._fds = fds
        self._tell = tell
        self._arena = Arena(fds["arena"]) if "arena" in fds else None
        self._decoder = Decoder()
        self._sizes: dict[int, int] = {}  # of the actor's slots, by offset
        self._slots: list[tuple[int, PickleBuffer]] = []
        self._messages: list[Message | None] = []
        self._has_messages = asyncio.Event()
        self._has_begun = False
        self._killed: asyncio.Future[int] = asyncio.get_running_loop().create_future()

    def send_signal(self, number: int) -> None:
        if number == signal.SIGKILL or (number == signal.SIGTERM and not self._has_begun):
            if not self._killed.done():
                self._killed.set_result(-number)
        elif number != signal.SIGCONT:
            self._post((protocol.SIGNAL, number))

    async def hold(self, spec: dict[str, Any]) -> None:
        """Returns when the actor is gone, and the supervisor has been told."""
        self._tell(protocol.STARTED, None)  # so that Ray, and its autoscaler, are asked for all the actors at once
        serving = asyncio.ensure_future(self._serve(spec))
        await asyncio.wait([serving, self._killed], return_when=asyncio.FIRST_COMPLETED)
        serving.cancel()
        end: Message
        try:
            end = protocol.EXITED, await serving, 0, time.monotonic()
        except asyncio.CancelledError:
            end = protocol.EXITED, self._killed.result(), 0, time.monotonic()
        except _NotStarted as error:
            end = protocol.NOT_STARTED, str(error)
        except errors.RayError as error:
            end = LOST, *_explain(error)
        await self._kill()
        for fd in self._fds.values():
            os.close(fd)
        self._tell(*end)

    async def _serve(self, spec: dict[str, Any]) -> int:
        loop = asyncio.get_running_loop()
        settings = await self._receive_settings()
        await self._await_placement()
        self._has_begun = True
        spec = {key: spec[key] for key in _SENT_TO_THE_ACTOR}
        await self._actor.begin.remote(spec, settings, bool(self._arena), self._target)
        loop.add_reader(self._fds["data"], self._read_data)
        try:
            return await first_of(self._pull(), self._push())
        finally:
            loop.remove_reader(self._fds["data"])

    async def _receive_settings(self) -> Any:
        decoder = Decoder()
        with socket.socket(fileno=os.dup(self._fds["control"])) as control:
            control.setblocking(False)
            try:
                while data := await asyncio.get_running_loop().sock_recv(control, READ_SIZE):
                    for _, settings in decoder.feed(data):
                        return settings
            finally:
                control.setblocking(True)
        raise _NotStarted("the supervisor has gone")

    async def _await_placement(self) -> None:
        options, seconds = self._target.actor_options, self._target.start_timeout
        try:
            pid, host, node, version = await asyncio.wait_for(
                self._actor.locate.remote(), None if self._target.hosting else seconds
            )
        except TimeoutError:
            raise _NotStarted(
                f"Ray found no place for an actor with {options} within {seconds:g} s; "
                "see `ray status`, or set start_timeout in `ray`"
            ) from None
        except errors.RayError as error:
            if self._target.hosting and _explain(error)[2]:  # its node has gone, and another may have room
                raise
            raise _NotStarted(shorten(hide(str(error).strip()), 2000)) from None
        if version != our_version():
            raise _NotStarted(f"{host} has another version of worker-supervisor; install the same on every node")
        self._tell(PLACED, host, node)
        self._tell(protocol.STARTED, pid)

    # To the actor

    def _read_data(self) -> None:
        data = b""
        with suppress(ConnectionError):
            data = os.read(self._fds["data"], READ_SIZE)
        if not data:
            asyncio.get_running_loop().remove_reader(self._fds["data"])
            self._post(None)
        for message in self._decoder.feed(data):
            if self._arena is not None:
                self._mirror(self._arena, message)
            self._post(message)

    def _mirror(self, arena: Arena, message: Message) -> None:
        if message[0] == protocol.BUNDLE:
            for kind, table, _, size in message[3]:
                if kind == SHARED:
                    offset = memoryview(table).cast("q")[0]
                    self._slots.append((offset, PickleBuffer(arena.copy_out(offset, size))))
        elif message[0] == protocol.FREE:
            for offset in message[1]:
                linux.deallocate(arena.fd, offset, self._sizes.pop(offset))

    def _post(self, message: Message | None) -> None:
        self._messages.append(message)
        self._has_messages.set()

    async def _push(self) -> int:
        while True:
            await self._has_messages.wait()
            await asyncio.sleep(_GATHERING_SECONDS)
            self._has_messages.clear()
            slots, messages, self._slots, self._messages = self._slots, self._messages, [], []
            await self._actor.push.remote(slots, messages)

    # From the actor

    async def _pull(self) -> int:
        told = 0
        while True:
            mail, memory = await self._actor.pull.remote()
            if abs(memory - told) >= MIB:
                self._write("control", frame((MEMORY, told := memory)))
            self._unpack(mail)
            if mail.status is not None:
                return int(mail.status)

    def _unpack(self, mail: Mail) -> None:
        for offset, contents in mail.slots:
            assert self._arena is not None
            self._sizes[offset] = memoryview(contents).nbytes
            self._arena.copy_in(offset, memoryview(contents))
        for stream in STREAMS:
            self._write(stream, mail.streams.get(stream, b""))

    def _write(self, stream: str, data: bytes | bytearray) -> None:
        """This blocks, but the supervisor always reads."""
        rest = memoryview(data)
        with suppress(ConnectionError):
            while rest:
                rest = rest[os.write(self._fds[stream], rest) :]

    # Its end

    async def _kill(self) -> None:
        """`ray.kill` only asks. A call that fails shows that it has been done."""
        with suppress(errors.RayError, TimeoutError):
            async with asyncio.timeout(_DYING_SECONDS):
                await asyncio.to_thread(ray.kill, self._actor)
                while True:
                    await self._actor.locate.remote()


def _explain(error: errors.RayError) -> tuple[str, str, bool]:
    """The kind of failure, a predicate, and whether the node or the network may be the cause."""
    if isinstance(error, errors.OutOfMemoryError):
        return "out_of_memory", "was killed by Ray: its node was out of memory", False
    if isinstance(error, errors.ActorUnavailableError):
        return "lost", "was lost: Ray cannot reach its actor, which has crashed or gone with its node", True
    preempted = isinstance(error, errors.ActorDiedError) and error.preempted
    if (
        preempted
        or isinstance(error, errors.NodeDiedError | errors.ObjectLostError)
        or _NODE_HAS_GONE.search(str(error))
    ):
        return "lost", "was lost with its Ray node", True
    if isinstance(error, errors.ActorDiedError):
        return "lost", "was lost: its Ray actor has crashed or been killed", False
    return "lost", f"was lost: {shorten(' '.join(hide(str(error)).split()), 1000)}", False
