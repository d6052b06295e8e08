"""What the functions of `read` and `write` return. A file's `[source]` and `[sink]` are checked by the same code."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from supervisor._config import keys
from supervisor._config.config import file_sink_of, file_source_of
from supervisor._config.formats import SOURCES, FileSink, Source
from supervisor._core.failure.hiding import hide, remember
from supervisor._core.kinds import check_values

Path = str | os.PathLike[str]


class Reader:
    """A source for `run` and `stream`. To iterate over it reads its items in this process."""

    def __init__(self, format: str, path: Path, **options: object) -> None:
        self.source: Source = file_source_of(format, _given(format, path, options, keys.SOURCE_KEYS))

    def __repr__(self) -> str:
        return hide(f"read.{self.source.format}({self.source.path!r})")

    def __iter__(self) -> Iterator[Any]:
        if self.source.max_skipped:
            raise ValueError(f"{self} skips, and a loop has no report to tell of that: use run() or stream()")
        items: Iterator[Any] = iter(self.opener()())
        return items

    def opener(self) -> Callable[[], Any]:
        """For one pass, with no commits."""
        if self.source.watch or self.source.moves:
            raise ValueError(f"{self} watches or moves files, which needs commits: use run() and not stream()")
        return SOURCES[self.source.format].open(self.source, None, "")


class Writer:
    """A sink for `run`."""

    def __init__(self, format: str, path: Path, **options: object) -> None:
        self.sink: FileSink = file_sink_of(format, _given(format, path, options, keys.SINK_KEYS))

    def __repr__(self) -> str:
        return hide(f"write.{self.sink.format}({self.sink.path!r})")


def _given(format: str, path: Path, options: dict[str, object], kinds: Any) -> dict[str, Any]:
    given = {format: path, **options}
    given = {key: os.fspath(each) if isinstance(each, os.PathLike) else each for key, each in given.items()}
    given = {key: each for key, each in given.items() if each is not None or key == format}
    remember(given[format])
    check_values(kinds, {key: each for key, each in given.items() if key != "schema"})
    return given
