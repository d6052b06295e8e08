"""Which variables of the program's own modules the workers' code can get at.

As with a script, those are the ones that it names. All others are the program's own affair, however large or busy.
"""

import abc
import enum
import functools
import inspect
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from supervisor._child.imports import is_own_file
from supervisor._child.program.variables import (
    ATTRIBUTE,
    CACHED_RESULT,
    CLEARINGS,
    DISPATCH,
    ITEM,
    OPTION,
    SUBCLASSES,
    UNBOUND,
    Path,
    Step,
    name_of_variable,
    namespace_of,
    read,
)
from supervisor._runtime.program.code_uses import Uses, uses_of
from supervisor._runtime.program.patches import Patches, is_patch
from supervisor._runtime.program.watches import Glance, Watch, attributes_in
from supervisor._wire import definitions
from supervisor._wire.by_value.classes import attributes_of
from supervisor._wire.by_value.fingerprints import UNCHANGING, can_count_clearings
from supervisor._wire.by_value.importable import is_a, is_importable, is_named_wrapper

_NO_OPTIONS = (bool, type(None), ModuleType, type, FunctionType, MethodType, BuiltinFunctionType)
_PLAIN_DATA = (bool, bytes, dict, float, int, list, set, str, tuple, type(None))
_TAKES_ANY_ARGUMENTS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_METHODS = (FunctionType, classmethod, staticmethod, property, functools.cached_property, definitions.CachedFunction)


def is_own(module: object) -> bool:
    """Not the standard library or an installed package. Nor the script, which a worker does not import."""
    if not is_a(module, ModuleType):
        return False
    namespace = namespace_of(module)
    file = namespace.get("__file__") or next(iter(namespace.get("__path__", ())), None)
    return is_own_file(namespace.get("__name__", ""), file) and is_importable(module)


def own_module_of(definition: Any) -> ModuleType | None:
    name = definition.__globals__.get("__name__") if type(definition) is FunctionType else definition.__module__
    module = sys.modules.get(name) if is_a(name, str) else None
    is_of_it = type(definition) is not FunctionType or definition.__globals__ is getattr(module, "__dict__", None)
    return module if is_of_it and is_own(module) else None


