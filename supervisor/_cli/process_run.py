"""One run of a file's processes, from the first of them to the report. A pipeline's run adds to this."""

import asyncio
import pickle
import signal
import time
from dataclasses import asdict, replace
from pathlib import Path

from supervisor._child.function import call_for_effect
from supervisor._cli.config import Config
from supervisor._cli.console import Console
from supervisor._cli.foreground import Foreground, show_report
from supervisor._cli.process_table import Process
from supervisor._cli.summary import gist
from supervisor._cli.terminal import counted, describe_duration
from supervisor._core.report import Report
from supervisor._daemon.log_files import LogFiles
from supervisor._daemon.report_file import save_report
from supervisor._daemon.state import create_private, find_state_folder
from supervisor._runtime.log import log
from supervisor._runtime.spec import Spec
from supervisor._runtime.team import Team

_SAVE_SECONDS = 30.0
_PASSED_ON = (signal.SIGUSR1, signal.SIGUSR2)  # how a scheduler asks for a checkpoint


class ProcessRun:
    def __init__(self, config: Config, foreground: Foreground, console: Console, state_dir: str | None) -> None:
        self._config = config
        self._console = console
        self._began = time.monotonic()
        self._foreground = foreground
        self._group = foreground.group
        self._team = Team(self._group)
        self._state = find_state_folder(config.file, state_dir, config.state_dir)
        console.files = _open_logs(self._state)

    async def complete(self, report_path: Path | None) -> int:
        await self._supervise()
        report = self._foreground.final_report()
        is_saved = report_path is None or await _save(report, report_path)
        show_report(report, self._console)
        self._log_outcome(report)
        return self._foreground.exit_status(failed=report.outcome == "failed" or not is_saved)

    async def _supervise(self) -> None:
        group, may_end = self._group, asyncio.Event()

        def finish() -> None:
            group.is_incomplete = True
            self._team.stop_work()
            may_end.set()

        group.on_stop.append(may_end.set)
        async with self._team:
            await self._start_processes()
            if not group.is_stopping:
                count = counted(len(group.report.processes), "process", "processes")
                logs = "" if self._console.files is None else f", logs in {self._state / 'logs'}"
                log("info", f"{self._config.name} started: {count}{logs}")
            if any(each.service for each in self._config.processes):
                self._foreground.finish, self._foreground.finishing = finish, "stopping, the services last"
            if all(each.service for each in self._config.processes):  # there is no work whose end would be theirs
                await may_end.wait()

    async def _start_processes(self) -> None:
        """Each once the one before is ready."""
        if any(each.placement for each in self._config.processes):
            for number in _PASSED_ON:
                self._group.reactor.loop.add_signal_handler(number, self._team.signal_ranks, number)
        try:
            for process in self._config.processes:
                if self._group.is_stopping or self._group.findings.has_failed:
                    return
                spec, placement = self._spec_for(process), process.placement
                tasks = [self._team.start(spec)] if placement is None else self._team.start_ranks(spec, placement)
                for task in tasks:
                    await self._team.wait_until_ready(task, process.ready)
        except OSError as error:
            self._foreground.fail(error)

    def _spec_for(self, process: Process) -> Spec:
        spec = Spec(
            name=process.name,
            role="command",
            settings=process.command,
            env=process.env,
            cwd=process.cwd,
            seed=self._group.seed_for(process.name),
            timeout=process.timeout,
            service=process.service,
        )
        if process.call is not None:
            call = (call_for_effect, [process.call, process.kwargs])
            return replace(spec, role="function", settings=pickle.dumps(call))
        if arguments := process.script(self._config.folder):
            return replace(spec, role="script", settings=arguments)
        return spec

    def _log_outcome(self, report: Report) -> None:
        self._log_last_line(report, "", "info")

    def _log_last_line(self, report: Report, yielded: str, level: str, **fields: object) -> None:
        text = f"{report.name} {report.outcome} after {describe_duration(time.monotonic() - self._began)}{yielded}"
        if cause := report.root_cause:
            level, text = "error", f"{text}; {gist(cause)}"
        log(level, text, outcome=report.outcome, **fields, root_cause=cause and asdict(cause))


def _open_logs(state: Path) -> LogFiles | None:
    def complain(error: OSError) -> None:
        log("warning", f"cannot write the log files in {state}: {error.strerror or error}; the run goes on")

    try:
        create_private(state)
        create_private(state / "logs")
    except OSError as error:
        complain(error)
        return None
    return LogFiles(state / "logs", complain)


async def _save(report: Report, path: Path) -> bool:
    try:
        await asyncio.wait_for(save_report(report, path), _SAVE_SECONDS)
    except OSError as error:
        log("error", f"cannot write the report to {path}: {error.strerror or 'timed out'}")
        return False
    return True
