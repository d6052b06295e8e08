"""Which storage a path is in."""

import os
import re
from collections.abc import Iterable

from supervisor._child.formats.storage.disk import Disk
from supervisor._child.formats.storage.interface import Storage, StoreError
from supervisor._child.formats.storage.object_store import PACKAGES, Hub, ObjectStore
from supervisor._child.formats.storage.web_server import WebServer
from supervisor._wire.notes import Signature

_ADDRESS = re.compile(r"([A-Za-z][A-Za-z0-9]+)://[^/]*")
_WEB = ("https", "http")


def is_address(path: str) -> bool:
    return "://" in path and _ADDRESS.match(path) is not None


def is_on_the_web(path: str) -> bool:
    """There nothing can be listed, and `?` is no wildcard."""
    return is_address(path) and path.partition(":")[0] in _WEB


def storage_of(path: str) -> Storage:
    if (address := _ADDRESS.match(path)) is None:
        return Disk()
    if address[1] in _WEB:
        return WebServer()
    if address[1] not in PACKAGES:
        known = ", ".join(f"{each}://" for each in (*PACKAGES, *_WEB))
        raise StoreError(f"{address[1]}:// is no known kind of address; there are {known}")
    return Hub(address[0]) if address[1] == "hf" else ObjectStore(address[0])


def signatures_of(paths: Iterable[str]) -> dict[str, Signature]:
    """Of those that are there. They are all in one storage, where a store is asked for one listing."""
    if not (paths := list(paths)):
        return {}
    storage = storage_of(paths[0])
    if len(paths) == 1 or not isinstance(storage, ObjectStore):
        return {path: signature for path in paths if (signature := storage.signature(path))}
    prefix = os.path.commonprefix(paths).rpartition("/")[0] + "/"  # noqa: RUF071  # `commonpath` would drop a slash
    names = [path.removeprefix(prefix) for path in paths]
    found = storage.files_in(prefix, deep=any("/" in name for name in names))
    return {prefix + name: found[name] for name in names if name in found}
