"""Writing one Parquet file, whose schema may widen after its first row groups."""

import mmap
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pyarrow
import pyarrow.parquet

from supervisor._child.formats.parquet.parquet_types import cast_table
from supervisor._child.formats.sinks.output_file import File


class GroupWriter:
    """Groups go straight into the file until the schema widens. Then all wait in a spare one until the end.

    So no group is written more than twice, however often that happens.
    """

    def __init__(self, file: File) -> None:
        self._file = file
        self._writer: Any = None
        self._spare: IO[bytes] | None = None
        self._ends = [0]  # of the Parquet files that follow one another in the spare one
        if not file.is_regular:  # what has gone into a pipe cannot be taken back
            self._spare = tempfile.TemporaryFile()  # noqa: SIM115

    def add(self, group: Any) -> None:
        if self._writer is not None and self._writer.schema != group.schema:
            self._take_back()
        if self._spare is None:
            self._writer = self._writer or _writer_to(self._file, group.schema)
            self._writer.write_table(group)
        else:
            write_groups(_LeftOpen(self._spare), [group], group.schema)
            self._ends.append(self._spare.tell())

    def groups(self, columns: list[str] | None = None) -> Iterator[Any]:
        """Those so far."""
        self._take_back()
        if self._spare is not None and self._ends[-1]:
            self._spare.flush()
            whole = pyarrow.py_buffer(mmap.mmap(self._spare.fileno(), 0, prot=mmap.PROT_READ))
            for start, end in zip(self._ends, self._ends[1:], strict=False):
                yield from groups_in(pyarrow.BufferReader(whole[start:end]), columns)

    def end(self, schema: Any) -> None:
        if self._writer is not None and self._writer.schema == schema:
            self._writer.close()
        else:
            self._take_back()
            write_groups(self._file, self.groups(), schema)
        if self._spare is not None:
            self._spare.close()

    def _take_back(self) -> None:
        writer, self._writer = self._writer, None
        if writer is None:
            return
        writer.close()
        self._spare = tempfile.TemporaryFile(dir=os.path.dirname(self._file.name) or ".")  # noqa: SIM115
        with open(self._file.name, "rb") as written:
            shutil.copyfileobj(written, self._spare)
        self._ends.append(self._spare.tell())
        self._file.empty()


def groups_in(source: Any, columns: list[str] | None = None) -> Iterator[Any]:
    file = pyarrow.parquet.ParquetFile(source, page_checksum_verification=True)
    for number in range(file.num_row_groups):
        yield file.read_row_group(number, columns, use_threads=False)


def write_groups(file: Any, groups: Iterable[Any], schema: Any, metadata: dict[str, str] | None = None) -> None:
    with _writer_to(file, schema) as writer:
        for group in groups:
            writer.write_table(cast_table(group, schema))
        if metadata:
            writer.add_key_value_metadata(metadata)


def as_stored(schema: Any) -> Any:
    """Parquet has no exact twin for some types."""
    write_groups(stream := pyarrow.BufferOutputStream(), [], schema)
    return pyarrow.parquet.read_schema(pyarrow.BufferReader(stream.getvalue()))


def _writer_to(file: Any, schema: Any) -> Any:
    return pyarrow.parquet.ParquetWriter(file, schema, compression="zstd", write_page_checksum=True)


class _LeftOpen:
    """pyarrow takes offsets from a stream's position, and each of these files has to begin at 0."""

    closed = False

    def __init__(self, file: IO[bytes]) -> None:
        self.write = file.write
