"""Giving a running pipeline fresh code and settings. The ledgers stay, so no item is lost or repeated."""

import asyncio
import os
import pickle
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate, pairwise

from supervisor._child.formats.listing import root_of
from supervisor._child.formats.storage import is_address
from supervisor._child.tasks.errands import find_sorts
from supervisor._child.waiting import first_of
from supervisor._config.config import Config, load_config, named_in
from supervisor._config.document import raise_if_mistake
from supervisor._config.formats import FileSink
from supervisor._config.paths import check_programs
from supervisor._core.failure.wording import gist, headline
from supervisor._core.refusal import BadRequest, CannotDo
from supervisor._core.tuning.fusing import may_share_workers
from supervisor._daemon.in_parts.part_plan import by_rows
from supervisor._daemon.pipeline_run import PipelineRun
from supervisor._daemon.plan import plan
from supervisor._daemon.process_run import ProcessRun
from supervisor._daemon.resume.changes import settings_of
from supervisor._daemon.run_context import RunContext
from supervisor._daemon.runs import as_it_runs
from supervisor._daemon.services import changed_services, renew_entries, unacceptable_changes
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.pipeline.engine import Engine
from supervisor._runtime.pipeline.layout import Layout
from supervisor._runtime.tasks.task import Errand
from supervisor._wire.named import Named

_FIXED = {
    "name": "name",
    "state_dir": "state_dir",
    "resume": "resume",
    "options": "ordered, dispatch, drain or seed",
    "source": "[source]",
    "dropped": "[dropped]",
    "metrics": "[metrics]",
    "cluster": "[cluster]",
}


def read_again(old: Config, state_dir: str | None) -> Config:
    """Refuses what no reload can change."""
    config = load_config(str(old.typed))
    if config.has_parts and getattr(old.sink, "path_in_parts", None):
        config = by_rows(config)
    if isinstance(config.sink, FileSink) and isinstance(old.sink, FileSink):
        config = replace(config, sink=replace(config.sink, codec=old.sink.codec))
    _refuse_if_any(_fixed_things_changed(old, config))
    _refuse_moved_paths(old, config, state_dir)
    return config


async def prepare_next_run(config: Config, context: RunContext) -> Config:
    """A reload between two runs. The code is tried in a group of its own, so that a refusal leaves nothing behind."""
    check_programs(config)
    if config.source is not None:
        plan(config)
    context.stops.start_again(config)
    async with context.stops as stops:
        names = named_in([*config.processes, config.source, *config.stages, config.sink, config.dropped])
        await _try_code(names, config, stops.group)
        config = await as_it_runs(config, context.flags, stops.group)
    if config.resume and config.source is not None:  # or the run would refuse what a reload may change
        settings = settings_of(config)
        await context.store.ask(lambda store: store.go_on_with(settings, is_replacing=store.job().is_replacing))
    return config


async def wait_for_start(group: Group, ready: asyncio.Event) -> int:
    """Returns how many processes the run has started."""
    await first_of(ready.wait(), group.closed.wait())
    if not ready.is_set():
        _raise_if_failed(group)
    return len(group.report.processes)


async def reload(run: ProcessRun, group: Group, state_dir: str | None) -> int:
    """Returns how many processes were replaced. A BadRequest means that nothing has been touched."""
    config = replace(read_again(run.config, state_dir), groups=run.config.groups)
    changed = changed_services(run.config, config)
    if changed:
        check_programs(config)
    engine = run.engine if isinstance(run, PipelineRun) else None
    layout, names = (
        plan(config, memory_folder=engine.memory_folder) if engine else None,
        named_in([*changed, *config.stages, config.sink]),
    )
    generators, plain = await _try_code(names, config, group) if engine or names else ([], [])
    _refuse_if_any(_stages_that_cannot_stay_fused(config, plain))
    if engine is not None and layout is not None:
        _refuse_if_any(_workers_that_cannot_change(engine, layout, config, generators))
    run.move_to(config)
    replaced = await _renew_workers(run, engine, layout) if engine and layout else 0
    return replaced + await renew_entries(run, changed)


async def _renew_workers(run: ProcessRun, engine: Engine, layout: Layout) -> int:
    config, group = run.config, engine.group
    # A file sink has no code of the user's, and a reader of its pipe would take its end for the end of the results.
    worker_sets = engine.worker_sets[1:-1] if isinstance(config.sink, FileSink) else engine.worker_sets[1:]
    old = [process for worker_set in worker_sets for process in worker_set.processes.values()]
    try:
        engine.renew(layout, worker_sets)
    except OSError as error:
        run.fail(error)
    for process in old:
        await process.ended.wait()
    for worker_set in worker_sets:
        await worker_set.wait_until_ready()
    _raise_if_failed(group)
    return len(old)


