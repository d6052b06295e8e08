"""Encoding a pool's calls: a function with its arguments, behind a pointer to the program as it then is."""

import importlib
import io
import pickle
import sys
from functools import reduce
from types import CellType, FunctionType, ModuleType
from typing import Any

from supervisor._child.program import pool_calls, snapshot
from supervisor._child.program.copied_generators import sort_of
from supervisor._child.program.pool_calls import Invocation
from supervisor._core.dataflow.chunk import Chunk
from supervisor._runtime.program.program import Edition, Program, before
from supervisor._runtime.program.versions import reduce_function
from supervisor._runtime.requests.packer import Packer
from supervisor._runtime.requests.sent_definitions import Sent, SentDefinitions
from supervisor._wire import definitions, items, pickling, shipping
from supervisor._wire.by_value.importable import is_a, is_importable, is_named_wrapper
from supervisor._wire.by_value.mapped import reduce_mapped, reduce_shared
from supervisor._wire.definitions import Call


class CallPacker:
    """Any thread may `pack`."""

    def __init__(self, packer: Packer, program: Program) -> None:
        self.program = program
        self.sent = SentDefinitions(program, packer.pack, self.renew)
        self.calls_with_a_prefix = 0  # of this edition
        self._packer = packer
        self._announced: Edition | None = None  # which a replacement will read
        self._met: dict[int, object] = {}  # what has gone by name
        self.forked_script: dict[str, Any] | None = None  # its definitions at the fork, if workers stay as they were
        self._prefix: tuple[bytes, Edition | None, Chunk | None] = b"", None, None

    def pack(self, call: Invocation | Sent, *, is_setup: bool = False) -> tuple[Chunk, object]:
        """The call, and what it points to. Keep that for as long as a worker may read it."""
        if not is_setup and (data := self._pickle_plainly(call)):  # type: ignore[arg-type]
            data = (prefix := self._prefix)[0] + data
            return items.chunk_of(data) if len(data) < items.LARGE else self._packer.pack(None, lambda *_: data), prefix
        held: list[object] = []

        def dumps(value: object, buffer_callback: shipping.BufferCallback | None) -> bytes:
            file = io.BytesIO()
            pickler = _CallPickler(file, pickling.PROTOCOL, buffer_callback=buffer_callback)
            pickler.packer, pickler.held, pickler.is_setup = self, held, is_setup
            pickler.dump(value)
            held.append(prefix := self._prefix)
            return b"".join([prefix[0], file.getbuffer()])

        return self._packer.pack(call, dumps), held

    def renew(self) -> None:
        with self.program.still():
            if (edition := self.program.edition()) is not self._prefix[1]:
                self.calls_with_a_prefix = 0
                chunk = self._packer.pack_for_all(edition.snapshot)
                self._prefix = before(Call(pool_calls.follow, edition.number, items.detach(chunk))), edition, chunk

    def announce(self) -> bytes:
        """An update for all workers, after which calls need not point to the edition."""
        with self.program.still():
            _, edition, chunk = self._prefix
            assert edition is not None
            self._prefix, self._announced = (b"", edition, chunk), edition
            return before(Call(snapshot.take_in, edition.number, edition.snapshot), pickle.dumps(None))

    def stop_following(self) -> None:
        """The fork is next. What it has goes by name alone from now on, and so without its globals."""
        script = definitions.main_namespace().items()
        self.forked_script = {name: each for name, each in list(script) if is_a(each, definitions.KINDS)}

    def goes_by_name(self, definition: Any) -> bool:
        if self.forked_script is not None:
            return is_importable(definition) or _is_in(self.forked_script, definition)
        if (is_found := is_importable(definition)) and id(definition) not in self._met:
            with self.program.still():
                self.program.meet([definition])
                self.renew()
            self._met[id(definition)] = definition
        return is_found

    def close(self) -> None:
        self.sent.clear()
        self._announced = None
        self._prefix = b"", None, None
        self.program.close()

    def _pickle_plainly(self, call: Invocation) -> bytes | None:
        """If it is clear at a glance that this will do. It takes a third of the time."""
        function, args, kwargs = call
        if type(function) is not FunctionType or not (id(function) in self._met or self.goes_by_name(function)):
            return None
        if not items.SCALARS.issuperset(map(type, (*args, *kwargs.values()) if kwargs else args)):
            return None
        module, name = function.__module__, function.__qualname__
        if getattr(sys.modules.get(module), name, None) is not function:  # it is in a class, or its name is another's
            return None
        return pickle.dumps((module, name, args, kwargs), pickling.PROTOCOL)


def _is_in(script: dict[str, Any], definition: Any) -> bool:
    first, *rest = getattr(definition, "__qualname__", "").split(".")
    is_current = script.get(first) is definitions.main_namespace().get(first)
    return is_current and reduce(lambda each, name: getattr(each, name, None), rest, script.get(first)) is definition


class _CallPickler(shipping.Pickler):
    """Code is pickled once, in `sent`. What differs from one closure to the next is pickled as arguments are."""

    packer: CallPacker
    held: list[object]
    is_setup: bool

    def reducer_override(self, obj: Any) -> Any:
        packer = self.packer
        if isinstance(obj, definitions.KINDS):
            return NotImplemented if packer.goes_by_name(obj) else self._reduce_definition(obj)
        if type(obj) is Sent:
            self.held.append(obj)
            return obj.reduced
        if type(obj) is CellType:
            return definitions.reduce_cell(obj)
        if isinstance(obj, ModuleType):
            return (
                (importlib.import_module, (obj.__name__,)) if packer.goes_by_name(obj) else self._reduce_definition(obj)
            )
        if packer.forked_script is None and packer.program.inheritance and packer.program.inheritance.has(obj):
            return self._reduce_definition(obj)
        if callable(obj) and is_named_wrapper(obj):
            packer.goes_by_name(obj)
        if sort_of(obj):
            return packer.program.versions.generators.reduce(obj, for_one_call=not self.is_setup)
        if reduced := reduce_mapped(obj, shares=True) if self.is_setup else reduce_shared(obj):
            self.held.append(obj)  # it is lent only for as long as it lives
            return reduced
        return super().reducer_override(obj)

    def _reduce_definition(self, definition: object) -> Any:
        sent, main = self.packer.sent, definitions.main_namespace()
        if not isinstance(definition, FunctionType) or main.get(definition.__qualname__) is definition:
            return self.reducer_override(sent.whole(definition))
        return reduce_function(definition, pool_calls.function_like, sent.template_for(definition))
