"""From a file's tables to validated data. Nothing here imports the user's code or touches their files."""

import builtins
import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from supervisor._child.formats.compression import codec_named_by
from supervisor._child.formats.reading import STANDARD_STREAM
from supervisor._child.formats.sinks.shards import NUMBER, PART
from supervisor._child.formats.storage import is_address
from supervisor._config import keys
from supervisor._config.cluster_table import Cluster, cluster_of
from supervisor._config.document import BadConfig, read_document, typed_path, whole_path
from supervisor._config.formats import MOVE_KEYS, PART_KEYS, SINKS, SKIPPING_KEYS, SOURCES, FileSink, Source
from supervisor._config.keys import Alerts
from supervisor._config.process_table import Process, check_names
from supervisor._core.callables import UNIQUE
from supervisor._core.kinds import check_values, kinds_of
from supervisor._core.options import CLUSTER_OPTIONS, PipelineOptions, Stage
from supervisor._core.placement import Placement
from supervisor._core.restart import NEVER, RestartPolicy
from supervisor._core.upkeep import Upkeep
from supervisor._state.folder import StatePlace
from supervisor._wire.named import NEEDS_RESUME, Named, NamedException, NamedKey, NamedSchema

T = TypeVar("T")

_PLACEHOLDERS = f"only {NUMBER} and {PART} are filled in, with a shard's number and a part's name"
_REFERENCE = re.compile(r"[\w-]+(\.[\w-]+)*:\w+(\.\w+)*")


class Shipped(NamedTuple):
    """A program's stages, as they were when it asked for the run."""

    assignments: Sequence[bytes]
    updates: Sequence[bytes | None]  # which its source makes necessary


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Config:
    """A valid file. `file` is absolute; the paths in the file are still relative to `folder`."""

    file: Path
    typed: Path | None = None  # the file, by way of the links that it was named through
    name: str
    grace: float = 5.0
    state_dir: str | None = None
    options: PipelineOptions = field(default_factory=PipelineOptions)
    source: Source | None = None  # without one there is no pipeline
    stages: tuple[Stage, ...] = ()
    sink: Stage | FileSink | None = None
    dropped: Stage | FileSink | None = None
    processes: tuple[Process, ...] = ()
    resume: bool = False
    restart: RestartPolicy = NEVER
    metrics: tuple[str, int] | None = None
    cluster: Cluster | None = None
    ray: Mapping[str, Any] | None = None  # if its parts run there
    alerts: Alerts = field(default_factory=Alerts)
    stall_after: float = 600.0
    unhealthy_after: float | None = None
    # If its stages are a Python program's own, and not names in a file.
    start: str | None = None
    shipped: Shipped | None = None
    groups: Sequence[int] = ()  # how many stages each worker set runs, once it is known which are plain functions

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def reads_stdin(self) -> bool:
        return self.source is not None and (self.source.reads, self.source.path) == ("file", STANDARD_STREAM)

    @property
    def writes_stdout(self) -> bool:
        return isinstance(self.sink, FileSink) and self.sink.path == STANDARD_STREAM

    @property
    def has_parts(self) -> bool:
        return isinstance(self.sink, FileSink) and PART in self.sink.path

    @property
    def may_have_parts(self) -> bool:
        """Whether it would, as far as the file shows, with another name for its sink."""
        has_files = self.source is not None and self.source.reads == "file" and not self.reads_stdin
        writes_files = isinstance(self.sink, FileSink) and not (self.writes_stdout or self.sink.path_in_parts)
        return has_files and writes_files and all(each.key is None and each.concurrency == 1 for each in self.stages)

    @property
    def must_remember(self) -> bool:
        """Whether a run would go wrong without the state of those before it."""
        return self.resume or bool(self.source and self.source.moves)

    def whole_path(self, path: str) -> str:
        return path if is_address(path) else str(self.folder / path)

    def state_place(self, flag: str | None) -> StatePlace:
        return StatePlace(self.file, self.typed or self.file, flag, self.state_dir, by_host=self.cluster is not None)


def named_in(parts: Iterable[object]) -> list[Named]:
    """What those processes, sources, stages and sinks name in users' code."""
    found = (
        each
        for part in parts
        for each in (
            getattr(part, "call", None),
            getattr(part, "schema", None),
            getattr(part, "key", None),
            *(getattr(part, "retry_on", None) or ()),
        )
    )
    return [each for each in found if isinstance(each, Named)]


