"""How often a pool or a shared pipeline looks at all of the program, and what follows if that was too seldom."""

import time

from supervisor._core.failure.wording import some
from supervisor._runtime.program.program import Program

_MOST_SHARE = 1 / 20  # of the time between two calls
_SHARE_UNDER_LOAD = 1 / 400
# A short program never has a call go on trust.
_FREE_LOOKS, _FREE_SECONDS = 200, 2.0
_LEAST_BURST = 8


class LookBudget:
    """Any thread may ask it."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._calls_on_trust = self._calls_since_a_wait = self._looks = self._bursts = 0
        self._seconds = self._last_call_at = 0.0
        self._idle_seconds = self._due_at = 0.0  # after which, and when at the latest, the next call gets a look

    def finds_a_change(self) -> bool:
        """Before each call: whether there may be a new edition."""
        now, last_call_at = time.monotonic(), self._last_call_at
        self._last_call_at = now
        self._calls_since_a_wait += 1
        if now < self._due_at and now - last_call_at < self._idle_seconds and self._program.glance.finds_no_change():
            self._calls_on_trust += 1
            return False
        self._look()
        return True

    def before_a_result(self) -> None:
        """A program that has made many calls, and now waits for them, may well change something afterwards."""
        calls, self._calls_since_a_wait = self._calls_since_a_wait, 0
        if calls >= _LEAST_BURST and (self._bursts < _FREE_LOOKS or time.monotonic() > self._due_at):
            self._bursts += 1
            self.check()

    def check(self) -> None:
        """Raises if a call may have seen an old value."""
        if self._calls_on_trust:
            self._look()
            self._due_at = 0.0  # so that the next call takes up whatever has changed

    def _look(self) -> None:
        with self._program.still():
            began, missed = time.monotonic(), self._program.look()
            seconds = (ended := time.monotonic()) - began
            self._looks, self._seconds, self._last_call_at = self._looks + 1, self._seconds + seconds, ended
            is_free = self._looks < _FREE_LOOKS and self._seconds < _FREE_SECONDS
            self._idle_seconds, self._due_at = (
                seconds / _MOST_SHARE,
                ended + (0 if is_free else seconds / _SHARE_UNDER_LOAD),
            )
            calls, self._calls_on_trust = self._calls_on_trust, 0
        if missed and calls:
            self._due_at = 0.0
            raise RuntimeError(
                f"the program has changed {some(sorted(set(missed)))} in place, and its last {calls:,} calls may have "
                "seen the old value, as they came too fast to look at each: bind the name to a new object, or pass it "
                "as an argument"
            )
