"""Our late imports, kept safe from a user's `queue.py` on the path."""

import importlib
import sys
from types import ModuleType

_OWN_PATH = list(sys.path)


def import_own(name: str) -> ModuleType:
    if name not in sys.modules:
        users_path = sys.path[:]
        sys.path[:] = [*_OWN_PATH, *users_path]
        try:
            importlib.import_module(name)
        finally:
            sys.path[:] = users_path
    return sys.modules[name]
