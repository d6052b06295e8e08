"""From a file's tables to validated data. Nothing here imports the user's code or touches their files."""

import builtins
import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from supervisor._child.formats.reading import STANDARD_STREAM
from supervisor._child.formats.sinks.shards import NUMBER
from supervisor._config import keys
from supervisor._config.cluster_table import CLUSTER_KEYS, Cluster, cluster_of
from supervisor._config.document import BadConfig, read_document, typed_path, whole_path
from supervisor._config.formats import SHARD_KEYS, SINKS, SKIPPING_KEYS, SOURCES, FileSink, Source
from supervisor._config.process_table import PROCESS_KEYS, RESTART_KEYS, Process, check_names
from supervisor._core.checks import check_count, check_seconds, check_skipping
from supervisor._core.options import PipelineOptions, Stage
from supervisor._core.placement import Placement
from supervisor._core.restart import NEVER, RestartPolicy
from supervisor._core.upkeep import Upkeep
from supervisor._state.folder import StatePlace
from supervisor._wire.named import NEEDS_RESUME, Named, NamedException, NamedSchema

_STALL_SECONDS = 600.0
_REFERENCE = re.compile(r"[\w-]+(\.[\w-]+)*:\w+(\.\w+)*")


class Alerts(NamedTuple):
    on_failure: list[str] | None = None
    on_skip: list[str] | None = None
    timeout: float = 30.0


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Config:
    """A valid file. `file` is absolute; the paths in the file are still relative to `folder`."""

    file: Path
    typed: Path | None = None  # the file, by way of the links that it was named through
    name: str
    grace: float
    state_dir: str | None
    options: PipelineOptions
    source: Source | None = None  # without one there is no pipeline
    stages: tuple[Stage, ...] = ()
    sink: Stage | FileSink | None = None
    processes: tuple[Process, ...] = ()
    resume: bool = False
    restart: RestartPolicy = NEVER
    metrics: tuple[str, int] | None = None
    cluster: Cluster | None = None
    alerts: Alerts = field(default_factory=Alerts)
    stall_after: float = _STALL_SECONDS
    unhealthy_after: float | None = None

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
    def must_remember(self) -> bool:
        """Whether a run would go wrong without the state of those before it."""
        return self.resume or bool(self.source and self.source.moves)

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
            *(getattr(part, "retry_on", None) or ()),
        )
    )
    return [each for each in found if isinstance(each, Named)]


def load_config(path: str) -> Config:
    document = read_document(path)
    file = whole_path(path)
    folder = str(file.parent)
    tables = {name: document.pop(name) for name in keys.TABLES if name in document}
    with _within(None):
        top = keys.read_table(document, keys.TOP_KEYS, also=keys.TABLES)
        options = PipelineOptions(**{key: top[key] for key in keys.PIPELINE_KEYS if key in top})
        check_seconds("grace", top.setdefault("grace", 5.0))
        check_seconds("stall_after", top.setdefault("stall_after", _STALL_SECONDS), zero=False)
        _check_shapes(tables)
        processes = tuple(_process(each, f"process {n}", folder) for n, each in enumerate(tables.get("process", []), 1))
        check_names(processes)
    resume = top.get("resume", False)
    metrics = _metrics(tables["metrics"]) if "metrics" in tables else {}
    config = Config(
        file=file,
        typed=typed_path(path),
        name=top.get("name", file.stem),
        grace=top["grace"],
        state_dir=top.get("state_dir"),
        options=options,
        source=_source(tables["source"], folder, resume=resume) if "source" in tables else None,
        stages=tuple(_stage(each, f"stage {n}", folder) for n, each in enumerate(tables.get("stage", []), 1)),
        sink=_sink(tables.get("sink", {"jsonl": STANDARD_STREAM}), folder) if "source" in tables else None,
        processes=processes,
        resume=resume,
        restart=_restart(tables["restart"]) if "restart" in tables else NEVER,
        metrics=metrics.get("listen"),
        unhealthy_after=metrics.get("unhealthy_after"),
        stall_after=top["stall_after"],
        alerts=_alerts(tables.get("alerts", {})),
        cluster=_cluster(tables["cluster"], processes) if "cluster" in tables else None,
    )
    _check_can_go_on(config)
    return config


