"""`signal`'s functions, without the conversion of their results to enums.

For a handler or a real-time signal that goes by way of an exception, and has a new child copy 70 pages.
"""

import _signal  # type: ignore[import-not-found]
from collections.abc import Callable
from signal import SIG_SETMASK
from types import FrameType


def handle(number: int, handler: Callable[[int, FrameType | None], object]) -> None:
    _signal.signal(number, handler)


def restore_default(number: int) -> object:
    return _signal.signal(number, _signal.SIG_DFL)


def set_mask(how: int, numbers: set[int]) -> set[int]:
    return _signal.pthread_sigmask(how, numbers)  # type: ignore[no-any-return]


def unblock_all() -> None:
    _signal.pthread_sigmask(SIG_SETMASK, ())
