"""Naming the item that a worker holds, without running any of the user's code in the supervisor."""

import io
import pickle
from contextlib import suppress
from typing import Any, NoReturn

from supervisor._child.tasks.errands import describe_call
from supervisor._core.dataflow.chunk import INTS, JSON, PICKLES, RAW, TEXT, Chunk
from supervisor._core.failure.hiding import hide
from supervisor._core.report import Failure
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.tasks.task import Errand
from supervisor._wire import items
from supervisor._wire.arena import Arena

_PATIENCE = 5.0  # the item's class may need a slow import
_MOST_PLAIN_BYTES = 1024 * 1024


def describe_item(group: Group, arena: Arena | None, failure: Failure, chunks: list[Chunk], *, batched: bool) -> None:
    """Fill in `failure.item`, at the latest before the group has closed."""
    if all(chunk.kind in (INTS, TEXT, RAW, JSON) for chunk in chunks):
        failure.item = items.describe_encoded(chunks, None, batched=batched)
        return

    def on_end(errand: Errand) -> None:
        if errand.returned is not None:
            failure.item = hide(pickle.loads(errand.returned))  # a string of our own making
        chunks.clear()  # which kept their slots claimed

    chunks = list(chunks)
    packed = list(map(items.detach, chunks))
    spec = Spec(
        name="item describer",
        role="function",
        settings=pickle.dumps((describe_call, (packed, batched))),
        fds={"arena": arena.fd} if arena else {},
        timeout=_PATIENCE,
        errand=True,
    )
    with suppress(OSError):  # the item's index will have to do
        Errand(group, spec, on_end)


def describe_if_plain(chunks: list[Chunk], *, batched: bool) -> str | None:
    """None unless the items are small, and made of nothing but numbers, text and built-in containers."""
    if any(chunk.slot for chunk in chunks) or sum(chunk.weight for chunk in chunks) > _MOST_PLAIN_BYTES:
        return None
    values: list[object] = []
    with suppress(pickle.UnpicklingError, IndexError, EOFError, ValueError):
        for chunk in chunks:
            if chunk.kind == PICKLES:
                read = io.BytesIO(chunk.payload).read
                values += (load_plain(read(size)) for size in chunk.table)
            else:
                values += items.decode(chunk, None)
        return items.describe(values if batched else values[0])
    return None


def load_plain(pickled: bytes) -> Any:
    """It refuses whatever is not built in."""
    return _PlainUnpickler(io.BytesIO(pickled)).load()


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError
