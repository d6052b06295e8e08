"""`supervisor run`."""

from pathlib import Path

from supervisor._cli.config import Config, load_config
from supervisor._cli.console import Console
from supervisor._cli.foreground import Foreground
from supervisor._cli.paths import check_paths


async def run_file(file: str, console: Console, report_path: Path | None, state_dir: str | None) -> int:
    return await run_config(load_config(file), console, report_path, state_dir)


async def run_config(config: Config, console: Console, report_path: Path | None, state_dir: str | None) -> int:
    check_paths(config, report_path)
    async with Foreground(config) as foreground:
        # Only now, so that the engine is imported while the keeper starts on another core.
        from supervisor._cli.pipeline_run import PipelineRun
        from supervisor._cli.process_run import ProcessRun

        run = ProcessRun if config.source is None else PipelineRun
        return await run(config, foreground, console, state_dir).complete(report_path)
