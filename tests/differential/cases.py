"""A case is plain data: the `Case(...)` that a disagreement prints can be given to `check` again."""

from typing import NamedTuple

from tests.differential.stage_sorts import GENERATORS


class Step(NamedTuple):
    sort: str
    decorators: tuple
    values: str
    jitter: float
    options: dict  # for `Stage`
    faults: tuple = ()
    reads: str | None = None  # a kind of `program_changes`

    @property
    def is_generator(self):
        return self.sort in GENERATORS

    @property
    def batch(self):
        """As far as results show it. With `unbatch`, all is as if each item had been a call."""
        return None if self.options["unbatch"] else self.options["batch"]


class Pass(NamedTuple):
    sort: str
    values: str
    numbers: range
    break_after: int | None
    fault: tuple | None
    level: int = 0


class Case(NamedTuple):
    steps: tuple
    passes: tuple
    options: dict  # for `Pipeline`
    use: str
    in_script: bool

    @property
    def kinds_read(self):
        return sorted({step.reads for step in self.steps if step.reads})

    @property
    def fixed_steps(self):
        """How many come before the first whose batches depend on timing."""
        for place, step in enumerate(self.steps):
            overtaken = place > 0 and not self.options["ordered"]
            if (step.batch or 1) > 1 and (overtaken or step.options["batch_wait"] is not None):
                return place
        return len(self.steps)
