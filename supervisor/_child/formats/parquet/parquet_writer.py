"""The `parquet` sink: row groups, and shards that all have one schema. Only the sink's process imports pyarrow."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, BinaryIO

import pyarrow
import pyarrow.parquet

from supervisor._child.formats.parquet.parquet_columns import Columns
from supervisor._child.formats.parquet.parquet_file import GroupWriter, as_stored, groups_in, write_groups
from supervisor._child.formats.parquet.parquet_fit import MISFITS
from supervisor._child.formats.parquet.parquet_types import cast_table
from supervisor._child.formats.sinks.output_file import File
from supervisor._child.formats.sinks.shards import FIRST_SEAL, WholeShards, seal_of
from supervisor._child.formats.sinks.writing import Format
from supervisor._child.formats.storage import storage_of
from supervisor._core.limits import MIB

_GROUP_ROWS, _GROUP_BYTES = 65536, 16 * MIB


class RowGroups(Format):
    def __init__(self, named: Any = None, like: Any = None) -> None:
        """`named` is the user's schema, and `like` the source's."""
        self._named = named
        self._columns = Columns(named, like, self._written)
        self._shards: WholeShards | tuple[()] = ()
        self._writer: GroupWriter | None = None
        self._tables: list[Any] = []  # of the next group
        self._rows = self._size = 0
        self._schema_of_first: Any = None

    def go_on_from(self, path: str) -> None:
        with storage_of(path).open(path) as file:
            written = pyarrow.parquet.read_schema(file)
        if self._named is None:  # the latest shard's holds the rows of all
            self._columns.schema = written.remove_metadata()
        elif written != as_stored(self._named):
            raise ValueError(f"{path} was written with another schema; change schema back, or start over with --fresh")

    def go_on_among(self, shards: WholeShards) -> None:
        self._shards = shards

    def check(self, rows: list[bytes]) -> None:
        self._columns.table_of(rows)

    def write(self, file: File, rows: list[bytes]) -> None:
        """A group ends at the same row however the rows arrive, so that every run gives the same bytes."""
        table, start = self._columns.table_of(rows), 0
        self._columns.schema = table.schema
        for end, row in enumerate(rows, 1):
            self._rows, self._size = self._rows + 1, self._size + len(row)
            if self._rows >= _GROUP_ROWS or self._size >= _GROUP_BYTES:
                self._tables.append(table[start:end])
                self._write_group(file)
                start = end
        self._tables += [table[start:]] if start < len(rows) else []

    def write_table(self, file: File, table: Any) -> None:
        self._tables.append(table := self._columns.fit(table))
        self._columns.schema = table.schema
        self._rows, self._size = self._rows + len(table), self._size + table.nbytes
        if self._rows >= _GROUP_ROWS or self._size >= _GROUP_BYTES:
            self._write_group(file)

    def end(self, file: File) -> None:
        if self._tables:
            self._write_group(file)
        schema = self._columns.schema_to_write
        writer, self._writer = self._writer or GroupWriter(file), None
        writer.end(schema)
        # Readers take a set's schema from its first file. To widen all at each change would take quadratic time.
        if self._schema_of_first is None or schema != self._schema_of_first:
            self._widen_shards(1)
            self._schema_of_first = schema

    def end_shards(self) -> None:
        self._widen_shards(None)

    def _write_group(self, file: File) -> None:
        schema = self._columns.schema_to_write
        group = pyarrow.concat_tables(cast_table(each, schema) for each in self._tables)
        with suppress(*MISFITS):  # as a dictionary's index may be too narrow for all its chunks
            group = group.combine_chunks()
        self._tables, self._rows, self._size = [], 0, 0
        self._writer = self._writer or GroupWriter(file)
        self._writer.add(group)

    def _widen_shards(self, count: int | None) -> None:
        schema = self._columns.schema_to_write
        stored = as_stored(schema)
        for number, shard in islice(self._shards, count if self._named is None else 0):
            if pyarrow.parquet.read_schema(shard) != stored:
                self._widen(number, shard, schema)

    def _widen(self, number: int, shard: BinaryIO, schema: Any) -> None:
        assert isinstance(self._shards, WholeShards)
        with self._shards.replacing(number, shard) as file:
            write_groups(file, groups_in(shard), schema, {FIRST_SEAL: "{} {};".format(*seal_of(shard))})

    def _written(self, name: str) -> Iterator[Any]:
        def tables() -> Iterator[Any]:
            yield from self._tables
            yield from self._writer.groups([name]) if self._writer else ()
            for _, shard in self._shards:
                yield from groups_in(shard, [name])

        return (table[name] for table in tables() if name in table.schema.names)
