"""A pipeline's callables and kwargs, with the program around them: sent at the start, and again after a change."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from supervisor._child.program.snapshot import take_in
from supervisor._core.callables import is_class
from supervisor._core.options import Stage, environments_of
from supervisor._runtime.program.code_uses import frame_of, uses_of
from supervisor._runtime.program.program import Edition, Program, before
from supervisor._runtime.program.watches import Glance
from supervisor._wire.definitions import Call
from supervisor._wire.protocol import Assignment


class _StageCode:
    def __init__(self, program: Program, number: int, stage: Stage, assignment: Assignment, is_local: bool) -> None:
        self._program, self._number, self._stage = program, number, stage
        self.is_local = is_local
        self._parts: dict[str, object] = {}
        with self._shipping():
            self.parcel = program.versions.ship(assignment, self._parts, is_local=is_local)

    def renew(self) -> bool:
        """Returns whether it had changed."""
        with self._shipping():
            if is_outdated := not self.parcel.is_bound():
                value = self._stage.call, dict(self._stage.kwargs)
                self.parcel = self._program.versions.ship(value, self._parts, self.parcel, is_local=self.is_local)
        return is_outdated

    @contextmanager
    def _shipping(self) -> Iterator[None]:
        number, kwargs = self._number, self._stage.kwargs
        # A constructor has had its own objects for good, but they may change in place.
        if not (self._parts and is_class(self._stage.call)):
            self._parts.update({f"the argument {name} of stage {number}": value for name, value in kwargs.items()})
            self._parts[f"the callable of stage {number}"] = self._stage.call
        if not is_class(self._stage.call):
            self._parts[f"the kwargs of stage {number}"] = kwargs
        try:
            yield
        except Exception as error:
            error.add_note(f"while pickling the callable and kwargs of stage {self._stage.name}")
            raise


class PipelineCode:
    """All stages are told of what any of them reaches, since an item may be an instance of another's class."""

    def __init__(
        self,
        stages: Sequence[Stage],
        assignments: Sequence[Assignment],
        are_local: Sequence[bool],
        *,
        is_seeded: bool,
        forks: bool,
    ) -> None:
        environment = {name for stage in stages for each in environments_of(stage) for name in each}
        is_local = all(are_local)
        self.program = Program(is_seeded=is_seeded, environment=environment, is_local=is_local, forks=forks)
        pairs = enumerate(zip(stages, assignments, are_local, strict=True), 1)
        with self.program.still():
            self._stages = [_StageCode(self.program, number, *pair) for number, pair in pairs]
            # The first is held for its files, which a replacement reads.
            self._first_edition = self._edition = self.program.edition()
        self._only_read = self.program.versions.reach.globals_only_read()
        if self.program.inheritance is not None:
            self.program.inheritance.close()
        self.first = [_with(self._edition, each.parcel.data, is_local=each.is_local) for each in self._stages]
        self._updates: list[bytes | None] = [None] * len(stages)
        self._has_changed = [False] * len(stages)
        self._prepare_to_glance()

    def begin_pass(self, met: list[Any]) -> tuple[bytes, list[bytes | None]]:
        """What goes before the pickled source, and the `updates`. `met` is the code that makes its items."""
        with self.program.still():
            self.program.look()
            self.program.meet(met)
            updates = self.updates()
            return _with(self._edition, b"", is_local=True), updates

    def refuse_globals_set_by(self, source: object, met: list[Any]) -> None:
        """In a serial loop each item would see what the source had set by then."""
        functions = [(each.__code__, each.__globals__) for each in met if type(each) is FunctionType]
        if frame := frame_of(source):
            functions.append((frame.f_code, frame.f_globals))
        for code, namespace in functions:
            for name in uses_of(code).stores & uses_of(code).globals:
                if (id(namespace), name) in self._only_read:
                    raise RuntimeError(
                        f"the source sets the global {name}, which a stage reads in another process and at another "
                        "time: yield its value with each item, or set it before the pass"
                    )

    def close(self) -> None:
        self.program.close()
        self._first_edition = self._edition = self._edition._replace(files=None)

    def seems_current(self) -> bool:
        return self._glance.finds_no_change()

    def _prepare_to_glance(self) -> None:
        glance = Glance()
        for watch in {watch for each in self._stages for watch in each.parcel.watches}:
            glance.add_watch(watch)
        for home in {home for each in self._stages for home in each.parcel.homes}:
            glance.add_reading(home.is_bound)
        self._glance = glance

    def updates(self) -> list[bytes | None]:
        """For each stage, by the last look: the same object until the next change, and None before the first."""
        with self.program.still():
            renewed = [each.renew() for each in self._stages]
            earlier, self._edition = self._edition, self.program.edition()
            for at, stage in enumerate(self._stages):
                self._has_changed[at] |= renewed[at]
                if renewed[at] or self._edition is not earlier:
                    self._updates[at] = _with(
                        self._edition, stage.parcel.data if self._has_changed[at] else None, is_local=stage.is_local
                    )
            self._prepare_to_glance()
            return list(self._updates)


def _with(edition: Edition, pickled: bytes | None, *, is_local: bool) -> bytes:
    snapshot = edition.snapshot if is_local else edition.for_other_machines
    return before(Call(take_in, edition.number, snapshot), pickle.dumps(None) if pickled is None else pickled)
