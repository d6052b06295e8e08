"""The state, as the event loop uses it: one thread does the work, in the order in which it was asked for."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from supervisor._runtime.loop.log import log
from supervisor._state.records import DATABASE, StateError

if TYPE_CHECKING:
    from supervisor._state.store import Store

T = TypeVar("T")


class AsyncStore:
    """If it `is_needed`, its errors are raised. Otherwise the first is logged, and the run goes on without it."""

    def __init__(self, folder: Path | None, *, is_needed: bool, replace_damaged: bool = False) -> None:
        self.path = None if folder is None else folder / DATABASE
        self.is_needed = is_needed
        self._replace_damaged = replace_damaged
        self._has_complained = False
        self._store: Store | None = None
        self._thread = ThreadPoolExecutor(1, "supervisor state")

    def ask(self, request: "Callable[[Store], T]") -> "asyncio.Future[T | None]":
        """The work starts whether or not anyone waits for it."""
        return asyncio.get_running_loop().run_in_executor(self._thread, self._carry_out, request)

    def close(self, then: Callable[[], None]) -> "Future[None]":
        """Behind all that was asked for. This does not wait, as the disk may have stalled."""
        self._thread.submit(lambda: self._store.close() if self._store else None)
        closed = self._thread.submit(then)
        self._thread.shutdown(wait=False)
        return closed

    def _carry_out(self, request: "Callable[[Store], T]") -> T | None:
        if self.path is None:
            return None
        try:
            try:
                from supervisor._state import database, store  # here, SQLite's import holds nothing up
            except (OSError, ImportError) as error:  # the starting children may have taken every descriptor
                raise StateError(f"cannot use the state in {self.path}: {error}") from None
            with database.explained(self.path):
                if self._store is None:
                    verify = self.is_needed or self._replace_damaged
                    self._store = store.open_for_writing(
                        self.path, verify=verify, replace_damaged=self._replace_damaged
                    )
                    _keep_private(self.path)
                return request(self._store)
        except StateError as error:
            if self.is_needed:
                raise
            if not self._has_complained:
                self._has_complained = True
                log("warning", f"{error}; the run goes on, but its history and skipped items may not be kept")
            return None


def _keep_private(path: Path) -> None:
    """It holds whole items, and one that was copied here may have lost its mode. SQLite's journal takes that over."""
    with suppress(OSError):  # it is another user's, or the file system has no modes
        if (mode := path.stat().st_mode) & 0o077:
            path.chmod(mode & 0o700)
