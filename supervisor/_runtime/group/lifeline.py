"""Listening to the keeper, and seeing it and the guard out."""

import os
import signal
from collections.abc import Callable

from supervisor._child.boot.sweep import SWEEP_SECONDS
from supervisor._runtime.group.guard_start import Guard
from supervisor._runtime.group.keeper_line import KeeperLine
from supervisor._runtime.group.output import Output
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.loop.channel import Channel, OnMessage
from supervisor._runtime.loop.reactor import Callback, Reactor, Timer
from supervisor._wire import linux


class Lifeline:
    """`on_lost` hears "guard" or "keeper" and its exit status, should one die early. `on_gone` comes last."""

    def __init__(
        self,
        reactor: Reactor,
        guard: Guard,
        on_message: OnMessage,
        on_lost: Callable[[str, int], None],
        on_gone: Callback,
    ) -> None:
        self._reactor = reactor
        self._on_lost = on_lost
        self._on_gone = on_gone
        self._closing = self._gone = self._guard_was_lost = False
        self._deadline = Timer(reactor, self._give_up)
        self._guard = guard.process
        self.guard_pid = guard.process.pid
        self._guard_pidfd: int | None = linux.pidfd_open(self._guard.pid)
        self._channel = Channel(reactor, guard.lifeline, on_message, self._check)
        self.keeper = KeeperLine(self._channel)
        self.output = Output(reactor, Spec(name="keeper", role="keeper"), {"stderr": guard.output})
        reactor.when_readable(self._guard_pidfd, self._on_guard_exit)
        self._until_heard = Timer(reactor, self._wake_until_heard)
        self._until_heard.set(1)

    def wake(self) -> None:
        """Someone may have suspended the guard, which in turn wakes the keeper."""
        self._guard.send_signal(signal.SIGCONT)

    def _wake_until_heard(self) -> None:
        self.wake()
        self._until_heard.set(1)

    def close(self) -> None:
        """Have the keeper kill whatever is left, and exit."""
        if not self._closing:
            self._closing = True
            self._channel.end_sending()
            self._hurry()

    def _hurry(self) -> None:
        self.wake()
        if not self._gone and not self._deadline.is_set:
            self._deadline.set(SWEEP_SECONDS + 1)

    def _on_guard_exit(self) -> None:
        self._forget_guard()
        self._channel.drain()
        if not self._channel.has_ended and not self._closing:
            self._guard_was_lost = True
            self._on_lost("guard", self._guard.returncode or 0)
        self._check()

    def _forget_guard(self) -> None:
        if self._guard_pidfd is not None:
            self._reactor.loop.remove_reader(self._guard_pidfd)
            os.close(self._guard_pidfd)
            self._guard_pidfd = None
            self._guard.poll()

    def _check(self) -> None:
        self._until_heard.cancel()
        if self._channel.has_ended:
            if self._guard_pidfd is None:
                self._finish()
            else:
                self._hurry()

    def _give_up(self) -> None:
        if self._guard.poll() is None and not self._guard_was_lost:
            self._guard_was_lost = True
            self._guard.kill()
            self._deadline.set(1)
        else:
            self._forget_guard()
            self._finish()

    def _finish(self) -> None:
        if self._gone:
            return
        self._gone = True
        self._deadline.cancel()
        self._until_heard.cancel()
        self._channel.close()
        self.output.close()
        status = self._guard.returncode or 0
        was_expected = self._closing or (self.keeper.has_had_last_call and status == 0)
        if not was_expected and not self._guard_was_lost:
            # The guard passes on the keeper's fate as a shell would, so a signal here was the guard's own.
            self._on_lost("guard" if status < 0 else "keeper", 128 - status if status > 128 else status)
        self._on_gone()
