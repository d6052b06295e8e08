"""One rank's samples, and what follows from them: for how long it has stood still, and where."""

import socket
from dataclasses import replace

from supervisor._core.failure.blame import stands_in_a_collective
from supervisor._core.failure.hiding import hide
from supervisor._core.failure.whereabouts import Spot, State, Whereabouts, spot_of
from supervisor._core.stall import StallClock
from supervisor._runtime.group.spec import Spec
from supervisor._wire.protocol import Sample

_LEAST_SILENCE, _MOST_SILENCE = 0.5, 5.0  # seconds, before a rank that does not answer is taken to hold the GIL


class RankProgress:
    def __init__(self, spec: Spec) -> None:
        self.sample = Sample()
        self.is_asked = False  # and has yet to answer
        self.has_stood = False  # in one place, for its last two samples
        self.still = StallClock(1.0)  # with the same stack
        self.idle = StallClock(1.0)  # and with no output, nor use of the processor
        self.silence = StallClock(1.0)
        self.last_wait: Whereabouts | None = None
        self._blank = Whereabouts(job=spec.job or "", rank=spec.rank or 0, host=socket.gethostname())
        self._answers = 0
        self._threads = ""
        self._seen_from_outside = ""  # its threads, since it last answered
        self._workers: list[Spot] = []

    def hear(self, sample: Sample) -> None:
        self.has_stood = (sample.stack, sample.calls) == (self.sample.stack, self.sample.calls)
        if not self.has_stood:
            self._threads, self._workers = "", []
        self.sample, self.is_asked, self._answers = sample, False, self._answers + 1
        self._threads, self._seen_from_outside = hide(sample.threads) or self._threads, ""
        self.silence.note(self._answers, 0)
        if self.has_stood and (now := self.whereabouts()).state == "waiting":
            self.last_wait = now

    def note(self, elapsed: float, activity: object) -> None:
        place = self.sample.stack, self.sample.calls
        self.still.note(place, elapsed)
        self.idle.note((place, activity), elapsed)
        self.silence.note(self._answers, elapsed if self.is_asked else 0)

    def add_details(self, seen_from_outside: str, workers: list[Spot]) -> None:
        self._seen_from_outside, self._workers = hide(seen_from_outside) if self.is_asked else "", workers

    @property
    def seconds_in_call(self) -> float:
        """Where the backend counts no collectives, a loop of them has the same stack too, but it is not idle."""
        return (self.idle if self.sample.groups and not self.sample.calls else self.still).seconds

    @property
    def holds_gil(self) -> bool:
        """One that has answered for most of its wait may only be short of a processor."""
        patience = min(max(_LEAST_SILENCE, self.still.seconds / 2), _MOST_SILENCE)
        return bool(self._seen_from_outside) or self.silence.seconds >= patience

    def whereabouts(self, state: State | None = None) -> Whereabouts:
        """`state` is what is known from outside the process."""
        sample, outside = self.sample, self._seen_from_outside
        known = replace(self._blank, groups=list(sample.groups), workers=self._workers)
        if state == "ended":
            return replace(known, state=state, workers=[])
        if state == "suspended":
            return replace(known, state=state, spot=spot_of(outside or sample.stack), threads=outside)
        if self.holds_gil:  # so its last sample is from before that
            known = replace(known, state="holds_gil", spot=spot_of(outside), threads=outside)
            return replace(known, state="waiting", has_waited=True) if known.spot.torchs_wait else known
        known = replace(known, spot=spot_of(sample.stack), threads=self._threads)
        by_stack = bool(sample.groups) and not sample.has_record and stands_in_a_collective(sample.stack)
        if not (sample.pending or known.spot.torchs_wait or by_stack):
            return known
        collective, group = sample.pending or ("", "")
        return replace(known, state="waiting", has_waited=self.has_stood, collective=collective, group=group)
