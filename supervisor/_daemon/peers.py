"""Tying one run's processes to those of the job's other nodes."""

import asyncio
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from supervisor._child.waiting import first_of, stand_by
from supervisor._cluster.exchange import Exchange
from supervisor._cluster.gateway import EtcdError, Gateway, Gone
from supervisor._cluster.node import Node, open_node
from supervisor._cluster.rendezvous import JobHasEnded, Patience, Rendezvous
from supervisor._cluster.store_gateway import StoreGateway
from supervisor._config.config import Config
from supervisor._config.document import BadConfig
from supervisor._config.process_table import Process
from supervisor._core.failure.blame import Evidence
from supervisor._core.failure.whereabouts import Whereabouts
from supervisor._core.failure.wording import gist
from supervisor._core.nodes import accounts
from supervisor._core.nodes.accounts import Account
from supervisor._core.nodes.meeting import Arrival, Decision, Past, Terms
from supervisor._core.report import Kind, Outcome, Report
from supervisor._core.text import counted, describe_duration
from supervisor._daemon.stop_requests import Stops
from supervisor._runtime.group.evidence import new_failure
from supervisor._runtime.loop.log import log
from supervisor._runtime.tasks.task_set import TaskSet
from supervisor._wire.named import BadName

_SILENT_WAIT_SECONDS = 2.0
_LAST_WORD_SECONDS = 0.25  # for a node that has been told not to wait for the others


