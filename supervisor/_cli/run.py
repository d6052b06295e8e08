"""`supervisor run`."""

from pathlib import Path

from supervisor._cli.config import load_config
from supervisor._cli.console import Console
from supervisor._cli.foreground import Foreground
from supervisor._cli.paths import check_paths


async def run_file(file: str, console: Console, report_path: Path | None, state_dir: str | None) -> int:
    config = load_config(file)
    check_paths(config, report_path)
    async with Foreground(config) as foreground:
        # Only now, so that the engine is imported while the keeper starts on another core.
        from supervisor._cli.pipeline_run import PipelineRun

        return await PipelineRun(config, foreground, console, state_dir).complete(report_path)
