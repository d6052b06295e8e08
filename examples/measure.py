"""The code behind config.example.toml: parse and measure the modules of Python's standard library."""

import ast
import os
import sysconfig
import warnings
from dataclasses import dataclass
from pathlib import Path

LIBRARY = Path(sysconfig.get_path("stdlib"))


@dataclass
class Measures:
    module: Path
    lines: int
    classes: int
    functions: int
    longest_function: str | None


def list_modules(leave_out: list[str]) -> list[Path]:
    """The source. It returns a list, so the progress display can show the time left."""
    modules = []
    for folder, subfolders, names in os.walk(LIBRARY):
        subfolders[:] = [name for name in subfolders if name not in leave_out]
        modules += [Path(folder, name).relative_to(LIBRARY) for name in names if name.endswith(".py")]
    return sorted(modules)


def read(module: Path) -> tuple[Path, bytes]:
    return module, (LIBRARY / module).read_bytes()


def measure(item: tuple[Path, bytes]) -> Measures:
    module, code = item
    with warnings.catch_warnings(action="ignore"):
        nodes = list(ast.walk(ast.parse(code, str(module))))
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    longest = max(functions, key=lambda node: node.end_lineno - node.lineno, default=None)
    return Measures(
        module=module,
        lines=len(code.splitlines()),
        classes=sum(isinstance(node, ast.ClassDef) for node in nodes),
        functions=len(functions),
        longest_function=longest and longest.name,
    )
