"""From a valid file to what the engine runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from supervisor._child.formats.parquet import parquet_reader
from supervisor._child.formats.reading import STANDARD_STREAM, Bookmark
from supervisor._child.formats.sinks import jsonl_writer
from supervisor._child.formats.sinks.dropped_file import DroppedFile
from supervisor._child.formats.sinks.writing import Format, ShardedSink, Sink
from supervisor._config.config import Config
from supervisor._config.document import BadConfig
from supervisor._config.formats import SINKS, SOURCES, FileSink
from supervisor._config.keys import Alerts
from supervisor._core.dataflow.policy import Policy, Shards
from supervisor._core.dataflow.writes import Written
from supervisor._core.options import Stage
from supervisor._core.restart import NEVER
from supervisor._core.text import printable
from supervisor._core.tuning.fusing import group_sizes
from supervisor._runtime.pipeline.layout import Ends, Layout, lay_out
from supervisor._runtime.workers.worker_spec import WorkerSpec
from supervisor._state.records import Output
from supervisor._wire import shipping

MEMORY = "memory"  # the folder, within that of the state
_ROWS_PER_WRITE = 4096  # at most
_FRAME_SECONDS = 0.25  # for which rows that are to be compressed wait for company. No others do


def plan(
    config: Config,
    *,
    keep_output: Written | None = None,
    output: Output | None = None,
    source_fds: Mapping[str, int] | None = None,
    preview: int | None = None,
    memory_folder: str | None = None,
) -> Layout:
    """The processes. The sink writes to `output`, or else as the file says. With commits, `keep_output` of it stays."""
    fds = {**({"stdin": 0} if config.reads_stdin else {}), **(source_fds or {})}
    assert config.source is not None
    ends = replace(ends_of(config), source_fds=fds, memory_folder=memory_folder, groups=config.groups)
    if isinstance(config.sink, FileSink):
        ends = _with_file_sink(ends, config, output, keep_output)
        ends = replace(ends, most_items=preview, encoder=jsonl_writer.load_lenient_encoder) if preview else ends
    else:
        ends = replace(ends, sink=config.sink)
    try:
        return lay_out(config.stages, config.options, ends)
    except (ValueError, ModuleNotFoundError) as error:
        raise BadConfig(str(error)) from None


def ends_of(config: Config) -> Ends:
    assert config.source is not None
    return Ends(
        follows_program=config.start is not None and config.shipped is None,
        is_on_a_cluster=config.ray is not None,
        shipped=config.shipped.assignments if config.shipped else (),
        pickler=pickler_for(config),
        forks=config.start == "fork",
        source_check=None if config.start else config.source.call,
        max_pending=config.source.max_pending,
        keeps_failed_items=True,
        tells_code=config.resume,
    )


def pickler_for(config: Config) -> Callable[[object], bytes]:
    """A file only names its code, so its command need not import what sends a script's."""
    return shipping.dumps if config.start is None else shipping.ship


def with_fused_stages(config: Config, are_plain: Sequence[bool]) -> Config:
    """`[dropped]` needs each row as its stage got it, which only an item that has travelled is."""
    return config if config.dropped is not None else replace(config, groups=group_sizes(config.stages, are_plain))


def plan_dropped(config: Config, output: Output | None, keep: Written | None) -> tuple[Policy, WorkerSpec]:
    assert config.source is not None
    if isinstance(sink := config.dropped, FileSink):
        alone = replace(config, source=replace(config.source, format="lines"), stages=(), sink=sink)
        ends = _with_file_sink(Ends(), alone, output if output and output.upload else None, keep)
        assert ends.sink is not None
        make = partial(ends.sink.call, **ends.sink.kwargs)
        kwargs = {"make": make, "load_encoder": ends.encoder, "is_table": sink.format != "jsonl"}
        ends = replace(ends, sink=replace(ends.sink, call=DroppedFile, kwargs=kwargs))
    else:
        ends = Ends(sink=sink, keeps_failed_items=True)
    ((policy, spec),) = lay_out((), replace(config.options, ordered=True), ends).stages
    return policy, replace(spec, names=["dropped rows' process"], stage="[dropped]")


def format_of(config: Config) -> Callable[[], Format]:
    """What makes the format of its file sink."""
    sink, source = config.sink, config.source
    assert isinstance(sink, FileSink)
    assert source is not None
    options = dict(sink.options)
    if sink.format == source.format == "parquet":
        options["source_schema"] = partial(parquet_reader.schema_of, source.path, **source.options)
    return partial(SINKS[sink.format].make, **options)


def _with_file_sink(ends: Ends, config: Config, output: Output | None, keep: Written | None) -> Ends:
    sink = config.sink
    assert isinstance(sink, FileSink)
    path = str(output.path) if output else sink.path
    row, target = SINKS[sink.format], 1 if path == STANDARD_STREAM else path
    kwargs = {"target": target, "keep": keep or Written(), "codec": sink.codec, "make_format": format_of(config)}
    shards = None
    if sink.shard_rows:
        shards = Shards(sink.shard_rows, sink.shard_wait, row.commits_only_whole, keep.rows if keep else 0)
    stage = Stage(
        partial(ShardedSink, is_committed=keep is not None, upload=output and output.upload) if shards else Sink,
        kwargs=kwargs,
        name="sink",
        batch=_ROWS_PER_WRITE,
        batch_wait=_FRAME_SECONDS if sink.codec else None,
        **skipping_of(sink, config.stages),
    )
    return replace(
        ends,
        sink=stage,
        sink_fds={"stdout": 1} if target == 1 else {},
        encoder=row.load_encoder,
        shards=shards,
        sink_hears_the_end=row.commits_only_whole,
    )


def skipping_of(sink: FileSink, stages: Sequence[Stage]) -> dict[str, Any]:
    """A result that cannot be encoded is the last stage's failure, so by default one that does not fit is as that."""
    last = {"on_error": stage.on_error, "max_skipped": stage.max_skipped} if stages and (stage := stages[-1]) else {}
    return last | dict(sink.skipping)


def for_preview(config: Config) -> Config:
    """It prints its results, and changes nothing that outlasts it."""
    assert config.source is not None
    source = replace(config.source, watch=False, move_done=None, move_failed=None)
    if source.call is not None:
        source.call.refuses_ack = False
    sink = FileSink("jsonl", STANDARD_STREAM)
    return replace(
        config,
        source=source,
        sink=sink,
        dropped=None,
        resume=False,
        restart=NEVER,
        metrics=None,
        alerts=Alerts(),
        cluster=None,
        ray=None,
    )


def stage_names(config: Config) -> list[str]:
    """As the state has them, with the sink's last."""
    return [printable(name) for _, spec in plan(config).stages for name in spec.stages] if config.source else []


def source_of(config: Config, bookmark: Bookmark | None, database: Path | None) -> Callable[[], Any]:
    """What the dispatching process calls. With a `bookmark`, it goes on after the items that are committed."""
    assert config.source is not None
    return SOURCES[config.source.format].open(config.source, bookmark, str(database))