def load_config(path: str) -> Config:
    document = read_document(path)
    file = whole_path(path)
    folder = str(file.parent)
    tables = {name: document.pop(name) for name in keys.TABLE_NAMES if name in document}
    with _within(None):
        top = keys.read_table(document, keys.TOP_KEYS, also=keys.TABLE_NAMES)
        check_values(keys.TOP_KEYS, top)
        options = PipelineOptions(**_take(top, kinds_of(PipelineOptions)))
        _check_shapes(tables)
        processes = tuple(_process(each, f"process {n}", folder) for n, each in enumerate(tables.get("process", []), 1))
        check_names(processes)
    resume = top.get("resume", False)
    metrics = _metrics(tables["metrics"]) if "metrics" in tables else {}
    config = Config(
        file=file,
        typed=typed_path(path),
        name=top.pop("name", file.stem),
        options=options,
        source=_source(tables["source"], folder, resume=resume) if "source" in tables else None,
        stages=tuple(_stage(each, f"stage {n}", folder) for n, each in enumerate(tables.get("stage", []), 1)),
        sink=_sink(tables.get("sink", {"jsonl": STANDARD_STREAM}), folder) if "source" in tables else None,
        dropped=_sink(tables["dropped"], folder, "dropped") if "dropped" in tables else None,
        processes=processes,
        restart=_record(RestartPolicy, tables["restart"], "restart") if "restart" in tables else NEVER,
        metrics=metrics.get("listen"),
        unhealthy_after=metrics.get("unhealthy_after"),
        alerts=_record(Alerts, tables.get("alerts", {}), "alerts"),
        cluster=_cluster(tables["cluster"], processes) if "cluster" in tables else None,
        ray=_ray(tables["ray"]) if "ray" in tables else None,
        **top,
    )
    check_can_go_on(config)
    return config


def check_can_go_on(config: Config) -> None:
    if config.resume and config.source is None:
        raise BadConfig("resume: it is for a pipeline, and there is no [source]")
    if config.resume and not (config.options.ordered or config.has_parts):
        raise BadConfig("resume: it needs ordered = true, or no position would have everything before it done")
    if config.ray is not None:
        _check_ray(config, config.ray)
    if config.has_parts and config.source and (config.source.reads != "file" or config.reads_stdin):
        raise BadConfig(f"sink: {PART} needs a source of files that have rows: lines, jsonl, csv or parquet")
    if isinstance(config.dropped, FileSink) and PART in config.dropped.path and not config.has_parts:
        raise BadConfig(f"dropped: {PART} is filled in only if the sink's name has it too")
    if config.has_parts and isinstance(config.dropped, FileSink) and config.dropped.path == STANDARD_STREAM:
        raise BadConfig("dropped: in a job in parts, write to a file")
    for name, sink in (("the sink", config.sink), ("[dropped]", config.dropped)):
        if (
            config.resume
            and not config.has_parts
            and isinstance(sink, FileSink)
            and SINKS[sink.format].commits_only_whole
            and not sink.shard_rows
        ):
            raise BadConfig(
                f"resume: a {sink.format} file is committed only when it is whole, so {name} needs shard_rows"
            )
    if isinstance(config.dropped, FileSink) and config.dropped.path == STANDARD_STREAM and config.writes_stdout:
        raise BadConfig("dropped: standard output has the results; write to a file")
    if config.reads_stdin and (config.resume or config.restart.max):
        raise BadConfig(f"{'resume' if config.resume else 'restart'}: standard input cannot be read again; use a file")
    if config.source and isinstance(config.sink, FileSink) and not (config.resume or config.writes_stdout):
        for key in config.source.moves:
            raise BadConfig(f"source: {key} takes the files away, {NEEDS_RESUME}")
        if config.source.call is not None:
            config.source.call.refuses_ack = True


def _check_shapes(tables: dict[str, Any]) -> None:
    if "source" not in tables and (tables.keys() & {"stage", "sink", "dropped"} or not tables.get("process")):
        *others, last = SOURCES
        raise ValueError(f"there is no [source]; add one, with {', '.join(others)} or {last}")
    for heading, name in zip(keys.TABLES, keys.TABLE_NAMES, strict=True):
        if heading.startswith("[["):
            members = tables.get(name, [])
            if not isinstance(members, list) or not all(isinstance(each, dict) for each in members):
                raise ValueError(f"{name} must be a list of tables: write {heading}, with double brackets")
        elif not isinstance(tables.get(name, {}), dict):
            raise ValueError(f"{name} must be one table: write {heading}, with single brackets")


def _source(table: dict[str, Any], folder: str, *, resume: bool) -> Source:
    with _within("source"):
        given = keys.read_table(table, keys.SOURCE_KEYS)
        key = keys.one_of(given, keys.SOURCE_FORMATS)
        check_values(keys.SOURCE_KEYS, given)
        if key == "call":
            given["call"] = named = _named(given, "source", folder, takes_item=False)
            if resume:
                if "start" in named.keywords:
                    raise ValueError("kwargs has start, which with resume is the position to go on from; rename it")
                named.offered = ("start",)
            return Source(key, **given)
        return file_source_of(key, given)


