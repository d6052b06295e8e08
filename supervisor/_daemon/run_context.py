"""What all of a daemon's runs share. Making it takes the state folder."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Protocol

from supervisor._config.config import Config
from supervisor._config.document import BadConfig
from supervisor._config.formats import FileSink
from supervisor._config.locate import folder_of_launch
from supervisor._config.share import advice_for_array
from supervisor._core.failure.wording import some
from supervisor._core.report import Report
from supervisor._core.restart import RestartBudget
from supervisor._daemon.phase import Phase
from supervisor._daemon.run_flags import RunFlags
from supervisor._daemon.stop_requests import Stops
from supervisor._runtime.loop.log import log
from supervisor._runtime.pipeline.engine import Engine
from supervisor._runtime.workers.trace import Trace
from supervisor._state import lock
from supervisor._state.async_store import AsyncStore
from supervisor._state.folder import StatePlace, create_private
from supervisor._state.log_files import LogFiles
from supervisor._state.records import DATABASE, SINK_OF_A_SHARE


class Display(Protocol):
    """What a daemon needs of whoever watches it. All else that it has to say goes to the log."""

    files: LogFiles | None  # set by the daemon; the display copies the log there, and closes them

    def show_progress(self, engine: Engine, config: Config) -> AbstractContextManager[None]: ...
    def show_report(self, report: Report, skipped: int | None = None, causes: Mapping[str, int] = {}) -> None: ...


class RunContext:
    def __init__(self, config: Config, flags: RunFlags, display: Display, stops: Stops) -> None:
        self.flags = flags
        self.display = display
        self.stops = stops
        place = config.state_place(flags.state_dir)
        folder = _choose_folder(place, config, flags)
        if flags.only_skipped and flags.share is None and not os.path.lexists(folder / DATABASE):
            if shares := sorted(map(str, folder.glob("share-*-of-*"))):
                raise BadConfig(f"each share has a state of its own; redo them one by one: {some(shares)}")
            raise BadConfig(f"no run has left its state in {folder}, so there is nothing to redo")
        if flags.share is not None:  # they may all have one home
            folder /= f"share-{flags.share.name}"
        self.folder = folder if flags.has_file else folder_of_launch(folder, config.file)
        self.logs = folder / "logs"
        self.budget = RestartBudget()
        self.restarts = 0
        self.has_run = False  # beside other nodes
        self.culprits: tuple[str, ...] = ()  # the nodes that caused the last few failures
        self.trace = None if flags.trace_path is None else Trace()
        self.serves_store = False
        self.before_commit: Callable[[], object] = lambda: None
        self._held = ExitStack()
        self.owns_folder = False
        needs_state = config.must_remember or flags.only_skipped
        if flags.preview is None:
            self._take_folder(place, needs_state)
            if flags.share is not None and isinstance(config.sink, FileSink):
                (self.folder / SINK_OF_A_SHARE).write_bytes(os.fsencode(config.whole_path(config.sink.path)))
        self.store = AsyncStore(
            self.folder if self.owns_folder else None, is_needed=needs_state, replace_damaged=flags.fresh
        )
        self.phase = Phase(tells_systemd=not flags.is_embedded)

    def _take_folder(self, place: StatePlace, needs_state: bool) -> None:
        try:
            create_private(self.logs.parent)
            is_locked = self._lock()
            create_private(self.logs)
        except lock.AlreadyRunning as error:
            raise BadConfig(f"{error}{advice_for_array(self.flags.share)}") from None
        except OSError as error:
            if needs_state:
                raise OSError(f"the state in {self.folder} is needed, and cannot be written: {error}") from None
            self._complain(error)
        else:
            self.owns_folder = is_locked
            self.display.files = LogFiles(self.logs, self._complain)
            if self.flags.share is None:
                self._leave_trail(place, needs_state)

    def _lock(self) -> bool:
        """One script may well be launched several times at once."""
        with nullcontext() if self.flags.has_file else suppress(lock.AlreadyRunning, OSError):
            create_private(self.folder)
            self._held.callback(os.close, lock.claim(self.folder))
            return True
        return False

    def close(self) -> "Future[None]":
        """Done once the state folder is free."""
        self.phase.close()
        return self.store.close(then=self._held.close)

    def _leave_trail(self, place: StatePlace, needs_state: bool) -> None:
        try:
            place.leave_trail(self.folder)
        except OSError as error:
            if needs_state:
                risk = f"if a link in {place.typed} is moved, the state will not be found; use --state-dir"
                log("warning", f"cannot note where the state is ({error.strerror or error}): {risk}")

    def _complain(self, error: OSError) -> None:
        log("warning", f"cannot write the log files in {self.logs.parent}: {error.strerror or error}; the run goes on")


def _choose_folder(place: StatePlace, config: Config, flags: RunFlags) -> Path:
    earlier = place.left_behind()
    if earlier is None or place.key is None:
        return earlier or place.own
    if (config.must_remember or flags.only_skipped) and not flags.fresh:
        raise BadConfig(
            f"state_dir: a link has been moved, so {place.key!r} now leads to {place.own}, while the state is in "
            f"{earlier}; set state_dir to that absolute path, or start over with --fresh"
        )
    return place.own
