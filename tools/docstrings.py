"""The package's docstrings, read without importing it, so that the manual builds without torch."""

import ast
import re
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]


@cache
def definitions():
    """Those at the top level of any module, by (its path in the package, name)."""
    return {
        (path.relative_to(ROOT / "supervisor").with_suffix("").as_posix(), node.name): node
        for path in (ROOT / "supervisor").rglob("*.py")
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
    }


def parts_of(docstring):
    """Its prose, and what its section of `Args:` or `Attributes:` says of each name."""
    prose, *section = re.split(r"\n\n(?:Args|Attributes):\n", docstring or "")
    entries = re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", "".join(section), re.MULTILINE)
    return prose, {name: " ".join(meaning.split()) for name, meaning in entries}
