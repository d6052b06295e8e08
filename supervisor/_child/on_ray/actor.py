"""The actor. Ray keeps the main thread, so the worker has one of its own."""

import atexit
import os
import signal
import socket
import sys
import threading
import time
from functools import cache
from importlib import metadata
from types import ModuleType
from typing import Any

import ray

from supervisor._child import context
from supervisor._child.context import Current, Process
from supervisor._child.control import Control
from supervisor._child.leaving import tidy_up
from supervisor._child.log_records import print_log_records
from supervisor._child.on_ray.actor_link import ActorLink
from supervisor._child.on_ray.messages import LOOP_HELD, RECALL, RECALL_NOTED, STACKS, RayTarget
from supervisor._child.on_ray.outbox import ControlLine, Mail, Outbox, text_stream
from supervisor._child.seeding import seed_libraries
from supervisor._child.stacks import describe_threads
from supervisor._child.stopping import stopper
from supervisor._child.workers import worker
from supervisor._wire import definitions, linux, named, page, protocol
from supervisor._wire.frames import Message, frame
from supervisor._wire.page import Page

_NOT_USERS_CODE = (os.path.dirname(ray.__file__) + os.sep, threading.__file__)


class Worker:
    """The driver has at most one `push` and one `pull` under way, which keeps each direction in order."""

    def locate(self) -> tuple[int, str, str, str | None]:
        return os.getpid(), socket.gethostname(), ray.get_runtime_context().get_node_id(), our_version()

    def begin(self, spec: dict[str, Any], settings: tuple[int, bytes], has_arena: bool, target: RayTarget) -> None:
        (region_base, assignment), linger = settings, target.linger
        self._outbox = Outbox(linger)
        identity = Current(*spec["identity"])
        self._link = ActorLink(self._outbox, region_base, has_arena=has_arena)
        self._process = Process(identity, Control(ControlLine(self._outbox)), Page(None, spec["lanes"]), {})
        self._settle_in(spec, identity)
        threading.Thread(target=self._work, args=(assignment,), name=identity.name, daemon=True).start()
        if spec["lanes"] > 1:
            threading.Thread(target=self._watch_the_loop, args=(linger,), daemon=True).start()

    def push(self, slots: list[tuple[int, Any]], messages: list[Message | None]) -> None:
        for offset, contents in slots:
            self._link.lease(offset, memoryview(contents))
        for message in messages:
            if message is not None and message[0] == protocol.SIGNAL:
                self._on_signal(message[1])
            elif message is not None and message[0] == RECALL:
                words = self._process.page.lanes[message[1]].words
                words[page.RECALLED], words[page.ABANDONED] = message[2:]
                self._outbox.put("control", frame((RECALL_NOTED,)), urgent=True)
            else:
                self._link.deliver(message)

    def pull(self) -> tuple[Mail, int]:
        return self._outbox.fetch(), linux.private_memory(os.getpid())

    def _settle_in(self, spec: dict[str, Any], identity: Current) -> None:
        """The supervisor's folders count where this node has them too. Its environment stays at home."""
        if "working_dir" not in ray.get_runtime_context().runtime_env and os.path.isdir(spec["cwd"]):
            os.chdir(spec["cwd"])
        sys.path += [entry for entry in spec["path"] if entry not in sys.path]
        named.copied_folders += [entry for entry in sys.path if "/runtime_resources/" in entry]
        sys.stdout, sys.stderr = text_stream(self._outbox, "stdout", 1), text_stream(self._outbox, "stderr", 2)
        print_log_records(spec["log_level"])
        seed_libraries(identity.seed, spec["seed_salt"])
        sys.modules["__main__"], definitions.fills_main = ModuleType("__main__"), True  # Ray still runs in its own
        context.this_process = self._process

    def _work(self, assignment: bytes) -> None:
        control = self._process.control
        try:
            try:
                stopper.arm()
                worker.work_through(self._link, self._process, assignment)
            finally:
                stopper.disarm()
            status = int(control.has_failed)
        except BaseException as error:
            status = control.report_end(error)
        try:
            _leave()
        finally:
            self._outbox.end(status)

    def _watch_the_loop(self, period: float) -> None:
        """A coroutine that blocks the event loop makes the others time out too, and has to be told from them."""
        words, steps, told = self._process.page.words, 0, 0
        while True:
            time.sleep(period)
            blocking = words[page.RUNNING_LANE] if words[page.STEPS] == steps else 0
            steps = words[page.STEPS]
            if blocking != told:
                self._outbox.put("control", frame((LOOP_HELD, told := blocking)), urgent=True)

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGTERM:
            stopper.on_signal(number, None)
        elif number == protocol.TELL_STACKS:
            self._outbox.put("control", frame((STACKS, _stacks(), False)), urgent=True)
        elif number == protocol.DUMP_AND_DIE:
            self._outbox.end(-number, frame((STACKS, _stacks(), True)))


@cache  # it searches the whole path
def our_version() -> str | None:
    try:
        return metadata.version("worker-supervisor")
    except metadata.PackageNotFoundError:
        return None


def _leave() -> None:
    """Do what an exit would, while we can still be heard. Ray calls an actor dead before it has got that far."""
    for finish_threads in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
        finish_threads()
    atexit.unregister(ray.shutdown)
    tidy_up()


def _stacks() -> str:
    return describe_threads(None, leave_out=_NOT_USERS_CODE).strip("\n")
