"""Which kind of run a job takes. Each is imported only if it is needed."""

from supervisor._config.config import Config
from supervisor._daemon.process_run import ProcessRun
from supervisor._daemon.run_context import RunContext
from supervisor._runtime.group.group import Group


async def as_it_runs(config: Config, group: Group, needs_parts: str | None = None) -> Config:
    """One that asks for parts may have to run by rows, unless that option `needs_parts`."""
    if not config.has_parts:
        return config
    from supervisor._daemon.in_parts.part_plan import in_parts_if_possible

    return await in_parts_if_possible(config, group, needs_parts)


def make_run(config: Config, context: RunContext) -> ProcessRun:
    if config.source is None:
        return ProcessRun(config, context)
    if config.has_parts:
        from supervisor._daemon.in_parts.parts_run import PartsRun

        return PartsRun(config, context)
    if context.flags.only_skipped:
        from supervisor._daemon.redo_run import RedoRun

        return RedoRun(config, context)
    from supervisor._daemon.pipeline_run import PipelineRun

    return PipelineRun(config, context)