def _check_can_go_on(config: Config) -> None:
    if config.resume and config.source is None:
        raise BadConfig("resume: it is for a pipeline, and there is no [source]")
    if config.resume and not config.options.ordered:
        raise BadConfig("resume: it needs ordered = true, or no position would have everything before it done")
    sink = config.sink
    if config.resume and isinstance(sink, FileSink) and SINKS[sink.format].commits_only_whole and not sink.shard_rows:
        raise BadConfig(
            f"resume: a {sink.format} file is committed only when it is whole, so the sink needs shard_rows"
        )
    if config.reads_stdin and (config.resume or config.restart.max):
        raise BadConfig(f"{'resume' if config.resume else 'restart'}: standard input cannot be read again; use a file")
    if config.source and isinstance(config.sink, FileSink) and not (config.resume or config.writes_stdout):
        for key in config.source.moves:
            raise BadConfig(f"source: {key} takes the files away, {NEEDS_RESUME}")
        if config.source.call is not None:
            config.source.call.refuses_ack = True


def _check_shapes(tables: dict[str, Any]) -> None:
    if "source" not in tables and (tables.keys() & {"stage", "sink"} or not tables.get("process")):
        *others, last = SOURCES
        raise ValueError(f"there is no [source]; add one, with {', '.join(others)} or {last}")
    for name in ("source", "sink", "restart", "metrics", "alerts", "cluster"):
        if not isinstance(tables.get(name, {}), dict):
            raise ValueError(f"{name} must be one table: write [{name}], with single brackets")
    for name in ("stage", "process"):
        members = tables.get(name, [])
        if not isinstance(members, list) or not all(isinstance(each, dict) for each in members):
            raise ValueError(f"{name} must be a list of tables: write [[{name}]], with double brackets")


def _source(table: dict[str, Any], folder: str, *, resume: bool) -> Source:
    with _within("source"):
        given = keys.read_table(table, keys.SOURCE_KEYS)
        key = keys.one_of(given, {name: each.keys for name, each in SOURCES.items()})
        if key != "call":
            path = _path(given[key], "/dev/stdin")
            options = {name: given[name] for name in given.keys() & {"watch", "retake_changed"}}
            options |= {name: os.path.expanduser(given[name]) for name in given.keys() & {"move_done", "move_failed"}}
            check_count("header_row", given.get("header_row", 1))
            _check_installed(key, path)
            own = {name: given[name] for name in given.keys() & {"columns", "delimiter", "encoding", "header_row"}}
            return Source(key, path, max_skipped=_max_skipped(given), options=dict(sorted(own.items())), **options)
        check_count("max_pending", given.get("max_pending", 1))
        named = _named(given, "source", folder, takes_item=False)
        if resume:
            if "start" in named.keywords:
                raise ValueError("kwargs has start, which with resume is the position to go on from; rename it")
            named.offered = ("start",)
        return Source(key, call=named, kwargs=given.get("kwargs", {}), max_pending=given.get("max_pending"))


def _max_skipped(given: dict[str, Any]) -> float:
    on_error, most = given.get("on_error", "stop"), given.get("max_skipped", Stage.max_skipped)
    check_skipping(on_error, most)
    return float(most) if on_error == "skip" else 0


def _restart(table: dict[str, Any]) -> RestartPolicy:
    with _within("restart"):
        policy = RestartPolicy(**keys.read_table(table, RESTART_KEYS))
        policy.check()
        return policy


def _metrics(table: dict[str, Any]) -> dict[str, Any]:
    with _within("metrics"):
        given = keys.read_table(table, keys.METRICS_KEYS)
        if "listen" not in given:
            raise ValueError('listen is missing; add listen = "127.0.0.1:9180"')
        check_seconds("unhealthy_after", given.get("unhealthy_after", 1), zero=False)
        return given


