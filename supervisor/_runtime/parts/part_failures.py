"""What follows when a call within a part fails. Its worker retries and skips by itself; a death is for us to judge."""

import asyncio
import os
import pickle
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from supervisor._child.formats.storage import is_address
from supervisor._child.parts.part_reading import lines_before
from supervisor._child.parts.part_worker import note_failed_tries
from supervisor._child.workers.fused.step_page import ATTEMPT, CallId, StepPage
from supervisor._core.dataflow.policy import Policy
from supervisor._core.dataflow.verdict import Verdict, verdict_on
from supervisor._core.failure.blame import Evidence
from supervisor._core.failure.hiding import hide
from supervisor._core.report import Failure
from supervisor._runtime.group.findings import log_failure
from supervisor._runtime.group.group import Group
from supervisor._runtime.parts.part_process import PartProcess
from supervisor._runtime.pipeline.item_repr import describe_if_plain, describe_item, load_plain
from supervisor._runtime.workers.worker_set import WorkerSet
from supervisor._wire import items, notes
from supervisor._wire.definitions import Call
from supervisor._wire.frames import Message

Kept = list[tuple[int, bytes]]  # each item of a call, with its index in its file

_MOST_BLAMELESS_DEATHS = 3  # in one part


class FailedCall(NamedTuple):
    part: str | None
    failure: Failure
    items: Kept


