"""Which files a pattern matches. This is the one rule for all that a folder can hold.

An item is a regular file, or a link to one. Links to folders are followed, but no folder is listed twice, its own
name counts before a link's, and `**` follows no link upwards. Paths are spelled as `glob` spells them, since they
are stored.
"""

import glob
import os
import re
import stat
from collections import deque
from collections.abc import Callable, Iterator
from fnmatch import translate

from supervisor._child.formats.storage.addresses import is_address, is_on_the_web, storage_of
from supervisor._child.formats.storage.interface import StoreError
from supervisor._wire.notes import Signature, signature_of

LEFT_OUT = "is left out: it is no regular file, nor a link to one"

Places = frozenset[int]  # the parts of the pattern that a folder's entries may match


def has_wildcard(path: str) -> bool:
    return glob.has_magic(path) and not is_on_the_web(path)


def root_of(pattern: str) -> str:
    """The folder before the first wildcard."""
    root = os.path.dirname(pattern)
    while glob.has_magic(root):
        root = os.path.dirname(root)
    return root


class Listing:
    """One look, from `folder`. Afterwards it knows what it could not read, and what matched but is no file."""

    def __init__(self, pattern: str, folder: str = "") -> None:
        self.unreadable: dict[str, str] = {}  # the path, and why
        self.left_out: list[str] = []
        self.error: StoreError | None = None
        self._signatures: dict[str, Signature] = {}  # in a store, whose listing tells them
        self._pattern, self._folder, self._root = pattern, folder, root_of(pattern)
        self._parts = [part for part in pattern[len(self._root) :].split("/") if part]
        self._parts += ["*"] * (self._parts[-1:] == ["**"])
        self._matchers = list(map(_matcher, self._parts))

    def __iter__(self) -> Iterator[str]:
        return self._in_store() if is_address(self._pattern) else self._on_disk()

    def would_find(self, address: str) -> bool:
        if not has_wildcard(self._pattern):
            return address == self._pattern
        return address.startswith(f"{self._root}/") and self._matches(address[len(self._root) + 1 :])

    def signature_of(self, path: str) -> Signature | None:
        return self._signatures.get(path) if is_address(path) else signature_of(path)

    def _in_store(self) -> Iterator[str]:
        storage = storage_of(self._pattern)
        if not has_wildcard(self._pattern):
            signature = storage.signature(self._pattern)
            self._signatures = {self._pattern: signature} if signature else {}
        elif not is_address(self._root):
            raise StoreError(f"{self._pattern} has a wildcard in the name of its bucket; name one bucket")
        elif not self._pattern.endswith("/"):
            found = {}
            try:
                found = storage.files_in(self._root, deep=len(self._parts) > 1)
            except StoreError as error:
                self.error = error
                self.unreadable[self._root] = str(error).removeprefix(f"{self._root}: ")
            self._signatures = {f"{self._root}/{name}": found[name] for name in found if self._matches(name)}
        yield from self._signatures

    def _matches(self, path: str) -> bool:
        """From the root."""
        (*folders, name), places, last = path.split("/"), self._reach(0), len(self._parts) - 1
        for folder in folders:
            places = self._inside([place for place in places if self._matchers[place](folder)])
        return last in places and bool(self._matchers[last](name))

    def _on_disk(self) -> Iterator[str]:
        if not glob.has_magic(self._pattern):  # whatever it is, it was asked for by name
            place = os.path.join(self._folder, self._pattern)
            yield from [self._pattern] * (os.path.lexists(place) and not os.path.isdir(place))
            return
        seen: dict[tuple[int, int], Places] = {}
        self._folders = deque([] if self._pattern.endswith("/") else [(self._root, self._reach(0))])
        while self._folders:
            path, places = self._folders.popleft()
            try:
                status = os.stat(self._whole(path))
                earlier = seen.get(identity := (status.st_dev, status.st_ino), frozenset())
                seen[identity] = earlier | places
                yield from self._list(path, places - earlier)
            except (FileNotFoundError, NotADirectoryError):
                pass  # it has just gone
            except OSError as error:
                self.unreadable[path or "."] = error.strerror or str(error)

    def all_sorted(self) -> list[str]:
        """For a look that is the only one, and so may miss nothing."""
        paths = sorted(self)
        if self.error is not None:
            raise self.error
        for folder, why in self.unreadable.items():
            raise OSError(
                f"{folder} cannot be read, so files may be missing: {why}; allow that, or narrow {self._pattern!r}"
            )
        return paths

    def _list(self, folder: str, places: Places) -> Iterator[str]:
        prefix, last = os.path.join(folder, ""), len(self._parts) - 1
        is_wanted = self._matchers[last] if last in places else lambda _: None
        others = []
        if any(glob.has_magic(self._parts[place]) for place in places):
            with os.scandir(self._whole(folder)) as entries:
                for entry in entries:
                    if not entry.is_file(follow_symlinks=False):
                        others.append(entry.name)
                    elif is_wanted(entry.name):
                        yield prefix + entry.name
            others += {self._parts[place] for place in places} & {".", ".."}
        else:  # which needs no leave to read the folder
            others += {self._parts[place] for place in places}
        for name in sorted(others):
            matched = [place for place in places if self._matchers[place](name)]
            if matched and self._examine(prefix + name, matched):
                yield prefix + name

    def _examine(self, path: str, matched: list[int]) -> bool:
        """Whether it is an item. A folder is noted for later."""
        whole, last = self._whole(path), len(self._parts) - 1
        try:
            mode = os.stat(whole).st_mode
        except PermissionError as error:
            self.unreadable[path] = error.strerror or ""
            return False
        except OSError:
            self.left_out += [path] * os.path.lexists(whole)  # it may have led to a folder of items
            return False
        if not stat.S_ISDIR(mode):
            self.left_out += [path] * (last in matched and not stat.S_ISREG(mode))
            return last in matched and stat.S_ISREG(mode)
        is_link = os.path.islink(whole)
        if is_link and _leads_upwards(whole):
            matched = [place for place in matched if self._parts[place] != "**"]
        if places := self._inside(matched):
            self._folders.append((path, places)) if is_link else self._folders.appendleft((path, places))
        return False

    def _inside(self, matched: list[int]) -> Places:
        """For the entries of a folder that has matched those parts."""
        last = len(self._parts) - 1
        following = (self._reach(place + (self._parts[place] != "**")) for place in matched if place < last)
        return frozenset[int]().union(*following)

    def _reach(self, place: int) -> Places:
        """`**` also matches no folder at all."""
        end = next(at for at in range(place, len(self._parts)) if self._parts[at] != "**")
        return frozenset(range(place, end + 1))

    def _whole(self, path: str) -> str:
        return os.path.join(self._folder, path) or "."


def _matcher(part: str) -> Callable[[str], object]:
    return re.compile(("" if part.startswith(".") else r"(?!\.)") + translate(part)).match


def _leads_upwards(link: str) -> bool:
    here, target = os.path.realpath(os.path.dirname(link) or "."), os.path.realpath(link)
    return os.path.commonpath([here, target]) == target
