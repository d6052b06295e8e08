"""`DROP`. It is an enum member, so that it is still itself after pickling."""

from enum import Enum
from functools import lru_cache
from typing import Any

NO_REASON = "no reason"
DROPPED, COUNTED = "dropped", "counts"  # the kinds of total. They are stored


class Drop(Enum):
    """What a stage returns for an item that is to have no result."""

    DROP = "DROP"

    def __call__(self, reason: str) -> "Drop":
        """The same, with a reason to count it under. It is equal to `DROP`."""
        if not isinstance(reason, str) or not reason:
            raise TypeError(f"a reason must be some text, such as DROP('too short'), not {reason!r}")
        return _with_reason(reason)

    def __eq__(self, other: object) -> bool:
        return type(other) is Drop

    def __hash__(self) -> int:
        return hash("DROP")

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return without_reason(self) if self is DROP else (DROP, (reason_of(self),))

    def __repr__(self) -> str:
        return "supervisor.DROP" + ("" if self is DROP else f"({reason_of(self)!r})")


DROP = Drop.DROP


@lru_cache(maxsize=256)
def _with_reason(reason: str) -> Drop:
    drop = object.__new__(Drop)
    drop.__dict__.update(_name_="DROP", _value_="DROP", reason=reason)
    return drop


def without_reason(drop: Drop) -> tuple[Any, ...]:
    """How to pickle it."""
    return Drop, ("DROP",)


def reason_of(drop: Drop) -> str:
    return drop.__dict__.get("reason", NO_REASON)  # type: ignore[no-any-return]
