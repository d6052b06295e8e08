"""Which kind of run a job takes. Each is imported only if it is needed."""

from supervisor._child.tasks.errands import find_sorts
from supervisor._config.config import Config
from supervisor._core.tuning.fusing import group_sizes
from supervisor._daemon.plan import with_fused_stages
from supervisor._daemon.process_run import ProcessRun
from supervisor._daemon.run_context import RunContext
from supervisor._daemon.run_flags import RunFlags
from supervisor._runtime.group.group import Group
from supervisor._runtime.tasks.task import answer_of


async def as_it_runs(config: Config, flags: RunFlags, group: Group) -> Config:
    """That takes a look at its code: a job that asks for parts may have to run by rows, and stages may be fused."""
    if config.has_parts:
        from supervisor._daemon.in_parts.part_plan import in_parts_if_possible

        config = await in_parts_if_possible(config, group, "--share" if flags.share else None)
    stages = config.stages
    if config.has_parts or flags.trace_path or len(group_sizes(stages, [True] * len(stages))) == len(stages):
        return config
    sorts = await answer_of(group, find_sorts, [each.call for each in stages])
    return with_fused_stages(config, [repr(each.call) in sorts[1] for each in stages]) if sorts else config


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
