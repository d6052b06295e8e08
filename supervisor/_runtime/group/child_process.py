"""One child process, from its start to the judgement on its exit."""

import asyncio
import os
import signal
import time

from supervisor._core import lifecycle
from supervisor._core.failure.blame import Evidence
from supervisor._core.failure.hiding import hide, remember
from supervisor._core.failure.logscan import last_dump
from supervisor._core.lifecycle import Action, Event, State
from supervisor._core.report import Ended, Failure, Kind, ProcessRecord
from supervisor._runtime.group import deadlocks
from supervisor._runtime.group.evidence import describe_exit, evidence_of, explain_exit, new_failure, signal_name
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.keeper_line import KeeperLine
from supervisor._runtime.group.output import Output
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.group.stack_requests import request_stacks
from supervisor._runtime.loop.channel import Channel
from supervisor._runtime.loop.descriptors import Descriptors, is_out_of_descriptors
from supervisor._runtime.loop.log import log
from supervisor._runtime.loop.machine import cpu_seconds_of
from supervisor._runtime.loop.reactor import Timer
from supervisor._wire import page, protocol
from supervisor._wire.frames import Message
from supervisor._wire.linux import private_memory
from supervisor._wire.page import Page, create_page_file
from supervisor._wire.tracebacks import tidy_dump
from supervisor._wire.wrapper import Caught

_KILL_SECONDS = 2.0
_LOOK_SECONDS = 1.0
_NEGLIGIBLE_SECONDS = 0.05
# How much earlier than the supervisor a child may get a SIGTERM that was sent to them all.
_SHARED_SIGTERM_SECONDS = 0.3


