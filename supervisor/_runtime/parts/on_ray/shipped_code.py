"""The job's own modules, for nodes that do not have them."""

import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from supervisor._child.imports import is_own_file
from supervisor._core.limits import MIB
from supervisor._core.text import describe_size

Code = dict[str, dict[str, bytes]]  # by the folder on the path, and by the path from there

_MOST_BYTES = 64 * MIB
_LARGEST_DATA_FILE = MIB  # in a package


def code_of(folder: Path, packages: Iterable[str], *, of_program: bool) -> Code:
    """The modules and packages in `folder`, and beside the program's own modules. `packages` need no `__init__.py`."""
    roots, named = {str(folder): None}, set(packages)
    for name, module in list(sys.modules.items()) if of_program else ():
        path = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(path, str) and name.partition(".")[0] != "supervisor" and is_own_file(name, path):
            depth = name.count(".") + (Path(path).stem == "__init__")
            roots.setdefault(os.path.abspath(os.path.join(path, *[".."] * (depth + 1))))
            named.add(name.partition(".")[0])
    code = {
        root: {str(each.relative_to(root)): each.read_bytes() for each in _files(Path(root), named)} for root in roots
    }
    if (size := sum(len(data) for files in code.values() for data in files.values())) > _MOST_BYTES:
        raise ValueError(
            f"ray: the job's modules have {describe_size(size)}, and at most {describe_size(_MOST_BYTES)} are sent; "
            "give the job a folder of its own, or install them on the nodes"
        )
    return code


def unpack(code: Code, scratch: str) -> tuple[list[str], list[str]]:
    """The folders for the path, and those of them that are copies. One that this node has as it is serves itself."""
    folders = []
    for number, (root, files) in enumerate(code.items()):
        folders.append(folder := root if _has_all(root, files) else os.path.join(scratch, str(number)))
        os.makedirs(folder, exist_ok=True)
        for name, data in files.items() if folder != root else ():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
    return folders, [each for each in folders if each not in code]


def _files(root: Path, named: set[str]) -> Iterator[Path]:
    for entry in sorted(root.iterdir()):
        if entry.suffix == ".py" and entry.is_file():
            yield entry
        elif entry.name != "supervisor" and (entry / "__init__.py").is_file():
            members = (each for each in entry.rglob("[!.]*") if each.is_file() and each.suffix != ".pyc")
            yield from (each for each in members if each.suffix == ".py" or each.stat().st_size <= _LARGEST_DATA_FILE)
        elif entry.name in named and entry.is_dir():
            yield from entry.rglob("*.py")


def _has_all(root: str, files: dict[str, bytes]) -> bool:
    try:
        return os.path.isdir(root) and all(Path(root, name).read_bytes() == data for name, data in files.items())
    except OSError:
        return False
