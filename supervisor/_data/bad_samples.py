"""What follows when a batch fails: another try, a sample skipped, or an error that names it."""

import operator
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from supervisor._core.report import Failure
from supervisor._wire import items


class Tolerance(NamedTuple):
    retries: int
    max_skipped: float  # 0 unless it skips
    skipped: dict[str, Failure]  # the loader's, by the `repr` of the index


class Tries:
    """Those of one batch. Each loads all its samples afresh, from the same seed, so retries change no value."""

    def __init__(self, indices: Sequence[Any], tolerance: Tolerance, dataset: Any, *, is_loaded_at_once: bool) -> None:
        self.indices = list(indices)
        self.singly = False  # only to find the sample that `__getitems__` fails on
        self.is_retrying = False  # as opposed to searching or skipping
        self.skipped: dict[str, Failure] = {}
        self._tolerance = tolerance
        self._dataset = dataset
        self._is_loaded_at_once = is_loaded_at_once
        self._failures = Counter[str | None]()

    def goes_on_after(self, failure: Failure, place: int | None) -> bool:
        """It also fills in the failure's sample. `place` is that of the one that was being loaded."""
        was_singly, self.singly, self.is_retrying = self.singly, False, False
        if place is None:
            failure.item_index, failure.item = None, items.describe(self.indices)
            self.singly = self._is_loaded_at_once and len(self.indices) > 1 and not was_singly
            return self.singly or self.may_try_again(None)
        index = self.indices[place]
        failure.item_index, failure.item = _number_of(index), items.describe(index)
        if self.may_try_again(key := _key_of(index)):
            return True
        known = self._tolerance.skipped.keys() | self.skipped.keys() | {key}
        if len(known) > self._tolerance.max_skipped:
            return False
        self.skipped[key] = failure
        del self.indices[place]
        return bool(self.indices) or self._take_next(index)

    def may_try_again(self, key: str | None) -> bool:
        self._failures[key] += 1
        self.is_retrying = self._failures[key] <= self._tolerance.retries
        return self.is_retrying

    def _take_next(self, index: Any) -> bool:
        """A batch may not go missing, or other ranks would wait for its gradients for ever."""
        if (number := _number_of(index)) is not None and hasattr(self._dataset, "__len__"):
            size = len(self._dataset)
            following = ((number + step) % size for step in range(1, size))
            self.indices += islice((each for each in following if repr(each) not in self.skipped), 1)
        return bool(self.indices)


def _number_of(index: Any) -> int | None:
    with suppress(TypeError):
        return operator.index(index)
    return None


def _key_of(index: Any) -> str:
    return repr(index if (number := _number_of(index)) is None else number)
