"""A child that does one thing: it runs a function or a command."""

from collections.abc import Callable

from supervisor._core.blame import Evidence
from supervisor._core.lifecycle import State
from supervisor._runtime.child import Child
from supervisor._runtime.group import Group
from supervisor._runtime.spec import Spec
from supervisor._runtime.watchdog import Watchdog
from supervisor._wire import page, protocol
from supervisor._wire.frames import Message


class Task(Child):
    def __init__(self, group: Group, spec: Spec) -> None:
        super().__init__(group, spec)
        self.returned: bytes | None = None  # the function's result, pickled
        self._watchdog: Watchdog[None] | None = None
        if spec.timeout is not None:
            self._watchdog = Watchdog(
                group.reactor,
                spec.timeout,
                lambda: {None: self.page.words[page.BEATS]} if self.started.is_set() else {None: object()},
                lambda _: self.declare_hung(f"timed out after {spec.timeout:g} s"),
            )
            self._watchdog.wake()

    def _hear(self, message: Message) -> None:
        if message[0] == protocol.RETURNED:
            self.returned = message[1]
        else:
            super()._hear(message)

    def _may_finish(self, state: State) -> bool:
        if self.spec.service:
            return False
        return state is State.RUNNING if self.spec.role == "command" else self.returned is not None

    def _on_failure(self, evidence: Evidence) -> None:
        if evidence.failure.type == "SystemExit":
            evidence.failure.kind = "exit"
        super()._on_failure(evidence)

    def _on_end(self) -> None:
        if self._watchdog is not None:
            self._watchdog.cancel()


class Errand(Task):
    """A task of our own, whose failure is only an answer. One with a timeout may outlast a stop."""

    def __init__(self, group: Group, spec: Spec, on_end: Callable[["Errand"], None] | None = None) -> None:
        super().__init__(group, spec)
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
