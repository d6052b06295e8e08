"""What a serial loop gives. It has no process, and uses nothing of the product."""

from collections import Counter, namedtuple
from contextlib import suppress
from itertools import islice

from tests.differential.behaviour import fault_in, results_of
from tests.differential.source_sorts import produce
from tests.differential.stage_sorts import stamped

Failed = namedtuple("Failed", "place index fault")  # the source has None for a place and an index


class Stop(Exception):
    pass


class Serial:
    """One pass, after the `earlier` skips. `results` are pairs of a source index and a value.

    A parallel run works ahead, so it needs bounds too. With `on_fatal="end"`, a failure that stops the run only ends
    its stage, and short batches are still made. With "go on" it is left out, which shows all that could happen.
    """

    def __init__(self, steps, one_pass, earlier=(), on_fatal="stop"):
        self.results, self.skipped, self.fatal = [], [], []
        self._skips, self._on_fatal = Counter(each.place for each in earlier), on_fatal
        self._level = one_pass.level
        items = self._source(one_pass)
        for place, step in enumerate(steps):
            items = self._stage(place, step, items)
        with suppress(Stop):
            self.results.extend(items)

    def _source(self, one_pass):
        fault = one_pass.fault
        yield from enumerate(produce(one_pass.values, one_pass.numbers[: fault.after if fault else None]))
        if fault:
            self._goes_on(Failed(None, None, fault), allowed=0)

    def _stage(self, place, step, items):
        options = step.options
        salt = options["kwargs"].get("salt", 0) + (self._level if step.reads else 0)
        while taken := list(islice(items, step.batch or 1)):
            index, item = taken[0][0], [value for _, value in taken] if step.batch else taken[0][1]
            results = results_of(item, step.values, salt, generator=step.is_generator)
            for _ in step.decorators:
                results = stamped(results)
            fault = fault_in(item, step.faults, attempt=options["retries"])  # only the last try decides
            yield from ((index, each) for each in results[: fault and fault.after * step.is_generator])
            if fault and not self._goes_on(Failed(place, index, fault), skips_allowed(step)):
                return

    def _goes_on(self, failed, allowed):
        if self._skips[failed.place] < allowed:
            self._skips[failed.place] += 1
            self.skipped.append(failed)
            return True
        self.fatal.append(failed)
        if self._on_fatal == "stop":
            raise Stop
        return self._on_fatal == "go on"


def skips_allowed(step):
    return step.options["max_skipped"] if step.options["on_error"] == "skip" else 0
