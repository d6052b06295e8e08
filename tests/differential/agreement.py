"""Whether a real run is one that the model and the manual allow."""

import gc
import multiprocessing
from collections import Counter

import psutil

from supervisor import ProcessFailed
from supervisor._wire.shipping import ship
from tests.differential import payloads
from tests.differential.behaviour import FAULTS
from tests.differential.real_run import run_case
from tests.differential.serial_model import Serial, skips_allowed
from tests.processes import PATIENCE, descendants, describe, open_descriptors, wait_until

# Under load a short timeout may fire on a healthy call. Then the case runs again with the next.
HANG_TIMEOUTS = [0.2, 2, PATIENCE / 2]


def open_what_stays_open():
    """From the first shared array on, its heap keeps a file, and the lender a socket."""
    ship(multiprocessing.RawArray("i", 1), shares_memory=True)


def check(case):
    """Raises AssertionError, or returns words for what happened."""
    before = open_descriptors()
    try:
        for timeout in HANG_TIMEOUTS:
            run = run_case(case, timeout)
            if not _has_stray_timeout(case, run):
                break
        words = _compare(case, run) + ["run again with a longer timeout"] * (timeout != HANG_TIMEOUTS[0])
        del run  # its results may hold shared memory
    finally:
        left = descendants()
        names = [describe(process) for process in left]
        for process in left:
            process.kill()
        psutil.wait_procs(left, timeout=5)
    assert not names, f"processes were left behind: {names}"
    if open_descriptors() - before:
        gc.collect()
    if "shared array" in case.kinds_read:  # the lender's threads have yet to see that their borrowers are gone
        wait_until(lambda: not open_descriptors() - before)
    assert not open_descriptors() - before, "descriptors were left open"
    return words


def _has_stray_timeout(case, run):
    found = Counter(_found(run, each) for each in run.report.skipped + run.report.failures if each.kind == "timeout")
    models = (Serial(case.steps, each, on_fatal="go on") for each in case.passes)
    return bool(found and found - _expected(each for model in models for each in model.skipped + model.fatal))


def _compare(case, run):
    assert run.results, f"it did not start: {run.error!r}"
    for step, name in zip(case.steps, run.names, strict=True):
        assert name.startswith(step.options["name"]), f"a stage is called {name}"
    assert len(set(run.drawn)) == len(run.drawn), "workers have drawn the same number"
    if "shared array" in case.kinds_read:
        reached = {one_pass.level for one_pass, results in zip(case.passes, run.results, strict=False) if results}
        assert reached <= run.answered, f"the program has not seen what workers wrote in passes {reached}"
    skipped = []
    for number, (one_pass, results) in enumerate(zip(case.passes, run.results, strict=False), start=1):
        model = Serial(case.steps, one_pass, skipped)
        if model.fatal:
            assert number == len(run.results), f"pass {number} did not fail with {model.fatal}"
            assert run.error, f"nothing was raised for {model.fatal}"
            return [_compare_failure(case, run, one_pass, model, skipped)]
        assert number < len(run.results) or not run.error, f"pass {number} raised {run.error!r}"
        got, wanted = _spell(case, run.code, results), _spell_model(case, model)
        _assert_within(case, got, wanted)
        assert len(results) == one_pass.break_after or len(got) == len(wanted), f"{len(got)} of {len(wanted)} results"
        skipped += model.skipped
    assert _skips(run) == _expected(skipped), f"skipped {_skips(run)}, not {_expected(skipped)}"
    assert not run.report.failures, run.report.failures
    assert run.report.outcome == "completed" or any(each.break_after for each in case.passes), run.report.outcome
    if all(fault.how.startswith("raise") for step in case.steps for fault in step.faults):
        assert run.built == run.closed, f"built in {run.built}, but closed in {run.closed}"
    return ["completed with skips" if skipped else "completed"]


