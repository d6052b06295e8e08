"""What is particular to a pool, in the way in: a request is a function with its arguments."""

import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from supervisor._child.program.pool_calls import Invocation, call_each
from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.dataflow.policy import Policy, Role
from supervisor._core.options import Stage, name_of
from supervisor._runtime.group.background import Background
from supervisor._runtime.program.look_budget import LookBudget
from supervisor._runtime.program.program import Program
from supervisor._runtime.requests.call_packer import CallPacker
from supervisor._runtime.requests.futures import AnyFuture, FutureRequest
from supervisor._runtime.requests.runner import Runner
from supervisor._runtime.workers.worker_spec import Backend, WorkerSpec, worker_names
from supervisor._wire import items, shipping
from supervisor._wire.protocol import Assignment, options_of
from supervisor._wire.wrapper import add_note

_SETTLED_AFTER = 16  # calls that find the pool idle, and the program as it was


@dataclass(frozen=True)
class PoolStats:
    """How a `Pool` is doing.

    Attributes:
        ready: The workers that have initialised, busy or not.
        busy: The workers that are in a call.
        queued: The calls that no worker has yet.
    """

    ready: int
    busy: int
    queued: int


class PoolRunner(Runner):
    noun = "pool"

    def __init__(
        self,
        stage: Stage,
        workers: int,
        setup: Invocation | None,
        max_pending: float,
        *,
        kills: bool,
        forks: bool,
        follows: bool,
        background: Background | None,
    ) -> None:
        self.cancels_running = kills
        self._policy = Policy(stage, Role.REQUESTS, workers, ordered=False)
        self._setup, self._follows = setup, follows
        self._program = Program(forks=forks)
        super().__init__(max_pending, kills=kills, forks=forks, background=background)

    def stats(self) -> PoolStats:
        lanes, admitted = self.router.stages[0].ledger.lanes, list(self.router.admitted.values())
        return PoolStats(len(lanes.workers), len(lanes.busy), queued=sum(not each.has_begun for each in admitted))

    def _lay_out(self) -> Sequence[tuple[Policy, WorkerSpec]]:
        stage, setup, self._setup = self._policy.stage, self._setup, None
        self._calls, self.look_budget = CallPacker(self.packer, self._program), LookBudget(self._program)
        try:  # every replacement needs it too
            self._packed_setup = self._pack_setup(setup)
        except Exception as error:
            error.add_note("while pickling the initializer and its arguments")
            raise
        assignment = Assignment(
            options_of(stage, kwargs={"setup": self._packed_setup and items.detach(self._packed_setup[0])}),
            Role.REQUESTS,
            answers_the_sender=True,
            preloaded=shipping.ship(setup[0]) if stage.preload and setup is not None else None,
        )
        names, backend = worker_names(self._policy.workers), Backend(preloads=stage.preload)
        return [(self._policy, WorkerSpec(names=names, assignment=pickle.dumps(assignment), backend=backend))]

    def _pack_setup(self, setup: Invocation | None) -> tuple[Chunk, object] | None:
        with self._program.still():
            self._calls.renew()
            if (inheritance := self._program.inheritance) is None:
                return setup and self._calls.pack(setup, is_setup=True)
            for each in (setup[0], *setup[1]) if setup else ():
                inheritance.offer(each)
            inheritance.take_in_the_script()
            packed = setup and self._calls.pack(self._calls.sent.whole(setup), is_setup=True)
            inheritance.close()
            if not self._follows:
                self._calls.stop_following()
            return packed

    def take_up_changes(self) -> None:
        if self._follows and self.look_budget.finds_a_change():
            self._calls.renew()
        if self._calls.calls_with_a_prefix <= _SETTLED_AFTER and not self.router.admitted:
            self._calls.calls_with_a_prefix += 1
            if self._calls.calls_with_a_prefix > _SETTLED_AFTER:
                with self._program.still():
                    self.router.updates = [self._calls.announce()]

    def _make_request(self, number: int, future: AnyFuture, call: Any) -> FutureRequest:
        function = call[1][0] if call[0] is call_each else call[0]
        try:
            chunk, definitions = self._calls.pack(call)
        except Exception as error:
            add_note(error, f"while pickling a call to {name_of(function)} and its arguments")
            raise
        return FutureRequest(number, chunk, future, function, definitions)

    def _end(self) -> None:
        self._packed_setup = None
        self._calls.close()
        super()._end()
