"""Writing a part's shards, as drafts."""

import os
from collections.abc import Callable
from typing import Any

from supervisor._child import context
from supervisor._child.formats.compression import Codec
from supervisor._child.formats.sinks.output_file import File
from supervisor._child.formats.storage import is_address
from supervisor._child.parts.part import SCRATCH_FOLDER, PartSink, Shard
from supervisor._child.parts.part_records import Records, new_draft

_NO_LIMIT = 2**62


class Drafts:
    """One for a store is written to this machine's disk first, since a Parquet file may have to be read again."""

    def __init__(self, records: Records, *, is_durable: bool) -> None:
        self.records = records
        self._is_durable = is_durable
        self._is_in_a_store = is_address(records.hidden())
        self._schemas: Any = None

    @property
    def schemas(self) -> Any:
        if self._schemas is None:
            from supervisor._child.parts.part_schemas import Schemas

            self._schemas = Schemas(self.records)
        return self._schemas

    def open(self, part: str, codec: Codec | None = None, *, is_local: bool = False) -> File:
        """One that `is_local` is only for this process."""
        assert context.this_process is not None
        scratch = os.environ.get(SCRATCH_FOLDER) or context.this_process.memory_folder
        folder = scratch if is_local or self._is_in_a_store else self.records.hidden("drafts")
        return File(os.path.join(folder or "", new_draft(part)), 0, codec)

    def close(self, file: File) -> str:
        """Returns its name."""
        file.close(syncs=self._is_durable and not self._is_in_a_store)
        if self._is_in_a_store:
            self.records.storage.put(file.name, self.records.draft_path(os.path.basename(file.name)))
        return os.path.basename(file.name)


class ShardWriter:
    """`keep` takes each whole file, with its number. A shard that would have no rows is left out."""

    def __init__(
        self, sink: PartSink, open_file: Callable[[], File], keep: Callable[[File, int], Shard], **options: Any
    ) -> None:
        self.shards: list[Shard] = []
        self._sink, self._options = sink, options
        self._open_file, self._keep = open_file, keep
        self._format: Any = None  # made late, when the source's schema is known
        self._file: File | None = None
        self._rows = 0

    @property
    def room(self) -> int:
        """For so many rows in one write."""
        return (self._sink.shard_rows or _NO_LIMIT) - self._rows

    def write(self, rows: Any) -> None:
        """A list of encoded rows, or a table. After a Misfit, nothing has been written."""
        self._format = self._format or self._sink.make_format(**self._options)
        self._file = self._file or self._open_file()
        (self._format.write if isinstance(rows, list) else self._format.write_table)(self._file, rows)
        self._rows += len(rows)
        if not self.room:
            self.end()

    def end(self) -> None:
        file, rows, self._file, self._rows = self._file, self._rows, None, 0
        if file is not None and rows:
            self._format.end(file)
            self.shards.append(self._keep(file, len(self.shards)))
        elif file is not None:
            file.close()
            os.unlink(file.name)
