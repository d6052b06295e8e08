"""A part's way through the stages: each item goes through all of them before the next is read, as in a serial loop."""

import pickle
import time
from collections.abc import AsyncIterator, Callable, Generator, Sequence
from contextlib import closing, suppress
from typing import Any, Protocol

from supervisor._child import forks
from supervisor._child.awaiting import is_pending, outcome_of
from supervisor._child.retry_after import seconds_to_wait
from supervisor._child.stopping import Shutdown, stopper
from supervisor._child.workers.fused.step_page import (
    ATTEMPT,
    COUNTS,
    EARLIER,
    ITEMS,
    NUMBER,
    STEP,
    WAITING,
    CallId,
    StepPage,
)
from supervisor._child.workers.work import OneForMany, Work
from supervisor._core.dataflow.pacing import pause_before_retry
from supervisor._core.dataflow.policy import Policy
from supervisor._core.dataflow.verdict import Verdict, verdict_on
from supervisor._core.drop import Drop
from supervisor._wire import pickling, shipping
from supervisor._wire.wrapper import add_note

Kept = Sequence[tuple[int, bytes]]  # a call's items as they were before it, each with its number

_ENDED: Any = object()
_SHORTEST_WAIT = 0.01


class Taker(Protocol):
    """A step, or the sink."""

    def push(self, item: Any, number: int) -> None: ...
    def push_table(self, table: Any, number: int) -> None: ...
    def flush(self) -> None:
        """The part has no more."""


class Owner(Protocol):
    page: StepPage
    failed_tries: dict[CallId, int]  # of the present part, in workers that have died
    pending_counts: list[tuple[str, int]]  # of the call in progress

    def add_counts(self, step: int) -> None: ...
    def drop(self, step: int, drop: Drop, number: int, pickled: bytes) -> None: ...
    def tell(self, verdict: Verdict, error: BaseException | None, kept: Kept) -> None:
        """Of the call that the page shows. It raises after STOP. With no `error`, the supervisor knows that."""


class GivenUp(Exception):
    """A call is skipped, or its items are to be tried apart."""


