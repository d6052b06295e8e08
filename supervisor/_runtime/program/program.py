"""The program as one pipeline's or pool's workers are to see it, and whether it still is so."""

import io
import itertools
import pickle
import random
import sys
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from functools import cache, partial
from typing import Any, Literal, NamedTuple

from supervisor._child import seeding
from supervisor._child.program.copied_generators import is_seeded
from supervisor._child.program.settings import CHEAP, COSTLY, LOCAL, OF_THIS_MACHINE, SETTINGS, read_settings
from supervisor._child.program.snapshot import Snapshot
from supervisor._runtime.program.generator_copies import GeneratorCopies, count_repeat
from supervisor._runtime.program.inheritance import Inheritance
from supervisor._runtime.program.module_variables import ModuleVariables
from supervisor._runtime.program.versions import Versions
from supervisor._runtime.program.watches import Glance, one_moment
from supervisor._wire.definitions import Call
from supervisor._wire.shipping import ship

Start = Literal["fresh", "fork"]

_editions = itertools.count(time.monotonic_ns())


class Edition(NamedTuple):
    number: int
    snapshot: bytes
    for_other_machines: bytes  # without this one's environment, which has its secrets
    files: object  # to be held for as long as a worker may read the snapshot


class Program:
    """Hold it `still` for all but its `glance`. `environment` names the variables that its stages set."""

    def __init__(
        self, *, is_seeded: bool = False, environment: Collection[str] = (), is_local: bool = True, forks: bool = False
    ) -> None:
        self.inheritance = Inheritance() if forks else None
        self._lock = threading.RLock()
        self.versions = Versions(GeneratorCopies(is_seeded=is_seeded), self.inheritance)
        self._variables = ModuleVariables(self.versions, environment, is_local=is_local)
        self._seeds = {} if is_seeded else _seeds_from_the_global_generators()
        self._settings: dict[str, Any] = {}
        self.local_settings: dict[str, bytes] = {}  # of the last edition, each pickled
        self._edition: Edition | None = None
        self._is_local, self._depth = is_local, 0
        self.glance = Glance()  # at all of the last edition that costs next to nothing to see

    @contextmanager
    def still(self) -> Iterator[None]:
        with self._lock, one_moment():
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
                if not self._depth:
                    self.versions.generators.end_moment()

    def meet(self, met: Iterable[object]) -> None:
        """The functions, classes and modules in something else that goes to the workers."""
        self.versions.reach.meet(met)

    def look(self) -> list[str]:
        """At everything. Returns the names of what has changed in a way that only a look can see."""
        hidden, reach = [], self.versions.reach
        for watch in [*reach.watches.values(), *self.versions.watches]:
            if not watch.is_superseded and not watch.holds():
                if watch.has_changed_unseen():
                    hidden.append(watch.name)
                watch.is_superseded = True
            watch.is_relied_on = watch.is_of_a_module
        if not reach.watch_for_growth(Glance()).finds_no_change():
            reach.renew()
        if (settings := read_settings()) != self._settings:
            changed = (name for name, value in self._settings.items() if settings.get(name, value) != value)
            hidden += [name for name in changed if SETTINGS[name].sort == COSTLY]
            self._settings, self._edition = settings, None
        return hidden

    def edition(self) -> Edition:
        """As the last look found it, with all that has been shipped since. The same object while nothing changes."""
        if self._edition is None or not self._variables.are_current():
            self._settings = self._settings or read_settings()
            (variables, files), number = self._variables.collect(), next(_editions)
            packages = frozenset(name.partition(".")[0] for name in list(sys.modules))
            classes = dict(self.inheritance.classes.values()) if self.inheritance else {}
            snapshot = Snapshot(
                number, self._pickle_settings(), variables, packages, self._seeds, classes, self._set_locally()
            )
            self.local_settings = {name: each for name, each in snapshot.settings.items() if name in LOCAL}
            portable = {name: each for name, each in snapshot.settings.items() if name not in OF_THIS_MACHINE}
            for_others = b"" if self._is_local else pickle.dumps(snapshot._replace(settings=portable))
            self._edition = Edition(number, pickle.dumps(snapshot), for_others, files)
        self._prepare_to_glance()
        return self._edition

    def close(self) -> None:
        """Let go of the copies of large variables."""
        with self._lock:
            self._edition = None
            self._variables.clear()

    def _pickle_settings(self) -> dict[str, bytes]:
        pickles = {}
        for name, value in self._settings.items():
            with suppress(Exception):  # such as an option that is a method of something with a connection
                pickles[name] = (
                    ship(value, into_main=False)
                    if SETTINGS[name].library in ("numpy", "pandas", "sqlite3")
                    else pickle.dumps(value)
                )
        return pickles

    def _set_locally(self) -> frozenset[str]:
        names = LOCAL & self._settings.keys()
        return frozenset(SETTINGS[name].library for name in names if _in_a_new_thread(name) != [self._settings[name]])

    def _prepare_to_glance(self) -> None:
        watches = self.versions.reach.watches.values()
        glance = self.versions.reach.watch_for_growth(Glance(watches))
        restless = [each for each in watches if each.is_restless]
        for watch in (*restless, *self._variables.watches_of_the_script()):
            glance.add_reading(watch.seems_to_hold)
        for name, value in self._settings.items():
            if (setting := SETTINGS[name]).sort == CHEAP:
                glance.add_reading(partial(setting.get, sys.modules[setting.library]), value)
        self.glance = glance


@cache
def _in_a_new_thread(name: str) -> list[Any]:
    """What a LOCAL setting is until a program changes it. Empty if there is no room for a thread."""
    setting, found = SETTINGS[name], list[Any]()
    thread = threading.Thread(
        target=Context().run, args=[lambda: found.append(setting.get(sys.modules[setting.library]))]
    )
    with suppress(RuntimeError):
        thread.start()
        thread.join()
    return found


def _seeds_from_the_global_generators() -> dict[str, int]:
    """So a program that seeds them gets the same numbers in each run. It draws none itself, and no worker its."""
    states = seeding.global_states()
    if "torch" in states and not is_seeded(sys.modules["torch"].default_generator):
        del states["torch"]  # whose seed users read back, and find to be `current().seed`
    return {name: seeding.seed_from(state, count_repeat(random, state)) for name, state in states.items()}


def before(step: Call, pickled: bytes = b"") -> bytes:
    """A pickle that takes the step first. It is a prefix, so that a large one is not copied as it loads."""
    pickler = pickle.Pickler(file := io.BytesIO(), 3)  # which has no frames
    pickler.fast = True  # and so no memo
    pickler.dump(step)
    return b"".join([file.getvalue().removesuffix(pickle.STOP), pickle.POP, pickled])
