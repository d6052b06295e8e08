"""What the program has put into a library: a function of its own in place of one there, an accessor, or a mock."""

import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from supervisor._child.imports import is_own_file
from supervisor._child.program.variables import ATTRIBUTE, Path, namespace_of
from supervisor._runtime.program.watches import attributes_in
from supervisor._wire import definitions
from supervisor._wire.by_value.importable import is_a, is_importable

_NOT_SEARCHED = ("__main__", "builtins", "supervisor", "sys")


class Patches:
    """Of the libraries that the user's code holds, it searches the classes once, and watches what that code names."""

    def __init__(self) -> None:
        self._libraries: dict[str, dict[str, Any]] = {}
        self._unsearched: list[str] = []
        self.named: list[tuple[Any, str, Any]] = []  # each function's namespace, its name and itself

    def add(self, library: ModuleType) -> None:
        namespace = namespace_of(library)
        name = namespace.get("__name__", "sys")
        if name not in self._libraries and name.partition(".")[0] not in _NOT_SEARCHED and is_importable(library):
            self._libraries[name] = namespace
            self._unsearched.append(name)

    def find(self, attributes: set[str]) -> Iterator[Path]:
        self.named, done = [], 0
        while pending := list(self._libraries.items())[done:]:
            done += len(pending)
            for library, namespace in pending:
                for name in attributes & namespace.keys():
                    if is_a(value := namespace[name], ModuleType):
                        self.add(value)
                    elif callable(value):
                        self.named.append((namespace, name, value))
                    if is_patch(value):
                        yield library, (ATTRIBUTE, name)
        while self._unsearched:
            yield from self._find_in_classes(self._unsearched.pop())

    def _find_in_classes(self, library: str) -> Iterator[Path]:
        for name, cls in list(self._libraries[library].items()):
            if is_a(cls, type) and not cls.__flags__ & definitions.IMMUTABLE_TYPE and not _is_in_users_file(cls):
                patched = [key for key, each in list(vars(cls).items()) if is_patch(each)]
                yield from ((library, (ATTRIBUTE, name), (ATTRIBUTE, key)) for key in patched)


def is_patch(value: Any) -> bool:
    if type(value) is FunctionType:
        namespace = value.__globals__
        is_users = namespace is definitions.main_namespace() or is_own_file(
            namespace.get("__name__") or "", namespace.get("__file__")
        )
        return is_users or "mock" in vars(value)
    if type(value) in (classmethod, staticmethod, property):
        return is_patch(getattr(value, "__func__", None) or getattr(value, "fget", None))
    if type(value).__module__ == "unittest.mock":
        return True
    is_accessor = not is_a(value, type) and "ccessor" in type(value).__name__
    return is_accessor and any(
        is_a(each, type) and _is_in_users_file(each) for each in (attributes_in(value) or {}).values()
    )


def _is_in_users_file(cls: type) -> bool:
    module = str(cls.__module__)
    return module == "__main__" or is_own_file(module, getattr(sys.modules.get(module), "__file__", None))
