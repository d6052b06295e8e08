"""The life of `supervisor run`: one run after another, and the commands that it answers meanwhile."""

import asyncio
import os
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

from supervisor._child.waiting import first_of
from supervisor._config.config import Config
from supervisor._config.document import BadConfig
from supervisor._core.refusal import BadRequest, CannotDo
from supervisor._core.report import Failure
from supervisor._core.restart import RestartBudget
from supervisor._core.text import counted
from supervisor._daemon.admin.alerts import Alert
from supervisor._daemon.admin.control_socket import Answer, Commands, ControlServer
from supervisor._daemon.pipeline_run import PipelineRun
from supervisor._daemon.process_run import Ending, ProcessRun
from supervisor._daemon.run_context import Display, RunContext
from supervisor._daemon.run_flags import RunFlags
from supervisor._daemon.runs import make_run
from supervisor._daemon.stop_requests import Stops
from supervisor._runtime.loop.log import log
from supervisor._state.records import StateError
from supervisor._wire.linux import private_memory

STATUS_VERSION = 1


class _Renewal(NamedTuple):
    """A reload that has come while the daemon was restarting."""

    config: Config
    begun: asyncio.Future[None]  # its run; or else it has the refusal


class Daemon:
    """`serve` it inside the block of `stops`, and `close` it afterwards."""

    def __init__(self, config: Config, flags: RunFlags, display: Display, stops: Stops) -> None:
        self.stop = stops.request
        self._stops = stops
        self._context = RunContext(config, flags, display, stops)
        self._phase = self._context.phase
        self._on_failure = Alert("failure", lambda: self._run.config, self._context.store)
        self._on_skip = Alert("skip", lambda: self._run.config, self._context.store)
        self._context.before_commit = self._on_skip.save
        self._run = self._make_run(config)
        self._one_at_a_time = asyncio.Lock()
        self._renewal: _Renewal | None = None
        self._renewal_asked = asyncio.Event()
        stops.on_request = lambda: self._phase.enter("stopping")

    async def serve(self) -> Ending:
        config = self._run.config
        if config.cluster and config.cluster.nodes.is_range and not config.restart.max:
            remedy = "[restart]" if self._context.flags.has_file else "--max-restarts"
            log("warning", f"to go on after the loss of a node takes a restart, and none is allowed; add {remedy}")
        async with AsyncExitStack() as servers:
            servers.push_async_callback(self._send_last_alerts)
            self._on_failure.send_what_is_owed()
            self._on_skip.send_what_is_owed()
            await self._serve_metrics(servers)
            await self._serve_store(servers)
            if control := self._listen():
                servers.push_async_callback(control.close)
            servers.callback(self._answer_renewal, CannotDo("the daemon is ending"))
            return await self._keep_running()

    def signal_ranks(self, number: int) -> None:
        self._run.task_set.signal_ranks(number)

    def close(self) -> None:
        self._context.close()

    async def _keep_running(self) -> Ending:
        stops = self._stops
        while True:
            ending = await self._complete_run()
            outcome = ending.report.outcome
            if stops.requested.is_set():
                return ending
            if self._run.change is not None or (outcome == "stopped" and self._renewal is not None):
                self._context.budget.note_free_end(self._run.uptime)
            elif outcome != "failed" or not await self._pause():
                return ending
            config = await self._next_config()
            if stops.requested.is_set():
                return Ending(ending.report, has_failed=False)
            self._context.restarts += outcome == "failed"
            self._phase.enter("starting")
            stops.start_again(config)
            self._run = self._make_run(config)
            self._answer_renewal()

    async def _pause(self) -> bool:
        """After a failure. Returns whether there is to be a restart."""
        config, pause, budget = self._run.config, self._run.pause, self._context.budget
        restarts = budget.charge(config.restart, self._run.uptime)
        if pause is None:
            if restarts:
                spent = budget.describe_spent(config.restart, self._run.uptime, restarts)
                log("error", f"{config.name} is given up after {spent}: {self._phase.last_cause}")
            return False
        plan = config.restart.describe_restart(restarts, pause)
        log("warning", f"{config.name}: {plan}")
        self._phase.enter("restarting", plan)
        with suppress(TimeoutError):
            async with asyncio.timeout(pause):
                await first_of(self._stops.requested.wait(), self._renewal_asked.wait())
        return True

    async def _next_config(self) -> Config:
        if self._renewal is not None and not self._stops.requested.is_set():
            from supervisor._daemon.reload import prepare_next_run

            try:
                config = await prepare_next_run(self._renewal.config, self._context)
            except (CannotDo, StateError) as refusal:
                self._answer_renewal(refusal)
            else:
                self._context.budget = RestartBudget()  # it was the old code that spent it
                return config
        return self._run.config

    def _answer_renewal(self, refusal: Exception | None = None) -> None:
        renewal, self._renewal = self._renewal, None
        self._renewal_asked.clear()
        if renewal is not None:
            renewal.begun.set_exception(refusal) if refusal else renewal.begun.set_result(None)

    async def _complete_run(self) -> Ending:
        may_restart = False
        try:
            ending = await self._run.complete()
            may_restart = self._run.pause is not None and not self._stops.requested.is_set()
            return ending
        finally:
            self._on_failure.note_end(self._stops.group.report.root_cause, is_final=not may_restart)

    def _alert_of_restart(self, failure: Failure) -> None:
        self._on_failure.note(failure)
        self._on_failure.save()

    async def _send_last_alerts(self) -> None:
        await asyncio.gather(*(each.close(self._stops.kill_requested) for each in (self._on_failure, self._on_skip)))

    def _make_run(self, config: Config) -> ProcessRun:
        self._stops.group.findings.on_skip = self._on_skip.note
        self._stops.group.findings.on_restart = self._alert_of_restart
        self._stops.group.findings.on_failure = self._on_failure.foresee
        return make_run(config, self._context)

    async def _serve_metrics(self, servers: AsyncExitStack) -> None:
        if (address := self._run.config.metrics) is None:
            return
        from supervisor._daemon.admin.metrics import MetricsServer

        metrics = MetricsServer(self.status)
        try:
            port = await metrics.listen(*address)
        except OSError as error:
            raise OSError(f"metrics: cannot listen on port {address[1]} of {address[0]}: {error.strerror}") from None
        servers.callback(metrics.close)
        log("info", f"metrics are on port {port} of {address[0]}")

    async def _serve_store(self, servers: AsyncExitStack) -> None:
        if (cluster := self._run.config.cluster) is not None and cluster.is_served_by_a_launcher:
            from supervisor._cluster.store_server import StoreServer

            store = StoreServer(cluster.nodes.most)
            if cluster.serves_store is not False and await store.listen(
                cluster.etcd[0], is_ours=bool(cluster.serves_store)
            ):
                self._context.serves_store = True
                servers.push_async_callback(lambda: first_of(store.close(), self._stops.kill_requested.wait()))

    def _listen(self) -> ControlServer | None:
        if not self._context.owns_folder:
            return None
        commands: Commands = {
            "status": self._status,
            "stacks": self._stacks,
            "stop": self._stop,
            "reload": self.reload,
            "restart": self._restart,
            "redo": self._redo,
            "forget": self._forget,
        }
        try:
            return ControlServer(self._context.folder, commands)
        except OSError as error:
            log("warning", f"cannot make a control socket in {self._context.folder}: {error.strerror}; the run goes on")
            return None

    def status(self) -> Answer:
        return {
            "version": STATUS_VERSION,
            "name": self._run.config.name,
            "pid": os.getpid(),
            "state": self._phase.name,
            "memory": private_memory(os.getpid()),
            "restarts": self._context.restarts,
            "last_failure": self._phase.last_cause,
            **self._run.status(),
        }

    async def _status(self) -> Answer:
        return self.status()

    async def _stacks(self) -> Answer:
        children = [each for each in self._stops.group.children if not each.spec.errand and each.spec.rank is None]
        stacks, jobs = await asyncio.gather(
            asyncio.gather(*(each.stacks() for each in children)), self._run.describe_ranks()
        )
        found = zip(children, stacks, strict=True)
        processes = [{"name": each.spec.name, "pid": each.record.pid, "stacks": text} for each, text in found]
        return {"processes": processes, "jobs": jobs}

    async def _stop(self) -> Answer:
        self.stop()
        return {"pid": os.getpid()}

    async def _restart(self, name: str) -> Answer:
        from supervisor._daemon.services import restart_by_name

        self._refuse_unless_running(f"restart {name}", is_for_a_process=True)  # which may outlast the pipeline
        return {"pid": await restart_by_name(self._run, name)}

    async def _redo(self, ids: list[int]) -> Answer:
        async with self._one_at_a_time:
            self._refuse_unless_running("redo them")
            if self._run.config.has_parts:
                raise CannotDo("the job runs in parts; redo these when it has ended")
            if not isinstance(self._run, PipelineRun):
                raise BadRequest("this daemon has no pipeline, so nothing was skipped")
            return await self._run.redo(ids)

    async def _forget(self, ids: list[int]) -> Answer:
        async with self._one_at_a_time:
            if (count := await self._context.store.ask(lambda store: store.forget(ids))) is None:
                raise CannotDo("the daemon cannot use its state; see its log")
            return {"forgotten": count}

    def _refuse_unless_running(self, wish: str, *, is_for_a_process: bool = False) -> None:
        if self._phase.name != "running" or (self._stops.group.is_closing and not is_for_a_process):
            doing = "ending its run" if self._phase.name == "running" else self._phase.name
            raise CannotDo(f"the daemon is {doing}; {wish} when it is running")

    async def reload(self) -> Answer:
        from supervisor._daemon.reload import wait_for_start

        name = self._run.config.name
        if not self._context.flags.has_file:
            raise BadRequest("this job was launched, so it has no file to read again")
        if self._run.config.has_parts:
            raise BadRequest("a job in parts is not reloaded; stop it and run it again, with resume = true")
        try:
            async with self._one_at_a_time:
                replaced = await (self._renew() if self._is_restarting else self._reload_run())
            if replaced is None:  # outside the lock, as it may take another reload to end a start that hangs
                replaced = await wait_for_start(self._stops.group, self._phase.ready)
        except CannotDo as error:
            # What is said of a mistake may quote the environment, which is only for the one who has asked.
            why = "the file has a mistake; see `supervisor check`" if isinstance(error, BadConfig) else error
            log("error", f"{name} was not reloaded: {why}")
            raise
        log("info", f"{name} reloaded: {counted(replaced, 'process', 'processes')} replaced")
        return {"replaced": replaced}

    @property
    def _is_restarting(self) -> bool:
        """From a run's failure until the next is ready. Nodes start together, so only their pause counts."""
        if self._phase.name in ("restarting", "stopping") or self._run.config.cluster is not None:
            return self._phase.name == "restarting"
        if self._stops.group.findings.has_failed:
            return self._run.pause is not None
        return self._phase.name == "starting" and self._context.restarts > 0

    async def _renew(self) -> None:
        from supervisor._daemon.reload import read_again

        config = read_again(self._run.config, self._context.flags.state_dir)
        renewal = self._renewal = _Renewal(config, asyncio.get_running_loop().create_future())
        self._renewal_asked.set()
        if self._phase.name == "starting" and not self._stops.group.findings.has_failed:
            self._stops.group.stop()
        await asyncio.shield(renewal.begun)

    async def _reload_run(self) -> int:
        from supervisor._daemon.reload import reload

        self._refuse_unless_running("reload it")
        run = self._run
        self._phase.enter("reloading")
        try:
            return await reload(run, self._stops.group, self._context.flags.state_dir)
        finally:
            # A run that has failed is not running again: what follows it ends the reload.
            if self._run is run and not (run.has_ended or self._stops.group.findings.has_failed):
                self._phase.enter("running")