def file_source_of(key: str, given: dict[str, Any]) -> Source:
    path = _path(given.pop(key), "/dev/stdin")
    if key == "files":
        given |= {name: os.path.expanduser(given[name]) for name in MOVE_KEYS if name in given}
        return Source(key, path, **given)
    _check_installed(key, path)
    skipping = _take(given, SKIPPING_KEYS)
    most = float(skipping.get("max_skipped", Stage.max_skipped)) if skipping.get("on_error") == "skip" else 0
    return Source(key, path, max_skipped=most, **_take(given, PART_KEYS), options=dict(sorted(given.items())))


def _record(record: type[T], table: dict[str, Any], where: str) -> T:
    with _within(where):
        given = keys.read_table(table, kinds_of(record))
        check_values(kinds_of(record), given)
        return record(**given)


def _ray(table: dict[str, Any]) -> dict[str, Any]:
    with _within("ray"):
        return keys.read_table(table, CLUSTER_OPTIONS)


def _check_ray(config: Config, options: Mapping[str, Any]) -> None:
    with _within("ray"):
        for key in options.keys() - CLUSTER_OPTIONS.keys():
            raise ValueError(f"unknown key {key!r}; the keys here are {', '.join(CLUSTER_OPTIONS)}")
        check_values(CLUSTER_OPTIONS, options)
        if not config.has_parts:
            raise ValueError(
                f"it runs the parts of a job, so the sink's name needs {PART}; or give a stage its own ray"
            )
        if config.start == "fork":
            raise ValueError('start="fork" cannot reach another machine')
        for stage in (each for each in config.stages if each.max_rate and "workers" not in options):
            raise ValueError(f"the workers divide the max_rate of stage {stage.name} among them, so set workers here")


def _metrics(table: dict[str, Any]) -> dict[str, Any]:
    with _within("metrics"):
        given = keys.read_table(table, keys.METRICS_KEYS)
        if "listen" not in given:
            raise ValueError('listen is missing; add listen = "127.0.0.1:9180"')
        check_values(keys.METRICS_KEYS, given)
        return given


def _cluster(table: dict[str, Any], processes: tuple[Process, ...]) -> Cluster:
    with _within("cluster"):
        if not any(each.placement for each in processes):
            raise ValueError("it is for ranks, and no [[process]] has a count")
        for name in (each.name for each in processes if each.placement and each.upkeep.restart != NEVER):
            raise ValueError(
                f"the ranks of {name} cannot restart on one node alone; in place of its restart, add [restart]"
            )
        return cluster_of(keys.read_table(table, kinds_of(Cluster)))


def _stage(table: dict[str, Any], where: str, folder: str) -> Stage:
    with _within(where):
        given = keys.read_table(table, keys.STAGE_KEYS)
        if "call" not in given:
            raise ValueError('call is missing; add call = "module:function"')
        return _calling(given, where, folder)


def _calling(given: dict[str, Any], where: str, folder: str) -> Stage:
    is_unique = given["call"] == UNIQUE
    if is_unique and (own := given.get("kwargs", {}).get("key")) and given.setdefault("key", own) != own:
        raise ValueError("key is given twice; keep one")
    if isinstance(key := given.get("key"), str) and ":" in key:
        given["key"] = NamedKey(_checked(key, "key", "function"), where, folder)
    if is_unique and "key" in given:
        given["kwargs"] = given.get("kwargs", {}) | {"key": given["key"]}
    given["call"] = _named(given, where, folder)
    if "retry_on" in given:
        references = [f"builtins:{each}" if hasattr(builtins, each) else each for each in given["retry_on"]]
        given["retry_on"] = [NamedException(_checked(each, "retry_on", "Class"), where, folder) for each in references]
    return Stage(**given)


def _sink(table: dict[str, Any], folder: str, where: str = "sink") -> Stage | FileSink:
    with _within(where):
        given = keys.read_table(table, keys.SINK_KEYS)
        key = keys.one_of(given, keys.SINK_FORMATS)
        if key == "call":
            return _calling(given | {"name": where}, where, folder)
        check_values(keys.SINK_KEYS, given)
        if "schema" in given:
            given["schema"] = NamedSchema(_checked(given["schema"], "schema", "name"), where, folder)
        return file_sink_of(key, given)


