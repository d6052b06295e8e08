"""A crew that has to last as long as a server does."""

from functools import partial

from supervisor._runtime.crew import Crew
from supervisor._runtime.log import log
from supervisor._runtime.worker import WorkerProcess

_RETRY_SECONDS = 1.0


class LastingCrew(Crew):
    def on_end(self, process: WorkerProcess) -> None:
        try:
            super().on_end(process)
        except OSError as error:
            # A flood of connections may have taken every descriptor. That passes, and the other workers go on.
            log("error", f"{error}; trying again every {_RETRY_SECONDS:g} s", process=process.spec.name)
            self._hire_later(process.worker.index)
            self.pump()

    def _hire_later(self, index: int) -> None:
        self._group.reactor.call_later(_RETRY_SECONDS, partial(self._try_to_hire, index))

    def _try_to_hire(self, index: int) -> None:
        if not self._group.is_closing:
            try:
                self._hire(index)
            except OSError:
                self._hire_later(index)
