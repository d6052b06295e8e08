"""A child that does one thing: it runs a function or a command."""

import os
import pickle
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from supervisor._core.failure import logscan
from supervisor._core.failure.blame import Evidence
from supervisor._core.lifecycle import State
from supervisor._core.report import Failure, Kind
from supervisor._runtime.group.child_process import ChildProcess
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.group.watchdog import Watchdog
from supervisor._wire import page, protocol
from supervisor._wire.frames import Message
from supervisor._wire.tracebacks import tidy_dump

Fail = Callable[[Evidence, float], None]  # as `Group.fail`

T = TypeVar("T")


class Task(ChildProcess):
    def __init__(self, group: Group, spec: Spec, fail: Fail) -> None:
        super().__init__(group, spec)
        self.returned: bytes | None = None  # the function's result, pickled
        self.is_healthy: bool | None = None  # by the last check
        self._fail = fail
        self._watchdog: Watchdog[None] | None = None
        if spec.timeout is not None:
            self._watchdog = Watchdog(
                group.reactor,
                spec.timeout,
                lambda: {None: self.page.words[page.BEATS]} if self.started.is_set() else {None: object()},
                lambda _: self.declare_hung(f"timed out after {spec.timeout:g} s"),
            )
            self._watchdog.wake()

    def declare_failed(self, kind: Kind, message: str) -> None:
        """Unlike one that has hung, it is then asked to stop."""
        if self.state is State.RUNNING:
            self._fail(self.keep(self._new_failure(kind, message)), 0)

    def _hear(self, message: Message) -> None:
        if message[0] == protocol.RETURNED:
            self.returned = message[1]
        else:
            super()._hear(message)

    def _may_finish(self, state: State) -> bool:
        if self.spec.service:
            return False
        # A script may end by `os._exit(0)`, but a function owes a result.
        return self.returned is not None or (state is State.RUNNING and self.spec.role != "function")

    def _explain_exit(self, status: int, peak_memory: int, at: float) -> Evidence:
        evidence = super()._explain_exit(status, peak_memory, at)
        failure, tail = evidence.failure, list(self.output.tail)
        if failure.kind == "out_of_memory" or status == 0:
            return evidence
        if status < 0 and failure.traceback is None:
            failure.traceback = tidy_dump(logscan.last_dump(tail) or "")
        logscan.explain(failure, tail, chose_to_end=status > 0 or status == -signal.SIGABRT)
        return evidence

    def _on_failure(self, evidence: Evidence) -> None:
        logscan.classify(evidence.failure, self.output.tail)
        self._fail(evidence, self._patience_after(evidence))

    def _patience_after(self, evidence: Evidence) -> float:
        return 0

    def _complete(self, failure: Failure) -> Failure:
        if failure.kind in ("timeout", "unhealthy"):
            failure.traceback = failure.traceback or self.stack_at_stop or self.record.stack
        return super()._complete(failure)

    def _on_end(self) -> None:
        if self.spec.scratch_file is not None:
            with suppress(OSError):
                os.unlink(self.spec.scratch_file)
        if self._watchdog is not None:
            self._watchdog.cancel()


class Errand(Task):
    """A task of our own, whose failure is only an answer. One with a timeout may outlast a stop."""

    def __init__(self, group: Group, spec: Spec, on_end: Callable[["Errand"], None] | None = None) -> None:
        super().__init__(group, spec, lambda *_: None)
        self._report_to = on_end

    def stop_with_group(self, deadline: float) -> None:
        if self.spec.timeout is None:
            self.kill()

    def _on_failure(self, evidence: Evidence) -> None:
        pass

    def _on_end(self) -> None:
        super()._on_end()
        if self._report_to is not None:
            self._report_to(self)


async def answer_of(group: Group, function: Callable[..., T], *arguments: object) -> T | None:
    """From a function of ours that imports users' code. None if that fails, which whoever runs the code will report."""
    if group.is_stopping:
        return None
    spec = Spec(name="checking process", role="function", settings=pickle.dumps((function, arguments)), errand=True)
    await (errand := Errand(group, spec)).ended.wait()
    return pickle.loads(errand.returned) if errand.returned else None  # built-in values of our own making
