"""A case as a job from files to files, by `Pipeline.run`: in parts, or by rows."""

import asyncio
import json
import math
import os
from collections import Counter
from contextlib import chdir
from tempfile import TemporaryDirectory

from supervisor import Pipeline, ProcessFailed, Stage, read, write
from tests.differential import payloads
from tests.differential.agreement import HANG_TIMEOUTS
from tests.differential.behaviour import FAULTS
from tests.differential.real_run import stage_of, user_code
from tests.differential.serial_model import Serial

_ROWS_PER_FILE = 7
# What would make it run by rows, or let timing decide.
_PLAIN = {"concurrency": 1, "recycle_after": None, "env": None, "batch_wait": None, "outage_after": math.inf}


def check_as_job(case, *, in_parts):
    steps = [step._replace(options=step.options | _PLAIN | {"max_skipped": math.inf}) for step in case.steps]
    steps = [step._replace(reads=None) if step.reads == "working folder" else step for step in steps]  # see `chdir`
    if in_parts:
        steps = list(map(_for_parts, steps))
    one_pass = case.passes[0]._replace(fault=None)
    files = [one_pass.numbers[at : at + _ROWS_PER_FILE] for at in range(0, len(one_pass.numbers) or 1, _ROWS_PER_FILE)]
    pieces = files if in_parts else [one_pass.numbers]  # a batch ends with its part
    models = [(each, Serial(steps, one_pass._replace(numbers=each), on_fatal="go on")) for each in pieces]

    def expected(failed):
        return Counter(
            (each.place, _place_of(numbers[each.index] - one_pass.numbers[0]), FAULTS[each.fault.how][1][0])
            for numbers, model in models
            for each in failed(model)
        )

    skips, causes = expected(lambda model: model.skipped), expected(lambda model: model.fatal)
    for timeout in HANG_TIMEOUTS:
        names, report, error, rows = _run(case, steps, one_pass.values, files, timeout, in_parts=in_parts)
        found = [(each.stage in names and names.index(each.stage), each.place, each.kind) for each in report.skipped]
        cause = (each := report.root_cause) and (each.stage in names and names.index(each.stage), each.place, each.kind)
        if not any(each[2] == "timeout" and each not in skips + causes for each in [*found, cause] if each):
            break
    wanted = [payloads.spelled(value) for _, model in models for _, value in model.results]
    if causes:
        assert cause in causes, f"the root cause is {report.root_cause}, not one of {causes}"
        assert type(error).__name__ in ("ValueError", "InjectedError", ProcessFailed.__name__)
        assert Counter(rows) <= Counter(wanted)
        return ["a job failed"]
    assert error is None or (type(error).__name__, wanted) == ("ProcessFailed", []), error
    assert (rows, Counter(found)) == (wanted, skips)
    return ["a job completed" + " in parts" * in_parts]


def _for_parts(step):
    """A class with one worker may have state. After a death, all of a generator's call is skipped."""
    faults = tuple(each if each.how.startswith("raise") else each._replace(after=0) for each in step.faults)
    return step._replace(faults=faults, options=step.options | ({"workers": 2} if "class" in step.sort else {}))


def _place_of(index):
    return f"in/{index // _ROWS_PER_FILE:03}.jsonl, line {index % _ROWS_PER_FILE + 1}"


def _run(case, steps, values, files, timeout, *, in_parts):
    with user_code(case.in_script) as code, TemporaryDirectory() as folder, chdir(folder), code.undoing_changes():
        for level in (0, case.passes[0].level):
            code.set_level({step.reads for step in steps} - {None}, folder, level)
        os.mkdir("in")
        for at, numbers in enumerate(files):
            with open(f"in/{at:03}.jsonl", "w") as file:
                file.writelines(f"{json.dumps(each)}\n" for each in numbers)
        stages = [stage_of(code, step, folder, timeout) for step in steps]
        first, last = Stage(code.VALUES[values], name="first"), Stage(code.spelled, name="last")
        pipeline = Pipeline(first, *stages, last, seed=case.options["seed"], start=case.options["start"], grace=0.2)
        ends, error = (read.jsonl("in/*"), write.jsonl("out/{part}.jsonl" if in_parts else "out/all.jsonl")), None
        try:
            if case.use == "blocking":
                pipeline.run(*ends, resume="state")
            else:
                asyncio.run(pipeline.run_async(*ends))
        except Exception as raised:
            error = raised
        assert pipeline.report.outcome, error
        rows = list(read.jsonl("out/*")) if os.path.exists("out") else []
        return list(pipeline.stats())[1:], pipeline.report, error, rows
