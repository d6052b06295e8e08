"""`supervisor check`."""

import pickle

from supervisor._cli.config import load_config
from supervisor._cli.console import Console
from supervisor._cli.foreground import Foreground, show_report
from supervisor._cli.paths import check_paths
from supervisor._cli.plan import plan
from supervisor._cli.terminal import counted
from supervisor._core.text import printable
from supervisor._daemon.state import find_state_folder
from supervisor._runtime.spec import Spec
from supervisor._runtime.team import Team
from supervisor._wire.named import load_all


async def check_file(file: str, console: Console, state_dir: str | None) -> int:
    config = load_config(file)
    check_paths(config)
    if config.cluster is not None:
        config.cluster.check_usable(config.folder)
    if config.source is not None:
        plan(config)
    async with Foreground(config) as foreground:
        team = Team(foreground.group)
        team.start(
            Spec(name="checking process", role="function", settings=pickle.dumps((load_all, [config.callables])))
        )
        await team.finish()
    report = foreground.final_report()
    show_report(report, console)
    if report.outcome == "completed":
        logs = find_state_folder(config.file, state_dir, config.state_dir, by_host=bool(config.cluster)) / "logs"
        parts = [counted(len(config.stages), "stage")] if config.source else []
        if config.processes:
            parts.append(counted(sum(len(each.names) for each in config.processes), "process", "processes"))
        console.say(printable(f"{file} is valid: {', '.join(parts)}, logs in {logs}"))
    return foreground.exit_status(failed=report.outcome == "failed")
