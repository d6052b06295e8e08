"""The `parquet` source: a dict for each row."""

import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any

from supervisor._child.formats.in_lists import InLists
from supervisor._child.formats.input_file import InputFile
from supervisor._child.formats.parquet.parquet_folders import files_of
from supervisor._child.formats.parquet.parquet_times import int96_unit
from supervisor._child.formats.reading import BadInput, Block, Reading
from supervisor._child.formats.storage import StoreError, storage_of
from supervisor._core.limits import MIB
from supervisor._core.migrations import parquet_line_as_it_was
from supervisor._wire.item_checksums import checksum_function
from supervisor._wire.named import suggestion
from supervisor._wire.notes import without_secrets

_MOST_ROWS, _MOST_BYTES = 1024, 4 * MIB  # at a time
_ALL = slice(0, None)  # row groups


def rows(path: str, reading: Reading, columns: list[str] | None = None) -> InLists:
    def checked(block: Block, place: int) -> object:
        if isinstance(row := block.rows[place], BadInput):
            raise row
        return row

    def lists() -> Iterator[list[object]]:
        files = files_of(path)

        def read(file: InputFile) -> Iterator[Block]:
            blocks = blocks_of(file, files[file.path], columns, is_resumable=reading.is_resumable)
            blocks = (block._replace(rows=_values_or_errors(block)) for block in blocks)
            return (_with_checksums(each, files[file.path]) for each in blocks) if reading.is_resumable else blocks

        for block in reading.follow(path, read, paths=list(files), older_form=parquet_line_as_it_was):
            if BadInput in map(type, block.rows):
                yield from reading.sift(block, partial(checked, block))
            else:
                yield reading.all_of(block, block.rows)

    return InLists(lists())


def _values_or_errors(block: Block) -> list[Any]:
    def value_at(place: int) -> Any:
        try:
            return block.rows[place : place + 1].to_pylist()[0]
        except (ValueError, OverflowError) as error:
            return block.bad(block.first + place, f"the row has no Python value: {error}")

    with suppress(BadInput):
        return values_in(block)
    return list(map(value_at, range(len(block.lines))))


def _with_checksums(block: Block, partition: dict[str, Any]) -> Block:
    """Of the values, so that damage further on can be mended. Those of the folders depend on the other files."""
    checksum, own = checksum_function(), (None if type(row) is BadInput else row for row in block.rows)
    if partition:
        own = (row and {name: row[name] for name in row if name not in partition} for row in own)
    return block._replace(lines=[f"{line}/{checksum(row, 0)}" for line, row in zip(block.lines, own, strict=True)])


def values_in(block: Block) -> list[Any]:
    try:
        return block.rows.to_pylist()  # type: ignore[no-any-return]
    except (ValueError, OverflowError) as error:
        problem = f"one of the {len(block.lines)} rows from here has no Python value: {error}"
        raise block.bad(block.first, problem) from None


def schema_of(path: str, columns: list[str] | None = None) -> Any:
    """The Arrow schema of the source's rows. A column whose types in two files have no common one is left out."""
    import pyarrow

    alike: dict[str, list[Any]] = {}
    for each, partition in files_of(path, warns=False).items():
        try:
            with storage_of(each).open(each) as stream:
                fields = _Table(stream, partition, columns).schema()
        except (pyarrow.ArrowException, OSError, ValueError) as error:
            raise BadInput(f"{without_secrets(each)}: cannot be read as Parquet: {error}") from None
        for field in fields:
            alike.setdefault(field.name, []).append(pyarrow.schema([field]))
    united = []
    for schemas in alike.values():
        with suppress(pyarrow.ArrowException):
            united += pyarrow.unify_schemas(schemas, promote_options="permissive")
    return pyarrow.schema(united)


class _Table:
    """One file's rows, with the columns that are asked for."""

    def __init__(
        self, stream: io.BufferedIOBase, partition: dict[str, Any], columns: list[str] | None, wanted: slice = _ALL
    ) -> None:
        import pyarrow.parquet

        opened = partial(
            pyarrow.parquet.ParquetFile, stream, buffer_size=MIB, pre_buffer=False, page_checksum_verification=True
        )
        self._file = opened()
        names = self._file.schema_arrow.names
        self._added = {
            name: value for name, value in partition.items() if name not in names and name in (columns or partition)
        }
        self._columns = columns and [name for name in columns if name not in self._added]
        self._check_columns(names)

        self.facts = facts = self._file.metadata
        groups = list(map(facts.row_group, range(facts.num_row_groups)))
        self.size = sum(group.total_byte_size for group in groups)
        self.count = sum(group.num_rows for group in groups)
        self._groups = range(len(groups))[wanted]
        self.first, self.last = (sum(each.num_rows for each in groups[:end]) for end in (wanted.start, wanted.stop))
        if unit := int96_unit(self._file, opened, self._columns):
            self._file = opened(coerce_int96_timestamp_unit=unit)

    def schema(self) -> Any:
        sample = self._file.schema_arrow.empty_table()
        if set(self._columns or ()) - set(sample.column_names):  # which members a struct keeps shows only when read
            return next(self.batches(), sample.select([])).schema
        return self._completed(sample if self._columns is None else sample.select(self._columns)).schema

    def batches(self) -> Iterator[Any]:
        count = max(min(_MOST_ROWS, _MOST_BYTES * self.count // max(self.size, 1)), 1)
        return map(self._completed, self._file.iter_batches(count, self._groups, self._columns, use_threads=False))

    def _completed(self, batch: Any) -> Any:
        import pyarrow

        for name, value in self._added.items():
            batch = batch.append_column(name, pyarrow.repeat(value, len(batch)))
        return batch

    def _check_columns(self, names: list[str]) -> None:
        """pyarrow passes over one that is missing, and a dict would keep only one of two."""
        paths = self._file.reader.column_paths
        known = {name for path in paths for name in accumulate(path, "{}.{}".format)}
        for name in self._columns or ():
            if name not in known:
                raise BadInput(f"columns: there is no {name!r}{suggestion(name, sorted(known))}")
        for name, count in Counter(names).items():
            if count > 1 and (self._columns is None or name in self._columns):
                raise BadInput(f"two columns are called {name!r}; rename one, or list the others in columns")


def blocks_of(
    file: InputFile, partition: dict[str, Any], columns: list[str] | None, groups: slice = _ALL, *, is_resumable: bool
) -> Iterator[Block]:
    """To resume, the first row's line has the file's shape, which is all that older states know of it."""
    import pyarrow

    block = Block(file.path, "row", 1, [])
    try:
        with file.open() as stream:
            table = _Table(stream, partition, columns, groups)
            block = block._replace(first=table.first + 1)
            mark = f"{table.facts.num_rows} {table.size}" if is_resumable else "."
            for batch in filter(len, table.batches()):
                yield block._replace(lines=[mark if block.first == 1 else ".", *"." * (len(batch) - 1)], rows=batch)
                block = block._replace(first=block.first + len(batch))
    except BadInput as error:
        raise block.bad(block.first, str(error)) from None
    except StoreError:
        raise
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        is_damage = getattr(error, "errno", None) is None and not isinstance(error, MemoryError)
        raise (block.damaged if is_damage else block.bad)(block.first, f"cannot be read as Parquet: {error}") from None
    if block.first - 1 != table.last:
        raise block.damaged(block.first, f"the file is damaged: it ends here, and should have {table.count:,} rows")
