"""What an initializer or a constructor has put into a variable outlasts the program's changes to its other entries.

What calls put there does not: that may be a cache, which the program has cleared since.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any, NamedTuple

from supervisor._wire import definitions
from supervisor._wire.by_value.fingerprints import fingerprint
from supervisor._wire.by_value.importable import is_a

_MOST_ENTRIES = 10_000  # of a variable. To copy a larger table would cost a fork the memory that it shares
_ABSENT = object()


class _Holder(NamedTuple):
    """A dict, a list, a set or an object's attributes, at or inside a variable."""

    keys: tuple[object, ...]  # the way to it
    entries: Any
    earlier: Any  # a copy of them, from before the setup


class _Change(NamedTuple):
    keys: tuple[object, ...]
    earlier: Any
    later: Any
    programs_keys: set[object]  # when its copy last came


_variables: dict[object, object] = {}
_before: dict[int, tuple[object, list[_Holder]]] | None = None  # by a variable's id, during a setup
_changes: dict[int, tuple[object, list[_Change]]] = {}


def arrive(name: object, value: object) -> None:
    """A variable has been given its value in the program."""
    if (replaced := _variables.get(name)) is not value:
        _changes.pop(id(replaced), None)
    _variables[name] = value
    if _before is not None and id(value) not in _before:
        _before[id(value)] = value, list(_holders_in(value))


@contextmanager
def noting_changes() -> Iterator[None]:
    global _before
    _before = before = {id(value): (value, list(_holders_in(value))) for value in _variables.values()}
    try:
        yield
    finally:
        _before = None
    for value, holders in before.values():
        for keys, entries, earlier in filter(_differs, holders):
            change = _Change(keys, earlier, _copy(entries), _keys_of(earlier))
            _changes.setdefault(id(value), (value, []))[1].append(change)


def carry_over(own: object, copy: object) -> None:
    """Into the program's newer copy of a variable, which is about to replace what this worker has in it."""
    for keys, earlier, later, programs_keys in _changes.get(id(own), (own, []))[1]:
        ours, theirs = _find(own, keys), _find(copy, keys)
        if ours is theirs or type(ours) is not type(theirs):
            continue
        if programs_keys and programs_keys.isdisjoint(_keys_of(theirs)):  # so the program has cleared it
            earlier.clear()
            later.clear()
        programs_keys.clear()
        programs_keys.update(_keys_of(theirs))
        if is_a(theirs, dict) and is_a(later, dict):
            _carry_over_keys(earlier, later, ours, theirs)
        elif is_a(theirs, set) and is_a(later, set):
            theirs.difference_update(earlier - later)
            theirs.update(later - earlier)
        elif is_a(theirs, list) and is_a(later, list) and _are_alike(theirs[: len(earlier)], earlier):
            theirs[: len(earlier)] = later


def _carry_over_keys(earlier: dict[Any, Any], later: dict[Any, Any], ours: Any, theirs: Any) -> None:
    for key in _changed_keys(earlier, later):
        if not _are_alike(dict.get(theirs, key, _ABSENT), earlier.get(key, _ABSENT)):
            earlier.pop(key, None)  # the program has set it too, so it is the program's from now on
            later.pop(key, None)
        elif key in ours:
            theirs[key] = ours[key]
        else:
            theirs.pop(key, None)


def _holders_in(value: object) -> Iterator[_Holder]:
    queue, seen, room = deque[tuple[tuple[object, ...], object]]([((), value)]), set[int](), _MOST_ENTRIES
    while queue:
        keys, each = queue.popleft()
        if (entries := _entries_of(each)) is not None and id(entries) not in seen and len(entries) <= room:
            seen.add(id(entries))
            room -= len(entries)
            yield (holder := _Holder(keys, entries, _copy(entries)))
            if is_a(entries, dict):
                queue.extend(((*keys, key), inner) for key, inner in holder.earlier.items())


def _find(value: object, keys: tuple[object, ...]) -> Any:
    entries = _entries_of(value)
    for key in keys:
        entries = _entries_of(dict.get(entries, key)) if is_a(entries, dict) else None
    return entries


def _entries_of(value: object) -> Any:
    if is_a(value, dict | list | set):
        return value
    if not is_a(value, (ModuleType, *definitions.KINDS)):
        with suppress(Exception):  # it has none, or is a proxy
            return attributes if type(attributes := object.__getattribute__(value, "__dict__")) is dict else None
    return None


def _keys_of(entries: Any) -> set[object]:
    return set(range(len(entries)) if is_a(entries, list) else entries or ())


def _copy(entries: Any) -> Any:
    return dict(dict.items(entries)) if is_a(entries, dict) else set(entries) if is_a(entries, set) else list(entries)


def _differs(holder: _Holder) -> bool:
    earlier, later = holder.earlier, _copy(holder.entries)
    if is_a(later, dict):
        return bool(_changed_keys(earlier, later))
    return bool(earlier != later if is_a(later, set) else list(map(id, earlier)) != list(map(id, later)))


def _changed_keys(earlier: dict[Any, Any], later: dict[Any, Any]) -> list[object]:
    return [key for key in earlier | later if earlier.get(key, _ABSENT) is not later.get(key, _ABSENT)]


def _are_alike(one: object, other: object) -> bool:
    return one is other or (one is not _ABSENT and other is not _ABSENT and fingerprint(one) == fingerprint(other))