class PartFailures:
    """A part whose worker has died begins again, and is told which of its calls have had how many tries."""

    worker_set: WorkerSet

    def __init__(self, group: Group, policies: Sequence[Policy], malformed_allowed: float) -> None:
        self.names = [each.stage.name for each in policies]
        self.skipped_items = Counter[int]()  # by step
        self.skips_freely = False  # if at all: the calls have been charged before
        self.fatal: list[FailedCall] = []
        self._group = group
        self._policies = policies
        self._malformed_allowed = malformed_allowed
        self._skipped_calls = Counter[int]()
        self._renumberings: list[Callable[[], None]] = []
        # Each by the name of a part that has not ended.
        self._skips = defaultdict[str, dict[CallId, FailedCall]](dict)
        self._tries = defaultdict[str, dict[CallId, int]](dict)
        self._deaths = defaultdict[str, dict[CallId, Evidence]](dict)
        self._blameless_deaths = Counter[str | None]()

    def take_skips(self, part: str) -> list[FailedCall]:
        """Once it has ended."""
        self._tries.pop(part, None)
        self._deaths.pop(part, None)
        return list(self._skips.pop(part, {}).values())

    async def complete_places(self) -> None:
        """Of a fatal death. To count the lines before its part takes reading them, which the stop did not wait for."""
        for renumber in self._renumberings:
            with suppress(OSError):
                await asyncio.to_thread(renumber)

    def hear_of_call(self, process: PartProcess, message: Message) -> None:
        verdict, part, call, caught, index, place, item, kept = message
        step = call[0]
        if caught is None:
            evidence = self._deaths[part][call]
            evidence.failure.item_index, evidence.failure.item = index, item and hide(item)
        else:
            evidence = process.evidence_of(caught, index, item)
        failure = evidence.failure
        failure.stage, failure.place = self.names[step] if step >= 0 else None, place and hide(place)
        if verdict == Verdict.RETRY.name:
            log_failure("warning", failure, "; trying again")
        elif verdict == Verdict.SKIP.name and self._may_skip(step):
            self._skipped_calls[step] += 1
            self.skipped_items[step] += call[3]
            self._skips[part][call] = FailedCall(part, failure, kept)
            log_failure("warning", failure, "; skipped")
        else:
            self._stop(process.keep(evidence) if caught else evidence, FailedCall(part, failure, kept))

    def hear_of_death(self, process: PartProcess, evidence: Evidence) -> None:
        if process.is_lost and not self._group.is_closing:
            self._hear_of_loss(process, evidence)
            return
        page, ledger, (lane,) = process.steps, self.worker_set.ledger, process.worker.lanes
        step, number, *_ = call = page.call
        part = page.part[0] if page.part and lane.bundles else None
        if lane.bundles:
            ledger.salvage(lane, time.monotonic())
        if self._group.is_closing or not process.ready.is_set():
            goes_on = False
        elif part is not None and number and 0 <= step < len(self.names) - 1:
            goes_on = self._charge(part, call, page.words[ATTEMPT], evidence)
        else:
            self._blameless_deaths[part] += 1
            is_tolerant = any(each.survives_deaths for each in self._policies[:-1])
            goes_on = is_tolerant and self._blameless_deaths[part] <= _MOST_BLAMELESS_DEATHS
        failure = evidence.failure
        kept = self._describe(process.steps, failure, is_fatal=not goes_on) if part else []
        if not goes_on:
            self._stop(evidence, FailedCall(part, failure, kept))
        elif part is None:
            log_failure("warning", failure, "; replacing it")
        else:
            log_failure("warning", failure, f"; part {part} begins again")
            self._forget_skips(part)
            self.worker_set.begin_pass(pickle.dumps(Call(note_failed_tries, dict(self._tries))))

    def held_by(self, process: PartProcess) -> dict[str, Any]:
        held = Failure(process="", kind="timeout", message="")
        self._describe(process.steps.of_one_moment(), held, is_fatal=False)
        return {"stage": process.stage, "item_index": held.item_index, "item": held.item, "place": held.place}

    def _hear_of_loss(self, process: PartProcess, evidence: Evidence) -> None:
        """No row is to blame for a node, unless its part keeps taking nodes with it."""
        evidence.failure.stage = None
        for bundle in process.worker.lanes[0].bundles:
            (task,) = items.decode_all(bundle.items, None)  # of our own making
            part = getattr(task, "name", None)
            evidence.failure.place = hide(getattr(task, "path", "")) or None
            self._forget_skips(part or "")
            self._blameless_deaths[part] += part is not None
            if self._blameless_deaths[part] > _MOST_BLAMELESS_DEATHS:
                self._stop(evidence, FailedCall(part, evidence.failure, []))
                return
        log_failure("warning", evidence.failure, "; replacing it")

    def _forget_skips(self, part: str) -> None:
        """It begins again, and its worker will tell of them again."""
        for step, _, _, count in self._skips.pop(part, ()):
            self._skipped_calls[step] -= 1
            self.skipped_items[step] -= count

    def _may_skip(self, step: int) -> bool:
        most = self._policies[step].max_skipped if step >= 0 else self._malformed_allowed
        return (0 if self.skips_freely else self._skipped_calls[step]) < most

    def _charge(self, part: str, call: CallId, attempt: int, evidence: Evidence) -> bool:
        """Returns whether the run goes on."""
        step, policy = call[0], self._policies[call[0]]
        skipped_calls = 0 if self.skips_freely else self._skipped_calls[step]
        is_tried_apart = policy.counts_singly and call[3] > 1
        self._tries[part][call] = policy.stage.retries + 1 if is_tried_apart else attempt + 1
        self._deaths[part][call] = evidence
        return is_tried_apart or verdict_on(policy, attempt, skipped_calls, may_retry=True) is not Verdict.STOP

    def _describe(self, page: StepPage, failure: Failure, *, is_fatal: bool) -> Kept:
        (step, number, *_), (_, path, unit, offset) = page.call, page.part or ("", "", "", 0)
        is_batched = step >= 0 and self._policies[step].stage.batch is not None
        kept = _kept_in(page.kept, number, is_batched=is_batched) if step >= 0 else []
        chunks = [items.chunk_of(pickled) for _, pickled in kept]
        failure.item = describe_if_plain(chunks, batched=is_batched) if chunks else None
        if is_fatal and chunks and failure.item is None:
            describe_item(self._group, None, failure, chunks, batched=is_batched)

        def renumber() -> None:
            before = lines_before(path if is_address(path) else os.path.join(self._group.folder or "", path), offset)
            failure.item_index, failure.place = before + number - 1, hide(notes.place_of(path, unit, before + number))
            kept[:] = [(before + index, pickled) for index, pickled in kept]

        if step < 0 or not number:
            failure.place = hide(path) or None
        elif offset:
            failure.place = hide(f"{notes.place_of(path, unit, number)} after byte {offset:,}")
            self._renumberings += [renumber] * is_fatal
        else:
            renumber()
        return kept

    def _stop(self, evidence: Evidence, call: FailedCall) -> None:
        self.fatal.append(call)
        self._group.fail(evidence)


def _kept_in(pickled: bytes, number: int, *, is_batched: bool) -> Kept:
    with suppress(Exception):  # there may be none
        pairs = load_plain(pickled) if is_batched else [(number, pickled)] * bool(pickled)
        return [(each - 1, data) for each, data in pairs]
    return []
