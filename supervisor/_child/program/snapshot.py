"""Taking in the program's settings and variables. Each takes effect when this worker has imported its module."""

import pickle
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

from supervisor._child import seeding
from supervisor._child.imports import ImportWatcher
from supervisor._child.program import copied_generators, settings, variables
from supervisor._child.program.settings import LOCAL, OF_THIS_MACHINE, SETTINGS, change_setting, read_settings
from supervisor._wire import definitions

_LIBRARIES = {each.library for each in SETTINGS.values()}


class Snapshot(NamedTuple):
    edition: int
    settings: dict[str, bytes]  # each pickled
    variables: list[variables.Variable]
    packages: frozenset[str]  # that the program has imported
    seeds: dict[str, int]  # by library
    inherited_classes: dict[type, bytes | None]  # with their editions
    set_locally: frozenset[str] = frozenset()  # the libraries in which the program has changed a LOCAL setting


class _Follower(ImportWatcher):
    def __init__(self) -> None:
        self.snapshot = Snapshot(-1, {}, [], frozenset(), {}, {})
        self._pickles: dict[str, bytes] = {}  # of the settings that have been made
        self._values: dict[str, Any] = {}
        self.local_settings: dict[str, tuple[Any, Any]] = {}  # each at first, and now. Replaced, never changed
        self._has_lanes = False
        self._busy: set[int] = set()  # the threads that are importing, or catching up

    def take(self, snapshot: Snapshot) -> None:
        if self.snapshot.edition < 0:
            seeding.seed_from_the_program(snapshot.seeds, copied_generators.worker_salt())
            definitions.received.update(snapshot.inherited_classes)
            self.install()
        self.snapshot = snapshot
        variables.expect(snapshot.variables)
        self._catch_up()
        self._import_for_lanes()

    def catch_up_from(self, made: dict[str, tuple[Any, Any]]) -> dict[str, tuple[Any, Any]]:
        """In a thread or a task that has these `local_settings`. Returns those that it has now."""
        if (now := self.local_settings) is not made:
            for name, (first, new) in now.items():
                change_setting(name, made[name][1] if name in made else first, new)
        return now

    @contextmanager
    def catching_up_afterwards(self) -> Iterator[None]:
        """Around a task. The settings that an import in it brings are made in its context alone."""
        made = self.local_settings
        try:
            yield
        finally:
            self.catch_up_from(made)

    def expect_lanes(self) -> None:
        self._has_lanes = True
        self._import_for_lanes()

    def _import_for_lanes(self) -> None:
        """Left to a call, the import would make the settings only for that call's lane."""
        for library in self.snapshot.set_locally if self._has_lanes else ():
            with suppress(ImportError):  # on another machine
                import_module(library)

    def wants(self, name: str) -> bool:
        is_outermost = threading.get_ident() not in self._busy
        is_standard = name.partition(".")[0] in sys.stdlib_module_names
        return variables.are_due(name) or (is_outermost and (name in _LIBRARIES or not is_standard))

    def execute(self, loader: Any, module: ModuleType) -> None:
        if threading.get_ident() in self._busy:
            loader.exec_module(module)
            variables.set_early(module.__name__)
            return
        with self._being_busy():
            if module.__name__.partition(".")[0] in self.snapshot.packages:
                self._import_again(loader, module)
            else:
                loader.exec_module(module)
        self._catch_up()

    def _import_again(self, loader: Any, module: ModuleType) -> None:
        """The program has heard this import's warnings, and its settings are those that came after it."""
        before = read_settings()
        warnings.filters.insert(0, quiet := ("ignore", None, Warning, None, 0))  # type: ignore[attr-defined]
        try:
            loader.exec_module(module)
        finally:
            warnings.filters[:] = [each for each in warnings.filters if each is not quiet]  # type: ignore[index]
        after = read_settings()
        for name in self._values.keys() & before.keys() & after.keys() - {"the environment", "sys.path"}:
            change_setting(name, after[name], before[name])

    def _catch_up(self) -> None:
        with self._being_busy():
            self._make_settings()
            if variables.set_all():
                self._make_settings()  # of the libraries that this has imported

    def _make_settings(self) -> None:
        """Only what the program has changed: meanwhile a constructor or an initializer may have made its own."""
        for name, pickled in self.snapshot.settings.items():
            library = sys.modules.get(SETTINGS[name].library)
            if library is None or self._pickles.get(name) == pickled:
                continue
            if name not in OF_THIS_MACHINE or settings.start.environment is not None:
                new = pickle.loads(pickled)
                old = self._values[name] if name in self._values else _at_first(name, library)
                change_setting(name, old, new)
                self._pickles[name], self._values[name] = pickled, new
                if name in LOCAL:
                    self.local_settings = self.local_settings | {name: (self.local_settings.get(name, [old])[0], new)}

    @contextmanager
    def _being_busy(self) -> Iterator[None]:
        was_busy = threading.get_ident() in self._busy
        self._busy.add(threading.get_ident())
        try:
            yield
        finally:
            if not was_busy:
                self._busy.discard(threading.get_ident())


def _at_first(name: str, library: ModuleType) -> Any:
    return settings.start.environment if name == "the environment" else SETTINGS[name].get(library)


follower = _Follower()


def take_in(edition: int, pickled: bytes) -> None:
    if edition > follower.snapshot.edition:
        follower.take(pickle.loads(pickled))
