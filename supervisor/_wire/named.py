"""Callables that are known by name, so that only a child ever imports them."""

import importlib
from collections.abc import Callable
from typing import Any


class BadName(Exception):
    """A name does not lead to a callable: a mistake in the configuration, not in the user's code."""


class Named:
    """Stands in for the callable `module:attribute`. `key` says where the name was written."""

    def __init__(self, reference: str, key: str = "call") -> None:
        self.reference = reference
        self.key = key
        self.__name__ = reference.rpartition(":")[2]

    def __repr__(self) -> str:
        return self.reference

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.load()(*args, **kwargs)

    def load(self) -> Callable[..., Any]:
        module, _, attribute = self.reference.partition(":")
        try:
            found: Any = importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            raise BadName(f"{self.key}: there is no module {module!r}") from None
        for part in attribute.split("."):
            if not hasattr(found, part):
                raise BadName(f"{self.key}: {module} has no {attribute!r}")
            found = getattr(found, part)
        if not callable(found):
            raise BadName(f"{self.key}: {self.reference} is not a function or a class")
        return found  # type: ignore[no-any-return]


def resolve(call: Any) -> Any:
    return call.load() if isinstance(call, Named) else call
