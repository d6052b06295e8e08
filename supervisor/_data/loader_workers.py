"""The workers of one epoch, or with `persistent_workers` of all: a router's one stage, with pins."""

import asyncio
import io
import os
import pickle
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import IO, Any, NamedTuple

from supervisor._child.loading import loader_worker
from supervisor._child.program.pool_calls import Invoker
from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.dataflow.policy import Policy, Role
from supervisor._core.failure.blame import Evidence
from supervisor._core.options import Stage
from supervisor._data.pinning import Pinned, Pinner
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
from supervisor._wire.definitions import Call, main_namespace
from supervisor._wire.inherited import Reference
from supervisor._wire.pickling import PROTOCOL
from supervisor._wire.protocol import Assignment, options_of

_CLOSED = "the loader has been closed"


class Failed(NamedTuple):
    evidence: Evidence
    place: int | None  # in its batch, of the sample that was being loaded


class Broken(NamedTuple):
    """No call will be answered any more."""

    error: BaseException


Outcome = bytes | Chunk | Pinned | Failed | Broken
Replies = SimpleQueue[tuple[Any, Outcome]]


class _Load(Request):
    """Its outcome is decoded by whoever takes it from `replies`."""

    replies: Replies
    tag: Any
    pinner: Pinner | None

    def succeed(self, packed: Packed, maker: str, arena: Arena | None) -> None:
        self._reply(packed)

    def fail(self, evidence: Evidence, mark: int) -> None:
        self._reply(Failed(evidence, mark - 1 if mark else None))

    def give_up(self, error: BaseException) -> None:
        self.replies.put((self.tag, Broken(error)))

    def _reply(self, outcome: Packed | Failed) -> None:
        if self.pinner is None:
            self.replies.put((self.tag, outcome))
        else:  # also a failure, which must not overtake the batches before it
            self.pinner.pass_on(self.replies, self.tag, outcome, pins=not isinstance(outcome, Failed))


class _ForkPickler(shipping.Pickler):
    """A fork has the script's classes, and an index would not equal a key whose class is a copy."""

    def reducer_override(self, obj: Any) -> Any:
        is_scripts = isinstance(obj, type) and main_namespace().get(obj.__qualname__) is obj
        return NotImplemented if is_scripts else super().reducer_override(obj)


class Crew(NamedTuple):
    count: int  # type: ignore[assignment]
    base_seed: int
    rank: int
    timeout: float | None
    pins_for: int | None  # the device, if their batches go into pinned memory


class Sent(NamedTuple):
    """A dataset on its way to workers that are no forks of the program."""

    preloader: Preloader
    file: IO[bytes]
    surroundings: loader_worker.Surroundings


@dataclass(frozen=True, kw_only=True)
class _WithDataset(Backend):
    parent: Preloader
    file: IO[bytes]

    def start_keeper(self, group: Group, stage: str | None, assignment: bytes, env: Mapping[str, str]) -> Preloader:
        spec = Spec(name="dataset process", role="preloader", settings=assignment, fds={"dataset": self.file.fileno()})
        return Preloader(group, spec, self.parent.line)


class LoaderWorkers:
    """Make one in the loop's thread. `submit`, `decode`, `withdraw` and `close` are for any other."""

    def __init__(self, group: Group, dataset: "Sent | Reference", crew: Crew) -> None:
        """With a reference, the group is a fork that was made for these workers, and closes with them."""
        self._group = group
        self._pid = os.getpid()
        self._arena_owner = ArenaOwner()
        self._error: BaseException | None = None  # once no call will be answered any more
        self._sent = dataset if isinstance(dataset, Sent) else None
        self._pinner = None if crew.pins_for is None else Pinner(self._decode, crew.pins_for)
        arguments = crew.base_seed, crew.rank, None if self._sent else dataset
        setup = items.detach(items.chunk_of(pickle.dumps((loader_worker.begin, arguments, {}))))
        stage = Stage(Invoker, kwargs={"setup": setup}, timeout=crew.timeout)
        assignment, backend = Assignment(options_of(stage), Role.REQUESTS, answers_the_sender=True), Backend()
        if self._sent is not None:
            receiving = pickle.dumps(Call(loader_worker.receive, self._sent.surroundings))
            assignment = assignment._replace(preloaded=receiving)
            backend = _WithDataset(parent=self._sent.preloader, file=self._sent.file)
        spec = WorkerSpec(names=worker_names(crew.count), assignment=pickle.dumps(assignment), backend=backend)
        policy = Policy(stage, Role.REQUESTS, crew.count, ordered=False)
        self._router = Router(group.reactor.loop, self._arena_owner, [(policy, spec)])
        self._router.open(group)
        self._starting = asyncio.create_task(self._start())
        group.on_stop.append(self._on_stop)

    @property
    def is_of_this_process(self) -> bool:
        return os.getpid() == self._pid

    def submit(
        self, replies: Replies, tag: Any, call: Callable[..., Any], *arguments: Any, worker: int | None = None
    ) -> None:
        """The outcome is put into `replies`, with the `tag`."""
        refuse_fork(self._pid)
        request = _Load(next(self._router.numbers), items.chunk_of(self._pickle((call, arguments, {}))))
        request.replies, request.tag, request.pin, request.pinner = replies, tag, worker, self._pinner
        if self._router.admit(request):
            self._router.soon(self._router.hand_out)
        if self._error is not None:
            request.give_up(self._error)

    def _pickle(self, call: object) -> bytes:
        file = io.BytesIO()
        (shipping.Pickler if self._sent else _ForkPickler)(file, PROTOCOL).dump(call)
        return file.getvalue()

    def decode(self, packed: bytes | Chunk | Pinned) -> Any:
        if isinstance(packed, Pinned) and self._error is None:
            return packed.result()
        return self._decode(packed)

    def _decode(self, packed: Any) -> Any:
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
            self._let_go()

    def dismiss(self) -> None:
        if self._error is None:
            self._break(RuntimeError(_CLOSED))
            self._group.on_stop.remove(self._on_stop)
            if self._sent is None:
                self._group.close()
            self._router.dismiss_workers()
            self._router.stages[0].ledger.abandon()
        self._let_go()

    def _let_go(self) -> None:
        if self._pinner is None:
            self._arena_owner.close()
        else:
            self._pinner.close(then=self._arena_owner.close)

    async def _start(self) -> None:
        (worker_set,) = self._router.worker_sets
        try:
            with self._sent.file if self._sent else nullcontext():
                if self._sent is not None:
                    await self._sent.preloader.ready.wait()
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