def _compare_failure(case, run, one_pass, model, earlier):
    everything = Serial(case.steps, one_pass, earlier, "go on")
    # Which call is one too many for `max_skipped` depends on which fails first.
    racing = {each.place for each in everything.fatal if each.place is not None and _may_race(case, each.place)}
    causes = everything.fatal + [each for each in everything.skipped if each.place in racing]
    is_certain = not racing and not any(_may_be_nameless(case, each) for each in causes)
    ordered, drains = case.options["ordered"], case.options["drain"] and is_certain

    _assert_cause(case, run, model.fatal if ordered and drains else causes)
    got = _spell(case, run.code, run.results[-1])
    most = Serial(case.steps, one_pass, earlier, "end") if ordered and not racing else everything
    _assert_within(case, got, _spell_model(case, most))
    if drains and ordered and case.fixed_steps == len(case.steps):
        assert got == _spell_model(case, model), f"drained {got}, not {_spell_model(case, model)}"
    elif drains and not any(step.batch for step in case.steps):
        missing = Counter(_spell_model(case, model)) - Counter(got)
        assert not missing, f"the drain lacks {missing}"

    skips = _skips(run)
    least = _expected(earlier + (model.skipped if ordered and drains else []))
    allowed = _expected(earlier + everything.skipped + [each for each in everything.fatal if each.place in racing])
    assert least <= skips <= allowed, f"skipped {skips}: not between {least} and {allowed}"
    for place, count in Counter(place for place, *_ in skips.elements()).items():
        assert count <= skips_allowed(case.steps[place]), f"stage {place} skipped {count} calls"
    return "failed, and drained" if drains else "failed"


def _may_race(case, place):
    step = case.steps[place]
    in_turn = step.options["workers"] == step.options["concurrency"] == 1 and (case.options["ordered"] or place == 0)
    return skips_allowed(step) and (not in_turn or step.options["unbatch"])


def _may_be_nameless(case, failed):
    """A death among several calls in progress, in a stage that does not try them apart."""
    if failed.place is None or not failed.fault.how.startswith(("kill", "exit", "segfault")):
        return False
    step = case.steps[failed.place]
    return step.options["concurrency"] > 1 and not (step.options["retries"] or skips_allowed(step))


def _assert_cause(case, run, causes):
    assert run.report.outcome == "failed", f"{run.report.outcome}, with {run.error!r}"
    causes = causes + [each._replace(index=None) for each in causes if _may_be_nameless(case, each)]
    found = _found(run, run.report.root_cause)
    faults = [each.fault for each in causes if found in _expected([each])]
    assert faults, f"the root cause is {run.report.root_cause}, not one of {causes}"
    kind = {"raise": ValueError, "raise own": run.code.InjectedError}.get(faults[0].how, ProcessFailed)
    assert type(run.error) is kind, f"raised {run.error!r}"
    assert kind is ProcessFailed or run.error.args in [(each.checksum,) for each in faults], f"raised {run.error!r}"


def _assert_within(case, got, wanted):
    if case.options["ordered"]:
        assert got == wanted[: len(got)], f"{got} is no prefix of {wanted}"
    else:
        assert Counter(got) <= Counter(wanted), f"too many of {Counter(got) - Counter(wanted)}"


def _spell(case, code, results):
    """Where timing decides the batches, only what is in them counts."""
    return [code.spelled(each) for each in (results if case.fixed_steps == len(case.steps) else code.leaves(results))]


def _spell_model(case, model):
    return _spell(case, payloads, [value for _, value in model.results])


def _expected(failed):
    return Counter((each.place, each.index, *FAULTS[each.fault.how][1]) for each in failed)


def _found(run, failure):
    kind = failure.kind
    return (
        None if failure.stage is None else run.names.index(failure.stage),
        failure.item_index,
        kind,
        failure.type.rpartition(".")[2] if kind == "exception" else None,
        failure.signal if kind == "signal" else None,
        failure.exit_code if kind == "exit" else None,
    )


def _skips(run):
    return Counter(_found(run, each) for each in run.report.skipped)
