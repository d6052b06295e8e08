"""What a run has found out, and the report and the exception that follow from it."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NoReturn

from supervisor._core.drop import COUNTED, DROPPED
from supervisor._core.failure import blame, hangs
from supervisor._core.failure.blame import Evidence, Sighting
from supervisor._core.failure.wording import headline, where
from supervisor._core.limits import MAX_ENDED_PROCESSES
from supervisor._core.report import Failure, Outcome, ProcessFailed, ProcessRecord, Report, Totals, by_stage
from supervisor._core.text import shorten
from supervisor._runtime.loop.log import log
from supervisor._wire.named import is_mistake
from supervisor._wire.wrapper import note_for, rebuild

if TYPE_CHECKING:
    from supervisor._core.nodes.accounts import Account

_TAIL_LINES_SHOWN = 20


class Findings:
    def __init__(self, name: str | None) -> None:
        self.skipped: dict[Failure, None] = {}  # less those that a daemon has moved to its state
        self.skipped_count = 0
        self.unresolved_skips: int | None = None  # of a job that has more runs than this
        self.totals = Totals()
        self.on_skip: Callable[[Failure], None] = lambda _: None
        self.on_failure: Callable[[Failure], None] = lambda _: None  # that ends the run
        self.on_restart: Callable[[Failure], None] = lambda _: None  # of one entry, so the run goes on
        self.evidence: list[Evidence] = []
        self.sightings: list[Sighting] = []
        self._name = name
        self._started_at = timestamp()
        self._running: dict[int, ProcessRecord] = {}
        self._ended: deque[tuple[int, ProcessRecord]] = deque(maxlen=MAX_ENDED_PROCESSES)
        self._final: Report | None = None
        self._error: BaseException | None = None

    @property
    def has_failed(self) -> bool:
        return any(not each.after_stop for each in self.evidence)

    @property
    def report(self) -> Report:
        return self._final or self._compile(None)

    def process_started(self, serial: int, record: ProcessRecord) -> None:
        self._running[serial] = record

    def process_ended(self, serial: int) -> None:
        self._ended.append((serial, self._running.pop(serial)))

    def skip(self, failure: Failure) -> None:
        self.count_skip(failure)
        log_failure("warning", failure, "; skipped")

    def count_skip(self, failure: Failure) -> None:
        self.skipped[failure] = None
        self.skipped_count += 1
        self.on_skip(failure)

    def sight(self, sighting: Sighting) -> None:
        self.sightings.append(sighting)

    def forget_sightings(self, job: str) -> None:
        self.sightings = [each for each in self.sightings if each.job != job]

    def add(self, evidence: Evidence) -> None:
        failure = evidence.failure
        if earlier := next((each for each in self.evidence if _is_same(failure, each.failure)), None):
            if evidence.after_stop or not earlier.after_stop:
                return
            # What it was only handling when the stop came has now made it fail.
            self.evidence.remove(earlier)
        is_news = self._is_news(evidence)
        self.evidence.append(evidence)
        log_failure("error" if is_news else "debug", failure)
        if not evidence.after_stop:
            self.on_failure(failure)
        if self._final is not None:  # such as the last commit's, which comes after the last process
            self.conclude(stopped=False)

    def _is_news(self, evidence: Evidence) -> bool:
        if any(evidence.failure.message == each.failure.message for each in self.evidence):
            return False
        if not self.has_failed:
            return not evidence.after_stop
        standing = evidence.standing(has_peers=True)
        outranks_all = all(standing < each.standing(has_peers=True) for each in self.evidence)
        return outranks_all or standing is blame.Standing.FIRST_HAND

    def conclude(self, *, stopped: bool) -> None:
        self._final = self._compile("failed" if self.has_failed else "stopped" if stopped else "completed")

    def adopt(self, joint: "Account", failures: list[Failure]) -> Report:
        """Makes the final report that of a job on several nodes."""
        self._final = replace(
            self._compile(joint.outcome),
            root_cause=failures[0] if failures else None,
            failures=failures,
            processes=joint.processes,
            suspects=joint.suspects,
            hang=joint.hang,
        )
        return self._final

    def error(self) -> BaseException | None:
        """What to raise in the caller. This unpickles the exception, so the command line never asks."""
        if self._error is None and (ranked := hangs.explain(self.evidence, self.sightings).evidence):
            self._error = exception_for(ranked[0], self.report)
        return self._error

    def _compile(self, outcome: Outcome | None) -> Report:
        ranked, suspects, hang = hangs.explain(self.evidence, self.sightings)
        failures = [each.failure for each in ranked]
        return Report(
            name=self._name,
            outcome=outcome,
            started_at=self._started_at,
            ended_at=timestamp() if outcome else None,
            root_cause=failures[0] if failures else None,
            failures=failures,
            skipped=sorted(self.skipped, key=lambda failure: failure.item_index or 0),
            processes=[record for _, record in sorted([*self._ended, *self._running.items()])],
            suspects=suspects,
            hang=hang,
            dropped=by_stage(self.totals, DROPPED),
            counts=by_stage(self.totals, COUNTED),
            unresolved_skips=self.skipped_count if self.unresolved_skips is None else self.unresolved_skips,
        )


def exception_for(evidence: Evidence, report: Report | None = None) -> BaseException:
    """A failure that ends no run, as that of a request, gets a report of its own."""
    failure = evidence.failure
    report = report or Report(outcome="failed", root_cause=failure, failures=[failure])
    if failure.type is not None:
        caught = (failure.type, failure.message, failure.traceback or "", evidence.pickled)
        original = rebuild(caught, where(failure))
        return ProcessFailed(note_for(caught, where(failure)), report) if original is None else original
    details = failure.traceback or "\n".join(failure.log_tail[-_TAIL_LINES_SHOWN:])
    return ProcessFailed(f"{headline(failure)}\n{details}".rstrip(), report)


def raise_as_it_was(error: BaseException) -> NoReturn:
    """Raise a child's exception without chaining it to what the caller is handling, such as our cancellation."""
    context = error.__context__
    try:
        raise error
    finally:
        BaseException.__setattr__(error, "__context__", context)


def log_failure(level: str, failure: Failure, sequel: str = "") -> None:
    if is_mistake(failure.type, failure.traceback):
        return  # it gets a message of its own at the end
    text = headline(failure)
    if failure.type is not None and failure.message:
        text = f"{text.removesuffix('.')}: {shorten(failure.message, 500)}"
    log(level, text + sequel, process=failure.process, kind=failure.kind, item_index=failure.item_index)


def _is_same(one: Failure, other: Failure) -> bool:
    """An exception may be seen twice: while it is being handled, and when it ends the process."""
    same_call = None in (one.item_index, other.item_index) or one.item_index == other.item_index
    same_process = (one.process, one.pid) == (other.process, other.pid)
    return same_call and same_process and (one.type, one.message) == (other.type, other.message)


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
