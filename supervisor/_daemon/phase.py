"""What a daemon is doing, as `status` and systemd are told."""

import asyncio
import os
from typing import Literal

from supervisor._daemon.admin.systemd import Notifier

Name = Literal["starting", "running", "reloading", "restarting", "stopping"]


class Phase:
    def __init__(self, *, tells_systemd: bool = True) -> None:
        self.name: Name = "starting"
        self.last_cause: str | None = None
        self.ready = asyncio.Event()  # each run has its own
        self._notifier = Notifier(os.environ.get("NOTIFY_SOCKET", "") if tells_systemd else "")

    def enter(self, name: Name, remark: str = "") -> None:
        if self.name == "stopping":
            return
        notifier = self._notifier
        if (self.name, name) == ("reloading", "restarting"):
            notifier.ready()  # which is the only way to tell systemd that a reload is over
        self.name = name
        if name == "starting":
            self.ready = asyncio.Event()
        elif name == "running":
            self.ready.set()
        self.remark(remark or name)
        notices = {"running": notifier.ready, "reloading": notifier.reloading, "stopping": notifier.stopping}
        if notify := notices.get(name):
            notify()

    def remark(self, text: str) -> None:
        """What `systemctl status` shows."""
        self._notifier.status(text if self.last_cause is None else f"{text}; last failure: {self.last_cause}")

    def close(self) -> None:
        self._notifier.close()
