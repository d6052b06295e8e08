"""docs/reference/api.md, from the signatures and docstrings of all that is public."""

import ast
import copy
import textwrap

from supervisor._core.options import STAGE_OPTIONS, Stage
from tools.docstrings import ROOT, definitions, parts_of

TARGET = ROOT / "docs/reference/api.md"

HEAD = """\
<!-- Made from the docstrings by `./dev docs`. Change those, and not this page. -->

# The Python API

Import these from `supervisor`, unless a heading names another module. Times are in seconds, and sizes in bytes. The
[guides](../index.md#which-do-i-want) show them at work.
"""

STANDARD_POOL = "supervisor.multiprocessing.Pool"
# The module, the name there, and the heading if that is another.
SECTIONS = {
    "Pipelines": [
        ("_core/options", "Stage"),
        ("_api/pipeline", "Pipeline"),
        ("_core/drop", "Drop", "DROP"),
        ("_child/memory/unique", "Unique"),
    ],
    "Sources and sinks": [
        *(("read", name, f"read.{name}") for name in ("lines", "jsonl", "csv", "parquet", "files")),
        *(("write", name, f"write.{name}") for name in ("jsonl", "csv", "parquet")),
    ],
    "Servers": [("_api/shared_pipeline", "SharedPipeline"), ("_api/pool", "Pool")],
    "In place of multiprocessing": [("_api/standard_pool", "Pool", STANDARD_POOL)],
    "Training": [
        ("_data/loader", "DataLoader", "supervisor.data.DataLoader"),
        ("_api/launch", "launch"),
        ("_api/launch", "launch_async"),
        ("mpi", "install_abort_hook", "supervisor.mpi.install_abort_hook"),
    ],
    "Processes": [("_api/supervisor", "Supervisor")],
    "Inside a child": [
        *(("_child/context", name) for name in ("current", "count", "Retry", "heartbeat", "announce_errors")),
        ("_child/stopping", "Shutdown"),
    ],
    "Failures": [
        *(("_core/report", name) for name in ("ProcessFailed", "Overloaded", "Report")),
        ("_wire/wrapper", "ExceptionWrapper"),
    ],
    "What you are given, and do not import": [
        ("_api/stream", "Stream"),
        ("_api/shared_stream", "SharedStream"),
        ("_api/supervisor", "Child"),
        ("_child/context", "Current"),
        ("_runtime/pipeline/stats", "StageStats"),
        ("_runtime/requests/shared_stats", "SharedStageStats"),
        ("_runtime/requests/pool_runner", "PoolStats"),
    ],
}
PRIVATE_BASES = {"Serving": "_api/serving", "BaseStream": "_api/base_stream"}


def text():
    paragraphs = [HEAD.rstrip()]
    for title, members in SECTIONS.items():
        paragraphs.append(f"## {title}")
        for module, name, *heading in members:
            node = definitions()[module, name]
            paragraphs += describe_stage() if name == "Stage" else describe(node, *heading or [name])
    return "\n\n".join(paragraphs) + "\n"


def describe(node, heading):
    prose, meanings = parts_of(ast.get_docstring(node))
    is_class = isinstance(node, ast.ClassDef)
    methods = methods_of(node) if is_class else {}
    call = methods.get("__init__") if is_class else node
    yield f"### `{heading}`"
    if call is not None and node.name not in {name for _, name in SECTIONS["What you are given, and do not import"]}:
        yield signature(node.name, call)
    yield prose
    if meanings:
        yield table("Argument" if call else "Attribute", meanings)
    for name, method in methods.items():
        if not name.startswith("_") and heading != STANDARD_POOL:  # whose methods Python documents
            yield f"#### `{node.name}.{name}`"
            if "property" not in map(ast.unparse, method.decorator_list):
                yield signature(name, method)
            yield ast.get_docstring(method)  # a public method without one stops the build here


def describe_stage():
    """Its signature and most of its docstring are made as it is imported."""
    prose, meanings = parts_of(Stage.__doc__)
    keywords = ", ".join(f"{name}={option.default!r}" for name, option in STAGE_OPTIONS.items())
    *others, last = (f"`{name}`" for name, option in STAGE_OPTIONS.items() if option.for_sink)
    yield "### `Stage`"
    yield text_block(f"Stage(call, *, {keywords})")
    yield prose
    yield table("Argument", meanings)
    yield f"Of these, a file's [`call` sink](configuration.md#sink) takes {', '.join(others)} and {last}."


def table(title, meanings):
    rows = [f"| `{name}` | {meaning} |" for name, meaning in meanings.items()]
    return "\n".join([f"| {title} | Meaning |", "| --- | --- |", *rows])


def methods_of(node):
    names = [ast.unparse(each).partition("[")[0] for each in node.bases]
    bases = [definitions()[PRIVATE_BASES[name], name] for name in names if name in PRIVATE_BASES]
    inherited = [each for base in bases for each in base.body]
    functions = [each for each in node.body + inherited if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)]
    own = {each.name: each for each in functions if each in node.body}
    return own | {each.name: each for each in functions if each.name not in own and each.name != "__init__"}


def signature(name, function):
    arguments = copy.deepcopy(function.args)
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    listed = ast.unparse(arguments).removeprefix("self").removeprefix(", ").removeprefix("/, ")
    return text_block(f"{'await ' * isinstance(function, ast.AsyncFunctionDef)}{name}({listed})")


def text_block(line):
    return f"```text\n{textwrap.fill(line, 100, subsequent_indent='    ')}\n```"
