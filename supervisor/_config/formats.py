"""The formats of sources and sinks. Each is a row here, and a file in `_child/formats`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple

from supervisor._child.formats import csv_reader, resuming, sources, taking, watching
from supervisor._child.formats.committed_files import progress_in
from supervisor._child.formats.compression import Codec
from supervisor._child.formats.parquet import parquet_reader, parquet_sink
from supervisor._child.formats.reading import Bookmark, Reading
from supervisor._child.formats.sinks import csv_writer, jsonl_writer
from supervisor._child.formats.sinks.writing import Format
from supervisor._core import kinds
from supervisor._core.kinds import Kinds
from supervisor._core.limits import MIB
from supervisor._core.options import STAGE_OPTIONS
from supervisor._wire.named import Named

Opened = Callable[[], Any]  # what the dispatching process calls for its items

SKIPPING_KEYS = {key: STAGE_OPTIONS[key].kind for key in ("on_error", "max_skipped")}
MOVE_KEYS = {"move_done": kinds.TEXT, "move_failed": kinds.TEXT}
SHARD_KEYS = {"shard_rows": kinds.COUNT, "shard_wait": kinds.POSITIVE_SECONDS}
PART_KEYS = {"part_size": kinds.SIZE}
_WATCH_KEYS = {"watch": kinds.SWITCH, "retake_changed": kinds.SWITCH}
_CSV_KEYS = {"columns": kinds.NAMES, "delimiter": kinds.DELIMITER}


@dataclass(frozen=True)
class Source:
    """It has a `path` or a `call`."""

    format: str
    path: str = ""
    call: Named | None = None
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    watch: bool = False
    max_skipped: float = 0  # malformed lines
    part_size: int = 32 * MIB
    max_pending: int | None = None
    retake_changed: bool = True
    move_done: str | None = None
    move_failed: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)  # the format's own

    @property
    def moves(self) -> dict[str, str]:
        """The folders, by key."""
        return {key: folder for key in MOVE_KEYS if (folder := getattr(self, key))}

    @property
    def reads(self) -> str:
        return SOURCES[self.format].reads


@dataclass(frozen=True)
class FileSink:
    format: str
    path: str
    options: Mapping[str, Any] = field(default_factory=dict)  # the format's own
    shard_rows: int | None = None
    shard_wait: float | None = None
    skipping: Mapping[str, Any] = field(default_factory=dict)  # of rows that do not fit its columns
    codec: Codec | None = None
    path_in_parts: str | None = None  # as it was given, if the job has to run by rows

    @property
    def schema(self) -> Named | None:
        return self.options.get("schema")


class SourceFormat(NamedTuple):
    keys: Kinds  # that go with it
    reads: Literal["call", "file", "pattern"]  # which decides how its path is checked
    open: Callable[[Source, Bookmark | None, str], Opened]  # to resume, after a bookmark and with the state's database


class SinkFormat(NamedTuple):
    keys: Kinds
    make: Callable[..., Format]  # from those keys, in the sink process
    load_encoder: Callable[[], Callable[[Any], bytes]]  # for the last stage's workers
    commits_only_whole: bool = False  # a file of it cannot be cut back, or appended to


def _open_call(source: Source, bookmark: Bookmark | None, database: str) -> Opened:
    assert source.call is not None
    if bookmark is None:
        return partial(resuming.call_once, source.call, source.kwargs)
    return partial(resuming.call_from, source.call, source.kwargs, bookmark, database)


def _open_files(source: Source, bookmark: Bookmark | None, database: str) -> Opened:
    position = bookmark.items if bookmark else 0 if source.moves else None
    read = watching.watch if source.watch else taking.files
    return partial(read, source.path, position, database if bookmark else None, source.retake_changed)


def _open_file(read: Callable[..., Any], source: Source, bookmark: Bookmark | None, database: str) -> Opened:
    bookmark = bookmark and bookmark._replace(files=partial(progress_in, database), settings=repr(source.options))
    return partial(read, source.path, Reading(bookmark, source.max_skipped, tells_places=True), **source.options)


SOURCES = {
    "call": SourceFormat({"kwargs": kinds.KEYWORDS, "max_pending": kinds.COUNT}, "call", _open_call),
    "files": SourceFormat(_WATCH_KEYS | MOVE_KEYS, "pattern", _open_files),
    "lines": SourceFormat(SKIPPING_KEYS | PART_KEYS, "file", partial(_open_file, sources.lines)),
    "jsonl": SourceFormat(SKIPPING_KEYS | PART_KEYS, "file", partial(_open_file, sources.jsonl)),
    "csv": SourceFormat(
        SKIPPING_KEYS | _CSV_KEYS | {"encoding": kinds.ENCODING, "header_row": kinds.COUNT},
        "file",
        partial(_open_file, csv_reader.rows),
    ),
    "parquet": SourceFormat(
        SKIPPING_KEYS | PART_KEYS | {"columns": kinds.NAMES}, "file", partial(_open_file, parquet_reader.rows)
    ),
}
SINKS = {
    "jsonl": SinkFormat({}, jsonl_writer.Lines, jsonl_writer.load_encoder),
    "csv": SinkFormat(_CSV_KEYS | {"escape_formulas": kinds.SWITCH}, csv_writer.Table, csv_writer.load_encoder),
    "parquet": SinkFormat(
        {"schema": kinds.TEXT}, parquet_sink.make_format, parquet_sink.load_encoder, commits_only_whole=True
    ),
}
