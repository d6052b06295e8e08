"""`supervisor check`."""

from supervisor._cli.shell.foreground import exit_status, heed_signals
from supervisor._cli.show.console import Console
from supervisor._config.config import load_config, named_in
from supervisor._config.document import raise_if_mistake
from supervisor._config.paths import check_paths
from supervisor._core.text import counted, printable
from supervisor._daemon.plan import plan
from supervisor._daemon.reload import checking_process
from supervisor._runtime.tasks.task_set import TaskSet


async def check_file(file: str, console: Console, state_dir: str | None) -> int:
    config = load_config(file)
    check_paths(config)
    if config.source is not None:
        plan(config)
    async with heed_signals(config) as stops:
        task_set = TaskSet(stops.group)
        spec = checking_process(
            named_in([*config.processes, config.source, *config.stages, config.sink, config.dropped])
        )
        task_set.start(spec.name, lambda _: [spec])
        await task_set.finish()
    report = stops.group.report
    raise_if_mistake(report.root_cause)
    console.show_report(report)
    if report.outcome == "completed":
        logs = config.state_place(state_dir).find() / "logs"
        parts = [counted(len(config.stages), "stage")] if config.source else []
        if config.processes:
            parts.append(counted(sum(len(each.names) for each in config.processes), "process", "processes"))
        console.say(printable(f"{file} is valid: {', '.join(parts)}, logs in {logs}"))
    return exit_status(stops, failed=report.outcome == "failed")
