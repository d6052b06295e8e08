"""Running the commands of `[alerts]`. Each call has a group of its own, so it can neither fail nor hold up a run."""

import asyncio
import json
import os
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Literal

from supervisor._child.waiting import first_of
from supervisor._config.config import Config
from supervisor._core.failure.wording import gist
from supervisor._core.report import Failure
from supervisor._core.text import counted, printable
from supervisor._runtime.group.findings import timestamp
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.loop.log import log
from supervisor._runtime.tasks.task import Errand
from supervisor._state.async_store import AsyncStore
from supervisor._state.records import Owed
from supervisor._wire import linux

FORMAT_VERSION = 1

_GATHERING_SECONDS = 1.0
_PAUSE_SECONDS = 4.0  # after a call
_STATE_SECONDS = 5.0  # no alert waits longer for a stalled disk
_MOST_FAILURES = 100  # in one call; more are only counted


class Alert:
    """The calls of one command, one at a time. `config` gives the file as it was last loaded.

    What is owed stays in the state until a call has ended, so that the next start can send it after a kill.
    """

    def __init__(self, event: Literal["failure", "skip"], config: Callable[[], Config], store: AsyncStore) -> None:
        self._event = event
        self._config = config
        self._store = store
        self._gathered = self._in_call = self._foreseen = self._saved = Owed()
        self._is_final = self._is_given_up = False
        self._closing = asyncio.Event()
        self._sending: asyncio.Task[None] | None = None
        self._group: Group | None = None

    def send_what_is_owed(self) -> None:
        """From before this daemon's start."""

        async def recall_and_send(stored: "asyncio.Future[Owed | None]") -> None:
            await asyncio.wait([stored], timeout=_STATE_SECONDS)
            if stored.done() and stored.exception() is None and (owed := stored.result()):
                self._gathered = _joined(owed, self._gathered)
            await self._send_all()

        if self._command is not None:
            self._sending = asyncio.create_task(recall_and_send(self._store.ask(lambda store: store.owed(self._event))))

    def foresee(self, failure: Failure) -> None:
        """The run is failing. Its root cause is known, and noted, only when every process has gone."""
        if self._command is not None and not self._foreseen.total:
            self._foreseen = Owed(1, [failure])
            self.save()

    def note_end(self, cause: Failure | None, *, is_final: bool) -> None:
        """Of a run. `is_final` says that the daemon will not start again."""
        self._foreseen = Owed()
        if cause is not None:
            self.note(cause)
            self._is_final = is_final
        self.save()

    def note(self, failure: Failure) -> None:
        """Follow with `save` before it is committed."""
        if self._command is not None:
            self._gathered = _joined(self._gathered, Owed(1, [failure]))
            if self._sending is None or self._sending.done():
                self._sending = asyncio.create_task(self._send_all())

    def save(self) -> "asyncio.Future[None] | None":
        owed = _joined(self._in_call, _joined(self._gathered, self._foreseen))
        if owed == self._saved:
            return None
        self._saved = owed
        saving = self._store.ask(lambda store: store.set_owed(self._event, owed))
        saving.add_done_callback(asyncio.Future.exception)  # the run's own writes will tell of a state that fails
        return saving

    async def close(self, give_up: asyncio.Event) -> None:
        """What has been gathered is sent now."""
        self._closing.set()
        if self._sending is not None:
            await first_of(asyncio.wait([self._sending]), give_up.wait())
            self._is_given_up = True
            if self._group is not None:
                self._group.kill()
            await self._sending

    @property
    def _command(self) -> list[str] | None:
        alerts = self._config().alerts
        return alerts.on_skip if self._event == "skip" else alerts.on_failure

    async def _send_all(self) -> None:
        pause = _GATHERING_SECONDS
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), pause)
            if not self._gathered.total or self._is_given_up or (command := self._command) is None:
                return
            self.save()
            self._in_call, self._gathered = self._gathered, Owed()
            try:
                problem = await self._call(command, self._message(self._in_call))
            except OSError as error:
                problem = f"cannot be started: {error}"
            if self._is_given_up:
                return
            if problem:
                log("warning", f"alerts: on_{self._event} {problem}")
            self._in_call, pause = Owed(), _PAUSE_SECONDS
            if saving := self.save():
                await asyncio.wait([saving], timeout=_STATE_SECONDS)

    def _message(self, owed: Owed) -> bytes:
        name, host, summary = self._config().name, socket.gethostname(), gist(owed.failures[0])
        what = counted(owed.total, "skipped call" if self._event == "skip" else "failure")
        message = {
            "version": FORMAT_VERSION,
            "event": self._event,
            "name": name,
            "host": host,
            "time": timestamp(),
            "count": owed.total,
            "summary": summary,
            "text": _for_chat(f"{name} on {host}: {what}: {summary}"),
            "gives_up": self._is_final,
            "failures": list(map(asdict, owed.failures)),
        }
        return json.dumps(message).encode() + b"\n"

    async def _call(self, command: list[str], message: bytes) -> str | None:
        """What went wrong, if anything."""
        config = self._config()
        group = self._group = Group(grace=0, folder=config.folder)
        try:
            with open(linux.memfd_create("supervisor alert"), "w+b") as stdin:
                stdin.write(message)
                stdin.seek(0)
                spec = Spec(name=os.path.basename(command[0]), role="command", settings=command, errand=True)
                errand = Errand(group, replace(spec, fds={"stdin": stdin.fileno()}, timeout=config.alerts.timeout))
            await errand.ended.wait()
        finally:
            group.close()
            await group.wait_closed()
        for failure in (each.failure for each in errand.failures):
            return f"has failed: {gist(failure)}"
        return None


def _joined(first: Owed, then: Owed) -> Owed:
    return Owed(first.total + then.total, (*first.failures, *then.failures)[:_MOST_FAILURES])


def _for_chat(text: str) -> str:
    """Slack takes <...> for a link or a mention, and Mattermost takes @name for one."""
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"(?<!\w)@", "@\u200b", text)
