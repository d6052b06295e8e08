"""A file sink: its one file or its shards. A format only says what goes into them."""

import os
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import Any

from supervisor._child.formats.compression import Codec
from supervisor._child.formats.sinks.output_file import File
from supervisor._child.formats.sinks.shards import WholeShards
from supervisor._child.formats.sinks.uploading import Upload, names_of
from supervisor._child.formats.storage import storage_of
from supervisor._core.dataflow.writes import End, Receipt, Written
from supervisor._wire import items


class Format:
    escaped = 0  # cells

    def go_on_from(self, path: str) -> None:
        """Keep to the columns of this file, which has been written earlier."""

    def go_on_among(self, shards: WholeShards) -> None:
        """For one that may have to write them again."""

    def check(self, rows: list[bytes]) -> None:
        """Raises what `write` would: a Misfit."""

    def write(self, file: File, rows: list[bytes]) -> None:
        raise NotImplementedError

    def end(self, file: File) -> None:
        pass

    def end_shards(self) -> None:
        pass


class Sink:
    def __init__(
        self, target: str | int, keep: Written, codec: Codec | None, make_format: Callable[[], Format]
    ) -> None:
        self._format, self._file = make_format(), File(target, keep.size, codec)
        self._has_ended = False
        if keep.size:
            self._format.go_on_from(self._file.name)

    def __call__(self, rows: list[Any]) -> Receipt:
        try:
            self._end() if rows[0] is End.OUTPUT else self._format.write(self._file, rows)
        except BrokenPipeError:
            return Receipt(Written(), has_reader=False)
        return Receipt(Written(size=self._file.size), self._format.escaped)

    def close(self) -> None:
        with suppress(BrokenPipeError), closing(self._file):
            self._end()

    def _end(self) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._format.end(self._file)


class ShardedSink:
    """If it `is_committed`, the supervisor names a shard after the commit, so one that has its name keeps its rows."""

    def __init__(
        self,
        target: str,
        keep: Written,
        codec: Codec | None,
        make_format: Callable[[], Format],
        is_committed: bool,
        upload: Upload | None = None,
    ) -> None:
        self._format = make_format()
        self._codec = codec
        self._is_committed = is_committed
        self._names = names_of(target, upload)
        self._whole = WholeShards(self._names, keep.shard)
        self._file = File(self._names.draft(keep.shard), keep.size, codec) if keep.size else None
        self._rows = keep.rows
        self._go_back_to(keep)
        for latest in [self._file.name] if self._file else map(self._names.final, self._names.find()[-1:]):
            self._format.go_on_from(latest)
        self._format.go_on_among(self._whole)

    def __call__(self, rows: list[Any]) -> Receipt:
        if rows[0] is End.OUTPUT:
            self._format.end_shards()
        elif rows[0] is End.SHARD:
            self._end_shard(self._open())
        else:
            self._format.write(self._open(), rows)
            self._rows += len(rows)
        written = Written(self._whole.count, self._file.size if self._file else 0, self._rows)
        return Receipt(written, self._format.escaped)

    def close(self) -> None:
        self._whole.check()

    def _go_back_to(self, keep: Written) -> None:
        for number in self._names.find(drafts=True):
            if number < keep.shard:
                self._names.finish([number])
            elif number > keep.shard or not keep.size:
                os.unlink(self._names.draft(number))
        if later := [self._names.final(number) for number in self._names.find() if number >= keep.shard]:
            storage_of(later[0]).remove(later)
        with suppress(FileNotFoundError):
            os.unlink(self._names.spare)

    def _open(self) -> File:
        self._file = self._file or File(self._names.draft(self._whole.count), 0, self._codec)
        return self._file

    def _end_shard(self, file: File) -> None:
        self._format.end(file)
        file.close(syncs=self._is_committed)
        self._names.keep_pace() if self._is_committed else self._names.finish([self._whole.count])
        self._whole.add(file.size)
        self._file, self._rows = None, 0


def as_row(result: Any) -> Mapping[str, Any]:
    """For the sinks that have columns."""
    if hasattr(type(result), "__dataclass_fields__"):
        result = {name: getattr(result, name) for name in result.__dataclass_fields__ if hasattr(result, name)}
    row = result._asdict() if isinstance(result, tuple) and hasattr(result, "_asdict") else result
    if not (isinstance(row, Mapping) and row and all(type(name) is str for name in row)):
        raise TypeError(f"a row has to be a dict that maps the names of columns to values, not {items.describe(row)}")
    return row
