"""The workers of one epoch, or with `persistent_workers` of all: a pool in which a call may ask for its worker."""

import asyncio
import math
import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from typing import IO, Any, NamedTuple

from supervisor._child.loading import loader_worker
from supervisor._child.workers import pool_lane
from supervisor._core.dataflow.backlog import Backlog
from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.dataflow.ledger import Ledger, Verdict
from supervisor._core.dataflow.policy import Policy
from supervisor._core.failure.blame import Evidence
from supervisor._runtime.group.findings import raise_as_it_was
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.preloader import Preloader
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.loop.embedding import refuse_fork
from supervisor._runtime.requests.pool_process import Answer, PoolProcess
from supervisor._runtime.workers.arena_owner import ArenaOwner
from supervisor._runtime.workers.backend import Backend
from supervisor._runtime.workers.worker_set import WorkerSet
from supervisor._runtime.workers.worker_spec import WorkerSpec
from supervisor._wire import items, page, shipping
from supervisor._wire.definitions import Call
from supervisor._wire.protocol import Assignment

_CLOSED = "the loader has been closed"


class Failed(NamedTuple):
    evidence: Evidence
    place: int | None  # in its batch, of the sample that was being loaded


class Broken(NamedTuple):
    """No call will be answered any more."""

    error: BaseException


Outcome = bytes | Chunk | Failed | Broken
Replies = SimpleQueue[tuple[Any, Outcome]]


@dataclass(slots=True, eq=False)
class _Request:
    chunk: Chunk
    replies: Replies
    tag: Any
    worker: int | None


@dataclass(frozen=True, kw_only=True)
class _WithDataset(Backend):
    parent: Preloader
    file: IO[bytes]

    def start_keeper(self, group: Group, stage: str | None, assignment: bytes, env: Mapping[str, str]) -> Preloader:
        spec = Spec(name="dataset process", role="preloader", settings=assignment, fds={"dataset": self.file.fileno()})
        return Preloader(group, spec, self.parent.line)


class LoaderWorkers:
    """Make one in the loop's thread. `submit`, `decode`, `withdraw` and `close` are for any other."""

    def __init__(
        self,
        group: Group,
        preloader: Preloader,
        dataset: IO[bytes],
        surroundings: loader_worker.Surroundings,
        count: int,
        base_seed: int,
        timeout: float | None,
    ) -> None:
        self._group = group
        self._pid = os.getpid()
        self._arena_owner = ArenaOwner()
        self._ledger = Ledger(Policy(workers=count, ordered=False, max_skipped=math.inf, single_calls=True), Backlog())
        self._waiting: deque[_Request] = deque()
        self._running: dict[int, _Request] = {}
        self._last_number = 0
        self._broken: Broken | None = None
        setup = items.detach(items.chunk_of(pickle.dumps((loader_worker.begin, (base_seed,), {}))))
        receiving = pickle.dumps(Call(loader_worker.receive, surroundings))
        spec = WorkerSpec(
            names=[f"worker process {index}" for index in range(count)],
            stage=None,
            assignment=pickle.dumps(Assignment(pool_lane.serve, {"setup": setup}, is_pool=True, preloaded=receiving)),
            backend=_WithDataset(
                make_worker=partial(PoolProcess, self._on_answer), depth=1, parent=preloader, file=dataset
            ),
            timeout=timeout,
            suspension_limit=timeout,
            survives_deaths=True,
        )
        self._worker_set = WorkerSet(group, self._arena_owner, self._ledger, spec, self)
        self._starting = asyncio.create_task(self._start(preloader, dataset))
        group.on_stop.append(self._on_stop)

    @property
    def is_of_this_process(self) -> bool:
        return os.getpid() == self._pid

    def submit(
        self, replies: Replies, tag: Any, call: Callable[..., Any], *arguments: Any, worker: int | None = None
    ) -> None:
        """The outcome is put into `replies`, with the `tag`."""
        refuse_fork(self._pid)
        request = _Request(items.chunk_of(shipping.dumps((call, arguments, {}))), replies, tag, worker)
        self._waiting.append(request)
        if self._broken is not None:
            replies.put((tag, self._broken))
        elif self._ledger.lanes.with_idle_lane:  # otherwise the next worker to come free finds it
            self._soon(self.pump)

    def decode(self, packed: bytes | Chunk) -> Any:
        if self._broken is not None:
            raise_as_it_was(self._broken.error)
        return items.decode_item(packed, self._arena_owner.arena)

    def withdraw(self, replies: Replies) -> None:
        def withdraw() -> None:
            for request in [each for each in list(self._waiting) if each.replies is replies]:
                self._waiting.remove(request)

        self._soon(withdraw)

    def close(self) -> None:
        """This does not wait."""
        if self.is_of_this_process and not self._soon(self.dismiss):
            self._arena_owner.close()

    def pump(self) -> None:
        if self._broken is not None:
            return
        ledger = self._ledger
        self._arena_owner.collect()
        if ledger.reruns.bundles:  # taken back from a worker that died before it began
            ledger.dispatch(time.monotonic())
        for worker in list(ledger.lanes.with_idle_lane) if self._waiting and not ledger.reruns.bundles else ():
            request = next((each for each in list(self._waiting) if each.worker in (None, worker.index)), None)
            if request is not None:
                self._waiting.remove(request)
                number = self._last_number = self._last_number + 1
                self._running[number], request.chunk.origins = request, range(number, number + 1)
                ledger.start_bundle(worker.idle[-1], [request.chunk], request.worker)
        self._worker_set.timeouts.watch_calls()

    def on_verdict(self, worker_set: WorkerSet, verdict: Verdict, call: Bundle | None, evidence: Evidence) -> None:
        if self._broken is not None:
            return
        if verdict is not Verdict.SKIP or call is None:
            self._group.fail(evidence)
            return
        process = next(each for each in worker_set.processes.values() if each.spec.name == evidence.failure.process)
        request, mark = self._running.pop(call.item_index), process.page.words[page.SAMPLE]
        request.replies.put((request.tag, Failed(evidence, mark - 1 if mark else None)))

    async def _start(self, preloader: Preloader, dataset: IO[bytes]) -> None:
        try:
            with dataset:
                await preloader.ready.wait()
                if self._broken is None:
                    await self._worker_set.start()
            await self._worker_set.wait_until_ready()
        except OSError as error:
            self._group.fail_by_itself(error)

    def _on_answer(self, answer: Answer) -> None:
        if request := self._running.pop(answer[0], None):
            request.replies.put((request.tag, answer[1]))

    def _on_stop(self) -> None:
        self._break(self._group.findings.error() or RuntimeError(_CLOSED))

    def _break(self, error: BaseException) -> None:
        broken = self._broken = self._broken or Broken(error)
        for request in [*self._running.values(), *list(self._waiting)]:
            request.replies.put((request.tag, broken))
        self._running.clear()
        self._waiting.clear()

    def dismiss(self) -> None:
        if self._broken is None:
            self._break(RuntimeError(_CLOSED))
            self._group.on_stop.remove(self._on_stop)
            self._worker_set.dismiss()
            self._ledger.abandon()
        self._arena_owner.close()

    def _soon(self, action: Callable[[], None]) -> bool:
        with suppress(RuntimeError):  # the loop has closed
            self._group.reactor.loop.call_soon_threadsafe(self._group.reactor.call, action)
            return True
        return False
