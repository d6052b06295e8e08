"""Parts on Ray: as many workers as the cluster has room for, none of which the others wait for."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from supervisor._child.on_ray.messages import ROOM, RayTarget
from supervisor._core.dataflow.policy import Policy
from supervisor._core.limits import MAX_WORKERS_ON_A_CLUSTER
from supervisor._core.options import environments_of
from supervisor._runtime.group.group import Group
from supervisor._runtime.loop.reactor import Timer
from supervisor._runtime.on_ray.ray_backend import RayDriver, find_target
from supervisor._runtime.parts.on_ray.hosted_process import HostedProcess, Hosting
from supervisor._runtime.parts.on_ray.shipped_code import Code
from supervisor._runtime.parts.parts_engine import PartsEngine
from supervisor._runtime.pipeline.layout import Layout
from supervisor._runtime.workers.trace import Trace
from supervisor._runtime.workers.worker_spec import Backend, WorkerSpec, worker_names
from supervisor._wire.frames import Message

_HOST = "supervisor._runtime.parts.on_ray.host:Host"


class NoRoom(Exception):
    pass


class _Driver(RayDriver):
    on_room: Callable[[int], None]

    def _hear(self, message: Message) -> None:
        self.on_room(message[1]) if message[0] == ROOM else super()._hear(message)


@dataclass(frozen=True, kw_only=True)
class _Hosts(Backend):
    target: RayTarget
    on_room: Callable[[int], None]

    def start_keeper(self, group: Group, stage: str | None, assignment: bytes, env: Mapping[str, str]) -> _Driver:
        driver = _Driver(group, None, self.target)
        driver.on_room = self.on_room
        return driver


class RayPartsEngine(PartsEngine):
    """A worker that has no place waits for one, which also asks Ray's autoscaler for a node."""

    def __init__(
        self,
        group: Group,
        layout: Layout,
        policies: Sequence[Policy],
        malformed_allowed: float,
        trace: Trace | None,
        options: Mapping[str, Any],
        code: Code,
    ) -> None:
        self._options = {"num_cpus": 1, **options}
        self._wanted: int | None = self._options.pop("workers", None)
        ((policy, spec),) = layout.stages
        self._hosting = Hosting(code, [each.stage.timeout for each in policies], environments_of(policy.stage))
        self._target = find_target(self._options, None)._replace(actor=_HOST, hosting=self._hosting)
        spec = replace(spec, names=worker_names(self._wanted or MAX_WORKERS_ON_A_CLUSTER))
        layout = replace(layout, stages=[(policy._replace(workers=self._wanted or 1), spec)])
        super().__init__(group, layout, policies, malformed_allowed, trace)
        self.arena_owner.close()  # which no other node could see
        self._room = 0
        self._may_begin = asyncio.Event()
        group.on_stop.append(self._may_begin.set)
        self._without_workers = Timer(group.reactor, self._give_up)

    async def start(self, before_sink: Callable[[], Awaitable[None]] | None = None) -> None:
        """Returns when the first worker has initialised."""
        source, workers = self.worker_sets
        await source.start()
        await workers.start()
        await source.wait_until_ready()
        await workers.start_all()
        self._grow(self._room)
        self.pump()
        await self._may_begin.wait()

    def pump(self) -> None:
        super().pump()
        if self._workers.ledger.lanes.workers or self.group.is_closing:
            self._without_workers.cancel()
            self._may_begin.set()
        elif not self._without_workers.is_set:
            self._without_workers.set(self._target.start_timeout)

    def _backend_for(self, spec: WorkerSpec) -> Backend:
        make_worker = partial(HostedProcess, self.failures)
        return _Hosts(make_worker=make_worker, depth=1, target=self._target, on_room=self._grow)

    def _grow(self, room: int) -> None:
        self._room, workers = room, self._workers
        if self._wanted is None and workers.processes and room > workers.size and not self.group.is_closing:
            workers.resize(min(room, MAX_WORKERS_ON_A_CLUSTER))

    def _give_up(self) -> None:
        is_starting = any(each.record.pid for each in self._workers.processes.values())
        if is_starting:
            self.pump()
        elif not self.group.is_closing:
            self.group.fail_by_itself(
                NoRoom(
                    f"Ray found no place for a worker with {self._target.actor_options} within "
                    f"{self._target.start_timeout:g} s; see `ray status`, or set start_timeout in `ray`"
                )
            )
