"""What is public changes only on purpose. public_surface.txt lists each name, argument, field, flag, key and metric.

After a change that is meant, `python -m tests.test_public_surface` writes it afresh.
"""

import inspect
import json
import subprocess
import sys
import tempfile
from dataclasses import fields, is_dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import click
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

import supervisor
import supervisor.mpi
import supervisor.multiprocessing
from supervisor._api.base_stream import BaseStream
from supervisor._api.serving import Serving
from supervisor._api.shared_stream import SharedStream
from supervisor._api.stream import Stream
from supervisor._api.supervisor import Child
from supervisor._child.context import Current
from supervisor._cli.parser import commands
from supervisor._config import keys
from supervisor._core import report
from supervisor._daemon.admin.metrics import _StatusCollector
from supervisor._runtime.pipeline.stats import StageStats
from supervisor._runtime.requests.pool_runner import PoolStats
from supervisor._runtime.requests.shared_stats import SharedStageStats
from tests.processes import wait_until

LISTED = Path(__file__).with_name("public_surface.txt")

# Users get these, but neither import nor make them.
RETURNED = [
    SharedStream,
    Child,
    Current,
    PoolStats,
    SharedStageStats,
    StageStats,
    Stream,
    report.Failure,
    report.ProcessRecord,
    report.Suspect,
]
PROTOCOLS = ("__enter__", "__aenter__", "__iter__", "__aiter__", "__next__", "__anext__", "__call__")


def arguments(name, call):
    """One line has those whose order counts, and each keyword has its own."""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(call).parameters.values()]
    in_order = [each for each in parameters if each.kind is not each.KEYWORD_ONLY and each.name != "self"]
    yield f"{name}{inspect.Signature(in_order)}" + " async" * inspect.iscoroutinefunction(call)
    yield from (f"{name}(*, {each})" for each in parameters if each.kind is each.KEYWORD_ONLY)


def members(cls):
    yield from (f"{cls.__name__}.{each.name}" for each in (fields(cls) if is_dataclass(cls) else ()))
    inherited = next((vars(base) for base in (Serving, BaseStream) if issubclass(cls, base)), {})
    for name, member in {**inherited, **vars(cls)}.items():
        if not name.startswith("_") or name in PROTOCOLS:
            label = f"{cls.__name__}.{name}"
            yield from arguments(label, member) if inspect.isfunction(member) and name not in PROTOCOLS else [label]


def python_names():
    for module in (
        supervisor,
        supervisor.mpi,
        supervisor.multiprocessing,
        supervisor.read,
        supervisor.write,
        *filter(None, [find_spec("torch") and import_module("supervisor.data")]),
    ):
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{module.__name__}.{name}"
            if inspect.isfunction(value) or ("__init__" in vars(value) and value is not report.Report):
                yield from arguments(
                    f"{module.__name__.partition('.')[2]}.{name}"
                    if module in (supervisor.read, supervisor.write)
                    else name,
                    value,
                )
            if inspect.isclass(value):
                yield from members(value)
                yield from (f"{name} is a {base.__name__}" for base in value.__bases__ if base not in (object, Serving))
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
    for table, known in {"[top level]": keys.TOP_KEYS, **keys.TABLES}.items():
        yield from (f"{table} {key}" for key in known)


def ask_a_daemon():
    """Its status and its history."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.toml").write_text('resume = true\nsource = { files = "*.none", watch = true }')

        def words(name, *flags):
            return [sys.executable, "-m", "supervisor", name, f"{folder}/job.toml", f"--state-dir={folder}", *flags]

        def ask(*command):
            return subprocess.run(words(*command), capture_output=True, text=True).stdout

        with subprocess.Popen(words("run")) as daemon:
            try:
                status = wait_until(lambda: '"state": "running"' in (line := ask("status", "--json")) and line)
                return json.loads(status), ask("history", "--csv")
            finally:
                daemon.terminate()


def outputs():
    status, history = ask_a_daemon()
    yield from (f"status --json {key}" for key in status)
    yield from (f"status --json {part}[].{key}" for part in ("stages", "processes") for key in status[part][0])
    yield from (f"history --csv column {at}: {name}" for at, name in enumerate(history.split()[0].split(","), 1))
    yield from metrics(_StatusCollector(lambda: status))
    with supervisor.SharedPipeline(supervisor.Stage(abs)) as shared:
        shared.submit(1).result()
        yield from metrics(shared.collector())


def metrics(collector):
    for family in text_string_to_metric_families(generate_latest(collector).decode()):
        yield from (f"metric {each.name}{{{','.join(each.labels)}}} is a {family.type}" for each in family.samples)


def surface():
    return {*python_names(), *flags(), *file_keys(), *outputs()}


def test_nothing_public_has_come_gone_or_changed_by_accident():
    listed = {line for line in LISTED.read_text().splitlines() if find_spec("torch") or "DataLoader" not in line}
    assert surface() == listed, "if this is meant, run `python -m tests.test_public_surface`"


if __name__ == "__main__":
    assert find_spec("torch"), "without torch, the loader's lines would be lost"
    LISTED.write_text("".join(f"{line}\n" for line in sorted(surface())))