class Reach:
    """It only grows."""

    def __init__(self) -> None:
        self.watches: dict[Path, Watch] = {}  # a holder comes before its parts
        self.homes: dict[int, Path] = {}  # by the id of each object among them, where it was found first
        self.in_parts: set[Path] = set()  # classes, and what wraps a function: each worker has its own
        self.deleted: dict[Path, int] = {}  # since they were sent, each with a version
        self.attributes: set[str] = set()
        self.stores: set[frozenset[str]] = set()  # what each function sets, except constructors
        self.classes: dict[type, None] = {}  # the user's, of the script too
        self._held: dict[str, bool] = {}  # the modules that code has as values, and whether it may get at all of one
        self._globals: set[tuple[int, str]] = set()
        self._patches = Patches()
        self._patched: set[Path] = set()  # in libraries
        self._empty_caches: dict[Path, Any] = {}  # of functions that keep one object
        self._paths: deque[Path] = deque()
        self._sizes: list[int] = []
        self._namespaces: list[Any] = []
        self._finds_modules = self._finds_all = False

    def watch_for_growth(self, glance: Glance) -> Glance:
        """As when the program imports a module, gives one a variable, patches a library or fills a cache."""
        for namespace, size in zip(self._namespaces, self._sizes, strict=True):
            glance.add_length(namespace, size)
        for binding in self._patches.named:
            glance.add_binding(*binding)
        for cache in self._empty_caches.values():
            glance.add_reading(functools.partial(_is_empty, cache))
        return glance

    def meet(self, met: Iterable[object]) -> None:
        """What a pickle holds of functions, classes and modules."""
        for each in met:
            self._meet(each, is_copied=True)
        self._add_libraries(list(definitions.main_namespace().values()))
        self.spread()

    def globals_only_read(self) -> set[tuple[int, str]]:
        """Each as the id of its namespace, and its name."""
        return {each for each in self._globals if not any(each[1] in stores for stores in self.stores)}

    def add(self, path: Path) -> None:
        self._paths.extend(path[:length] for length in range(2, len(path) + 1))

    def add_what_the_import_reads(self, module: str) -> None:
        with suppress(AttributeError, ImportError, OSError, SyntaxError):
            code = sys.modules[module].__loader__.get_code(module)  # type: ignore[union-attr]
            self._use(uses_of(code, with_its_functions=False), vars(sys.modules[module]))

    def spread(self) -> None:
        """Also renews the watches that have been superseded."""
        self._paths.extend(path for path, each in self.watches.items() if each.is_superseded)
        while True:
            if self._finds_modules:
                for name in [name for name, each in list(sys.modules.items()) if is_own(each)]:
                    self._held[name] = self._held.get(name) or self._finds_all
            for name, is_wholly in list(self._held.items()):
                self._paths.extend(self._paths_in(name, is_wholly))
            if "__subclasses__" in self.attributes:
                classes = (path for path in self.in_parts if is_a(self.watches[path].value, type))
                self._paths.extend((*path, (SUBCLASSES, None)) for path in classes)
            for path in self._patches.find(self.attributes):
                self._patched.add(path)
                self.add(path)
            known = len(self.attributes), len(self._held), sum(self._held.values()), len(self.watches)
            while self._paths:
                self._watch(self._paths.popleft())
            if known == (len(self.attributes), len(self._held), sum(self._held.values()), len(self.watches)):
                break
        modules = {path[0] for path in self.watches} | self._held.keys()
        self._namespaces = [sys.modules, *(vars(sys.modules[name]) for name in modules if name in sys.modules)]
        self._namespaces += map(vars, self.classes)
        self._sizes = list(map(len, self._namespaces))

    def renew(self) -> None:
        """Code may name a module or a variable that has come only since."""
        for path in [each for each, watch in self.watches.items() if is_a(watch.value, definitions.KINDS)]:
            self._go_into(path, self.watches[path])
        self.spread()

    def _paths_in(self, module: str, is_wholly: bool) -> Iterator[Path]:
        """A library that is handed a module of settings reads those in capitals."""
        for name, value in list(getattr(sys.modules.get(module), "__dict__", {}).items()):
            is_setting = name.isupper() and is_a(value, UNCHANGING)
            if (is_wholly or is_setting or name in self.attributes) and not name.startswith("__"):
                yield module, (ATTRIBUTE, name)

    def _watch(self, path: Path) -> None:
        earlier = self.watches.get(path)
        if earlier is not None and not earlier.is_superseded:
            return
        holder = sys.modules.get(path[0]) if len(path) == 2 else getattr(self.watches.get(path[:-1]), "value", None)
        how, key = path[-1]
        if not self._is_to_be_sent(path, value := read(holder, path[-1])):
            if earlier is not None and value is UNBOUND and how == ATTRIBUTE and is_a(holder, ModuleType | type):
                self.deleted[path] = Watch.new_version()
            self._forget(path)
            if how == CACHED_RESULT:
                self._empty_caches[path[:-1]] = holder
            return
        place = holder if how == ITEM else vars(holder) if how in (ATTRIBUTE, OPTION) and key != "__func__" else None
        watch = Watch(name_of_variable(path), place, key, functools.partial(read, holder, path[-1]), of_a_module=True)
        if earlier is not None:
            watch.supersede(earlier)
            self._forget(path, keeps_its_place=True)
        self.watches[path] = watch
        self.deleted.pop(path, None)
        if not is_a(watch.value, (*UNCHANGING, *definitions.KINDS, tuple)):
            self.homes.setdefault(id(watch.value), path)
        self._go_into(path, watch)

    def _is_to_be_sent(self, path: Path, value: object) -> bool:
        if value is UNBOUND or path in self._patched:
            return is_patch(value)
        return len(path) > 2 or not _is_of_a_library(path[1][1], value)

    def _forget(self, path: Path, *, keeps_its_place: bool = False) -> None:
        for each in [each for each in self.watches if each[: len(path)] == path] if path in self.watches else ():
            watch = self.watches[each]
            watch.is_superseded = True
            self.in_parts.discard(each)
            if self.homes.get(id(watch.value)) == each:
                del self.homes[id(watch.value)]
            if each != path or not keeps_its_place:
                del self.watches[each]

    def _go_into(self, path: Path, watch: Watch) -> None:
        value = watch.value
        if is_a(value, type) and not is_own(sys.modules.get(path[0])):  # a library's, with a patch in it
            self.in_parts.add(path)
        elif (steps := _parts_of_definition(path, value)) is not None:
            self._empty_caches.pop(path, None)
            self.in_parts.add(path)
            self._paths.extend((*path, step) for step in steps)
        for each in watch.examined.met:
            self._meet(each, is_copied=False)

    def _meet(self, met: Any, *, is_copied: bool) -> None:
        """A function that `is_copied` brings copies of its globals, which the same pickle holds."""
        if is_a(met, ModuleType):
            if is_own(met):
                self._held.setdefault(met.__name__, False)
            else:
                self._patches.add(met)
        elif is_a(met, definitions.KINDS) or is_named_wrapper(met):
            is_named = is_own(sys.modules.get(met.__module__)) and is_importable(met)
            if is_named:
                self.add((met.__module__, *((ATTRIBUTE, name) for name in met.__qualname__.split("."))))
            if is_a(met, type):
                self._meet_class(met, is_users=is_named or met.__module__ == "__main__")
            elif type(met) is FunctionType and (is_named or not is_importable(met)):
                self._meet_function(met, is_copied=is_copied)

    def _add_libraries(self, values: Iterable[object]) -> None:
        for each in values:
            if is_a(each, ModuleType) and not is_own(each):
                self._patches.add(each)

    def _meet_class(self, cls: type, *, is_users: bool) -> None:
        if is_users and cls not in self.classes:
            self.classes[cls] = None
            for each in (*cls.__bases__, type(cls)):
                self._meet(each, is_copied=False)

    def _meet_function(self, function: FunctionType, *, is_copied: bool) -> None:
        module, uses = own_module_of(function), uses_of(function.__code__)
        if module is None and function.__globals__ is not definitions.main_namespace():
            return
        if function.__name__ != "__init__":
            self.stores.add(uses.stores)
        self._use(uses, function.__globals__)
        self._globals.update((id(function.__globals__), name) for name in uses.globals)
        if module is not None and not is_copied:
            self._paths.extend((module.__name__, (ATTRIBUTE, name)) for name in uses.globals if name[:2] != "__")
            if uses.finds_globals:
                self._held[module.__name__] = True

    def _use(self, uses: Uses, namespace: dict[str, Any]) -> None:
        self.attributes |= uses.attributes
        if uses.finds_modules:
            self._finds_modules = True
            self._finds_all = self._finds_all or uses.finds_attributes
        modules = [*_imported_by(uses, namespace.get("__package__") or ""), *map(namespace.get, uses.globals)]
        self._add_libraries(modules)
        for module in filter(is_own, modules):
            name = module.__name__  # type: ignore[union-attr]
            self._held[name] = self._held.get(name) or uses.finds_attributes