def _refuse_if_any(changes: Iterator[str]) -> None:
    if change := next(changes, None):
        raise BadRequest(f"a change to {change} needs a restart; the daemon runs on as it was")


def _refuse_moved_paths(old: Config, new: Config, state_dir: str | None) -> None:
    """A link on the way to the file may lead to another folder now."""
    paths = {"state_dir": None if state_dir else new.state_dir}
    if (source := new.source) is not None and source.call is None and not new.reads_stdin:
        paths |= {f"source: {source.format}": root_of(source.path) or "." if source.reads == "pattern" else None}
        paths |= {f"source: {key}": folder for key, folder in source.moves.items()}
    if isinstance(new.sink, FileSink) and not new.writes_stdout:
        paths[f"sink: {new.sink.format}"] = new.sink.path
    for key, path in paths.items():
        if path and is_address(path):
            continue
        before, now = (os.path.realpath(each.folder / os.path.expanduser(path or "/")) for each in (old, new))
        if before != now:
            raise BadRequest(
                f"{key}: a link has been moved, so {path!r} now leads to {now} and not to {before}; "
                "make it an absolute path and restart. The daemon runs on as it was"
            )


def _fixed_things_changed(old: Config, new: Config) -> Iterator[str]:
    # By `repr`, which for a named callable is its name.
    yield from (shown for key, shown in _FIXED.items() if repr(getattr(old, key)) != repr(getattr(new, key)))
    yield from unacceptable_changes(old, new)
    if len(old.stages) != len(new.stages):
        yield "the number of stages"
    if repr(old.sink) != repr(new.sink):
        yield from (f"the sink's {each.format}" for each in (old.sink, new.sink) if isinstance(each, FileSink))


def _groups_of(config: Config) -> list[tuple[int, int]]:
    """Where each worker set's stages begin and end."""
    return list(pairwise(accumulate(config.groups or [1] * len(config.stages), initial=0)))


def _stages_that_cannot_stay_fused(config: Config, plain: list[str]) -> Iterator[str]:
    for first, end in (each for each in _groups_of(config) if each[1] - each[0] > 1):
        stages = config.stages[first:end]
        if not all(repr(each.call) in plain and may_share_workers(stages[0], each) for each in stages):
            yield f"stages {first + 1} to {end} that would part them, as they share their workers (see fuse),"


def _workers_that_cannot_change(engine: Engine, layout: Layout, config: Config, generators: list[str]) -> Iterator[str]:
    """Old and new workers share a ledger for a moment, and it has one idea of each of these."""
    tables = [*(f"stage {first + 1}" for first, _ in _groups_of(config)), "sink"]
    for worker_set, (policy, _), table in zip(engine.worker_sets[1:], layout.stages, tables, strict=True):
        before = worker_set.ledger.policy
        if (policy.stage.batch, policy.counts_singly) != (before.stage.batch, before.counts_singly):
            yield f"the batch of {table}"
        if policy.workers != before.workers and (policy.round_robin or before.round_robin):
            yield f"the workers of {table}, under round_robin,"
        if repr(policy.stage.key) != repr(before.stage.key):
            yield f"the key of {table}"
        memory = worker_set.memory
        is_fixed = before.stage.key is not None or memory.remembers or memory.traits.closes_with_results
        if is_fixed and policy.stage.workers != before.stage.workers:
            yield f"the workers of {table}, which has state or a key,"
        if worker_set.ledger.generator != (table in generators):
            yield f"whether {table} is a generator"


def checking_process(names: list[Named], *, errand: bool = False) -> Spec:
    settings = pickle.dumps((find_sorts, [names]))
    return Spec(name="checking process", role="function", settings=settings, errand=errand)


async def _try_code(names: list[Named], config: Config, group: Group) -> tuple[list[str], list[str]]:
    folder, group.folder = group.folder, config.folder
    try:
        errand = Errand(group, checking_process(names, errand=True))
    except OSError as error:
        raise CannotDo(f"the new code cannot be tried: {error}") from None
    finally:
        group.folder = folder
    await errand.ended.wait()
    _raise_if_failed(group)
    if group.is_closing or group.stop_is_expected:
        raise CannotDo("the run is ending")
    for failure in (each.failure for each in errand.failures):
        raise_if_mistake(failure)
        details = failure.traceback or headline(failure)
        raise CannotDo(f"the new code cannot be imported; the daemon runs on as it was\n{details.rstrip()}")
    return pickle.loads(errand.returned or b"")  # type: ignore[no-any-return]  # strings of our own making


def _raise_if_failed(group: Group) -> None:
    if group.findings.has_failed and (cause := group.report.root_cause):
        raise CannotDo(f"the run has failed: {gist(cause)}")
    if group.is_stopping:
        raise CannotDo("the run is being stopped")
