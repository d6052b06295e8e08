"""What a module makes of a stage's `env` as it is imported. There, a worker is meant to differ from the program."""

import ast
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from supervisor._runtime.program.reach import is_own


def names_made_from(variables: Collection[str]) -> set[str]:
    """Those of variables, attributes, keys and functions. A class of settings may spell a variable in lower case."""
    names = {*variables, *(each.lower() for each in variables)}
    # A module comes after those that it imports.
    for module in [each for each in list(sys.modules.values()) if is_own(each)] if names else ():
        with suppress(OSError, SyntaxError, TypeError):
            source = Path(module.__file__).read_bytes()  # type: ignore[arg-type]
            if any(name.encode() in source for name in names):
                _spread(ast.parse(source), names)
    return names


def _spread(tree: ast.Module, names: set[str]) -> None:
    for function in [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]:
        _rename_locals(function)
    links = [(set(_names_in(cause)), set(made)) for node in ast.walk(tree) for cause, made in _links_in(node)]
    while new := {name for causes, made in links if not names.isdisjoint(causes) for name in made} - names:
        names |= new


def _rename_locals(function: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
    """So that none is taken for a variable of the same name elsewhere, which a worker would then not be sent."""
    nodes = list(ast.walk(function))
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id.isidentifier()]
    shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    shared |= {node.arg for node in nodes if isinstance(node, ast.arg)}  # which a caller's keyword names
    local = {node.id for node in uses if isinstance(node.ctx, ast.Store)} - shared
    for node in uses:
        if node.id in local:
            node.id += f" in {function.name}:{function.lineno}"


def _links_in(node: ast.AST) -> Iterator[tuple[ast.AST, Iterator[str] | list[str]]]:
    if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value is not None:
        yield node.value, _names_set_in(node)
    elif isinstance(node, ast.If):
        yield node.test, _names_set_in(node)
    elif isinstance(node, ast.FunctionDef) and not node.name.startswith("__"):
        yield node, [node.name]
    elif isinstance(node, ast.keyword) and node.arg:
        yield node.value, [node.arg]
    elif isinstance(node, ast.Dict):
        yield from ((value, _names_in(key)) for key, value in zip(node.keys, node.values, strict=True) if key)


def _names_in(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        name = getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "value", None)
        if isinstance(name, str):
            yield name


def _names_set_in(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield node.id if isinstance(node, ast.Name) else node.attr
