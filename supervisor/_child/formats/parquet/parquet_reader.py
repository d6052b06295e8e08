"""The `parquet` source: a dict for each row."""

import io
import zlib
from collections.abc import Iterator
from functools import partial

from supervisor._child.formats.input_file import InputFile
from supervisor._child.formats.reading import Block, InLists, Reading
from supervisor._core.limits import MIB
from supervisor._wire.named import suggestion

_MOST_ROWS, _MOST_BYTES = 1024, 4 * MIB  # at a time


def rows(path: str, reading: Reading, columns: list[str] | None = None) -> InLists:
    def lists() -> Iterator[list[object]]:
        read = partial(_blocks_of, columns=columns, is_resumable=reading.is_resumable)
        for block in reading.follow(path, read, older_form=_shape_in):
            try:
                values = block.rows.to_pylist()
            except (ValueError, OverflowError) as error:
                raise block.bad(
                    block.first, f"one of the {len(block.lines)} rows from here has no Python value: {error}"
                ) from None
            yield reading.all_of(block, values)

    return InLists(lists())


def _blocks_of(source: InputFile, columns: list[str] | None, is_resumable: bool) -> Iterator[Block]:
    import pyarrow.parquet

    block = Block(source.path, "row", 1, [])
    try:
        with source.open() as stream, pyarrow.parquet.ParquetFile(stream, buffer_size=MIB, pre_buffer=False) as file:
            names, facts = file.schema_arrow.names, file.metadata
            for name in columns or ():
                if name.partition(".")[0] not in names and name not in names:  # pyarrow would pass over it
                    raise block.bad(1, f"columns: there is no {name!r}{suggestion(name, names)}")
            size = sum(facts.row_group(group).total_byte_size for group in range(facts.num_row_groups))
            count = max(min(_MOST_ROWS, _MOST_BYTES * facts.num_rows // max(size, 1)), 1)
            mark = f"{facts.num_rows} {size}/{_checksum_of(stream) if is_resumable else 0}"
            for batch in file.iter_batches(count, columns=columns, use_threads=False):
                yield block._replace(
                    lines=[mark if block.first == 1 else ".", *"." * (len(batch) - 1)][: len(batch)], rows=batch
                )
                block = block._replace(first=block.first + len(batch))
    except (pyarrow.ArrowException, OSError) as error:
        raise block.bad(block.first, f"cannot be read as Parquet: {error}") from None


def _checksum_of(stream: io.BufferedReader) -> int:
    stream.seek(0)
    checksum = 0
    while data := stream.read(MIB):
        checksum = zlib.crc32(data, checksum)
    return checksum


def _shape_in(line: str) -> str:
    return line.partition("/")[0]
