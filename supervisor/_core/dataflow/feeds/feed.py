"""What a ledger asks of whatever holds its stage's work."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from enum import Enum, auto

from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.dataflow.policy import Policy


class Supply(Enum):
    OPEN = auto()
    ENDED = auto()
    CUT = auto()  # ended early, by a failure or a stop


class Feed(ABC):
    count = 0  # of the items that any worker may have
    pins: Collection[int] = ()  # the workers for which an item waits that no other may have
    supply = Supply.OPEN

    @property
    def is_shut(self) -> bool:
        """Whether it keeps its items for now."""
        return False

    @property
    def next_pin(self) -> int | None:
        """The only worker that may have the next of the items that `count` counts."""
        return None

    @property
    @abstractmethod
    def oldest_arrival(self) -> float:
        """Of those that `count` counts."""

    @property
    def size(self) -> int:
        """With the pinned items."""
        return self.count

    @property
    def deadline(self) -> float | None:
        """When time alone may give it more."""
        return None

    @abstractmethod
    def gives_short_batch(self, policy: Policy) -> bool:
        """Whether fewer than `batch` go now, without waiting for `batch_wait`."""

    @abstractmethod
    def take_bundle(self, most: int, now: float) -> list[Chunk]:
        """Up to so many items. None at all, if nobody wants those that waited."""

    def take_pinned(self, pin: int, now: float, *, only_in_turn: bool) -> list[Chunk]:
        """The next for that worker; if `only_in_turn`, not one that came after an item for any worker."""
        raise NotImplementedError

    @abstractmethod
    def clear(self) -> None: ...
