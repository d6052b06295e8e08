"""What a fork of the program has already, and so need not be pickled.

held = reference(model)       # before the group is made; keep it until then
data = pickle.dumps(held)     # a few bytes, also from inside another value
pickle.loads(data)            # in a child of `Group(forks=True)`: that child's copy of `model`
"""

import errno
import gc
import itertools
import os
import pickle
import weakref
from typing import Any

# Set in a safe fork, and so in all its children.
is_copy = False
cut_connections: list[str] = []

_references: "weakref.WeakValueDictionary[int, Reference]" = weakref.WeakValueDictionary()
_numbers = itertools.count()
_kept: list["Reference"] = []
_is_older: "weakref.WeakKeyDictionary[type, bool]" = weakref.WeakKeyDictionary()
_classes: "weakref.WeakValueDictionary[int, type]" = weakref.WeakValueDictionary()


class Reference:
    def __init__(self, target: object) -> None:
        self.target, self._number = target, next(_numbers)
        _references[self._number] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return _find, (self._number,)


def reference(target: object) -> Any:
    """Unpickles as `target` itself here, and as its copy in any fork that is made while the reference is alive."""
    return Reference(target)


def enter_copy() -> None:
    """Once the fork has frozen what it has inherited."""
    global is_copy
    is_copy = True
    _kept.extend(_references.values())
    _is_older.clear()


def reduce_class(cls: object) -> tuple[Any, ...] | None:
    """In a copy, for a class that the program has too. One that went back by value would stand in for it."""
    if not (is_copy and isinstance(cls, type)):
        return None
    if cls not in _is_older:
        _is_older[cls] = id(cls) not in map(id, gc.get_objects())  # which leaves out what is frozen
    return (_find_class, (id(cls), cls.__qualname__)) if _is_older[cls] else None


def remedy_for(error: BaseException) -> str | None:
    """If it may come from the use of a connection that the fork has cut. Libraries often keep only the text."""
    chain: list[BaseException] = []
    link: BaseException | None = error if cut_connections else None
    while link is not None and not any(link is each for each in chain):
        chain.append(link)
        link = link.__cause__ or link.__context__
    if not any(map(_says_not_connected, chain)):
        return None
    return (
        f"A worker cannot use a connection that the program had opened ({', '.join(cut_connections[:5])}), or they "
        "would read each other's replies: open it in the worker, on first use or in its initializer or worker_init_fn."
    )


def _says_not_connected(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno == errno.ENOTCONN:
        return True
    return any(isinstance(each, str) and os.strerror(errno.ENOTCONN) in each for each in error.args)


def _find(number: int) -> object:
    if (found := _references.get(number)) is None:
        raise pickle.UnpicklingError("this refers to an object that did not exist when the program was forked")
    return found.target


def _find_class(address: int, name: str) -> type:
    if address not in _classes:
        seen: dict[int, type] = {}
        pending: list[type] = [object]
        while pending and address not in seen:
            if id(cls := pending.pop()) not in seen:
                seen[id(cls)] = cls
                pending += type.__subclasses__(cls)
        if address not in seen or seen[address].__qualname__ != name:
            raise pickle.UnpicklingError(f"the class {name} no longer exists in the program")
        _classes[address] = seen[address]
    return _classes[address]