class Peers:
    """Making one sets out to meet them. Await `meet`, run the processes, and when they have ended await `conclude`.

    `own_pause` says when this node would start again after a failure. Afterwards, `pause` says when all will, and
    `change` why they will at once. `past` is brought up to date by the meeting and by the end.
    """

    def __init__(
        self,
        config: Config,
        stops: Stops,
        task_set: TaskSet,
        own_pause: Callable[[], float | None],
        past: Past,
        *,
        serves_store: bool,
        is_first: bool,
    ) -> None:
        assert config.cluster is not None
        self.pause: float | None = None
        self.change: str | None = None
        self.past = past
        self._config = config
        self._cluster = config.cluster
        self._stops = stops
        self._group = group = stops.group
        self._task_set = task_set
        self._own_pause = own_pause
        self._serves_store = serves_store
        # The nodes of a run come back one by one. If the first started alone, the next would stop it, without end.
        self._later_calls = max(config.cluster.last_call, config.cluster.lease)
        self._last_call = config.cluster.last_call if is_first else self._later_calls
        self._may_leave = config.cluster.nodes.is_range and not serves_store  # alone
        self._host = socket.gethostname()
        self._processes: Sequence[Process] = ()
        self._exchange: Exchange | None = None
        self._met = asyncio.Event()
        self._stopping = asyncio.Event()
        self._has_outcome = asyncio.Event()  # its last commit comes after its last process, and may fail
        self._was_asked = False
        self._known_at_alarm = 0
        self._has_complained = False
        group.on_stop.append(self._stopping.set)
        self._task = asyncio.create_task(self._take_part())

    async def meet(self) -> Sequence[Process]:
        """The processes, with their places in the job. If the nodes have not met, the group has been stopped."""
        await self._met.wait()
        return self._processes

    async def survey_ranks(self) -> tuple[list[Whereabouts], list[str]]:
        """Those of all nodes, and the hosts that could not be asked."""
        if (exchange := self._exchange) is None:
            return [], []
        if not self._task.done():
            with suppress(EtcdError):
                if found := await first_of(exchange.hangs.survey(native=True), self._until_left()):
                    return found[0], [exchange.hosts[each] for each in found[1]]
        others = [host for node, host in enumerate(exchange.hosts) if node != exchange.node_rank]
        return await self._task_set.survey_ranks(native=True), others

    async def _until_left(self) -> None:
        await asyncio.wait([self._task])

    async def conclude(self) -> Report:
        """The report that every node shows. The group's own becomes the same, but with this node's failures whole."""
        findings = self._group.findings
        self._has_outcome.set()
        if not (await asyncio.wait([self._task], timeout=_SILENT_WAIT_SECONDS))[0]:
            log("info", "this node's processes have ended; waiting for the other nodes")
        if (agreed := await self._task) is None or self._exchange is None:
            return findings.report
        if agreed.outcome == "stopped" and agreed.change is None:
            self._stops.request()
        if agreed.failures_left_out or agreed.processes_left_out:
            failures = counted(agreed.failures_left_out, "failure")
            processes = counted(agreed.processes_left_out, "process", "processes")
            log("warning", f"to fit into the store, the report leaves out {failures} and {processes} of the job")
        self.pause, self.change = agreed.pause, agreed.change
        shared = findings.adopt(agreed, agreed.failures)
        findings.adopt(agreed, accounts.with_own_failures(agreed, self._exchange.node_rank, findings.evidence))
        return shared

    async def _take_part(self) -> Account | None:
        """Returns the joint account, or this node's own if it has not heard that. None if it never met the others."""
        cluster = self._cluster
        deadline = asyncio.get_running_loop().time() + cluster.join_timeout
        try:
            while True:
                gateway = self._open_gateway()
                async with open_node(gateway, cluster.job, tolerance=cluster.lease, nodes=cluster.nodes.most) as node:
                    try:
                        return await first_of(self._stay(node, deadline), self._until_called_off())
                    except EtcdError as error:
                        if self._exchange is not None or not isinstance(error, Gone):
                            return await self._go_it_alone(str(error), store_is_gone=isinstance(error, Gone))
                        self._complain(error)  # it may have been the store of the job before
        except JobHasEnded as end:
            if end.outcome == "failed":
                self._fail("lost", f"was a spare of job {cluster.job}, which has failed; see the report of its nodes")
            else:
                log("info", f"job {cluster.job} has {end.outcome} without this node")
                self._group.stop()
            return None
        except BadConfig as error:
            self._group.fail_by_itself(BadName(str(error)))
            return None
        except Exception as error:  # no rank may run on without us
            return await self._go_it_alone(repr(error))
        finally:
            self._met.set()

    def _open_gateway(self) -> Gateway:
        if self._cluster.is_served_by_a_launcher:
            return StoreGateway(self._cluster.etcd)
        from supervisor._cluster.etcd_gateway import EtcdGateway

        return EtcdGateway(self._cluster.etcd, self._cluster.tls(self._config.folder))

    async def _until_called_off(self) -> Account | None:
        kill_requested = self._stops.kill_requested
        await first_of(self._stopping.wait(), kill_requested.wait())
        if (exchange := self._exchange) is None:
            return None
        await kill_requested.wait()
        await self._group.closed.wait()
        await asyncio.sleep(_LAST_WORD_SECONDS)
        return self._own_joint(exchange, Account(node=exchange.node_rank, outcome="stopped"))

    async def _stay(self, node: Node, deadline: float) -> Account | None:
        cluster = self._cluster
        least, most = cluster.nodes
        more = f", and then {describe_duration(self._last_call)} for up to {most:,}" if least < most else ""
        log("info", f"waiting until job {cluster.job} has {counted(least, 'node')}{more}")
        await node.lease.take(deadline - asyncio.get_running_loop().time(), self._complain)
        return await first_of(self._run_together(node, deadline), node.lease.keep())

    def _complain(self, error: EtcdError) -> None:
        if not self._has_complained:
            self._has_complained = True
            log("warning", f"{error}; trying for up to {describe_duration(self._cluster.join_timeout)}")

    async def _run_together(self, node: Node, deadline: float) -> Account | None:
        counts = tuple(each.placement.count for each in self._config.processes if each.placement)
        cluster = self._cluster
        arrival = Arrival(self._host, Terms(cluster.nodes, counts), self._serves_store, os.getpid(), self.past)
        patience = Patience(deadline, cluster.join_timeout, self._last_call, self._later_calls)
        run, decision = await Rendezvous(node, arrival, patience, cluster.address).meet()
        if decision.is_mistake:
            raise BadConfig(f"the nodes of job {self._cluster.job} disagree. {decision.problem}")
        if decision.problem is not None:
            self._fail("timeout", f"gave up waiting for the nodes of job {self._cluster.job}: {decision.problem}")
            return None
        exchange = self._exchange = Exchange(node, run, decision)
        self._processes = self._place(decision, exchange.node_rank)
        self.past, size = decision.past, f" of {len(decision.ids):,}" * decision.is_elastic
        log(
            "info", f"this is node {exchange.node_rank}{size}; the master is {decision.hosts[0]}, at {decision.address}"
        )
        self._group.share_ages = exchange.hangs.tell
        self._met.set()
        attending = exchange.attend(self._on_alarm, self._task_set.hear_of_hang, self._task_set.survey_ranks)
        joint = await first_of(attending, self._tell_others(exchange))
        if decision.is_elastic and joint.testimonies and not joint.failures[0].consequence:
            self.past = self.past.with_culprit((decision.names or decision.hosts)[joint.testimonies[0].node])
        return joint

    def _place(self, decision: Decision, node_rank: int) -> list[Process]:
        ports, processes = iter(decision.ports), []
        for each in self._config.processes:
            placement = each.placement and replace(
                each.placement,
                run_id=self._cluster.job,
                nodes=len(decision.ids),
                node_rank=node_rank,
                address=decision.address,
                port=next(ports),
            )
            processes.append(replace(each, placement=placement))
        return processes

    # What this node tells the others

    async def _tell_others(self, exchange: Exchange) -> NoReturn:
        group, stop_requested = self._group, self._stops.requested
        await first_of(self._stopping.wait(), stop_requested.wait(), self._has_outcome.wait())
        if stop_requested.is_set() or group.report.outcome != "completed":
            await self._raise_alarm(exchange)
        await self._has_outcome.wait()
        if not stop_requested.is_set():
            await exchange.file(self._account(exchange))
            await stop_requested.wait()  # which would stop those that still run, and rule out a restart
            await self._raise_alarm(exchange)
        await exchange.file(self._account(exchange))
        await stand_by()

    async def _raise_alarm(self, exchange: Exchange) -> None:
        findings, node = self._group.findings, exchange.node_rank
        if findings.has_failed:
            self._known_at_alarm = self._known_at_alarm or len(findings.evidence)
            first = accounts.node_evidence(findings.evidence, node, early=self._known_at_alarm)[:1]
            await exchange.raise_alarm(Account(node=node, outcome="failed", pause=0.0, testimonies=first))
        elif exchange.alarm is None:
            self._was_asked = True
            for_all = Account(node=node, outcome="stopped", was_asked=True)
            await exchange.raise_alarm(
                accounts.change_by(node, f"{self._host} has left") if self._may_leave else for_all
            )

    def _account(self, exchange: Exchange) -> Account:
        findings, node = self._group.findings, exchange.node_rank
        report = findings.report
        outcome: Outcome = report.outcome or "stopped"
        is_leaving = self._stops.requested.is_set()
        for record in report.processes:
            record.host = record.host or self._host
        return Account(
            node=node,
            outcome=outcome,
            was_asked=self._was_asked,
            pause=(0.0 if self._may_leave else None) if is_leaving else self._own_pause(),
            ends_job=is_leaving and not self._may_leave,
            testimonies=accounts.node_evidence(findings.evidence, node, early=self._known_at_alarm),
            processes=report.processes,
            sightings=findings.sightings,
        )

    # What it hears

    def _on_alarm(self, alarm: Account) -> None:
        assert self._exchange is not None
        # A peer may miss this node's ranks, and say so, before this node has told why they went.
        self._was_asked |= self._stops.requested.is_set() and not self._group.findings.has_failed
        if alarm.change is not None and not self._stops.requested.is_set():
            log("info", f"{alarm.change}, so this node stops its processes, to start again")
            self._group.stop()
        if alarm.change is not None or (alarm.node == self._exchange.node_rank and alarm.outcome != "lost"):
            return
        who = f"node {alarm.node} on {self._exchange.hosts[alarm.node]}"
        if alarm.outcome == "stopped":
            log("info", f"{who} was asked to stop, so this node stops as on SIGTERM")
            self._stops.request()
        else:
            log("error", f"{who} is lost" if alarm.outcome == "lost" else f"{who} failed: {gist(alarm.failures[0])}")
            self._group.stop_for_peer(lost=alarm.outcome == "lost")

    async def _go_it_alone(self, problem: str, *, store_is_gone: bool = False) -> Account | None:
        """The others will find this node lost, and stop too."""
        if (exchange := self._exchange) is None:
            self._fail("lost", f"cannot meet the nodes of job {self._cluster.job}: {problem}")
            return None
        lost = exchange.store_node if store_is_gone and exchange.store_node is not None else exchange.node_rank
        who = "this node is cut off" if lost == exchange.node_rank else f"node {lost} on {exchange.hosts[lost]} is lost"
        log("error", f"{who}: {problem}")
        self._group.stop_for_peer(lost=True)
        await self._group.closed.wait()
        return self._own_joint(exchange, accounts.loss_of(lost, exchange.hosts[lost], problem))

    def _own_joint(self, exchange: Exchange, ending: Account) -> Account:
        """That its own ranks have finished does not make the job complete."""
        alarm = exchange.alarm
        heard = [alarm] if alarm is not None and alarm.node != exchange.node_rank else []
        return accounts.merge([*heard, self._account(exchange), ending])

    def _fail(self, kind: Kind, message: str) -> None:
        self._group.fail(Evidence(new_failure("supervisor", kind, message), at=0.0))
