"""The process that imports a stage's callable once, and is the keeper of that stage's workers."""

import signal
import time

from supervisor._core.lifecycle import Event, State
from supervisor._core.report import Ended
from supervisor._runtime.group.child_process import ChildProcess
from supervisor._runtime.group.group import Group, Member
from supervisor._runtime.group.keeper_line import KeeperLine
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.loop.channel import Channel
from supervisor._runtime.loop.descriptors import Descriptors

# It has to outlast its workers, even those that are killed at the deadline.
_EXTRA_SECONDS = 3.0
_LOOK_SECONDS = 1.0


class Preloader(ChildProcess):
    def __init__(self, group: Group, spec: Spec, keeper: KeeperLine | None = None) -> None:
        super().__init__(group, spec, keeper)
        self._channel = Channel(group.reactor, self._socket, group.hear_from_keeper)
        self.line = KeeperLine(self._channel)
        self._had_workers = True  # at the last look

    def _open_more(self, fds: Descriptors) -> None:
        self._socket = fds.socket("lifeline")

    async def stacks(self) -> str:
        return "(it only starts workers)"

    def retire(self) -> None:
        """It will be asked for no more workers, and exits when the last one has."""
        self._was_dismissed = True
        self.line.last_call()

    def stop_with_group(self, deadline: float) -> None:
        if self.ready.is_set():
            self.retire()
            self._step(Event.DISMISS, deadline + _EXTRA_SECONDS)
        else:
            self.line.last_call()  # it may be ready by now, and then ignores the signal
            self.stop(deadline)

    def dismiss(self) -> None:
        self.stop_with_group(time.monotonic() + self.group.closing_seconds)

    def _workers(self) -> list[Member]:
        return [child for child in self.group.children if child.keeper is self.line and child.state is not State.GONE]

    def _time_left_to_exit(self) -> float:
        """Its workers have deadlines of their own, and it has a while after the last of them."""
        had_workers, self._had_workers = self._had_workers, bool(self._workers())
        return _LOOK_SECONDS if had_workers else 0

    def _on_suspension(self, signal_number: int) -> None:
        if signal_number:  # none of its workers could be stopped or reaped
            self.send_signal(signal.SIGCONT)

    def _close(self) -> None:
        self._channel.drain()
        self._channel.close()
        super()._close()

    def _end(self, ended: Ended) -> None:
        for child in self._workers():
            child.end_unseen("killed")  # by its parent-death signal
        super()._end(ended)
