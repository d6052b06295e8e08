"""When a stage's failures are not its items' fault: a service has asked us to wait, or it is down."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.feeds.feed import Supply
from supervisor._core.dataflow.flow import Flow
from supervisor._core.dataflow.ledger import Ledger
from supervisor._core.dataflow.verdict import Verdict
from supervisor._core.failure.blame import Evidence
from supervisor._core.failure.wording import gist, headline
from supervisor._core.restart import doubled
from supervisor._core.text import counted, describe_duration
from supervisor._runtime.group.group import Group
from supervisor._runtime.loop.log import log
from supervisor._runtime.loop.reactor import Timer

OnVerdict = Callable[[Verdict, Bundle | None, Evidence], None]

_SHORTEST_WAIT = 0.01
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0  # of a daemon in an outage
# For how long failed calls wait for another call, which would show whether they are to blame.
_DAEMONS_PATIENCE, _JOBS_PATIENCE, _PATIENCE_WITH_BUSY_STAGES = 0.25, 2.0, 30.0


class _Asked(NamedTuple):
    at: float
    done: int  # by the stage, until then


class Setbacks:
    """A call that is to be skipped stays open until another succeeds, so that no commit passes an outage's items."""

    def __init__(
        self, group: Group, ledger: Ledger, name: str, on_verdict: OnVerdict, pump: Callable[[], None]
    ) -> None:
        self.never_ends = False  # its source, so it outlasts an outage
        self.undecided: list[tuple[Bundle, Evidence]] = []
        self.outage: str | None = None  # in words, while a daemon is waiting one out
        self._reason: str | None = None  # of the latest wait
        self._ledger = ledger
        self._name = name
        self._on_verdict = on_verdict
        self._timer = Timer(group.reactor, pump)
        self._failures = 0  # in a row
        self._done = 0  # when those began
        self._failed_at = 0.0
        self._rounds = 0  # of trying again, in this outage
        self._tried_again = 0  # calls, in the last of those
        self._given_last_try: set[float] = set()  # positions
        self._asked: dict[float, _Asked] = {}  # by position

    @property
    def waiting(self) -> tuple[float, str] | None:
        """For how long yet, and why."""
        seconds = self._ledger.pacer.held_until - time.monotonic()
        return (seconds, self._reason) if seconds > 0 and self._reason else None

    @property
    def is_outage(self) -> bool:
        """One that a daemon is waiting out."""
        self._note_successes()
        return self._rounds > 0

    def begin_pass(self) -> None:
        self._failures = 0
        self.undecided.clear()
        self._asked.clear()

    def close(self) -> None:
        self._timer.cancel()

    def wait(self, call: Bundle, evidence: Evidence, seconds: float) -> Verdict | None:
        """None if it has waited too long while other calls have succeeded, so that it has failed like any other."""
        ledger, now = self._ledger, time.monotonic()
        first_open = next(iter(ledger.open_bundles)).position
        self._asked = {position: each for position, each in self._asked.items() if position >= first_open}
        self._note_whose(evidence)
        asked = self._asked.setdefault(call.position, _Asked(now, ledger.done))
        most = ledger.policy.of_step(call.failed_step).stage.max_wait
        if now + seconds - asked.at <= most:
            if self.waiting is None:
                level = "warning" if seconds >= 1 else "debug"
                log(level, f"{self._name} waits for {describe_duration(seconds)}, as asked: {gist(evidence.failure)}")
            ledger.reruns.add(call)
            self._hold(max(seconds, _SHORTEST_WAIT), gist(evidence.failure))
            return Verdict.RETRY
        if ledger.done > asked.done:
            return None
        self._stop(call, evidence, f"{self._name} would have to wait for more than its max_wait of {most:g} s")
        return Verdict.STOP

    def skip_unless_outage(self, call: Bundle, evidence: Evidence) -> Verdict:
        ledger = self._ledger
        self._note_whose(evidence)
        self._note_successes()
        if call.position in self._given_last_try:
            self._given_last_try.remove(call.position)
            self._skip(call, evidence)
            return Verdict.SKIP
        self.undecided.append((call, evidence))
        self._failures, self._done, self._failed_at = self._failures + 1, ledger.done, time.monotonic()
        if self._failures < ledger.policy.stage.outage_after:
            return Verdict.SKIP
        if not self.never_ends:
            (call, evidence), *others = sorted(self.undecided, key=lambda each: each[0].position)
            self.undecided = []
            self._stop(call, evidence, f"{self._describe_outage()}. These items are not skipped")
            for other, _ in () if ledger.policy.ordered else others:
                ledger.cut_at(other, time.monotonic())
            return Verdict.STOP
        if self.waiting is None and len(self.undecided) > self._tried_again:  # so a new item has had its turn too
            self._try_again_later()
        return Verdict.RETRY

    def skip_undecided(self) -> None:
        undecided, self.undecided = self.undecided, []
        for call, evidence in undecided:
            if not call.dropped:
                self._skip(call, evidence)

    def look(self, flow: Flow, now: float) -> None:
        ledger = self._ledger
        if not (self._failures or ledger.pacer.is_pausing):
            return
        self._note_successes()
        due = ledger.pacer.held_until if now < ledger.pacer.held_until else math.inf
        if self.undecided and due == math.inf and ledger.is_stuck:
            if self._rounds:
                self._try_again_later()
                return
            earlier_stages_rest = all(each.is_at_rest for each in flow.ledgers[1 : flow.ledgers.index(ledger)])
            is_dry = earlier_stages_rest and flow.source_waits
            patience = _DAEMONS_PATIENCE if self.never_ends else _JOBS_PATIENCE
            due = self._failed_at + (patience if earlier_stages_rest else _PATIENCE_WITH_BUSY_STAGES)
            if (
                now >= due
                or is_dry
                or ledger.feed.supply is not Supply.OPEN
                or ledger.feed.count >= ledger.policy.batch
            ):
                self.skip_undecided()
                return
        if due < math.inf:
            self._timer.set(max(due - now, 0.001))

    def _note_whose(self, evidence: Evidence) -> None:
        """Fused stages wait together."""
        if self._ledger.policy.fused:
            self._name = f"stage {evidence.failure.stage}"

    def _note_successes(self) -> None:
        if not self._failures or self._ledger.done == self._done:
            return
        if self._rounds:  # they may have failed just before its end
            log("info", f"{self._name} works again")
            self._given_last_try = {each.position for each in self._ledger.open_bundles if not each.finished}
            self._run_undecided_again()
        self._failures = self._rounds = self._tried_again = 0
        self.outage = None
        self.skip_undecided()

    def _try_again_later(self) -> None:
        seconds = doubled(_FIRST_PAUSE, self._rounds, _LONGEST_PAUSE)
        last = self.undecided[-1][1].failure
        text = f"{self._describe_outage()}; trying again in {describe_duration(seconds)}. The last: {gist(last)}"
        if not self._rounds:
            text += f"\n{headline(last)}\n{last.traceback or ''}"
        log("error", text.rstrip())
        self.outage = f"{self._name} is waiting out an outage: {gist(last)}"
        self._hold(seconds, f"an outage: {gist(last)}")
        self._rounds += 1
        self._tried_again = self._ledger.queued - self._ledger.feed.size + len(self.undecided)
        self._run_undecided_again()

    def _run_undecided_again(self) -> None:
        undecided, self.undecided = self.undecided, []
        self._ledger.skipped_calls.subtract(call.failed_step for call, _ in undecided)
        for call, _ in undecided:
            if not call.dropped:
                self._ledger.reruns.add(call)

    def _describe_outage(self) -> str:
        calls = counted(self._failures, "call")
        return f"{calls} of {self._name} have failed in a row, which is taken for an outage (see outage_after)"

    def _hold(self, seconds: float, reason: str) -> None:
        now, pacer = time.monotonic(), self._ledger.pacer
        self._reason = reason
        self._ledger.hold(now + seconds, now)
        self._timer.set(pacer.held_until - now)

    def _skip(self, call: Bundle, evidence: Evidence) -> None:
        self._on_verdict(Verdict.SKIP, call, evidence)
        self._ledger.skip(call, time.monotonic())

    def _stop(self, call: Bundle, evidence: Evidence, why: str) -> None:
        log("error", why)
        evidence.failure.traceback = f"{(evidence.failure.traceback or '').rstrip()}\n{why}.\n".lstrip()
        self._on_verdict(Verdict.STOP, call, evidence)