def file_sink_of(key: str, given: dict[str, Any]) -> FileSink:
    path = _path(given.pop(key), "/dev/stdout")
    options, skipping = _take(given, SINKS[key].keys), _take(given, SKIPPING_KEYS)
    _check_installed(key, "")
    sink = FileSink(key, path, options, skipping=skipping, codec=codec_named_by(path), **given)
    _check_file_sink(sink)
    return sink


def _check_file_sink(sink: FileSink) -> None:
    if sink.codec and SINKS[sink.format].commits_only_whole:
        raise ValueError(f"{sink.format} has its own compression; drop {sink.codec.suffix}")
    if PART in sink.path:
        _check_name_of_parts(sink)
        return
    if sink.shard_rows is None:
        if sink.shard_wait is not None:
            raise ValueError("shard_wait needs shard_rows")
    elif sink.path.count(NUMBER) != 1 or NUMBER not in os.path.basename(sink.path):
        raise ValueError(f'shard_rows needs {NUMBER} once in the file\'s name, as in "part-{NUMBER}.{sink.format}"')
    for unknown in re.findall(r"\{[^{}/]*\}", sink.path.replace(NUMBER, "") if sink.shard_rows else sink.path):
        hint = "it needs shard_rows" if unknown == NUMBER else _PLACEHOLDERS
        raise ValueError(f"{sink.format}: {unknown} would be part of the file's name: {hint}")


def _check_name_of_parts(sink: FileSink) -> None:
    if sink.path.count(PART) > 1 or sink.path.count(NUMBER) > 1 or NUMBER in os.path.dirname(sink.path):
        raise ValueError(f"{sink.format}: it may have {PART} once, and {NUMBER} once in the file's name")
    if sink.shard_rows and NUMBER not in sink.path:
        raise ValueError(f'shard_rows needs {NUMBER} in the file\'s name, as in "{PART}-{NUMBER}.{sink.format}"')
    if sink.shard_wait is not None:
        raise ValueError(f"shard_wait cannot be used with {PART}: a shard ends with its part")
    for unknown in re.findall(r"\{[^{}/]*\}", sink.path.replace(NUMBER, "").replace(PART, "")):
        raise ValueError(f"{sink.format}: {unknown} would be part of the file's name: {_PLACEHOLDERS}")


def _check_installed(key: str, path: str) -> None:
    if key == "parquet" and find_spec("pyarrow") is None:
        raise ValueError("parquet needs pyarrow: install worker-supervisor[parquet]")
    if key == "parquet" and path == STANDARD_STREAM:
        raise ValueError("parquet is read from its end, so it cannot come from standard input")


def _process(table: dict[str, Any], where: str, folder: str) -> Process:
    with _within(where):
        given = keys.read_table(table, keys.PROCESS_KEYS)
        what_to_run = {key: given[key] for key in given.keys() & {"command", "call", "kwargs"}}
        if keys.one_of(what_to_run, {"command": (), "call": ["kwargs"]}) == "call":
            given["call"] = _named(given, where, folder, takes_item=False)
            given.setdefault("name", given["call"].__name__)
        else:
            given.setdefault("name", os.path.basename(given["command"][0]))
        if "cwd" in given:
            given["cwd"] = os.path.expanduser(given["cwd"])
        if "count" in given:
            given["placement"] = Placement(count=given.pop("count"))
        upkeep = Upkeep(**_take(given, kinds_of(Upkeep)))
        process = Process(**given, upkeep=upkeep)
        process.check_can_be_watched(Path(folder))
        return process


def _take(given: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: given.pop(name) for name in names if name in given}


def _path(spelled: str, standard_stream: str) -> str:
    # In a child, /dev/stdin and /dev/stdout are not ours unless we hand them over.
    return STANDARD_STREAM if spelled == standard_stream else os.path.expanduser(spelled)


def _named(given: dict[str, Any], where: str, folder: str, *, takes_item: bool = True) -> Named:
    reference, keywords = _checked(given["call"], "call", "function"), tuple(given.get("kwargs", ()))
    return Named(reference, where, folder, keywords, takes_item=takes_item, is_retried=bool(given.get("retries")))


def _checked(reference: str, key: str, kind: str) -> str:
    meant = re.sub(r"\.py(?=:)|\(\)$|^\./|\s", "", reference).replace("/", ".")
    if ":" not in meant:
        meant = ":".join(meant.removesuffix(".py").rsplit(".", 1))
    if not _REFERENCE.fullmatch(meant):
        raise ValueError(f'{key} must be "module:{kind}", not {reference!r}')
    if meant != reference:
        raise ValueError(f'{key} must be "module:{kind}", not {reference!r}; did you mean {meant!r}?')
    return reference


@contextlib.contextmanager
def _within(table: str | None) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        raise BadConfig(f"{table}: {error}" if table else str(error)) from None
