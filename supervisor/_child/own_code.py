"""The user's own code that a worker has imported, so that a finished job can tell when it has been edited."""

import os
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from supervisor._child.imports import is_own_file
from supervisor._wire.named import Named, copied_folders


def checksums_of_own_code(calls: Sequence[Any]) -> dict[str, int]:
    """By path, from the job's folder if they are in it. A package that has a call counts even if it is installed."""
    named = [each for each in calls if isinstance(each, Named)]
    packages = {each.reference.partition(":")[0].partition(".")[0] for each in named}
    folder = next(iter([*copied_folders, *(each.folder for each in named)]), os.getcwd())
    checksums = code_as_it_is({path.removeprefix(os.path.join(folder, "")) for path in _scripts_of(calls)}, folder)
    for name, module in list(sys.modules.items()):
        with suppress(AttributeError, OSError):
            # Not `getattr`, which would load a lazy module.
            path, top = object.__getattribute__(module, "__dict__").get("__file__"), name.partition(".")[0]
            if not isinstance(path, str) or top in sys.stdlib_module_names or top in ("supervisor", "__main__"):
                continue
            if top in packages or is_own_file(name, path):
                checksums[path.removeprefix(os.path.join(folder, ""))] = checksum_of_file(path)
    return checksums


def _scripts_of(calls: Sequence[Any]) -> Iterator[str]:
    """What a program's script defines comes by value, so that is no module here."""
    for call in (getattr(each, "func", each) for each in calls):
        code = getattr(call, "__code__", None) or getattr(call.__call__, "__code__", None)
        if code is not None and getattr(call, "__module__", None) == "__main__":
            yield code.co_filename


def code_as_it_is(paths: Iterable[str], folder: str | os.PathLike[str] = "") -> dict[str, int]:
    """One that is gone is left out: whatever imported it has changed too."""
    checksums = {}
    for path in paths:
        with suppress(OSError):
            checksums[path] = checksum_of_file(os.path.join(folder, path))
    return checksums


def checksum_of_file(path: str | os.PathLike[str]) -> int:
    with open(path, "rb") as file:
        return zlib.crc32(file.read())
