"""From a file's tables to validated data. Nothing here imports the user's code or touches their files."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from supervisor._child.sources import STANDARD_STREAM
from supervisor._cli import values
from supervisor._cli.document import BadConfig, expand, read_document
from supervisor._cli.process_table import PROCESS_KEYS, Process, check_names
from supervisor._core.checks import check_seconds
from supervisor._core.options import PipelineOptions, Stage
from supervisor._core.placement import Placement
from supervisor._wire.named import Named, suggestion

Keys = Mapping[str, Callable[[object], object]]

_SPELLINGS: Keys = {
    "batch_wait": values.duration,
    "call": values.text,
    "dispatch": values.text,
    "drain": values.duration,
    "kwargs": values.table,
    "name": values.text,
    "on_error": values.text,
    "ordered": values.switch,
    "recycle_above": values.size,
    "timeout": values.duration,
}


def _keys_of(options: type) -> Keys:
    return {each.name: _SPELLINGS.get(each.name, values.count) for each in fields(options)}


PIPELINE_KEYS = _keys_of(PipelineOptions)
TOP_KEYS: Keys = {"name": values.text, "grace": values.duration, "state_dir": values.text, **PIPELINE_KEYS}
STAGE_KEYS = _keys_of(Stage)
SOURCE_KEYS: Keys = {
    "kwargs": values.table,
    **dict.fromkeys(["call", "files", "lines", "jsonl"], values.text),
}
SINK_KEYS: Keys = {
    "jsonl": values.text,
    **{key: STAGE_KEYS[key] for key in ("call", "kwargs", "batch", "batch_wait", "timeout")},
}

_TABLES = ("source", "stage", "sink", "process")
_HOMES = {"at the top of the file, above every table": TOP_KEYS, "in a [[stage]]": STAGE_KEYS}
_HOMES |= {"in [source]": SOURCE_KEYS, "in [sink]": SINK_KEYS, "in a [[process]]": PROCESS_KEYS}
_REFERENCE = re.compile(r"[\w-]+(\.[\w-]+)*:\w+(\.\w+)*")


@dataclass(frozen=True)
class CallSource:
    call: Named
    kwargs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class PathSource:
    key: str  # "files", "lines" or "jsonl"
    path: str


@dataclass(frozen=True)
class JsonlSink:
    path: str


@dataclass(frozen=True, kw_only=True)
class Config:
    """A valid file. `file` is absolute; the paths in the file are still relative to `folder`."""

    file: Path
    name: str
    grace: float
    state_dir: str | None
    options: PipelineOptions
    source: CallSource | PathSource | None = None  # without one there is no pipeline
    stages: tuple[Stage, ...] = ()
    sink: Stage | JsonlSink | None = None
    processes: tuple[Process, ...] = ()

    @property
    def folder(self) -> Path:
        return self.file.parent

    @property
    def reads_stdin(self) -> bool:
        return self.source in (PathSource("lines", STANDARD_STREAM), PathSource("jsonl", STANDARD_STREAM))

    @property
    def writes_stdout(self) -> bool:
        return self.sink == JsonlSink(STANDARD_STREAM)

    @property
    def callables(self) -> list[Named]:
        calls = (getattr(part, "call", None) for part in (*self.processes, self.source, *self.stages, self.sink))
        return [call for call in calls if isinstance(call, Named)]


def load_config(path: str) -> Config:
    document = read_document(path)
    file = Path(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    folder = str(file.parent)
    tables = {name: document.pop(name) for name in _TABLES if name in document}
    with _within(None):
        top = _read(document, TOP_KEYS, also=_TABLES)
        options = PipelineOptions(**{key: top[key] for key in PIPELINE_KEYS if key in top})
        check_seconds("grace", top.setdefault("grace", 5.0))
        _check_shapes(tables)
        processes = tuple(_process(each, f"process {n}", folder) for n, each in enumerate(tables.get("process", []), 1))
        check_names(processes)
    return Config(
        file=file,
        name=top.get("name", file.stem),
        grace=top["grace"],
        state_dir=top.get("state_dir"),
        options=options,
        source=_source(tables["source"], folder) if "source" in tables else None,
        stages=tuple(_stage(each, f"stage {n}", folder) for n, each in enumerate(tables.get("stage", []), 1)),
        sink=_sink(tables.get("sink", {"jsonl": STANDARD_STREAM}), folder) if "source" in tables else None,
        processes=processes,
    )


def _check_shapes(tables: dict[str, Any]) -> None:
    if "source" not in tables and (tables.keys() != {"process"} or not tables["process"]):
        raise ValueError("there is no [source]; add one, with call, files, lines or jsonl")
    for name in ("source", "sink"):
        if not isinstance(tables.get(name, {}), dict):
            raise ValueError(f"{name} must be one table: write [{name}], with single brackets")
    for name in ("stage", "process"):
        members = tables.get(name, [])
        if not isinstance(members, list) or not all(isinstance(each, dict) for each in members):
            raise ValueError(f"{name} must be a list of tables: write [[{name}]], with double brackets")


def _source(table: dict[str, Any], folder: str) -> CallSource | PathSource:
    with _within("source"):
        given = _read(table, SOURCE_KEYS)
        key = _one_of(given, "call", "files", "lines", "jsonl")
        if key != "call":
            return PathSource(key, _path(given[key], "/dev/stdin"))
        return CallSource(_named(given, "source", folder, takes_item=False), given.get("kwargs", {}))


def _stage(table: dict[str, Any], where: str, folder: str) -> Stage:
    with _within(where):
        given = _read(table, STAGE_KEYS)
        if "call" not in given:
            raise ValueError('call is missing; add call = "module:function"')
        given["call"] = _named(given, where, folder)
        return Stage(**given)


def _sink(table: dict[str, Any], folder: str) -> Stage | JsonlSink:
    with _within("sink"):
        given = _read(table, SINK_KEYS)
        if _one_of(given, "call", "jsonl") == "call":
            given["call"] = _named(given, "sink", folder)
            return Stage(**given, name="sink")
        if given["jsonl"].endswith(".gz"):
            raise ValueError("jsonl is written uncompressed; drop .gz, or pipe standard output through gzip")
        return JsonlSink(_path(given["jsonl"], "/dev/stdout"))


def _process(table: dict[str, Any], where: str, folder: str) -> Process:
    with _within(where):
        given = _read(table, PROCESS_KEYS)
        what_to_run = {key: given[key] for key in given.keys() & {"command", "call", "kwargs"}}
        if _one_of(what_to_run, "command", "call") == "call":
            given["call"] = _named(given, where, folder, takes_item=False)
            given.setdefault("name", given["call"].__name__)
        else:
            given.setdefault("name", os.path.basename(given["command"][0]))
        if "cwd" in given:
            given["cwd"] = os.path.expanduser(given["cwd"])
        if "count" in given:
            given["placement"] = Placement(count=given.pop("count"))
        return Process(**given)


def _path(spelled: str, standard_stream: str) -> str:
    # In a child, /dev/stdin and /dev/stdout are not ours unless we hand them over.
    return STANDARD_STREAM if spelled == standard_stream else os.path.expanduser(spelled)


def _named(given: dict[str, Any], where: str, folder: str, *, takes_item: bool = True) -> Named:
    reference = given["call"]
    meant = re.sub(r"\.py(?=:)|\(\)$|^\./|\s", "", reference).replace("/", ".")
    if ":" not in meant:
        meant = ":".join(meant.removesuffix(".py").rsplit(".", 1))
    if not _REFERENCE.fullmatch(meant):
        raise ValueError(f'call must be "module:function", not {reference!r}')
    if meant != reference:
        raise ValueError(f'call must be "module:function", not {reference!r}; did you mean {meant!r}?')
    keywords = tuple(given.get("kwargs", ()))
    return Named(reference, where, folder, keywords, takes_item=takes_item, is_retried=bool(given.get("retries")))


def _read(table: dict[str, Any], keys: Keys, also: tuple[str, ...] = ()) -> dict[str, Any]:
    """The table's values, expanded and converted."""
    given = {}
    for key, value in table.items():
        if key not in keys:
            home = next((f"; it belongs {home}" for home, known in _HOMES.items() if key in known), "")
            known = [*keys, *also]
            hint = home or suggestion(key, known) or f"; the keys here are {', '.join(known)}"
            raise ValueError(f"unknown key {key!r}{hint}")
        try:
            given[key] = keys[key](expand(value))
        except ValueError as error:
            raise ValueError(f"{key} {error}") from None
    return given


def _one_of(given: dict[str, Any], *kinds: str) -> str:
    """Which kind of source or sink this is. Only a call has further keys."""
    chosen = [kind for kind in kinds if kind in given]
    if len(chosen) != 1:
        found = f", but has {' and '.join(chosen)}" if chosen else ""
        raise ValueError(f"needs exactly one of {', '.join(kinds)}{found}")
    if chosen != ["call"] and (others := sorted(given.keys() - chosen)):
        raise ValueError(f"{others[0]} goes with call, not with {chosen[0]}")
    return chosen[0]


@contextlib.contextmanager
def _within(table: str | None) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise BadConfig(f"{table}: {error}" if table else str(error)) from None
