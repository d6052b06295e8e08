"""What a worker does for `finishing`."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

from supervisor._child.formats.sinks.output_file import File
from supervisor._child.formats.storage import InputChanged, storage_of
from supervisor._child.parts.part import DonePart, Gather, Gathered, PartJob, PartSink, Shard, Widen
from supervisor._child.parts.part_names import ALL, Template
from supervisor._child.parts.part_records import Records
from supervisor._child.parts.part_writing import Drafts, ShardWriter

_ROWS_PER_WRITE = 1024


def carry_out(task: Widen | Gather, job: PartJob, drafts: Drafts) -> DonePart | Gathered:
    if isinstance(task, Widen):
        with suppress(InputChanged, FileNotFoundError):  # another share has just moved a shard, or widened it
            return _widen(task, drafts)
        return _widen(task, drafts)
    assert job.dropped is not None
    return _gather(task, job.dropped, drafts)


def _widen(task: Widen, drafts: Drafts) -> DonePart:
    return task.part._replace(shards=[_widened(each, task, drafts) for each in task.part.shards])


def _widened(shard: Shard, task: Widen, drafts: Drafts) -> Shard:
    from supervisor._child.formats.parquet.parquet_file import groups_in, write_groups
    from supervisor._child.formats.parquet.parquet_fit import MISFITS

    if shard not in task.shards:
        return shard
    file = drafts.open(task.part.name)
    with _open(shard, drafts.records) as old:
        try:
            write_groups(file, groups_in(old), drafts.schemas.read(task.schema))
        except MISFITS as error:
            raise ValueError(
                f"{drafts.records.names.whole(shard.name)} does not fit the schema of all shards: {error}. All rows "
                "are written; to have one table, convert that column in the last stage, and start over with --fresh"
            ) from None
    return Shard(shard.name, drafts.close(file), file.size, task.schema)


def _open(shard: Shard, records: Records) -> "io.BufferedReader":
    """Whether or not it has its name yet."""
    try:
        return records.storage.open(records.draft_path(shard.draft))
    except FileNotFoundError:
        return records.storage.open(records.names.whole(shard.name))


def _gather(task: Gather, sink: PartSink, drafts: Drafts) -> Gathered:
    """Each file appears whole. A run that ends in between does all of it again."""
    names, storage = Template(sink.path), storage_of(sink.path)

    def keep(file: File, number: int) -> Shard:
        file.close()
        storage.put(file.name, path := names.whole(names.name_of(ALL, number)))
        return Shard(path, "", file.size)

    writer = ShardWriter(sink, partial(drafts.open, ALL, sink.codec, is_local=True), keep)
    rows = _dropped_rows(task, sink, drafts.records)
    while some := list(islice(rows, min(writer.room, _ROWS_PER_WRITE))):
        writer.write(some)
    writer.end()
    if not writer.shards and not sink.shard_rows:  # one file is there even if it is empty
        sink.make_format().end(file := drafts.open(ALL, sink.codec, is_local=True))
        writer.shards.append(keep(file, 0))
    paths = [each.name for each in writer.shards]
    stale = (path for path in {*task.earlier} - {*paths} if path.startswith(names.folder))
    storage.remove([path for path in stale if names.part_of(path[len(names.folder) :].lstrip("/"))])
    return Gathered(paths)


def _dropped_rows(task: Gather, sink: PartSink, records: Records) -> Iterator[bytes]:
    encode = sink.load_encoder()
    for draft in task.drafts:
        with records.storage.open(records.draft_path(draft)) as lines:
            if sink.format == "jsonl":
                yield from lines
                continue
            for line in lines:  # rows of different stages differ, so a table has them as JSON
                row = line[line.index(b',"row":') + len(b',"row":') : -2].decode()
                yield encode(json.loads(line) | {"row": row})
