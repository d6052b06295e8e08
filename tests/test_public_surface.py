"""What was released keeps working. public_surface.txt has a line for each name, argument, field, flag and key.

After adding one on purpose, `python -m tests.test_public_surface` adds its line. No line may ever go.
"""

import inspect
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import get_args

import click

import supervisor
import supervisor.mpi
from supervisor._child.context import Current
from supervisor._cli import config
from supervisor._cli.commands import commands
from supervisor._core import report
from supervisor._runtime.pool.service import PoolStats
from supervisor._runtime.stats import StageStats
from supervisor._runtime.stream import Stream
from supervisor._runtime.supervisor import Child

PINNED = Path(__file__).with_name("public_surface.txt")

# Users get these, but neither import nor make them.
RETURNED = [Child, Current, PoolStats, StageStats, Stream, report.Failure, report.ProcessRecord, report.Suspect]
PROTOCOLS = ("__enter__", "__aenter__", "__iter__", "__aiter__", "__next__", "__anext__", "__call__")


def arguments(name, call):
    """One line has those whose order counts, and each keyword has its own."""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(call).parameters.values()]
    in_order = [each for each in parameters if each.kind is not each.KEYWORD_ONLY and each.name != "self"]
    yield f"{name}{inspect.Signature(in_order)}" + " async" * inspect.iscoroutinefunction(call)
    yield from (f"{name}(*, {each})" for each in parameters if each.kind is each.KEYWORD_ONLY)


def members(cls):
    yield from (f"{cls.__name__}.{each.name}" for each in (fields(cls) if is_dataclass(cls) else ()))
    for name, member in vars(cls).items():
        if not name.startswith("_") or name in PROTOCOLS:
            label = f"{cls.__name__}.{name}"
            yield from arguments(label, member) if inspect.isfunction(member) and name not in PROTOCOLS else [label]


def python_names():
    for module in (supervisor, supervisor.mpi):
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{module.__name__}.{name}"
            if inspect.isfunction(value) or ("__init__" in vars(value) and value is not report.Report):
                yield from arguments(name, value)
            if inspect.isclass(value):
                yield from members(value)
                yield from (f"{name} is a {base.__name__}" for base in value.__bases__ if base is not object)
    for cls in RETURNED:
        yield from members(cls)
    for key, values in (("outcome", report.Outcome), ("kind", report.Kind), ("ended", report.Ended)):
        yield from (f"report {key}: {value}" for value in get_args(values))


def flags():
    for name, command in commands.commands.items():
        words = [each for each in command.params if isinstance(each, click.Argument)]
        yield " ".join(["$ supervisor", name, *(each.name.upper() for each in words)])
        for option in (each for each in command.params if isinstance(each, click.Option)):
            values = [""] if option.is_flag else getattr(option.type, "choices", ["VALUE"])
            yield from (f"$ supervisor {name} {flag} {value}".strip() for flag in option.opts for value in values)


def file_keys():
    for home, keys in config._HOMES.items():
        table = home[home.index("[") :] if "[" in home else "[top level]"
        yield from (f"{table} {key}" for key in keys)


def surface():
    return {*python_names(), *flags(), *file_keys()}


def pinned():
    return set(PINNED.read_text().splitlines())


def test_nothing_public_has_gone_or_changed():
    assert sorted(pinned() - surface()) == []


def test_nothing_has_become_public_by_accident():
    assert sorted(surface() - pinned()) == [], "if these are meant, run `python -m tests.test_public_surface`"


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(pinned() | surface())))
