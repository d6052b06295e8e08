"""Python takes a module for unchanged if its size and time are. A quick edit or a deployment may leave both alone."""

import os
import sys
from importlib import machinery

_LIBRARY = os.path.dirname(os.__file__) + os.sep
_INSTALLED = {"site-packages", "dist-packages"}


class _Loader(machinery.SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        # No tool can set a ctime back. After an OSError, Python compiles the source and stores the bytecode afresh.
        if path.endswith(".pyc") and os.stat(path).st_mtime_ns <= os.stat(self.path).st_ctime_ns:
            raise OSError("the source may have changed since")
        return super().get_data(path)


def distrust_older_than_source(folder: str) -> None:
    """For the modules in and below `folder`, except those that are installed."""

    def is_users(path: str) -> bool:
        path = os.path.join(os.path.abspath(path), "")
        inside = path.removeprefix(os.path.join(folder, ""))
        return inside != path and not path.startswith(_LIBRARY) and _INSTALLED.isdisjoint(inside.split(os.sep))

    def finder_for(path: str) -> machinery.FileFinder:
        if not (os.path.isdir(path) and is_users(path)):
            raise ImportError("it is for another hook")
        return machinery.FileFinder(
            path,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_Loader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )

    sys.path_hooks.insert(0, finder_for)
    for path in [each for each in sys.path_importer_cache if os.path.isabs(each) and is_users(each)]:
        del sys.path_importer_cache[path]
