"""Whether another process would find a definition, or a module, by its name."""

import os
import sys
from contextlib import suppress
from types import ModuleType
from typing import TYPE_CHECKING, Any

__all__ = ["is_a", "is_importable", "is_named_wrapper"]

_looked_up: dict[str, tuple[object, bool]] = {}


if TYPE_CHECKING:
    from builtins import isinstance as is_a
else:

    def is_a(value: object, kinds: Any) -> bool:
        """`isinstance` would ask a lazy object or a proxy for its class, which wakes it or raises."""
        return issubclass(type(value), kinds)


def is_importable(definition: Any) -> bool:
    if isinstance(definition, ModuleType):
        return sys.modules.get(definition.__name__) is definition and _is_found_again(definition.__name__)
    module = definition.__module__
    if module == "builtins":  # pickle has its own names for the likes of NoneType
        return True
    found: Any = None if module == "__main__" else sys.modules.get(module)
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is definition and _is_found_again(module)


def is_named_wrapper(value: object) -> bool:
    """What a decorator has made of a module's function, if that is an instance and no function."""
    with suppress(Exception):
        is_wrapper = (
            callable(value) and {"__wrapped__", "__qualname__"} <= object.__getattribute__(value, "__dict__").keys()
        )
        return is_wrapper and is_importable(value)
    return False


def _is_found_again(name: str) -> bool:
    """Not a module that was loaded from a path, or made up. Its name leads to nothing, or to another."""
    module = sys.modules.get(name)
    if name not in _looked_up or _looked_up[name][0] is not module:
        _looked_up[name] = module, module is not None and _search(name, module)
    return _looked_up[name][1]


def _search(name: str, module: ModuleType) -> bool:
    if name == "supervisor":  # a child is told where this copy is, on the path or not
        return True
    package = name.rpartition(".")[0]
    origin = getattr(getattr(module, "__spec__", None), "origin", None)
    if package and not _is_found_again(package):
        return False
    if name == "__main__" or origin in ("built-in", "frozen") or str(origin).endswith(".so"):
        return True
    if package and getattr(sys.modules[package], "__file__", None):
        return True  # wherever it is from, importing its package may well be what brings it
    path = getattr(sys.modules[package], "__path__", []) if package else None
    found = next(
        filter(None, (each.find_spec(name, path) for each in sys.meta_path if hasattr(each, "find_spec"))), None
    )
    return found is not None and (origin is None or os.path.realpath(origin) == os.path.realpath(found.origin or ""))
