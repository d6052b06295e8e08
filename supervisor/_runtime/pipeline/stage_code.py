"""A stage's callable and kwargs, sent at the start and again before a pass if the script has changed them."""

from collections.abc import Iterator
from contextlib import contextmanager

from supervisor._core.callables import is_class
from supervisor._core.failure.hiding import remember
from supervisor._core.limits import MIB
from supervisor._core.options import Stage
from supervisor._wire.by_value.versions import Versions
from supervisor._wire.protocol import Assignment

_WATCHED_BYTES = 8 * MIB  # of one value; each pass pays for looking


class StageCode:
    def __init__(self, stage: Stage, assignment: Assignment, *, shares_memory: bool) -> None:
        remember(dict(stage.kwargs))
        self._stage = stage
        self._kwargs = {} if is_class(stage.call) else stage.kwargs  # a constructor has had its own for good
        self._versions = Versions(_WATCHED_BYTES, shares_memory=shares_memory)
        self._parts: dict[str, object] = {}
        self._update: bytes | None = None
        with self._shipping():
            self._parcel = self._versions.ship(assignment, self._parts)
        self.first = self._parcel.data

    def update(self) -> bytes | None:
        """The same object until the next change, and None before the first."""
        with self._shipping():
            if not self._parcel.is_current():
                self._parcel = self._versions.ship((self._stage.call, dict(self._kwargs)), self._parts, self._parcel)
                self._update = self._parcel.data
        return self._update

    @contextmanager
    def _shipping(self) -> Iterator[None]:
        self._parts.update({f"<kwargs {name}>": value for name, value in self._kwargs.items()})
        self._parts.update({"<kwargs>": self._kwargs, "<call>": self._stage.call})
        try:
            yield
        except Exception as error:
            error.add_note(f"while pickling the callable and kwargs of stage {self._stage.name}")
            raise
