"""Which keys each table of a file has, gathered from where they are declared, and reading a table by them."""

from collections.abc import Collection, Mapping
from typing import Annotated, Any, NamedTuple

from supervisor._config.cluster_table import Cluster
from supervisor._config.document import expand
from supervisor._config.formats import SHARD_KEYS, SINKS, SKIPPING_KEYS, SOURCES
from supervisor._config.process_table import Process
from supervisor._core import kinds
from supervisor._core.failure.hiding import remember
from supervisor._core.kinds import Kinds, kinds_of
from supervisor._core.options import CLUSTER_OPTIONS, STAGE_OPTIONS, PipelineOptions
from supervisor._core.placement import Placement
from supervisor._core.restart import RestartPolicy
from supervisor._core.upkeep import Upkeep
from supervisor._wire.named import suggestion


class Alerts(NamedTuple):
    on_failure: Annotated[list[str] | None, kinds.WORDS] = None
    on_skip: Annotated[list[str] | None, kinds.WORDS] = None
    timeout: Annotated[float, kinds.POSITIVE_SECONDS] = 30.0


def _keys_of(formats: Mapping[str, Kinds]) -> Kinds:
    further = {key: kind for keys in formats.values() for key, kind in keys.items()}
    return dict.fromkeys(formats, kinds.TEXT) | further


# By the key that chooses a format, those that go with it.
SOURCE_FORMATS = {name: each.keys for name, each in SOURCES.items()}
SINK_FORMATS = {
    "call": {name: option.kind for name, option in STAGE_OPTIONS.items() if option.for_sink},
    **{name: {**each.keys, **SHARD_KEYS, **SKIPPING_KEYS} for name, each in SINKS.items()},
}

TOP_KEYS = {
    "name": kinds.TEXT,
    "grace": kinds.SECONDS,
    "state_dir": kinds.TEXT,
    "resume": kinds.SWITCH,
    "stall_after": kinds.POSITIVE_SECONDS,
    **kinds_of(PipelineOptions),
}
SOURCE_KEYS = _keys_of(SOURCE_FORMATS)
STAGE_KEYS = {"call": kinds.TEXT} | {name: option.kind for name, option in STAGE_OPTIONS.items()}
SINK_KEYS = _keys_of(SINK_FORMATS)
PROCESS_KEYS = {**kinds_of(Process), **kinds_of(Placement), **kinds_of(Upkeep)}
METRICS_KEYS = {"listen": kinds.ADDRESS, "unhealthy_after": kinds.POSITIVE_SECONDS}

# Where two have a key, a misplaced one is said to belong in the first.
TABLES: Mapping[str, Kinds] = {
    "[[stage]]": STAGE_KEYS,
    "[source]": SOURCE_KEYS,
    "[sink]": SINK_KEYS,
    "[dropped]": SINK_KEYS,
    "[[process]]": PROCESS_KEYS,
    "[restart]": kinds_of(RestartPolicy),
    "[metrics]": METRICS_KEYS,
    "[cluster]": kinds_of(Cluster),
    "[ray]": CLUSTER_OPTIONS,
    "[alerts]": kinds_of(Alerts),
}
TABLE_NAMES = tuple(heading.strip("[]") for heading in TABLES)


def read_table(table: dict[str, Any], keys: Kinds, also: tuple[str, ...] = ()) -> dict[str, Any]:
    """The table's values, expanded and converted."""
    given = {}
    for key, value in table.items():
        if key not in keys:
            known = [*keys, *also]
            hint = _home_of(key) or suggestion(key, known) or f"; the keys here are {', '.join(known)}"
            raise ValueError(f"unknown key {key!r}{hint}")
        try:
            remember(value := expand(value))
            given[key] = keys[key].read(value)
        except ValueError as error:
            raise ValueError(f"{key} {error}") from None
    return given


def one_of(given: dict[str, Any], formats: Mapping[str, Collection[str]]) -> str:
    """Which format of source or sink this is. Its further keys have to be among those of that format."""
    chosen = [name for name in formats if name in given]
    if len(chosen) != 1:
        found = f", but has {' and '.join(chosen)}" if chosen else ""
        raise ValueError(f"needs exactly one of {', '.join(formats)}{found}")
    for key in sorted(given.keys() - chosen):
        if chosen[0] not in (partners := [name for name in formats if key in formats[name]]):
            raise ValueError(f"{key} goes with {' or '.join(partners)}, not with {chosen[0]}")
    return chosen[0]


def _home_of(key: str) -> str:
    if key in TOP_KEYS:
        return "; it belongs at the top of the file, above every table"
    for heading, known in TABLES.items():
        if key in known:
            return f"; it belongs in a {heading}" if heading.startswith("[[") else f"; it belongs in {heading}"
    return ""
