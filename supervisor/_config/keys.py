"""Which keys each table of a file has, and how their values are spelled."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from typing import Any

from supervisor._config import values
from supervisor._config.cluster_table import CLUSTER_KEYS
from supervisor._config.document import expand
from supervisor._config.formats import SINKS, SOURCES
from supervisor._config.process_table import PROCESS_KEYS, RESTART_KEYS
from supervisor._core.failure.hiding import remember
from supervisor._core.options import PipelineOptions, Stage
from supervisor._wire.named import suggestion

Keys = Mapping[str, Callable[[object], object]]

_SPELLINGS: Keys = {
    **dict.fromkeys(["batch_wait", "drain", "retry_backoff", "timeout"], values.duration),
    **dict.fromkeys(["call", "dispatch", "name", "on_error"], values.text),
    "env": values.table_or_list,
    "kwargs": values.table,
    "max_rate": values.amount,
    **dict.fromkeys(["ordered", "preload", "unbatch"], values.switch),
    "ray": values.ray_options,
    "recycle_above": values.size,
    "retry_on": values.references,
    "workers": values.count_or_range,
}


def _keys_of(options: type) -> Keys:
    return {each.name: _SPELLINGS.get(each.name, values.count) for each in fields(options)}


PIPELINE_KEYS = _keys_of(PipelineOptions)
TOP_KEYS: Keys = {
    "name": values.text,
    "grace": values.duration,
    "state_dir": values.text,
    "resume": values.switch,
    "stall_after": values.duration,
    **PIPELINE_KEYS,
}
STAGE_KEYS = _keys_of(Stage)
SOURCE_KEYS: Keys = {
    "kwargs": values.table,
    **dict.fromkeys(["watch", "retake_changed"], values.switch),
    **dict.fromkeys(["max_skipped", "max_pending", "header_row"], values.count),
    "columns": values.names,
    "delimiter": values.delimiter,
    "encoding": values.encoding,
    **dict.fromkeys([*SOURCES, "on_error", "move_done", "move_failed"], values.text),
}
CALL_SINK_KEYS: tuple[str, ...] = (
    "call",
    "kwargs",
    "batch",
    "batch_wait",
    "timeout",
    "max_rate",
    "on_error",
    "max_skipped",
)
CALL_SINK_KEYS += ("retries", "retry_backoff", "retry_on")
SINK_KEYS: Keys = {
    **dict.fromkeys([*SINKS, "schema"], values.text),
    **{key: STAGE_KEYS[key] for key in CALL_SINK_KEYS},
    "columns": values.names,
    "delimiter": values.delimiter,
    "escape_formulas": values.switch,
    "shard_rows": values.count,
    "shard_wait": values.duration,
}
METRICS_KEYS: Keys = {"listen": values.address, "unhealthy_after": values.duration}
ALERTS_KEYS: Keys = {"on_failure": values.words, "on_skip": values.words, "timeout": values.duration}

TABLES = ("source", "stage", "sink", "restart", "metrics", "alerts", "cluster", "process")
_HOMES = {"at the top of the file, above every table": TOP_KEYS, "in a [[stage]]": STAGE_KEYS}
_HOMES |= {"in [source]": SOURCE_KEYS, "in [sink]": SINK_KEYS, "in a [[process]]": PROCESS_KEYS}
_HOMES |= {"in [restart]": RESTART_KEYS, "in [metrics]": METRICS_KEYS, "in [cluster]": CLUSTER_KEYS}
_HOMES |= {"in [alerts]": ALERTS_KEYS}


def read_table(table: dict[str, Any], keys: Keys, also: tuple[str, ...] = ()) -> dict[str, Any]:
    """The table's values, expanded and converted."""
    given = {}
    for key, value in table.items():
        if key not in keys:
            home = next((f"; it belongs {home}" for home, known in _HOMES.items() if key in known), "")
            known = [*keys, *also]
            hint = home or suggestion(key, known) or f"; the keys here are {', '.join(known)}"
            raise ValueError(f"unknown key {key!r}{hint}")
        try:
            remember(value := expand(value))
            given[key] = keys[key](value)
        except ValueError as error:
            raise ValueError(f"{key} {error}") from None
    return given


def one_of(given: dict[str, Any], kinds: Mapping[str, Collection[str]]) -> str:
    """Which kind of source or sink this is. Its further keys have to be among those of that kind."""
    chosen = [kind for kind in kinds if kind in given]
    if len(chosen) != 1:
        found = f", but has {' and '.join(chosen)}" if chosen else ""
        raise ValueError(f"needs exactly one of {', '.join(kinds)}{found}")
    for key in sorted(given.keys() - chosen):
        if chosen[0] not in (partners := [kind for kind in kinds if key in kinds[kind]]):
            raise ValueError(f"{key} goes with {' or '.join(partners)}, not with {chosen[0]}")
    return chosen[0]
