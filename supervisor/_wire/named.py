"""Callables that are known by name, so that only a child ever imports them."""

import importlib
import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any, TypeVar

from supervisor._core.callables import has_ack, is_class, is_generator

T = TypeVar("T")

NEEDS_RESUME = "so a file sink needs resume = true, or a restart would wipe results that cannot be made again"

# Where a backend has put copies of users' folders. A module there hides nothing.
copied_folders: list[str] = []


class BadName(Exception):
    """A name leads to nothing that can be called as asked: a mistake in the file, not in the code."""


def is_mistake(kind: str | None, traceback: str | None) -> bool:
    """Whether a failure is our BadName, not a user's of that name. The supervisor's own has no traceback."""
    return kind == BadName.__name__ and (not traceback or f"{__name__}.{kind}: " in traceback)


class Named:
    """Stands in for the callable `module:attribute`.

    `table` says where the name was written, and `folder` is that file's, which is on the path. The callable has to
    accept `keywords`, and an item too if `takes_item`. It is also given those of `offered` that it asks for.
    """

    def __init__(
        self,
        reference: str,
        table: str,
        folder: str,
        keywords: Iterable[str] = (),
        *,
        takes_item: bool = True,
        is_retried: bool = False,
    ) -> None:
        self.reference = reference
        self.table = table
        self.folder = folder
        self.keywords = tuple(keywords)
        self.takes_item = takes_item
        self.is_retried = is_retried
        self.offered: tuple[str, ...] = ()
        self.refuses_ack = False
        self.__name__ = reference.rpartition(":")[2]

    def __repr__(self) -> str:
        return self.reference

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.load()(*args, **kwargs)

    def load(self) -> Callable[..., Any]:
        found = self._find()
        if not callable(found):
            raise self._bad("call", f"{self} is of type {type(found).__name__}, not a function or a class")
        self._check_signature(found)
        if self.is_retried and is_generator(found):
            raise self._bad("retries", f"{self} is a generator, whose first results may have been delivered")
        return self.check_source(found)  # type: ignore[no-any-return]

    def check_source(self, source: T) -> T:
        if self.refuses_ack and has_ack(source):
            raise self._bad("call", f"{self} has ack, {NEEDS_RESUME}")
        return source

    def _find(self) -> Any:
        import inspect  # not at the top, where every keeper would pay for it

        owner, _, attribute = self.reference.partition(":")
        found: Any = self._import(owner)
        for part in attribute.split("."):
            if not hasattr(found, part):
                names = [name for name, value in inspect.getmembers_static(found) if callable(value)]
                raise self._bad("call", f"{owner} has no {part!r}{suggestion(part, names)}")
            found, owner = getattr(found, part), f"{owner}.{part}"
        return found

    def _import(self, module: str) -> ModuleType:
        self._check_not_hidden(module.partition(".")[0])
        try:
            return importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise  # The module exists, and one of its own imports failed.
            package, _, missing = str(error.name).rpartition(".")

        import pkgutil

        places = getattr(sys.modules[package], "__path__", []) if package else [self.folder]
        hint = suggestion(missing, [each.name for each in pkgutil.iter_modules(places)])
        where = f"in {package}" if package else f"in {self.folder} or installed for {sys.executable}"
        raise self._bad("call", f"there is no module {missing!r} {where}{hint}")

    def _check_not_hidden(self, module: str) -> None:
        local = PathFinder.find_spec(module, [self.folder])
        if local is None or local.origin is None:
            return
        if module in sys.modules:
            winner = getattr(sys.modules[module], "__file__", None)
        else:
            from importlib.util import find_spec

            winner = getattr(find_spec(module), "origin", None)
        if winner is not None and winner.startswith(tuple(copied_folders)):
            return
        if winner is None or os.path.realpath(winner) != os.path.realpath(local.origin):
            rival = "the standard module of that name" if module in sys.stdlib_module_names else winner
            file = os.path.relpath(local.origin, self.folder)
            raise self._bad("call", f"{file} is hidden by {rival}; rename it")

    def _check_signature(self, call: Callable[..., Any]) -> None:
        import inspect

        built_first = self.takes_item and isinstance(call, type) and is_class(call)
        try:
            # A decorator may supply arguments, so only the outermost signature binds the caller.
            signature = inspect.signature(call, follow_wrapped=False)
        except (TypeError, ValueError):
            return  # Much that is written in C has none.
        parameters = signature.parameters.values()
        outline = f"{self}({', '.join(signature.parameters)})"  # A default may be a secret.
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            for keyword in self.keywords:
                if keyword not in signature.parameters:
                    hint = suggestion(keyword, signature.parameters)
                    raise self._bad("kwargs", f"{outline} takes no {keyword!r}{hint}")
        item = ["item"] if self.takes_item and not built_first else []
        asked_for = [each for each in self.offered if each in signature.parameters]
        try:
            signature.bind(*item, **dict.fromkeys([*self.keywords, *asked_for]))
        except TypeError as error:
            arguments = ", ".join(item + [f"{keyword}=..." for keyword in self.keywords])
            problem = f"{outline} cannot be called as {self.__name__}({arguments}): {error}"
            if str(error).startswith("missing"):
                raise self._bad("kwargs", f"{problem}; add it to kwargs") from None
            raise self._bad("call", problem) from None

    def _bad(self, key: str, problem: str) -> BadName:
        return BadName(f"{self.table}: {key}: {problem}")


class Given(Named):
    """A Python program's source. `reference` only tells it from others."""

    pickled = b""

    def _find(self) -> Any:
        import pickle

        return pickle.loads(self.pickled)


def stable_name(call: Any) -> str:
    """The same in every run of the program."""
    if isinstance(call, Named):
        return call.reference
    if isinstance(call, partial):
        return stable_name(call.func)
    named = call if hasattr(call, "__qualname__") else type(call)
    return f"{getattr(named, '__module__', None)}:{named.__qualname__}"


class NamedException(Named):
    """One of a stage's `retry_on`."""

    def load(self) -> Callable[..., Any]:
        if not (isinstance(found := self._find(), type) and issubclass(found, BaseException)):
            raise self._bad("", f"{self} is not an exception class")
        return found

    def _bad(self, key: str, problem: str) -> BadName:
        return super()._bad("retry_on", problem)


class NamedKey(Named):
    """A stage's `key`."""

    def _bad(self, key: str, problem: str) -> BadName:
        return super()._bad("key", problem)


class NamedSchema(Named):
    """A `parquet` sink's."""

    def load(self) -> Any:
        if (type(found := self._find()).__name__, type(found).__module__) != ("Schema", "pyarrow.lib"):
            raise self._bad("", f"{self} is not a pyarrow.Schema")
        return found

    def _bad(self, key: str, problem: str) -> BadName:
        return super()._bad("schema", problem)


def resolve(call: Any) -> Any:
    return call.load() if isinstance(call, Named) else call


def suggestion(wrong: str, names: Iterable[str]) -> str:
    """The end of a message that offers the name nearest to `wrong`, or nothing if none is near."""
    from difflib import get_close_matches

    public = [name for name in names if not name.startswith("_")]
    nearest = get_close_matches(wrong, public, n=1) or get_close_matches(wrong.lower(), public, n=1)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""
