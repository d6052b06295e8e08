"""What `paths` checks for the disk, for the sources and sinks that are addresses."""

import glob
from collections.abc import Iterator
from contextlib import contextmanager

from supervisor._child.formats.listing import Listing, has_wildcard
from supervisor._child.formats.parquet.parquet_folders import pattern_of
from supervisor._child.formats.storage import StoreError, is_address, storage_of
from supervisor._child.formats.storage.remote_file import Interrupted
from supervisor._config.config import Config
from supervisor._config.document import BadConfig
from supervisor._config.formats import FileSink, Source
from supervisor._config.patterns import example_shards
from supervisor._wire.notes import without_secrets


def check_addresses(config: Config, *, needs_input: bool) -> None:
    sinks = {
        f"{table}: {sink.format}": sink
        for table, sink in (("sink", config.sink), ("dropped", config.dropped))
        if isinstance(sink, FileSink) and is_address(sink.path)
    }
    for key, sink in sinks.items():
        with _within(key):
            _check_sink(sink, config)
    if len(sinks) > len({sink.path for sink in sinks.values()}):
        raise BadConfig("dropped: it would overwrite the results; write to another file")
    if (source := config.source) is None:
        return
    for key, folder in source.moves.items():
        if is_address(source.path) or is_address(folder):
            raise BadConfig(f"source: {key}: files are moved only on the disk; in a store, resume = true knows them")
    if is_address(source.path):
        with _within(f"source: {source.format}"):
            listing = Listing(pattern_of(source.path) if source.format == "parquet" else source.path)
            for key, sink in sinks.items():
                if any(map(listing.would_find, example_shards(sink.path, source.path))):
                    raise BadConfig(f"{key}: {sink.path} matches the source's {source.path!r}; write to another folder")
            if needs_input:
                _check_input(
                    source, listing, may_be_empty=source.reads == "pattern" and (source.watch or config.resume)
                )


def _check_sink(sink: FileSink, config: Config) -> None:
    if storage_of(sink.path).is_read_only:
        raise StoreError(f"{sink.path.partition(':')[0]}:// can only be read; write to the disk, s3://, gs:// or az://")
    if sink.path.count("/") < 3 or sink.path.endswith("/"):
        raise StoreError(f"{sink.path} is a folder; name a file in it")
    if not (sink.shard_rows or config.has_parts) and (config.resume or (config.source and config.source.watch)):
        key = "resume" if config.resume else "watch"
        raise StoreError(f"a file in a store cannot be appended to, so with {key} it needs shard_rows")
    _check_bucket(sink.path)


def _check_input(source: Source, listing: Listing, *, may_be_empty: bool) -> None:
    if any(listing):
        return
    if listing.error is not None:
        raise listing.error
    if not storage_of(source.path).is_read_only:
        _check_bucket(source.path)
    if not has_wildcard(source.path):
        if storage_of(source.path).is_folder(source.path):
            raise StoreError(f"{source.path} is a folder; write {glob.escape(source.path).rstrip('/') + '/*'!r}")
        raise StoreError(f"there is no file {without_secrets(source.path)}")
    if not may_be_empty:
        raise StoreError(f"no file matches {source.path!r}")


def _check_bucket(address: str) -> None:
    bucket = "/".join(address.split("/")[:3])
    try:
        is_missing = not storage_of(bucket).is_folder(bucket)
    except Interrupted:
        raise
    except StoreError:  # the credentials may be good for a part of it
        storage_of(address).signature(address)
        return
    if is_missing:
        raise StoreError(f"there is no bucket {bucket}")


@contextmanager
def _within(key: str) -> Iterator[None]:
    """A store that is out of reach is no mistake in the file: to start again may help."""
    try:
        yield
    except Interrupted as error:
        raise StoreError(f"{key}: {error}") from None
    except StoreError as error:
        raise BadConfig(f"{key}: {error}") from None
