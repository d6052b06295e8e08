"""The workers of a stage all run the code that the first of them found, whatever has happened on the disk since.

They share a file in memory, to which each appends what it imports of the user's own code. The first entry counts.
"""

import importlib.util
import marshal
import os
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

from supervisor._child.imports import ImportWatcher, is_own_file
from supervisor._child.program import copied_generators

_HEADER = struct.Struct("=II")  # an entry's size and checksum


class KeptCode(ImportWatcher):
    def __init__(self) -> None:
        self.fd: int | None = None
        self._entries: dict[str, tuple[str, list[str] | None, bytes]] = {}  # the file, a package's folders, the code
        self._size = 0

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if target is not None:  # the user's code asks for a reload
            return None
        if name in self._entries or name in self._read_on():
            file, folders, _ = self._entries[name]
            spec = importlib.util.spec_from_file_location(name, file, submodule_search_locations=folders)
        else:
            spec = self.find_behind(name, path, target)
        is_own = spec and isinstance(spec.loader, SourceFileLoader) and is_own_file(name, spec.origin)
        return self.watched(spec) if is_own else spec

    def execute(self, loader: Any, module: ModuleType) -> None:
        exec(self._code_of(module, loader), vars(module))
        for value in {id(each): each for each in vars(module).values() if copied_generators.sort_of(each)}.values():
            copied_generators.make_own(value, copied_generators.Recipe())

    def _code_of(self, module: ModuleType, loader: SourceFileLoader) -> CodeType:
        name = module.__name__
        if name not in self._entries:
            code = loader.get_code(name)
            assert code is not None
            self._append(marshal.dumps((name, loader.path, vars(module).get("__path__"), marshal.dumps(code))))
            if name not in self._read_on():
                return code
        return marshal.loads(self._entries[name][2])  # type: ignore[no-any-return]

    def _append(self, entry: bytes) -> None:
        if self.fd is not None:
            with suppress(OSError):
                os.write(self.fd, _HEADER.pack(len(entry), zlib.crc32(entry)) + entry)

    def _read_on(self) -> dict[str, Any]:
        """Up to an entry that is being written, or whose writer was killed."""
        while self.fd is not None and len(header := os.pread(self.fd, _HEADER.size, at := self._size)) == _HEADER.size:
            size, checksum = _HEADER.unpack(header)
            if zlib.crc32(entry := os.pread(self.fd, size, at + _HEADER.size)) != checksum:
                break
            name, *rest = marshal.loads(entry)
            self._entries.setdefault(name, tuple(rest))
            self._size = at + _HEADER.size + size
        return self._entries


kept_code = KeptCode()