def _is_empty(cached: Any) -> bool:
    return not cached.cache_info().currsize


def _imported_by(uses: Uses, package: str) -> Iterator[ModuleType | None]:
    """How many dots an import has is left open."""
    bases = [package.split(".")[:length] for length in range(package.count(".") + 2 if package else 1)]
    for parts in ([*base, *filter(None, name.split("."))] for name in uses.imports for base in bases):
        yield from (sys.modules.get(".".join(parts[:length])) for length in range(1, len(parts) + 1))


def _is_of_a_library(name: str, value: object) -> bool:
    """As after `from os import environ`."""
    if is_a(value, (*UNCHANGING, *definitions.KINDS)):
        return False
    return any(each.get(name) is value for each in _namespaces_of_libraries(len(sys.modules)))


@functools.lru_cache(1)
def _namespaces_of_libraries(_modules: int) -> list[dict[str, Any]]:
    modules = (each for name, each in list(sys.modules.items()) if is_a(each, ModuleType) and "_main__" not in name)
    return [namespace_of(each) for each in modules if not is_own(each)]


def _parts_of_definition(path: Path, value: Any) -> list[Step] | None:
    """Of a class where it is defined, and of what a library's decorator has made of a function."""
    if is_a(value, type):
        is_at_home = name_of_variable(path) == f"{value.__module__}.{value.__qualname__}"
        names = [name for name, each in attributes_of(value).items() if _is_users_attribute(value, name, each)]
        return [(ATTRIBUTE, name) for name in names] if is_at_home else None
    if (
        is_a(value, ModuleType | classmethod | staticmethod)
        or (wrapped := read(value, (ATTRIBUTE, "__wrapped__"))) is UNBOUND
    ):
        return None
    is_function = type(value) is FunctionType
    if is_function and (own_module_of(value) or value.__globals__ is definitions.main_namespace()):
        return None
    if not is_function and own_module_of(type(value)) and not is_a(type(value).__reduce__, FunctionType):
        return None
    steps: list[Step] = [(ATTRIBUTE, "__wrapped__")]
    is_cached = type(value) is definitions.CachedFunction and type(wrapped) is FunctionType
    if can_count_clearings(value):
        steps.append((CLEARINGS, None))
    if is_cached and not _takes_arguments(wrapped):
        steps.append((CACHED_RESULT, None))  # a usual way to keep one object of settings
    if is_function and "registry" in vars(value):
        steps.append((DISPATCH, None))
    else:
        steps += (step for step in public_parts_of(value) if is_function or step[1] == "cache")
    return steps


def public_parts_of(value: object) -> list[Step]:
    """Of a library's object: what may be its options. Its flags and its descriptors say what it has running."""
    attributes = list((attributes_in(value) or {}).items())
    return [
        (OPTION, name)
        for name, each in attributes
        if not (name.startswith("_") or is_a(each, _NO_OPTIONS) or {"fd", "fileno", "pid"} & set(name.split("_")))
    ]


def _takes_arguments(function: Any) -> bool:
    code = getattr(function, "__code__", None)
    return code is None or bool(code.co_argcount or code.co_kwonlyargcount or code.co_flags & _TAKES_ANY_ARGUMENTS)


def _is_users_attribute(cls: type, name: str, attribute: object) -> bool:
    """And not what Python, or the metaclass of a library, has put into the class."""
    if is_a(attribute, _METHODS):
        return True
    if name.endswith("_") or is_a(cls, enum.EnumType):
        return False
    if type(cls) in (type, abc.ABCMeta) or own_module_of(type(cls)) or is_a(attribute, type):
        return not hasattr(type(attribute), "__get__") or own_module_of(type(attribute)) is not None
    return type(attribute) in _PLAIN_DATA and not name.startswith("_")
