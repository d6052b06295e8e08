"""What follows when a call raises or its worker dies: which item is guilty, and the verdict on it."""

import math
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.chunk import source_index
from supervisor._core.dataflow.lanes import Lane
from supervisor._core.dataflow.ledger import Ledger
from supervisor._core.dataflow.policy import Role
from supervisor._core.dataflow.verdict import Verdict
from supervisor._core.failure.blame import Evidence
from supervisor._core.report import Failure
from supervisor._core.text import describe_numbers
from supervisor._runtime.group.findings import log_failure
from supervisor._runtime.group.group import Group
from supervisor._runtime.workers.counting import OnMarks
from supervisor._runtime.workers.setbacks import OnVerdict, Setbacks
from supervisor._runtime.workers.timeouts import Hang
from supervisor._runtime.workers.worker_process import WorkerProcess
from supervisor._wire import items, protocol

_CRASH_SIGNALS = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL")
_MAX_DEATHS_WITHOUT_WORK = 3


class CallFailures:
    """`on_verdict` hears of a call that is skipped or ends the run; or, with no call, of a process that does."""

    def __init__(
        self, group: Group, ledger: Ledger, setbacks: Setbacks, on_verdict: OnVerdict, on_marks: OnMarks
    ) -> None:
        self._on_marks = on_marks
        self._group = group
        self._ledger = ledger
        self._setbacks = setbacks
        self._on_verdict = on_verdict
        self._deaths_without_work = defaultdict[int, int](int)

    def note_work(self, process: WorkerProcess) -> None:
        self._deaths_without_work[process.worker.index] = 0

    def on_exception(self, process: WorkerProcess, lane: Lane, evidence: Evidence, sort: int, detail: Any) -> None:
        bundle_id, call = lane.bundles[0].id, self._ledger.isolate(lane, time.monotonic())
        if call is None:
            log_failure("warning", evidence.failure, " (its result was no longer wanted)")
            return
        self._move_to_its_step(process, bundle_id, call)
        if sort == protocol.ASKED_TO_WAIT and (verdict := self._setbacks.wait(call, evidence, detail)):
            if verdict is Verdict.STOP:
                process.keep(evidence)
            return
        policy, row = self._ledger.policy, None if sort == protocol.ASKED_TO_WAIT else detail
        if policy.role is Role.FILE_SINK and row is None:  # a write is no item of the user's
            evidence.failure.item = None
            self._on_verdict(Verdict.STOP, call, process.keep(evidence))
            return
        if row is not None:
            call = self._ledger.reruns.single_out(call, row)
            evidence.failure.item_index = call.item_index
        is_first_failure = call.halves is None
        if sort != protocol.OF_THE_WHOLE_LIST and self._ledger.reruns.try_apart(call, has_raised=True):
            _log_failed_batch("warning" if is_first_failure else "debug", evidence.failure)
        elif self._charge(call, evidence, may_retry=sort == protocol.RETRIED) is Verdict.STOP:
            process.keep(evidence)

    def on_death(self, process: WorkerProcess, evidence: Evidence, hang: Hang | None, *, has_started: bool) -> None:
        ledger, worker = self._ledger, process.worker
        was_unwanted = not worker.is_idle and all(lane.bundles[0].dropped for lane in worker.lanes if lane.bundles)
        bundle_id = next((lane.bundles[0].id for lane in worker.lanes if lane.bundles), 0)
        suspects, culprit, is_certain = find_suspects(process, ledger, hang)
        if culprit is not None:
            self._move_to_its_step(process, bundle_id, culprit)
        policies = [ledger.policy.of_step(process.step)] if culprit else ledger.policy.fused or [ledger.policy]
        survives = any(each.survives_deaths for each in policies)
        was_working = ledger.has(worker)
        if was_working:
            ledger.remove(worker, time.monotonic())
        may_go_on = survives and not self._group.is_closing
        # A machine's death is no item's doing, and trying the items apart would lead nowhere.
        items_may_be_guilty = bool(suspects) and not process.is_out_of_reach
        # In a reload, the old workers still work while the new ones start.
        may_replace = may_go_on and (has_started or items_may_be_guilty) and (was_working or not process.ready.is_set())
        if was_unwanted and not self._group.is_closing:  # a serial loop would never have made that call
            log_failure("warning", evidence.failure, " in a call that was no longer wanted")
            for call in suspects:
                ledger.reruns.add_alone(call)
        elif may_go_on and culprit is not None and is_certain and items_may_be_guilty:
            self.note_work(process)
            evidence.failure.item_index = culprit.item_index
            if ledger.reruns.try_apart(culprit, has_raised=False):
                _log_failed_batch("warning", evidence.failure)
            else:
                self._charge(culprit, evidence)
        elif may_replace and self._has_lives_left(worker.index, items_may_be_guilty):
            log_failure("warning", evidence.failure, "; replacing it")
            for call in suspects:
                ledger.reruns.add_alone(call)
        else:
            self._give_up(suspects, culprit, evidence)

    def _move_to_its_step(self, process: WorkerProcess, bundle_id: int, call: Bundle) -> None:
        """Of fused stages, those before the one that has failed have done their part."""
        if not self._ledger.policy.fused:
            return
        step, began_at = process.step, call.step
        if step != call.failed_step:
            call.failed_step, call.attempt = step, 0
        if step != began_at and (pickled := process.last_item()):  # else it can only run again from where it began
            chunk = items.chunk_of(pickled)
            chunk.origins = call.origins
            call.step, call.items = step, [chunk]
            earlier = {process.name_of_step(each) for each in range(began_at, step)}
            if process.marks and (marked := process.marks[0].take_before_failure(bundle_id, earlier)):
                self._on_marks(call, marked)

    def _has_lives_left(self, index: int, items_may_be_guilty: bool) -> bool:
        """A worker that cannot start, or keeps dying with no item to blame, is not replaced for ever."""
        self._deaths_without_work[index] += not items_may_be_guilty
        return self._deaths_without_work[index] <= _MAX_DEATHS_WITHOUT_WORK

    def _give_up(self, suspects: list[Bundle], culprit: Bundle | None, evidence: Evidence) -> None:
        if culprit is not None:
            evidence.failure.item_index = culprit.item_index
        elif suspects:
            indices = (source_index(origin) for bundle in suspects for origin in bundle.origins)
            evidence.failure.message += f", with items {describe_numbers(indices)} in progress"
        for call in suspects:
            if call is not culprit:
                self._ledger.reruns.add_alone(call)
        self._on_verdict(Verdict.STOP, culprit, evidence)

    def _charge(self, call: Bundle, evidence: Evidence, *, may_retry: bool = True) -> Verdict:
        policy = self._ledger.policy.of_step(call.failed_step)
        # A sink that fails is more often down than given a bad row, so its whole batch has had its retries first.
        if (
            policy.role is Role.CALL_SINK
            and call.item_count > 1
            and not (may_retry and call.attempt < policy.stage.retries)
        ):
            _log_failed_batch("warning" if call.item_count == call.batch else "debug", evidence.failure)
            self._ledger.reruns.halve_rows(call, policy.stage.retries)
            return Verdict.RETRY
        is_outage = self._setbacks.is_outage
        verdict = self._ledger.charge(call, time.monotonic(), may_retry=may_retry)
        if verdict is Verdict.STOP and is_outage:  # its calls are not skipped, so they are never too many
            verdict = Verdict.SKIP
            self._ledger.skipped_calls[call.failed_step] += 1
        if verdict is Verdict.RETRY:
            log_failure(
                "warning",
                evidence.failure,
                "; trying again" + " after a pause" * bool(policy.stage.retry_backoff),
            )
        elif verdict is Verdict.SKIP and self._may_be_outage:
            return self._setbacks.skip_unless_outage(call, evidence)
        else:
            self._setbacks.skip_undecided()
            self._on_verdict(verdict, call, evidence)
        if verdict is Verdict.SKIP:
            self._ledger.skip(call, time.monotonic())
        return verdict

    @property
    def _may_be_outage(self) -> bool:
        policy = self._ledger.policy
        is_of_a_pass = policy.role in (Role.STAGE, Role.CALL_SINK) and not self._ledger.skips_freely
        return is_of_a_pass and policy.stage.outage_after < math.inf


