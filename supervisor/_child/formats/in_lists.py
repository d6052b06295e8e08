"""What a reader of files gives the dispatching process. It stands apart, so that no keeper imports the readers."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any


class InLists:
    """A source's items, many at a time. With `parse`, they are lines of JSON, which any process may give to that."""

    def __init__(self, lists: Iterator[list[Any]], parse: Callable[[str], Any] | None = None) -> None:
        self.lists = lists
        self.parse = parse

    def __iter__(self) -> Iterator[Any]:
        items = chain.from_iterable(self.lists)
        return items if self.parse is None else map(self.parse, items)
