"""What a script's code may find without naming it: by `globals()`, `eval`, `__subclasses__()` or an annotation."""

import re
from collections.abc import Iterator
from types import FunctionType
from typing import Any

from supervisor._child.program import parcels
from supervisor._runtime.program.code_uses import uses_of
from supervisor._runtime.program.reach import Reach
from supervisor._wire import definitions
from supervisor._wire.by_value.importable import is_a
from supervisor._wire.by_value.shipper import can_be_shipped
from supervisor._wire.definitions import Call


class Unnamed:
    def __init__(self) -> None:
        self.globals: dict[str, object] = {}
        self._classes: dict[type, None] = {}
        self._tried: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self.globals or self._classes)

    def steps(self) -> tuple[Call, Call]:
        return Call(parcels.fill_main, self.globals), Call(parcels.keep_classes, list(self._classes))

    def add(self, sent: list[Any], reach: Reach) -> bool:
        """Returns whether there are more."""
        main, known = definitions.main_namespace(), len(self.globals) + len(self._classes)
        names = {name for each in sent if each.__module__ == "__main__" for name in _unnamed_by(each)}
        for name in names & main.keys() - self._tried:
            self._tried.add(name)
            if (
                not name.startswith("__")
                and type(main[name]).__module__.partition(".")[0] != "supervisor"
                and can_be_shipped(main[name])
            ):
                self.globals[name] = main[name]
        if "__subclasses__" in reach.attributes:
            for cls in list(reach.classes):
                self._classes |= dict.fromkeys(filter(can_be_shipped, type.__subclasses__(cls)))
        return len(self.globals) + len(self._classes) > known


def _unnamed_by(definition: Any) -> Iterator[str]:
    if type(definition) is FunctionType and uses_of(definition.__code__).finds_globals:
        yield from definitions.main_namespace()
    if is_a(definition, type):  # a function's annotations often name what is slow to import, and are seldom read
        for each in definitions.annotations_of(definition).values():
            yield from re.findall(r"\w+", each if is_a(each, str) else " ".join(re.findall(r"'(.*?)'", repr(each))))
