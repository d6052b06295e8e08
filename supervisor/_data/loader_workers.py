"""The workers of one epoch, or with `persistent_workers` of all: a router's one stage, with pins."""

import asyncio
import os
import pickle
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import IO, Any, NamedTuple

from supervisor._child.loading import loader_worker
from supervisor._child.workers.pool_calls import Invoker
from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.dataflow.policy import Policy, Role
from supervisor._core.failure.blame import Evidence
from supervisor._core.options import Stage
from supervisor._runtime.group.findings import raise_as_it_was
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.preloader import Preloader
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.loop.embedding import refuse_fork
from supervisor._runtime.requests.router import Packed, Request, Router
from supervisor._runtime.workers.arena_owner import ArenaOwner
from supervisor._runtime.workers.worker_spec import Backend, WorkerSpec, worker_names
from supervisor._wire import items, shipping
from supervisor._wire.arena import Arena
from supervisor._wire.definitions import Call
from supervisor._wire.protocol import Assignment, options_of

_CLOSED = "the loader has been closed"


class Failed(NamedTuple):
    evidence: Evidence
    place: int | None  # in its batch, of the sample that was being loaded


class Broken(NamedTuple):
    """No call will be answered any more."""

    error: BaseException


Outcome = bytes | Chunk | Failed | Broken
Replies = SimpleQueue[tuple[Any, Outcome]]


class _Load(Request):
    """Its outcome is decoded by whoever takes it from `replies`."""

    replies: Replies
    tag: Any

    def succeed(self, packed: Packed, maker: str, arena: Arena | None) -> None:
        self.replies.put((self.tag, packed))

    def fail(self, evidence: Evidence, mark: int) -> None:
        self.replies.put((self.tag, Failed(evidence, mark - 1 if mark else None)))

    def give_up(self, error: BaseException) -> None:
        self.replies.put((self.tag, Broken(error)))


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
        self._error: BaseException | None = None  # once no call will be answered any more
        setup = items.detach(items.chunk_of(pickle.dumps((loader_worker.begin, (base_seed,), {}))))
        stage = Stage(Invoker, kwargs={"setup": setup}, timeout=timeout)
        receiving = pickle.dumps(Call(loader_worker.receive, surroundings))
        assignment = Assignment(options_of(stage), Role.REQUESTS, answers_the_sender=True, preloaded=receiving)
        backend = _WithDataset(parent=preloader, file=dataset)
        spec = WorkerSpec(names=worker_names(count), assignment=pickle.dumps(assignment), backend=backend)
        policy = Policy(stage, Role.REQUESTS, count, ordered=False)
        self._router = Router(group.reactor.loop, self._arena_owner, [(policy, spec)])
        self._router.open(group)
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
        request = _Load(next(self._router.numbers), items.chunk_of(shipping.dumps((call, arguments, {}))))
        request.replies, request.tag, request.pin = replies, tag, worker
        if self._router.admit(request):
            self._router.soon(self._router.hand_out)
        if self._error is not None:
            request.give_up(self._error)

    def decode(self, packed: bytes | Chunk) -> Any:
        if self._error is not None:
            raise_as_it_was(self._error)
        return items.decode_item(packed, self._arena_owner.arena)

    def withdraw(self, replies: Replies) -> None:
        for request in list(self._router.admitted.values()):
            if isinstance(request, _Load) and request.replies is replies:
                self._router.withdraw(request.number)

    def close(self) -> None:
        """This does not wait."""
        if self.is_of_this_process:
            with suppress(RuntimeError):  # the loop has closed
                self._group.reactor.loop.call_soon_threadsafe(self._group.reactor.call, self.dismiss)
                return
            self._arena_owner.close()

    def dismiss(self) -> None:
        if self._error is None:
            self._break(RuntimeError(_CLOSED))
            self._group.on_stop.remove(self._on_stop)
            self._router.dismiss_workers()
            self._router.stages[0].ledger.abandon()
        self._arena_owner.close()

    async def _start(self, preloader: Preloader, dataset: IO[bytes]) -> None:
        (worker_set,) = self._router.worker_sets
        try:
            with dataset:
                await preloader.ready.wait()
                if self._error is None:
                    await worker_set.start()
            await worker_set.wait_until_ready()
        except OSError as error:
            self._group.fail_by_itself(error)

    def _on_stop(self) -> None:
        self._break(self._group.findings.error() or RuntimeError(_CLOSED))

    def _break(self, error: BaseException) -> None:
        first = self._error = self._error or error
        self._router.close(lambda: first)
