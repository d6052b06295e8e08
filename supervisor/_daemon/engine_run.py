"""What a run by rows and a run in parts share: an engine that is watched, shown, and stopped gently."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from supervisor._child.formats.storage import is_address
from supervisor._config.config import Config
from supervisor._core.text import counted
from supervisor._daemon.admin.in_flight import InFlight
from supervisor._daemon.admin.stuck_calls import Stalls
from supervisor._daemon.process_run import ProcessRun
from supervisor._daemon.run_context import RunContext
from supervisor._runtime.loop.log import log
from supervisor._runtime.loop.reactor import Timer
from supervisor._runtime.pipeline.engine import Engine
from supervisor._state.report_file import save_report
from supervisor._wire.frames import Message

_PULSE_SECONDS = 1.0  # for each thousand workers


class AllSkipped(Exception):
    def __init__(self) -> None:
        super().__init__("every item was skipped; see `supervisor skipped`")


class EngineRun(ProcessRun):
    def __init__(self, config: Config, context: RunContext) -> None:
        super().__init__(config, context)
        self.engine: Engine | None = None
        self._code: dict[str, int] = {}  # the checksums of the user's modules, as they were first seen
        self._stalls: Stalls | None = None
        self._in_flight: InFlight | None = None
        self._pulse = Timer(self._group.reactor, self._on_pulse)

    def status(self) -> dict[str, Any]:
        status = super().status()
        if (stalls := self._stalls) is not None:
            stalls.sample()
            status |= {"stalls": stalls.count, "stalled": stalls.stalled, "is_stuck": stalls.is_unhealthy}
            status["processes"] = self._process_status.read(stalls.held_by)
        return status

    def _watch(self, engine: Engine) -> None:
        for worker_set in engine.worker_sets[1:]:
            worker_set.on_news = self._hear_of_code
        self._stalls = Stalls(engine, lambda: self.config)
        if self._context.owns_folder:
            self._in_flight = InFlight(engine, self._stalls, self._context.folder, self._place_of)

    def _place_of(self, index: int) -> str | None:
        return None

    @contextmanager
    def _working(self, engine: Engine) -> Iterator[None]:
        engine.on_activity = self._on_activity
        self._stops.finish = lambda: self._finish(engine)
        try:
            with self._context.display.show_progress(engine, self.config):
                yield
        finally:
            self._stops.finish = self.task_set.stop_work  # The pipeline's own processes have only to close.

    async def _close_engine(self) -> None:
        await asyncio.gather(self.task_set.finish(), *([self.engine.close()] if self.engine else []))
        self._pulse.cancel()

    async def _save_trace(self) -> None:
        if (trace := self._context.trace) and (path := self._context.flags.trace_path):
            try:
                await self._within_patience(save_report(trace.text(), path))
            except OSError as error:
                self.fail(OSError(f"cannot write the trace to {path}: {error.strerror}"))

    def _hear_of_code(self, _: object, news: Message) -> None:
        self._code = news[1] | self._code

    def _announce(self, remark: str) -> None:
        count = counted(len(self._group.report.processes), "process", "processes")
        # In a shell pipeline, be as quiet as its other members.
        self._log("debug" if self.config.writes_stdout else "info", f"{self.config.name} started: {count}{remark}")
        self._context.phase.enter("running")

    def _finish(self, engine: Engine) -> None:
        group = self._group

        def out_of_time() -> None:
            if not group.is_closing:
                log("warning", f"the items in flight did not finish in {group.grace:g} s (see `grace`): stopping")
                group.stop()

        engine.stop_source()
        self.task_set.stop_work()
        group.reactor.call_later(group.grace, out_of_time)

    def _on_activity(self) -> None:
        assert self._stalls is not None
        self._stalls.watch()
        if self._in_flight is not None:
            self._in_flight.wake()
        if not self._pulse.is_set and self.engine is not None:
            self._pulse.set(_PULSE_SECONDS * (1 + sum(each.size for each in self.engine.worker_sets) // 1000))

    def _on_pulse(self) -> None:
        """Rates are taken between samples, so there have to be some before anyone asks."""
        assert self.engine is not None
        self.engine.stats()
        self._process_status.sample()
        if self._context.phase.name == "running":
            tally = f"running: {self._tally(self._group.findings.skipped_count)}"
            outages = filter(None, (each.setbacks.outage for each in self.engine.worker_sets))
            self._context.phase.remark("; ".join([tally, *outages]))

    def _tally(self, skipped: int, where: str = "") -> str:
        return counted(self.results, "result") + where + (f", {skipped:,} skipped" if skipped else "")

    def _as_typed(self, path: str) -> str:
        """As the user would type it, from where the command was given."""
        try:
            return path if is_address(path) else str((self.config.folder / path).relative_to(Path.cwd()))
        except (ValueError, OSError):
            return str(self.config.folder / path)