class Step:
    """For a stage that takes single items. `encode` is for the last stage, whose failure it is if that fails."""

    def __init__(
        self, place: int, work: Work, owner: Owner, taker: Taker, encode: Callable[[Any], bytes] | None
    ) -> None:
        self.failures = 0  # calls in a row
        self.seconds_between_calls = 0.0
        self._place, self._work, self._owner, self._taker, self._encode = place, work, owner, taker, encode
        self._page, self._words = owner.page, owner.page.words
        self._done = COUNTS + 2 * place
        self._policy, self._is_generator = Policy(work.stage), work.is_generator
        self._number = self._earlier = 0
        self._next_call_at = 0.0

    def push(self, item: Any, number: int) -> None:
        """The common case is spelled out, as this is the whole cost of a row."""
        words, owner, pickled = self._words, self._owner, pickle_of(item)
        if self._is_generator or self.seconds_between_calls or owner.failed_tries:
            self._take(item, pickled, number, 1)
            return
        self._earlier = earlier = self._earlier + 1 if number == self._number else 0
        self._number = number
        self._page.keep(pickled)
        words[NUMBER], words[EARLIER], words[ITEMS], words[ATTEMPT], words[STEP] = number, earlier, 1, 0, self._place
        try:
            result = self._work.call(item)
            if type(result) is not dict or forks.is_fork or stopper.delivered:
                result = self._finished(result)
            elif self._encode is not None:
                result = self._encode(result)
        except BaseException as error:
            self._take(item, pickled, number, 1, error)
            return
        words[self._done] += 1
        self.failures = 0
        if owner.pending_counts:
            owner.add_counts(self._place)
        if type(result) is Drop:
            owner.drop(self._place, result, number, pickled)
        else:
            self._taker.push(result, number)

    def push_table(self, table: Any, number: int) -> None:
        for row in table.to_pylist():
            self.push(row, number)

    def flush(self) -> None:
        self._number = self._earlier = 0

    def _take(self, argument: Any, pickled: bytes, number: int, items: int, error: BaseException | None = None) -> bool:
        """One call, with its retries. `error` is that of its first try. Returns whether it has succeeded."""
        if error is None:
            self._earlier = self._earlier + 1 if number == self._number else 0
            self._number = number
        call: CallId = self._place, number, self._earlier, items
        try:
            results = self._results_of(call, argument, pickled, error)
            with closing(results):
                for result in results:
                    self._pass_on(result, call, pickled)
        except GivenUp:
            return False
        self._words[self._done] += items
        self.failures = 0
        self._owner.add_counts(self._place)
        return True

    def _results_of(self, call: CallId, argument: Any, pickled: bytes, error: BaseException | None) -> Any:
        attempt, asked_at = self._owner.failed_tries.get(call, 0), time.monotonic()
        self._show(call, attempt, pickled)
        if attempt > self._work.stage.retries:
            self._give_up(None, call, argument, pickled)
        while True:
            if error is not None:
                attempt = self._next_attempt(error, attempt, asked_at, call, argument, pickled)
                argument = self._afresh(argument, pickled)
            self._keep_to_the_rate()
            self._show(call, attempt, pickled)
            try:
                returned = self._call(argument)
                if not self._is_generator:
                    returned = self._finished(returned)
                    break
            except BaseException as caught:
                error = caught
            else:
                if (error := (yield from self._yielded(returned, call, attempt, argument, pickled))) is None:
                    return
        yield returned

    def _yielded(
        self, generator: Any, call: CallId, attempt: int, argument: Any, pickled: bytes
    ) -> Generator[Any, None, BaseException | None]:
        """Returns its error if that comes before any result, so that it may still run again."""
        has_results = False
        counts: list[tuple[str, int]] = []  # which are not those of the calls that its results lead to
        with closing(_blocking(generator) if isinstance(generator, AsyncIterator) else generator) as results:
            while True:
                self._show(call, attempt, pickled)
                try:
                    if (result := next(results, _ENDED)) is _ENDED:
                        self._owner.pending_counts += counts
                        return None
                    result = self._finished(result)
                except BaseException as error:
                    if not has_results:
                        return error
                    self._next_attempt(error, attempt, None, call, argument, pickled)
                has_results = True
                counts += self._owner.pending_counts
                self._owner.pending_counts.clear()
                yield result

    def _call(self, argument: Any) -> Any:
        return self._work.call(argument)

    def _finished(self, result: Any) -> Any:
        if is_pending(result):
            result = outcome_of(result)
        if forks.is_fork or stopper.delivered:  # a call that has swallowed its Shutdown may return anything
            forks.end_if_fork()
            raise Shutdown
        return self._as_passed_on(result)

    def _as_passed_on(self, result: Any) -> Any:
        return result if self._encode is None or type(result) is Drop else self._encode(result)

    def _pass_on(self, result: Any, call: CallId, pickled: bytes) -> None:
        self._owner.add_counts(self._place)
        if type(result) is Drop:
            self._owner.drop(self._place, result, call[1], pickled)
        else:
            self._taker.push(result, call[1])

    def _show(self, call: CallId, attempt: int, pickled: bytes) -> None:
        words = self._words
        self._page.keep(pickled)
        words[NUMBER], words[EARLIER], words[ITEMS], words[ATTEMPT], words[STEP] = *call[1:], attempt, call[0]

    def _afresh(self, argument: Any, pickled: bytes) -> Any:
        """The call may have changed it."""
        return pickle.loads(pickled) if pickled else argument

    def _kept(self, call: CallId, argument: Any, pickled: bytes) -> Kept:
        return [(call[1], pickled)] if pickled else []

    def _next_attempt(
        self, error: BaseException, attempt: int, asked_at: float | None, call: CallId, argument: Any, pickled: bytes
    ) -> int:
        """After the pause that is due. Raises if there is to be none. With no `asked_at`, it cannot run again."""
        forks.end_if_fork(error)
        if stopper.is_stop(error):
            raise error
        stage = self._work.stage
        self._owner.pending_counts.clear()
        if asked_at and (seconds := seconds_to_wait(error, heeds_headers=bool(stage.retries))) is not None:
            if time.monotonic() + seconds - asked_at <= stage.max_wait:
                self._wait(max(seconds, _SHORTEST_WAIT))
                return attempt
            add_note(
                error, f"stage {stage.name} would have to wait for more than its max_wait of {stage.max_wait:g} s."
            )
            self._owner.tell(Verdict.STOP, error, self._kept(call, argument, pickled))
        may_retry = isinstance(error, self._work.retry_on) and not self._is_tried_apart(call, error)
        if asked_at is None or verdict_on(self._policy, attempt, 0, may_retry=may_retry) is not Verdict.RETRY:
            self._give_up(error, call, argument, pickled)
        self._owner.tell(Verdict.RETRY, error, self._kept(call, argument, pickled))
        self._wait(pause_before_retry(stage.retry_backoff, attempt + 1))
        return attempt + 1

    def _is_tried_apart(self, call: CallId, error: BaseException | None) -> bool:
        return self._work.stage.unbatch and call[3] > 1 and not isinstance(error, OneForMany)

    def _give_up(self, error: BaseException | None, call: CallId, argument: Any, pickled: bytes) -> None:
        if not self._is_tried_apart(call, error):
            verdict, stage = Verdict.SKIP if self._policy.max_skipped else Verdict.STOP, self._work.stage
            self.failures += 1
            if verdict is Verdict.SKIP and self.failures >= stage.outage_after and error is not None:
                verdict = Verdict.STOP
                add_note(
                    error,
                    f"{self.failures} calls of stage {stage.name} have failed in a row, which is taken for an outage "
                    "(see outage_after). These items are not skipped.",
                )
            self._owner.tell(verdict, error, self._kept(call, argument, pickled))
        raise GivenUp

    def _keep_to_the_rate(self) -> None:
        if self.seconds_between_calls:
            self._wait(self._next_call_at - time.monotonic())
            self._next_call_at = time.monotonic() + self.seconds_between_calls

    def _wait(self, seconds: float) -> None:
        if seconds > 0:
            self._words[STEP] = WAITING
            time.sleep(seconds)


def pickle_of(item: Any) -> bytes:
    """Empty if it has none. It need not, since it never leaves the process."""
    try:
        return pickle.dumps(item, pickling.PROTOCOL)
    except Exception:
        with suppress(Exception):
            return shipping.dumps(item)
    return b""


def _blocking(generator: Any) -> Any:
    async def step() -> Any:
        return await anext(generator, _ENDED)

    try:
        while (result := outcome_of(step())) is not _ENDED:
            yield result
    finally:
        outcome_of(generator.aclose())
