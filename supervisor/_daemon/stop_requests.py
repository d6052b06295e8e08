"""The group of the present run, and the requests to stop it."""

import asyncio
import logging
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Self

from supervisor._config.config import Config
from supervisor._runtime.group.group import Group
from supervisor._runtime.loop.log import log


class Urgency(IntEnum):
    NONE = 0
    FINISH = 1  # take no more items, and let those in flight through
    STOP = 2
    KILL = 3


class Stops:
    """Leaving its block stops the group. Set `finish` while there is a gentler way than that."""

    def __init__(
        self,
        config: Config,
        on_new_group: Callable[[Group], None] = lambda _: None,
        new_group: Callable[..., Group] | None = None,
    ) -> None:
        """A program gives `new_group`. Its children keep its folder, path and log level."""
        self._new_group = new_group
        self.first_asker: str | None = None
        self.requested = asyncio.Event()
        self.kill_requested = asyncio.Event()
        self.on_request: Callable[[], None] = lambda: None
        self._urgency = Urgency.NONE
        self._on_new_group = on_new_group
        self.start_again(config)

    def start_again(self, config: Config) -> None:
        """With a new group. The one before must have closed."""
        self.finish: Callable[[], None] | None = None
        self.finishing = f"finishing the items in flight, for up to {config.grace:g} s"
        name, seed = config.name, config.options.seed
        new_group = self._new_group or partial(Group, folder=config.folder, log_level=logging.INFO)
        self.group: Group = new_group(grace=config.grace, name=name, seed=seed)
        self._on_new_group(self.group)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.group.stop()
        await self.group.closed.wait()

    def request(self, urgency: Urgency = Urgency.FINISH, asker: str = "SIGTERM") -> None:
        """Only a more urgent request than the last has an effect. By default, it is to do as on SIGTERM."""
        if urgency <= self._urgency:
            return
        group, self._urgency, self.first_asker = self.group, urgency, self.first_asker or asker
        self.requested.set()
        if urgency is Urgency.KILL:
            self.kill_requested.set()
        self.on_request()
        if group.closed.is_set():
            return
        if urgency is Urgency.KILL:
            log("warning", f"{asker} again: killing every process")
            group.kill()
        elif urgency is Urgency.FINISH and self.finish is not None and not group.is_stopping:
            log("info", f"{asker}: {self.finishing}")
            group.expect_stop()
            group.reactor.call(self.finish)
        else:
            log("info", f"{asker}: stopping" + ("; Ctrl-C again kills" if urgency is Urgency.STOP else ""))
            group.stop()