def _alerts(table: dict[str, Any]) -> Alerts:
    with _within("alerts"):
        alerts = Alerts(**keys.read_table(table, keys.ALERTS_KEYS))
        check_seconds("timeout", alerts.timeout, zero=False)
        return alerts


def _cluster(table: dict[str, Any], processes: tuple[Process, ...]) -> Cluster:
    with _within("cluster"):
        if not any(each.placement for each in processes):
            raise ValueError("it is for ranks, and no [[process]] has a count")
        for name in (each.name for each in processes if each.placement and each.upkeep.restart != NEVER):
            raise ValueError(
                f"the ranks of {name} cannot restart on one node alone; in place of its restart, add [restart]"
            )
        return cluster_of(keys.read_table(table, CLUSTER_KEYS))


def _stage(table: dict[str, Any], where: str, folder: str) -> Stage:
    with _within(where):
        given = keys.read_table(table, keys.STAGE_KEYS)
        if "call" not in given:
            raise ValueError('call is missing; add call = "module:function"')
        return _calling(given, where, folder)


def _calling(given: dict[str, Any], where: str, folder: str) -> Stage:
    given["call"] = _named(given, where, folder)
    if "retry_on" in given:
        references = [f"builtins:{each}" if hasattr(builtins, each) else each for each in given["retry_on"]]
        given["retry_on"] = [NamedException(_checked(each, "retry_on", "Class"), where, folder) for each in references]
    return Stage(**given)


def _sink(table: dict[str, Any], folder: str) -> Stage | FileSink:
    with _within("sink"):
        given = keys.read_table(table, keys.SINK_KEYS)
        key = keys.one_of(
            given,
            {
                "call": keys.CALL_SINK_KEYS,
                **{name: (*each.keys, *SHARD_KEYS, *SKIPPING_KEYS) for name, each in SINKS.items()},
            },
        )
        if key == "call":
            return _calling(given | {"name": "sink"}, "sink", folder)
        path, options = (
            _path(given[key], "/dev/stdout"),
            {name: given[name] for name in SINKS[key].keys if name in given},
        )
        if "schema" in options:
            options["schema"] = NamedSchema(_checked(options["schema"], "schema", "name"), "sink", folder)
        _check_installed(key, "")
        _max_skipped(given)
        skipping = {name: given[name] for name in SKIPPING_KEYS if name in given}
        sink = FileSink(key, path, options, given.get("shard_rows"), given.get("shard_wait"), skipping)
        _check_file_sink(sink)
        return sink


def _check_file_sink(sink: FileSink) -> None:
    if sink.codec and SINKS[sink.format].commits_only_whole:
        raise ValueError(f"{sink.format} has its own compression; drop {sink.codec.suffix}")
    if sink.shard_wait is not None:
        check_seconds("shard_wait", sink.shard_wait, zero=False)
        if sink.shard_rows is None:
            raise ValueError("shard_wait needs shard_rows")
    if sink.shard_rows is not None:
        check_count("shard_rows", sink.shard_rows)
        if sink.path.count(NUMBER) != 1 or NUMBER not in os.path.basename(sink.path):
            raise ValueError(f'shard_rows needs {NUMBER} once in the file\'s name, as in "part-{NUMBER}.{sink.format}"')


def _check_installed(key: str, path: str) -> None:
    if key == "parquet" and find_spec("pyarrow") is None:
        raise ValueError("parquet needs pyarrow: install worker-supervisor[parquet]")
    if key == "parquet" and path == STANDARD_STREAM:
        raise ValueError("parquet is read from its end, so it cannot come from standard input")


def _process(table: dict[str, Any], where: str, folder: str) -> Process:
    with _within(where):
        given = keys.read_table(table, PROCESS_KEYS)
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
        upkeep = Upkeep(**{key: given.pop(key) for key in Upkeep._fields if key in given})
        return Process(**given, upkeep=upkeep)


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
