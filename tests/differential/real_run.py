"""A case, run by the product."""

import ast
import asyncio
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType, SimpleNamespace

import uvloop

from supervisor import Pipeline, Report, Stage
from tests.differential import behaviour, payloads, program_changes, source_sorts, stage_sorts

MODULES = [payloads, program_changes, behaviour, stage_sorts, source_sorts]


@dataclass
class Run:
    code: object  # has all that MODULES define
    names: list = field(default_factory=list)
    results: list = field(default_factory=list)  # a list for each pass that began
    error: Exception | None = None
    report: Report | None = None
    built: list = field(default_factory=list)  # pids
    closed: list = field(default_factory=list)
    drawn: list = field(default_factory=list)  # from the program's generator
    answered: set = field(default_factory=set)  # the levels that workers have noted in the shared array


def _without_own_imports(module):
    tree = ast.parse(Path(module.__file__).read_text())
    tree.body = [each for each in tree.body if not getattr(each, "module", "").startswith("tests.")]
    return compile(tree, module.__file__, "exec")


SCRIPT = [_without_own_imports(module) for module in MODULES]
IMPORTED = SimpleNamespace(**{name: value for module in MODULES for name, value in vars(module).items()})


@contextmanager
def user_code(in_script):
    """As a script, the same code is `__main__`, which no child can import: all has to go by value."""
    if not in_script:
        yield IMPORTED
        return
    main, script = sys.modules["__main__"], ModuleType("__main__")
    sys.modules["__main__"] = script
    try:
        for part in SCRIPT:
            exec(part, vars(script))
        yield script
    finally:
        sys.modules["__main__"] = main


def stage_of(code, step, folder, hang_timeout):
    faults = tuple(code.Fault(*each) for each in step.faults)
    env = step.options["env"] or {}
    dealt = tuple(each.get(code.DEALT) for each in (env if isinstance(env, list) else [env]))
    call, kwargs = code.SORTS[step.sort](code.Plan(step.values, faults, step.jitter, folder, dealt, step.reads))
    for name in step.decorators:
        call = code.decorated(call, name)
    options = step.options | {"kwargs": kwargs | step.options["kwargs"]}
    if any(each.how.startswith("hang") for each in faults):
        options["timeout"] = hang_timeout
    return Stage(call, **options)


def _passes(pipeline, case, run, folder):
    run.names = list(pipeline.stats())
    for each in case.passes:
        run.code.set_level(case.kinds_read, folder, each.level)
        source = run.code.SOURCES[each.sort](each.values, each.numbers, each.fault and run.code.Fault(*each.fault))
        run.results.append([])
        yield source, run.results[-1], each.break_after


def _blocking(pipeline, passes):
    with pipeline:
        for source, results, break_after in passes:
            for result in pipeline.stream(source):
                results.append(result)
                if len(results) == break_after:
                    break


async def _awaiting(pipeline, passes):
    async with pipeline:
        for source, results, break_after in passes:
            async for result in pipeline.stream(source):
                results.append(result)
                if len(results) == break_after:
                    break


USES = {
    "blocking": _blocking,
    "asyncio": lambda *args: asyncio.run(_awaiting(*args)),
    "uvloop": lambda *args: uvloop.run(_awaiting(*args)),
}


def run_case(case, hang_timeout):
    """Results are only looked at afterwards, so views of shared memory have to outlast the pipeline."""
    with user_code(case.in_script) as code, TemporaryDirectory() as folder, code.undoing_changes():
        run = Run(code)
        code.set_level(case.kinds_read, folder, 0)
        trace = f"{folder}/trace.json" if case.options["trace"] else None
        stages = (stage_of(code, step, folder, hang_timeout) for step in case.steps)
        pipeline = Pipeline(*stages, **case.options | {"trace": trace})
        try:
            USES[case.use](pipeline, _passes(pipeline, case, run, folder))
        except Exception as error:
            run.error = error
        run.report = pipeline.report
        run.answered = code.levels_answered() if "shared array" in case.kinds_read else set()
        for notes in filter(Path.is_file, Path(folder).iterdir()):
            setattr(run, notes.name, sorted(notes.read_text().split()))
    return run
