"""With `start="fork"`: the objects that workers have from the fork. They are sent only once they have changed."""

from collections.abc import Iterator
from contextlib import suppress
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

from supervisor._child.program.copied_generators import sort_of
from supervisor._runtime.program.reach import is_own, own_module_of
from supervisor._runtime.program.watches import examined_now
from supervisor._wire import definitions, inherited
from supervisor._wire.by_value.classes import attributes_of
from supervisor._wire.by_value.fingerprints import Examined, fingerprint
from supervisor._wire.by_value.importable import is_a, is_importable

_NOT_WORTH_IT = (bool, complex, float, int, type(None), CellType, ModuleType, classmethod, staticmethod, property)
_LEAST_TEXT = 1024


class Inherited(NamedTuple):
    reference: Any
    examined: Examined
    generators: list[Any]  # references to those in it


class Inheritance:
    """`offer` objects until the fork. Only those that are asked for by then are examined, and so can be found later."""

    def __init__(self) -> None:
        self.classes: dict[type, tuple[Any, bytes | None]] = {}  # the script's, each as a reference and an edition
        self._offered: dict[int, object] | None = {}
        self._inherited: dict[int, Inherited] = {}
        self._changed: set[int] = set()  # workers have changed their copies too, so it is no help if these change back

    def offer(self, value: object) -> None:
        if self._offered is None or id(value) in self._offered or is_a(value, _NOT_WORTH_IT):
            return
        if str(type(value).__module__).startswith("supervisor._api"):  # a pool or a pipeline leads to all that it holds
            return
        if not is_a(value, bytes | str) or len(value) >= _LEAST_TEXT:
            self._offered[id(value)] = value
        if is_a(value, definitions.KINDS) and not is_importable(value):
            if is_a(value, type):
                definitions.token_of(value)  # by which a worker finds that it has the class
                self.classes[value] = inherited.reference(value), fingerprint(value)
            for each in _held_by(value):
                self.offer(each)

    def take_in_the_script(self) -> None:
        """For a pool, as it does not know what its calls will need. With the modules that the script has imported."""
        values = list(definitions.main_namespace().values())
        modules = {
            *filter(is_own, values),
            *(own_module_of(each) for each in values if is_a(each, definitions.KINDS)),
        }
        for namespace in [definitions.main_namespace(), *map(vars, filter(None, modules))]:
            for value in [each for name, each in list(namespace.items()) if not name.startswith("__")]:
                self.offer(value)
        assert self._offered is not None
        tried = 0
        while untried := list(self._offered.values())[tried:]:
            tried += len(untried)
            for value in untried:
                self.find(value)

    def close(self) -> None:
        """The fork is next."""
        self._offered = None

    def has(self, value: object) -> bool:
        return id(value) in self._inherited

    def find(self, value: object) -> Inherited | None:
        """Never a function or a class, which go as always, so that their globals are followed."""
        if known := self._inherited.get(id(value)):
            if id(value) in self._changed or known.examined.fingerprint != examined_now(value).fingerprint:
                self._changed.add(id(value))
                return None
            return known
        if self._offered is None or id(value) not in self._offered or is_a(value, definitions.KINDS):
            return None
        examined = examined_now(value)
        for each in examined.met:
            if is_a(each, definitions.KINDS):
                self.offer(each)
        generators = [inherited.reference(each) for each in examined.met if sort_of(each)]
        return self._inherited.setdefault(id(value), Inherited(inherited.reference(value), examined, generators))


def _held_by(definition: Any) -> Iterator[object]:
    if is_a(definition, type):
        yield from (*definition.__bases__, *attributes_of(definition).values())
    elif is_a(definition, FunctionType):
        yield from (*(definition.__defaults__ or ()), *(definition.__kwdefaults__ or {}).values())
        for cell in definition.__closure__ or ():
            with suppress(ValueError):
                yield cell.cell_contents
