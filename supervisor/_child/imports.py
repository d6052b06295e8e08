"""Imports in a child: ours, kept safe from a user's `queue.py` on the path, and a way to take part in theirs."""

import functools
import importlib
import os
import sys
from _thread import RLock
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_OWN_PATH = list(sys.path)
_importing = RLock()
_LIBRARY = os.path.dirname(os.__file__) + os.sep


def boot_code(statement: str) -> str:
    """For `python -c`. Our package's folder is argument 3, and the rest go on the path behind the standard library."""
    find_us = "import sys; sys.path.insert(0, sys.argv[3]); import supervisor; del sys.path[0]"
    return f"{find_us}; sys.path += sys.argv[4:]; {statement}"


def import_own(name: str) -> ModuleType:
    with _importing:  # another thread may be half way through it
        if name not in sys.modules:
            users_path = sys.path[:]
            sys.path[:] = [*_OWN_PATH, *users_path]
            try:
                importlib.import_module(name)
            finally:
                sys.path[:] = users_path
    return importlib.import_module(name)


def is_own_file(module: str, path: object) -> bool:
    """Of the user's own code: not the standard library, an installed package or ours."""
    if not isinstance(path, str) or module.partition(".")[0] in ("supervisor", "__main__", "__mp_main__"):
        return False
    if path.startswith(_LIBRARY) or path.endswith(".so") or "/site-packages/" in path or "/dist-packages/" in path:
        return False
    top = module.partition(".")[0]
    return top not in _installed_in(path.rpartition(f"/{top}/")[0] or os.path.dirname(path))


@functools.cache
def _installed_in(folder: str) -> set[str]:
    """As by `pip install --target`, perhaps beside the user's own modules."""
    names: set[str] = set()
    with suppress(OSError):
        for each in (each for each in os.listdir(folder) if each.endswith(".dist-info")):
            with open(f"{folder}/{each}/RECORD", errors="replace") as record:
                names |= {line.partition(",")[0].partition("/")[0].removesuffix(".py") for line in record}
    return names


class ImportWatcher:
    """Once installed, it `execute`s each module that it `wants`."""

    def wants(self, name: str) -> bool:
        return True

    def execute(self, loader: Any, module: ModuleType) -> None:
        raise NotImplementedError

    def install(self, *, behind_the_others: bool = False) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(sys.meta_path.index(PathFinder) if behind_the_others else 0, self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return self.watched(self.find_behind(name, path, target)) if self.wants(name) else None

    def find_behind(self, name: str, path: Sequence[str] | None, target: ModuleType | None) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        return next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)

    def watched(self, spec: ModuleSpec | None) -> ModuleSpec | None:
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _WatchedLoader(self, spec.loader)  # type: ignore[assignment]
        return spec


class _WatchedLoader:
    def __init__(self, watcher: ImportWatcher, loader: Any) -> None:
        self._watcher, self._loader = watcher, loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._watcher.execute(self._loader, module)
