"""A run's skipped and failed calls, on their way into the state."""

import pickle
import time
from collections import Counter
from collections.abc import Sequence

from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.verdict import Verdict
from supervisor._core.failure.wording import cause_of, gist
from supervisor._core.limits import MAX_ERRORS_IN_HISTORY
from supervisor._core.report import Failure
from supervisor._daemon.resume import kept_items
from supervisor._daemon.resume.positions import Positions
from supervisor._daemon.resume.spool_folders import SpoolFolders
from supervisor._runtime.group.findings import Findings, timestamp
from supervisor._runtime.loop.log import log
from supervisor._runtime.pipeline.engine import Engine, malformed_line
from supervisor._runtime.workers.worker_set import WorkerSet
from supervisor._state.records import Fate, KeptCall, KeptItem

_KEPT_IN_MEMORY = 100  # for the summary
_MOST_CAUSES = 1000
_DESCRIBING_SECONDS = 2.0


class SkipLog:
    def __init__(self, findings: Findings) -> None:
        self.unsaved: list[KeptCall] = []
        self.causes = Counter[str]()
        self._findings = findings
        self._count = 0
        self._errors: set[str] = set()
        self._unsaved_since = 0.0

    def add(self, call: KeptCall) -> None:
        self._count += 1
        is_new_error = len(self._errors) < MAX_ERRORS_IN_HISTORY and (error := gist(call.failure)) not in self._errors
        if is_new_error:
            self._errors.add(error)
        if (cause := cause_of(call.failure)) in self.causes or len(self.causes) < _MOST_CAUSES:
            is_new_error |= cause not in self.causes
            self.causes[cause] += 1
        if not self.unsaved:
            self._unsaved_since = time.monotonic()
        self.unsaved.append(call._replace(is_only_here=self._count > _KEPT_IN_MEMORY and not is_new_error))

    def note_saved(self, calls: Sequence[KeptCall]) -> None:
        for call in calls:
            if call.is_only_here:
                del self._findings.skipped[call.failure]


class Skips(SkipLog):
    """Of a run by rows."""

    def __init__(self, engine: Engine, positions: Positions, folders: SpoolFolders | None) -> None:
        super().__init__(engine.group.findings)
        self.failed_calls: list[KeptCall] = []
        self.being_redone: Sequence[KeptCall] = ()
        self._engine = engine
        self._positions = positions
        self._folders = folders

    @property
    def are_being_described(self) -> bool:
        """An errand finds the `repr` of a dead worker's item, which is worth a short wait."""
        is_recent = time.monotonic() < self._unsaved_since + _DESCRIBING_SECONDS
        return is_recent and any(call.failure.item is None for call in self.unsaved)

    def note_call(self, worker_set: WorkerSet, verdict: Verdict, call: Bundle, failure: Failure) -> None:
        kept = kept_items.keep(call.items if call.step == call.failed_step else (), self._engine.arena_owner.arena)
        record = KeptCall(worker_set.spec.stages[call.failed_step], call.item_index, failure, kept, at=timestamp())
        if not kept:
            log("warning", f"item {call.item_index} is too large to be kept, so it cannot be replayed or redone")
        if verdict is Verdict.SKIP:
            self.add(self._with_fate(record, self._engine.flow.members_of(worker_set.ledger, call)))
        else:
            self.failed_calls.append(record)

    def note_malformed(
        self, position: int, number: int, line: str, problem: str, shown: str | None, file: str, is_rest: bool
    ) -> None:
        failure = malformed_line(self._engine, line, problem, shown)
        self._engine.group.findings.skip(failure)
        call = KeptCall(None, position, failure, [KeptItem(position, [pickle.dumps(line)])], at=timestamp())
        self.add(call._replace(line=(file, number), fate="damaged" if is_rest else None))

    def _with_fate(self, call: KeptCall, members: list[int]) -> KeptCall:
        if self.being_redone:
            indices = set(members)
            earlier = [each for each in self.being_redone if indices & kept_items.indices_of(each)]
            files = {file.position: kept_items.as_spelled_now(file) for each in earlier for file in each.files}
            inherited = next((each.fate for each in earlier), None)
            return call._replace(fate=inherited, files=list(files.values()), is_earlier=True)
        if self._folders is not None:
            files_of_call = self._folders.note_skipped(self._positions.paths_of(members))
            return call._replace(fate="moved" if self._folders.moves_failed else None, files=files_of_call)
        if (acknowledgements := self._engine.acknowledgements) is not None:
            fate: Fate = "rejected" if acknowledgements.rejects else "acknowledged"
            return call._replace(fate=fate)
        return call
