"""The actor that runs one worker of parts on its node, as any child is run: under a guard and a keeper.

It passes on all that the worker and the supervisor say to each other, and times the worker's calls, since no silence
of the network must pass for a hang.
"""

import asyncio
import os
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from supervisor._child.on_ray.actor import Worker
from supervisor._child.on_ray.messages import DIED, GUEST, RECALL, RECALL_NOTED, STACKS, STEPS, RayTarget
from supervisor._child.on_ray.outbox import Mail, Outbox
from supervisor._child.parts.part import COPIED_FOLDERS, SCRATCH_FOLDER
from supervisor._child.workers.fused.step_page import StepPage, create_step_file
from supervisor._core.failure.blame import Evidence
from supervisor._runtime.group.background import Background
from supervisor._runtime.group.child_process import ChildProcess
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.spec import Route, Spec, path_with
from supervisor._runtime.loop import log
from supervisor._runtime.loop.channel import Channel
from supervisor._runtime.loop.descriptors import Descriptors
from supervisor._runtime.parts.on_ray import shipped_code
from supervisor._runtime.parts.on_ray.hosted_process import Hosting
from supervisor._runtime.parts.part_process import watchdogs_of_steps
from supervisor._runtime.workers.worker_set import thread_caps
from supervisor._wire import page, protocol
from supervisor._wire.frames import Message, frame

_GRACE = 24 * 3600.0  # it is for the supervisor to lose patience
_SECONDS_BETWEEN_COUNTS = 2.0  # for each hundred workers before this one


class Host:
    """It has no coroutine method, or Ray would make all its calls in one event loop."""

    locate = Worker.locate

    def begin(self, spec: dict[str, Any], settings: tuple[int, bytes], has_arena: bool, target: RayTarget) -> None:
        log.console = lambda *_: None  # the supervisor logs
        self._outbox, self._background = Outbox(target.linger), Background()
        self._worker = self._background.run(partial(_start, spec, settings, target.hosting, self._outbox))

    def push(self, slots: object, messages: list[Message | None]) -> None:
        for message in messages:
            self._background.call_soon(partial(self._worker.obey, message))

    def pull(self) -> tuple[Mail, int]:
        return self._outbox.fetch(), self._worker.memory


async def _start(told: dict[str, Any], settings: tuple[int, bytes], hosting: Hosting, outbox: Outbox) -> "_Guest":
    scratch = tempfile.mkdtemp(prefix="supervisor-")
    folders, copies = shipped_code.unpack(hosting.code, scratch)
    # Ray has put the driver's folders first, which may hold other versions here.
    sys.path[:] = [each for each in dict.fromkeys([*sys.path, *told["path"]]) if each and each not in hosting.code]
    for folder in reversed(folders):
        sys.path[:] = path_with(Path(folder))
    name, stage, index, count, seed = told["identity"]
    env = dict(hosting.environments[index % len(hosting.environments)])
    spec = Spec(
        name=name,
        role="worker",
        settings=settings,
        env=thread_caps(env) | env | {SCRATCH_FOLDER: scratch, COPIED_FOLDERS: os.pathsep.join(copies)},
        cwd=told["cwd"] if os.path.isdir(told["cwd"]) else folders[0],
        stage=stage,
        index=index,
        count=count,
        seed=seed,
        seed_salt=told["seed_salt"],
        lanes=1,
        routes={each: Route(copy=partial(outbox.put_text, each)) for each in ("stdout", "stderr")},
    )
    return _Guest(Group(grace=_GRACE, log_level=told["log_level"]), spec, outbox, hosting, scratch)


class _Guest(ChildProcess):
    def __init__(self, group: Group, spec: Spec, outbox: Outbox, hosting: Hosting, scratch: str) -> None:
        self._death: list[Message] = []
        self._exit_status = -signal.SIGKILL
        self._outbox, self._step_count = outbox, len(hosting.timeouts)
        self._told: object = None
        self._asking: set[asyncio.Task[None]] = set()
        super().__init__(group, spec)
        self._data = Channel(group.reactor, self._data_socket, self._pass_on)
        for watchdog in watchdogs_of_steps(group.reactor, hosting.timeouts, lambda: [self] * (not self.ended.is_set())):
            watchdog.wake()
        self._following = asyncio.create_task(self._follow(scratch))

    @property
    def step_mark(self) -> object:
        return self.steps.words.tobytes(), self.page.words[page.BEATS], self.page.lanes[0].words[page.LANE_BEATS]

    def obey(self, message: Message | None) -> None:
        if message is None:
            self._data.end_sending()
        elif message[0] == RECALL:
            words = self.page.lanes[0].words
            words[page.RECALLED], words[page.ABANDONED] = message[2:]
            self._tell((RECALL_NOTED,))
        elif message[0] != protocol.SIGNAL:
            self._data.send(message)
        elif message[1] == signal.SIGTERM:
            self.stop()
        elif message[1] == protocol.DUMP_AND_DIE:
            self.keeper.send_signals(self.serial, message[1], signal.SIGCONT, whole_group=False)
        elif message[1] == protocol.TELL_STACKS:
            self._asking.add(task := asyncio.create_task(self._tell_stacks()))
            task.add_done_callback(self._asking.discard)

    async def _follow(self, scratch: str) -> None:
        """Nothing of the worker is left by the time that the supervisor hears of its end."""
        await self.started.wait()
        self._tell((GUEST, self.record.pid))
        while not self.ended.is_set():
            self._tell_counts()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.ended.wait(), _SECONDS_BETWEEN_COUNTS * (1 + self.spec.index // 100))
        self.group.close()
        await self.group.wait_closed()
        shutil.rmtree(scratch, ignore_errors=True)
        words = [(STEPS, *self.steps.copy(with_item=True)), (STACKS, self.record.stack, True), *self._death]
        self._outbox.end(self._exit_status, b"".join(map(frame, words)))

    def _tell_counts(self) -> None:
        if (copy := self.steps.copy(with_item=False)) != self._told:
            self._told = copy
            self._tell((STEPS, *copy), urgent=False)

    async def _tell_stacks(self) -> None:
        self._tell((STACKS, await self.stacks(), False))

    def _tell(self, message: Message, *, urgent: bool = True) -> None:
        self._outbox.put("control", frame(message), urgent=urgent)

    def _pass_on(self, message: Message) -> None:
        self._outbox.put("data", frame(message), urgent=True)
        self._tell_counts()  # or those of a part that has ended would count twice

    def _open_more(self, fds: Descriptors) -> None:
        self._data_socket = fds.socket("data")
        self.steps = StepPage.of_file(fds.give("steps", create_step_file(self._step_count)), self._step_count)

    def _hear(self, message: Message) -> None:
        self._data.drain()
        self.output.catch_up()
        self._tell_counts()  # which shows whose constructor has failed
        self._tell(message)

    def _close(self) -> None:
        self._data.drain()
        super()._close()
        self._data.close()

    def _on_exit(self, status: int, peak_memory: int, at: float) -> None:
        self._exit_status = -signal.SIGKILL if self._hang is not None else status
        super()._on_exit(status, peak_memory, at)

    def _on_death(self, evidence: Evidence) -> None:
        """Whether it is one is for the supervisor to say."""
        if evidence.failure.type is None:
            self._death = [(DIED, evidence.failure.kind, evidence.failure.message)]
