"""What the signals sent to the command mean, and how it ends by one."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from enum import IntEnum
from typing import NoReturn


class Urgency(IntEnum):
    FINISH = 1  # take no more items, and let those in flight through
    STOP = 2
    KILL = 3


_FIRST_MEANING = {signal.SIGTERM: Urgency.FINISH, signal.SIGHUP: Urgency.FINISH, signal.SIGINT: Urgency.STOP}


class StopSignals:
    """Turns signals into calls of `obey`, on the loop, each more urgent than the last."""

    def __init__(self, obey: Callable[[signal.Signals, Urgency], None]) -> None:
        self.first: signal.Signals | None = None
        self._urgency = 0
        self._obey = obey
        for number in _FIRST_MEANING:
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup, or a shell's background job
                asyncio.get_running_loop().add_signal_handler(number, self._receive, number)

    def _receive(self, number: signal.Signals) -> None:
        self.first = self.first or number
        urgency = _FIRST_MEANING[number]
        # Only a person repeats a signal out of impatience. `timeout` and its like send SIGTERM twice anyway.
        if number == signal.SIGINT and self._urgency >= Urgency.STOP:
            urgency = Urgency.KILL
        if urgency > self._urgency:
            self._urgency = urgency
            self._obey(number, urgency)


def end_by(number: signal.Signals) -> NoReturn:
    """Dies of the signal, which is how a shell's loop or systemd knows that it was obeyed."""
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    sys.exit(128 + number)  # The kernel spares PID 1.
