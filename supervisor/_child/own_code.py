"""The user's own code that a worker has imported, so that a finished job can tell when it has been edited."""

import os
import sys
import zlib
from collections.abc import Iterable
from contextlib import suppress

from supervisor._child.imports import is_own_file
from supervisor._wire.named import Named, copied_folders


def checksums_of_own_code(call: Named) -> dict[str, int]:
    """By path, from the file's folder if they are in it. The package that has `call` counts even if it is installed."""
    package, checksums = call.reference.partition(":")[0].partition(".")[0], {}
    folder = next(iter(copied_folders), call.folder)
    for name, module in list(sys.modules.items()):
        with suppress(AttributeError, OSError):
            # Not `getattr`, which would load a lazy module.
            path, top = object.__getattribute__(module, "__dict__").get("__file__"), name.partition(".")[0]
            if not isinstance(path, str) or top in sys.stdlib_module_names or top in ("supervisor", "__main__"):
                continue
            if top == package or is_own_file(name, path):
                checksums[path.removeprefix(os.path.join(folder, ""))] = checksum_of_file(path)
    return checksums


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
