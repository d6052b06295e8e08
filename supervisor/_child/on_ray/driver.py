"""The role of a child that connects to Ray, and keeps a stage's actors as the keeper keeps processes."""

import asyncio
import logging
import math
import os
import pickle
import signal
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from functools import partial
from pkgutil import resolve_name
from typing import Any

import ray

from supervisor._child.context import Process
from supervisor._child.leaving import flush_output
from supervisor._child.on_ray.messages import ROOM, RayTarget
from supervisor._child.on_ray.relay import Relay
from supervisor._child.stopping import stopper
from supervisor._wire import protocol
from supervisor._wire.frames import READ_SIZE, Decoder, Message, frame
from supervisor._wire.linux import MAX_FDS_AT_ONCE

_CALLS_AT_ONCE = 3  # a push, a pull, and one about its end
_SECONDS_BETWEEN_LOOKS = 2.0  # for nodes that have joined


def run(process: Process, settings: bytes) -> None:
    target: RayTarget = pickle.loads(settings)
    actors = ray.remote(resolve_name(target.actor)).options(**target.actor_options, max_concurrency=_CALLS_AT_ONCE)
    _connect(target)
    if target.hosting is not None:
        process.control.send(ROOM, _room_for(target.actor_options))
        threading.Thread(target=_tell_of_room, args=(process, target), daemon=True).start()
    process.control.say_ready()
    with socket.socket(fileno=process.fds.pop("lifeline")) as lifeline:
        lifeline.setblocking(True)
        asyncio.run(_Driver(lifeline, target, actors).serve())
    flush_output()
    os._exit(0)  # Ray's own leave-taking is a second's sleep, and nothing is left for it to end


def _connect(target: RayTarget) -> None:
    """SIGTERM is kept from Ray, which would call it a crash. Once connected, we have to outlast our actors."""

    def obey() -> None:
        signal.sigwait({signal.SIGTERM})
        if not connected.is_set():
            os._exit(128 + signal.SIGTERM)

    connected = threading.Event()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    stopper.disarm()
    if stopper.requested:  # and an import has swallowed the Shutdown
        stopper.stop_here()
    threading.Thread(target=obey, daemon=True).start()
    ray.init(target.address, namespace=target.namespace, runtime_env=target.runtime_env, logging_level=logging.ERROR)
    connected.set()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # for threads that are older than the mask


def _tell_of_room(process: Process, target: RayTarget) -> None:
    with suppress(OSError):  # the supervisor has gone
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            process.control.send(ROOM, _room_for(target.actor_options))


def _room_for(options: dict[str, Any]) -> int:
    """If the nodes had nothing else to do."""
    needs = {"CPU": options.get("num_cpus"), "GPU": options.get("num_gpus"), "memory": options.get("memory")}
    needs = {name: each for name, each in (needs | options.get("resources", {})).items() if each} or {"CPU": 1}
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return sum(min(math.floor(node.get(name, 0) / each + 1e-6) for name, each in needs.items()) for node in nodes)


class _Driver:
    def __init__(self, lifeline: socket.socket, target: RayTarget, actors: Any) -> None:
        self._lifeline = lifeline
        self._target = target
        self._actors = actors
        self._decoder = Decoder()
        self._fds: deque[int] = deque()
        self._relays: dict[int, Relay] = {}
        self._has_had_last_call = False

    async def serve(self) -> None:
        messages: asyncio.Queue[Message] = asyncio.Queue()
        asyncio.get_running_loop().add_reader(self._lifeline, self._read, messages)
        async with asyncio.TaskGroup() as tasks:
            while self._relays or not self._has_had_last_call:
                match await messages.get():
                    case protocol.SPAWN, serial, spec, fd_names:
                        fds = {name: self._fds.popleft() for name in fd_names}
                        relay = Relay(self._actors.remote(), self._target, fds, partial(self._tell, serial))
                        self._relays[serial] = relay
                        held = tasks.create_task(relay.hold(spec))
                        held.add_done_callback(partial(_note_end, messages, serial))
                    case protocol.SIGNAL, serial, number, _ if serial in self._relays:
                        self._relays[serial].send_signal(number)
                    case protocol.EXITED, serial:
                        del self._relays[serial]
                    case (protocol.LAST_CALL,):
                        self._has_had_last_call = True

    def _read(self, messages: "asyncio.Queue[Message]") -> None:
        data, fds, _, _ = socket.recv_fds(self._lifeline, READ_SIZE, MAX_FDS_AT_ONCE)
        if not data:  # the supervisor has died, and the keeper is about to kill us
            asyncio.get_running_loop().remove_reader(self._lifeline)
        self._fds.extend(fds)
        for message in self._decoder.feed(data):
            messages.put_nowait(message)

    def _tell(self, serial: int, tag: int, *fields: object) -> None:
        self._lifeline.sendall(frame((tag, serial, *fields)))


def _note_end(messages: "asyncio.Queue[Message]", serial: int, _: object) -> None:
    messages.put_nowait((protocol.EXITED, serial))
