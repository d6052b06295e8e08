"""From a job whose sink has `{part}` to what the engine runs, or to the same job by rows."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

from supervisor._child.formats.sinks.shards import NUMBER, PART
from supervisor._child.formats.storage import is_address
from supervisor._child.parts.part import PartJob, PartSink, PartSource
from supervisor._child.parts.part_names import ALL
from supervisor._child.parts.part_worker import PartWorker
from supervisor._child.tasks.errands import find_state
from supervisor._config.config import Config, named_in
from supervisor._config.document import BadConfig
from supervisor._config.formats import SINKS, FileSink
from supervisor._core.dataflow.policy import Policy
from supervisor._core.failure.hiding import remember
from supervisor._core.options import Stage
from supervisor._daemon.plan import ends_of, skipping_of
from supervisor._runtime.group.group import Group
from supervisor._runtime.loop.log import log
from supervisor._runtime.parts.parts_engine import PartsEngine
from supervisor._runtime.pipeline.layout import Layout, lay_out, most_workers, unique_names
from supervisor._runtime.tasks.task import answer_of
from supervisor._runtime.workers.trace import Trace
from supervisor._state.records import UnusableState
from supervisor._wire.protocol import options_of

_ROWS_OF_A_SHARD, _MINUTES_OF_A_SHARD = 1_000_000, 5  # of a job that has to run by rows, unless it has shard_rows


async def in_parts_if_possible(config: Config, group: Group, needs_parts: str | None) -> Config:
    reason = await answer_of(group, find_state, _calls_of(config)) if config.stages else None
    return in_parts_unless(reason, config, needs_parts)


def in_parts_unless(reason: str | None, config: Config, needs_parts: str | None = None) -> Config:
    if (reason := _obstacle_in_options(config) or reason) is None:
        return config
    if needs_parts := needs_parts or "ray" * (config.ray is not None):
        raise BadConfig(f"{needs_parts}: the job cannot run in parts, as {reason}; do that stage in a job of its own")
    config = by_rows(config)
    remark = f"In the sink's name, {PART} is {ALL!r}"
    if isinstance(config.sink, FileSink) and config.sink.shard_wait:
        remark += f". So that a kill loses little, a shard ends after {_MINUTES_OF_A_SHARD} minutes; or set shard_rows"
    log("warning", f"{config.name} runs by rows and not in parts, as {reason}. {remark}")
    return config


def by_rows(config: Config) -> Config:
    def named_for_all(sink: Stage | FileSink | None) -> Stage | FileSink | None:
        if not isinstance(sink, FileSink) or PART not in sink.path:
            return sink
        if NUMBER in sink.path and not sink.shard_rows:
            is_kept_whole = config.resume and (is_address(sink.path) or SINKS[sink.format].commits_only_whole)
            wait = 60.0 * _MINUTES_OF_A_SHARD if is_kept_whole else None
            sink = replace(sink, shard_rows=_ROWS_OF_A_SHARD, shard_wait=wait)
        return replace(sink, path=sink.path.replace(PART, ALL), path_in_parts=sink.path)

    return replace(config, sink=named_for_all(config.sink), dropped=named_for_all(config.dropped))


def _obstacle_in_options(config: Config) -> str | None:
    for stage in config.stages:
        options = {"a key": stage.key, "concurrency": stage.concurrency > 1, "recycle_after": stage.recycle_after}
        for what, is_set in (options | {"ray": stage.ray is not None}).items():
            if is_set:
                return f"stage {stage.name} has {what}"
    if len({repr(stage.env) for stage in config.stages if stage.env is not None}) > 1:
        return "its stages differ in env"
    return "[dropped] is a call" if isinstance(config.dropped, Stage) else None


def state_in(config: Config) -> str | None:
    """For a program's own stages."""
    return find_state(_calls_of(config))


def _calls_of(config: Config) -> list[tuple[str, Any, dict[str, Any], bool]]:
    return [(stage.name, stage.call, dict(stage.kwargs), stage.workers == 1) for stage in config.stages]


def steps_of(config: Config) -> list[Policy]:
    """Each has its stage under the name that reports use. The sink's is last."""
    assert isinstance(config.sink, FileSink)
    stages = [*config.stages, Stage(print, name="sink", **skipping_of(config.sink, config.stages))]
    return [Policy(options_of(stage, name=name)) for stage, name in zip(stages, unique_names(stages), strict=True)]


def source_of_parts(config: Config) -> PartSource:
    source = config.source
    assert source is not None
    return PartSource(source.format, source.path, source.options, source.part_size, skips=source.max_skipped > 0)


def plan_parts(config: Config, notes: int) -> Layout:
    """Each worker runs every stage, so there are as many as the widest asks for."""
    assert isinstance(config.sink, FileSink)
    stages, sink = config.stages, _sink_of_parts(config.sink)
    dropped = _sink_of_parts(config.dropped) if isinstance(config.dropped, FileSink) else None
    steps = [each.stage for each in steps_of(config)]
    remember([dict(each.kwargs) for each in stages])
    env = next((each.env for each in stages if each.env is not None), None)
    stage = Stage(
        PartWorker,
        name="parts",
        kwargs={"job": PartJob(source_of_parts(config), steps, sink, dropped, config.resume, config.options.seed)},
        workers=max(map(most_workers, stages)) if stages else "auto",
        recycle_above=min((each.recycle_above for each in stages if each.recycle_above), default=None),
        preload=env is None and config.ray is None and any(each.preload for each in stages),
        env=env,
    )
    ends = replace(ends_of(config), source_fds={"notes": notes}, keeps_failed_items=False, inner_stages=steps[:-1])
    try:
        return lay_out([stage], replace(config.options, ordered=False, dispatch="balanced"), ends)
    except ValueError as error:
        raise BadConfig(str(error)) from None


def make_engine(config: Config, group: Group, notes: int, trace: Trace | None) -> PartsEngine:
    assert config.source is not None
    arguments = group, plan_parts(config, notes), steps_of(config), config.source.max_skipped, trace
    if config.ray is None:
        return PartsEngine(*arguments)
    from supervisor._runtime.parts.on_ray.ray_parts_engine import RayPartsEngine
    from supervisor._runtime.parts.on_ray.shipped_code import code_of

    packages = [re.split(r"[.:]", each.reference)[0] for each in named_in([*config.stages, config.sink])]
    try:
        return RayPartsEngine(*arguments, config.ray, code_of(config.folder, packages, of_program=bool(config.start)))
    except (ValueError, ModuleNotFoundError) as error:
        raise UnusableState(str(error)) from None


def _sink_of_parts(sink: FileSink) -> PartSink:
    kind = SINKS[sink.format]
    make_format = partial(kind.make, **sink.options)
    return PartSink(sink.format, sink.path, sink.shard_rows, sink.codec, make_format, kind.load_encoder)