class ChildProcess:
    """Making one starts it. Subclasses decide what its failures and its end lead to."""

    _dump_seconds = 0.25  # to give its stacks, before it is killed without them

    def __init__(self, group: Group, spec: Spec, keeper: KeeperLine | None = None) -> None:
        self.group = group
        self.keeper = keeper or group.lifeline.keeper
        self.spec = spec
        self.record = ProcessRecord(name=spec.name)
        self.state = State.RUNNING
        self.started = asyncio.Event()  # each of the three is set at its end, if not before
        self.ready = asyncio.Event()
        self.ended = asyncio.Event()
        self.failures: list[Evidence] = []
        self.stack_at_stop: str | None = None
        self.is_suspended = False
        self._hang: str | None = None  # or another reason for which we have killed it
        self._kind_of_hang: Kind = "timeout"
        self._was_dismissed = False
        self._exit_due = 0.0
        self._waited_for_core: float | None = None  # in all, at the last look
        self._next_look: asyncio.TimerHandle | None = None
        self._deadline = Timer(group.reactor, self._on_deadline)
        remember([dict(spec.env), spec.settings if spec.role == "command" else None])
        with Descriptors(spec.name) as fds:
            control = fds.socket("control")
            pipes = {name: fds.pipe(name) for name in ("stdout", "stderr") if name not in spec.fds}
            for name, fd in spec.fds.items():
                fds.give(name, os.dup(fd))
            self.page = self._open_page(fds)
            self._open_more(fds)
            for_keeper = spec.for_keeper(group.folder, group.log_level)
        self.serial = group.add(self)
        self.output = Output(group.reactor, spec, pipes)
        self._control = Channel(group.reactor, control, self._hear)
        if not spec.errand:
            group.findings.process_started(self.serial, self.record)
        self.keeper.spawn(self.serial, for_keeper, fds.theirs)
        if spec.role != "command":
            self._control.send((protocol.BEGIN, spec.settings))

    def _open_page(self, fds: Descriptors) -> Page:
        if self.spec.role != "command":
            try:
                return Page(fds.give("page", create_page_file(self.spec.lanes)), self.spec.lanes)
            except OSError as error:
                if is_out_of_descriptors(error) or "page" in fds.theirs:
                    raise
        return Page(None, self.spec.lanes)

    @property
    def memory(self) -> int:
        return private_memory(self.record.pid or 0)

    def status(self) -> tuple[str, int | None, int | None]:
        """Its state in a word and, for a stage's worker, the item that it is on and the calls that it has made."""
        return (
            "stopping" if self.state is not State.RUNNING else "running" if self.started.is_set() else "starting",
            None,
            None,
        )

    async def stacks(self) -> str:
        """Where it stands, or in brackets why that is not known."""
        if self.spec.role == "command":
            return "(a command, whose stacks cannot be read)"
        return await request_stacks(self.record.pid, self.send_signal)

    # What can be done to it

    def stop(self, deadline: float | None = None) -> None:
        self._step(Event.ASK, deadline if self.spec.grace is None else time.monotonic() + self.spec.grace)

    def stop_with_group(self, deadline: float) -> None:
        self.stop(deadline)

    def dismiss(self) -> None:
        """It has been told that its work is done, and has a while to exit."""
        self._was_dismissed = self.state is State.RUNNING
        self._exit_due = time.monotonic() + self.group.closing_seconds
        self._waited_for_core = self._read_wait_for_core()
        self._step(Event.DISMISS, self._exit_due)

    def declare_hung(self, message: str) -> None:
        if self.state is State.RUNNING:
            self._hang = message
            self._step(Event.HANG)

    def end_for_memory(self, message: str) -> None:
        if self.state is State.RUNNING:
            self._kind_of_hang = "out_of_memory"
            self.declare_hung(message)

    def _look_for_deadlock(self, before: object) -> None:
        mark = deadlocks.mark_if_stuck(self.record.pid or 0) if self._next_look else None
        if mark is not None and mark == before:
            self.declare_hung(deadlocks.MESSAGE)
        else:
            self._next_look = self.group.reactor.call_later(_LOOK_SECONDS, lambda: self._look_for_deadlock(mark))

    def kill(self) -> None:
        self._step(Event.FORCE)

    def send_signal(self, number: int) -> None:
        self.keeper.send_signals(self.serial, number, whole_group=False)

    def _read_wait_for_core(self) -> float | None:
        seconds = None if self.record.host else cpu_seconds_of(self.record.pid or 0)
        return seconds[1] if seconds else None

    def _time_left_to_exit(self) -> float:
        """Waiting for a core does not count, as each does little else when many exit at once."""
        before, now = self._waited_for_core, self._read_wait_for_core()
        self._waited_for_core = now
        if before is None:
            return 0
        if now is None:  # it has just been reaped, and the news is on its way
            return _LOOK_SECONDS
        self._exit_due += now - before
        return self._exit_due - time.monotonic()

    def _on_deadline(self) -> None:
        if self.state is State.DISMISSED:
            if (left := self._time_left_to_exit()) > _NEGLIGIBLE_SECONDS:
                self._deadline.set(left)
                return
            self._hang = f"had not exited {self.group.closing_seconds:g} s after its work was done (see `grace`)"
        self._step(Event.DEADLINE)

    def _step(self, event: Event, deadline: float | None = None) -> None:
        self.state, action = lifecycle.step(self.state, event)
        if action in (Action.WAIT, Action.TERMINATE):
            self._deadline.set(self.group.grace if deadline is None else deadline - time.monotonic())
        if action is Action.TERMINATE:
            number = self.spec.stop_signal
            # Its `StopReporter` passes the signal on.
            tells_its_group = self.spec.role in ("function", "script") and number == signal.SIGTERM
            self.keeper.send_signals(self.serial, number, signal.SIGCONT, whole_group=not tells_its_group)
            self._on_asked()
        elif action is Action.DUMP and self.spec.role != "command":
            self.keeper.send_signals(self.serial, protocol.DUMP_AND_DIE, signal.SIGCONT, whole_group=False)
            self._deadline.set(self._dump_seconds)
        elif action in (Action.DUMP, Action.KILL):
            self.state = State.KILLED
            self.keeper.send_signals(self.serial, signal.SIGKILL)
            self._deadline.set(_KILL_SECONDS)
        elif action is Action.GIVE_UP:
            log("error", f"{self.spec.name} (pid {self.record.pid}) has survived SIGKILL", process=self.spec.name)
            self.end_unseen("survived")

    # What it says

    def _hear(self, message: Message) -> None:
        if message[0] == protocol.READY:
            self.ready.set()
        elif message[0] == protocol.FAILED:
            self.output.catch_up()
            evidence = self._evidence(*message[2:])
            if not (message[1] or self.group.is_stopping or self.group.stop_is_expected):
                evidence.after_stop = False  # it alone was asked to stop, and its cleaning up went wrong
            self._on_failure(self.keep(evidence))
        elif message[0] == protocol.STOPPING:
            self.stack_at_stop = message[1]
        elif message[0] == protocol.BEAT:
            self.page.words[page.BEATS] += 1

    def _evidence(self, caught: Caught, at: float, after_stop: bool, index: int | None, item: str | None) -> Evidence:
        # A SIGTERM that we did not send stops only this child, and nothing else would tell of its error.
        after_stop = after_stop and (self.state is not State.RUNNING or self.group.stop_is_expected)
        evidence = evidence_of(caught, self.spec.name, at, after_stop=after_stop)
        evidence.in_pipeline = self.spec.role == "worker"
        failure = evidence.failure
        failure.stage, failure.rank, failure.pid = self.spec.stage, self.spec.rank, self.record.pid
        failure.item_index, failure.item = index, item and hide(item)
        return evidence

    def keep(self, evidence: Evidence) -> Evidence:
        """Count a failure against this process, to be completed when it has exited."""
        self.failures.append(evidence)
        return evidence

    def hear_from_keeper(self, message: Message) -> None:
        tag, _, *fields = message
        if tag == protocol.STARTED:
            self.record.pid = fields[0]
            self.started.set()
            if self.group.forks and self.spec.role == "worker":  # a task may well wait for nothing but a signal
                self._look_for_deadlock(None)
        elif tag == protocol.NOT_STARTED:
            self._close()
            evidence = self._new_failure("exit", f"could not be started: {fields[0]}")
            self.group.reactor.call(self._on_death, self.keep(evidence))
            self._end("failed")
        elif tag == protocol.SUSPENDED:
            self._on_suspension(fields[0])
        else:
            self._on_exit(*fields)

    # Its end

    def _on_exit(self, status: int, peak_memory: int, at: float) -> None:
        self._close()
        state, self.state = self.state, State.GONE
        self.record.stack = self._last_stacks()
        self.record.exit_code, self.record.signal = (status, None) if status >= 0 else (None, signal_name(status))
        if state is State.DUMPING and status == -protocol.DUMP_AND_DIE:
            self.record.signal = "SIGKILL"  # to users it is one kill, and how we got the stack is our affair
        ended = lifecycle.judge_exit(
            state, status, may_finish=self._may_finish(state), stop_signal=self.spec.stop_signal
        )
        obeyed = status in (-signal.SIGTERM, 128 + signal.SIGTERM) or (status == 0 and self.spec.service)

        def conclude() -> None:
            if ended == "failed" and obeyed and self.group.stop_is_expected and not self._has_failed:
                self.group.stop()
                self._end("stopped")
            else:
                self._conclude(ended, status, peak_memory, at)

        if ended == "failed" and obeyed and not self._has_failed and not self.group.stop_is_expected:
            self.group.reactor.call_later(_SHARED_SIGTERM_SECONDS, conclude)
        else:
            conclude()

    def _conclude(self, ended: Ended, status: int, peak_memory: int, at: float) -> None:
        if self.ended.is_set():
            return
        if not self._has_failed:
            self.group.reactor.call(self._judge, ended, status, peak_memory, at)  # it has to end whatever that does
        self._end("failed" if self._has_failed else ended)

    def _judge(self, ended: Ended, status: int, peak_memory: int, at: float) -> None:
        if self._hang is not None:
            self._on_death(self.keep(self._new_failure(self._kind_of_hang, self._hang)))
        elif ended == "failed":
            self._on_death(self.keep(self._explain_exit(status, peak_memory, at)))
        elif ended == "stopped" and 0 < status < 128 and self.spec.role == "command":
            evidence = self._explain_exit(status, peak_memory, at)
            evidence.after_stop = True
            if evidence.failure.type is not None:
                self._on_failure(self.keep(evidence))

    def _explain_exit(self, status: int, peak_memory: int, at: float) -> Evidence:
        evidence = self._new_failure(*describe_exit(status))
        evidence.at = at
        explain_exit(evidence.failure, status, peak_memory, self.group.oom_kills, is_service=self.spec.service)
        return evidence

    def _new_failure(self, kind: Kind, message: str) -> Evidence:
        spec = self.spec
        failure = new_failure(spec.name, kind, message, stage=spec.stage, rank=spec.rank, traceback=self.record.stack)
        return Evidence(self._complete(failure), time.monotonic(), in_pipeline=spec.role == "worker")

    def _complete(self, failure: Failure) -> Failure:
        failure.pid, failure.exit_code = self.record.pid, self.record.exit_code
        if failure.kind != "exception":  # after which a signal is only our request to stop
            failure.signal = self.record.signal
        failure.log_tail = list(self.output.tail)
        return failure

    def end_unseen(self, ended: Ended) -> None:
        """No exit status will come: it cannot be killed, or it went with the keeper."""
        self._close()
        self.state = State.GONE
        if self._hang is not None and not self._has_failed:
            self.group.reactor.call(self._on_death, self.keep(self._new_failure(self._kind_of_hang, self._hang)))
        self._end(ended)

    @property
    def _has_failed(self) -> bool:
        return any(not each.after_stop for each in self.failures)

    def _close(self) -> None:
        self._control.drain()
        self._control.close()
        self.output.close()
        if self._next_look is not None:
            self._next_look.cancel()
        self._deadline.cancel()

    def _end(self, ended: Ended) -> None:
        self._deadline.cancel()
        self.record.ended = ended
        for evidence in self.failures:
            self._complete(evidence.failure)
        if not self.spec.errand:
            self.group.findings.process_ended(self.serial)
        for event in (self.started, self.ready, self.ended):
            event.set()
        self.group.reactor.call(self._on_end)
        self.group.remove(self)

    # For subclasses

    def _open_more(self, fds: Descriptors) -> None:
        pass

    def _last_stacks(self) -> str | None:
        return tidy_dump(self.page.read_stacks() if self.page.shared else last_dump(list(self.output.tail)) or "")

    def _may_finish(self, state: State) -> bool:
        return self._was_dismissed

    def _on_asked(self) -> None:
        self._control.end_sending()

    def _on_suspension(self, signal_number: int) -> None:
        self.is_suspended = bool(signal_number)
        if signal_number and not self.spec.errand:
            log("warning", f"{self.spec.name} is suspended by {signal_name(-signal_number)}", process=self.spec.name)

    def _on_failure(self, evidence: Evidence) -> None:
        """It has reported an exception."""
        self.group.fail(evidence)

    def _on_death(self, evidence: Evidence) -> None:
        """It has crashed, hung or exited wrongly."""
        self._on_failure(evidence)

    def _on_end(self) -> None:
        pass
