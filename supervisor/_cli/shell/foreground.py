"""What the commands that start children share: their signals and their exit status."""

import asyncio
import os
import signal
import threading
from collections.abc import Awaitable, Callable

from supervisor._cli.shell.own_process import heeded_signals, reap_strangers
from supervisor._cli.show.console import Console
from supervisor._config.config import Config
from supervisor._config.document import BadConfig
from supervisor._core.failure.hiding import hide
from supervisor._daemon.stop_requests import Stops, Urgency
from supervisor._runtime.group.group import Group

COMPLETED, FAILED, BAD_USAGE = 0, 1, 2


async def carry_out(command: Callable[[str, Console], Awaitable[int]], file: str, *, as_json: bool) -> int:
    """Returns the exit status, negative for a signal."""
    console = Console(as_json=as_json)
    try:
        return await command(file, console)
    except BadConfig as error:
        console.refuse(file, str(error))
        return BAD_USAGE
    except OSError as error:
        console.refuse(file, hide(f"cannot start: {error}"))
        return FAILED
    finally:
        await console.close()


def heed_signals(config: Config) -> Stops:
    """A new group, which obeys the command's signals."""
    stops, loop = Stops(config, _reap_as_init), asyncio.get_running_loop()
    # Only Ctrl-C is repeated out of impatience. `timeout` and its like send SIGTERM twice as a matter of course.
    ctrl_c = iter([Urgency.STOP])

    def receive(number: signal.Signals) -> None:
        stops.request(next(ctrl_c, Urgency.KILL) if number == signal.SIGINT else Urgency.FINISH, number.name)

    for number in heeded_signals():
        loop.add_signal_handler(number, receive, number)
    return stops


def exit_status(stops: Stops, *, failed: bool) -> int:
    """Negative for a signal. To die of SIGTERM would tell systemd that all went well, so a failure outranks it."""
    received = signal.Signals[stops.first_asker] if stops.first_asker else 0
    if received == signal.SIGINT or (received and not failed):
        return -received
    return FAILED if failed else COMPLETED


def _reap_as_init(group: Group) -> None:
    if os.getpid() == 1:
        threading.Thread(target=reap_strangers, args=[group.lifeline.guard_pid], daemon=True).start()