def _log_failed_batch(level: str, failure: Failure) -> None:
    """The failure has the index of the batch's first item, which is no more suspect than the others."""
    batch = "a batch" if failure.item_index is None else f"the batch that begins at item {failure.item_index}"
    log_failure(level, replace(failure, item_index=None, place=None), f"; that was in {batch}; trying its items apart")


class Suspects(NamedTuple):
    calls: list[Bundle]  # the wanted calls that may have been in progress; the ledger awaits a word on each
    culprit: Bundle | None  # the likeliest
    is_certain: bool  # nothing else was running


def find_suspects(process: WorkerProcess, ledger: Ledger, hang: Hang | None) -> Suspects:
    """Take in what the worker had finished, and take its calls in progress from it."""
    now = time.monotonic()
    active = [lane for lane in process.worker.lanes if lane.bundles and process.has_begun(lane)]
    if not process.has_told_all:
        held = [bundle for lane in active for bundle in ledger.isolate_all(lane, now)]
        only = held[0] if len(held) == 1 and held[0].calls == 1 and len(active) == 1 else None
        return Suspects(held, only, is_certain=only is not None)
    if hang is not None:  # a call that ended just as it was being killed is guilty of nothing
        likeliest = hang.lane if hang.lane in active and process.mark(hang.lane) == hang.mark else None
    elif len(active) == 1:
        likeliest = active[0]
    else:
        likeliest = process.running_lane() if process.record.signal in _CRASH_SIGNALS else None
    calls = {}
    for lane in active:
        ledger.salvage(lane, now)
        if (call := ledger.isolate(lane, now)) is not None:
            calls[lane] = call
    culprit = None if likeliest is None else calls.get(likeliest)
    return Suspects(list(calls.values()), culprit, is_certain=culprit is not None and len(active) == 1)
