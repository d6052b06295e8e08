"""A run's hold on an output in parts. A store has no locks, and nor have some file systems."""

import errno
import fcntl
import os
from contextlib import suppress

from supervisor._child.formats.storage import is_address
from supervisor._child.parts.part_records import Records
from supervisor._config.share import Share, advice_for_array
from supervisor._state.records import UnusableState


class PartLock:
    def __init__(self, records: Records) -> None:
        self._records = records
        self._descriptor: int | None = None

    def take(self, share: Share | None) -> None:
        """It blocks."""
        if is_address(path := self._records.hidden("lock")):
            return
        os.makedirs(os.path.dirname(path), exist_ok=True)
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self._descriptor, (fcntl.LOCK_SH if share else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno == errno.EWOULDBLOCK:
                problem = f"another run is writing to {self._records.names.folder}; stop it, or write to another place"
                raise UnusableState(problem + advice_for_array(share)) from None

    def release(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                os.close(self._descriptor)
