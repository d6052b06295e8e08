"""Seeding `random`, numpy and torch, whenever they come to be imported.

A module that seeds them as it is imported would have every worker draw the same numbers. So only the first keeps
that state, and each of the others derives its own from it.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

from supervisor._child.imports import ImportWatcher


class _Library(NamedTuple):
    seed: Callable[[Any, int], object]
    state: Callable[[Any], Any]


_LIBRARIES = {
    "random": _Library(lambda module, seed: module.seed(seed), lambda module: module.getstate()),
    "numpy.random": _Library(
        lambda module, seed: module.seed(seed % 2**32),
        lambda module: _plain(module.get_state(legacy=False)["state"]),
    ),
    "torch": _Library(lambda module, seed: module.manual_seed(seed), lambda module: module.get_rng_state().tolist()),
}


def seed_libraries(seed: int, salt: str | None) -> None:
    """`salt` tells a worker from its siblings. The first has none."""
    _seeder.seed, _seeder.salt = seed, salt
    for name in _LIBRARIES.keys() & sys.modules.keys():
        if name not in _seeder.set_by_imports:
            _LIBRARIES[name].seed(sys.modules[name], seed)
            continue
        if name == "random":  # which reseeds itself in a fork, such as this preloaded worker
            sys.modules[name].setstate(_seeder.set_by_imports[name])
        _seeder.derive(name)
    _seeder.install()


def seed_from_the_program(seeds: dict[str, int], worker: object) -> None:
    """By library. They take the place of the run's seed."""
    _seeder.of_the_program, _seeder.worker = seeds, worker
    for name in (seeds.keys() & sys.modules.keys()) - _seeder.set_by_imports.keys():
        _LIBRARIES[name].seed(sys.modules[name], _seeder.seed_for(name))


def salt() -> str | None:
    return _seeder.salt


def seed_from(*values: object) -> int:
    from _blake2 import blake2b  # hashlib would load OpenSSL

    return int.from_bytes(blake2b(repr(values).encode(), digest_size=8).digest())


class _Seeder(ImportWatcher):
    def __init__(self) -> None:
        self.seed = 0
        self.salt: str | None = None
        self.of_the_program: dict[str, int] = {}
        self.worker: object = None
        self.set_by_imports: dict[str, Any] = {}
        self._before: dict[str, Any] | None = None  # the states, while an import is under way

    def wants(self, name: str) -> bool:
        return name in _LIBRARIES or (self._before is None and name.partition(".")[0] not in sys.stdlib_module_names)

    def execute(self, loader: Any, module: ModuleType) -> None:
        name, is_outermost = module.__name__, self._before is None
        before = self._before = global_states() if self._before is None else self._before
        try:
            loader.exec_module(module)
        finally:
            self._before = None if is_outermost else self._before
        if name in _LIBRARIES and hasattr(module, "seed"):  # a user's own `random.py` may not
            _LIBRARIES[name].seed(module, self.seed_for(name))
            before[name] = _LIBRARIES[name].state(module)
        for library, state in global_states().items() if is_outermost else ():
            if state != before.get(library, state):
                self.set_by_imports[library] = state
                self.derive(library)

    def seed_for(self, name: str) -> int:
        return seed_from(self.of_the_program[name], self.worker) if name in self.of_the_program else self.seed

    def derive(self, name: str) -> None:
        if self.salt is not None:
            _LIBRARIES[name].seed(sys.modules[name], seed_from(self.set_by_imports[name], self.salt))


def global_states() -> dict[str, Any]:
    states = {}
    for name in _LIBRARIES.keys() & sys.modules.keys():
        with suppress(AttributeError):  # it is half imported, or a user's module of that name
            states[name] = _LIBRARIES[name].state(sys.modules[name])
    return states


def _plain(state: dict[str, Any]) -> list[Any]:
    return [each.tolist() if hasattr(each, "tolist") else each for each in state.values()]


_seeder = _Seeder()
