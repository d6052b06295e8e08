"""Random cases. A new option is one row in one of the first three tables."""

import math
from collections import Counter

from hypothesis import strategies as st

from tests.differential.behaviour import DEALT, Fault
from tests.differential.cases import Case, Pass, Step
from tests.differential.payloads import ARRAYS, HASHABLE, PLAIN, checksum, leaves
from tests.differential.program_changes import KINDS
from tests.differential.real_run import USES
from tests.differential.serial_model import Serial
from tests.differential.source_sorts import LAZY_SOURCES, SOURCES
from tests.differential.stage_sorts import DECORATORS, GENERATOR_DECORATORS, GENERATORS, SORTS

NEVER = 600  # seconds that no healthy run takes

# A value that is repeated is likelier. Whatever starts processes is kept rare.
STAGE_OPTIONS = {
    "kwargs": [{}, {"salt": 7}],
    "name": ["", "", "twin", "décode it"],
    "workers": [1] * 8 + [2, 2, 2, 3, "auto", (1, 3), (2, 4)],
    "concurrency": [1, 1, 1, 2, 4],
    "batch": [None] * 6 + [1, 2, 3, 3, 8, 8],
    "batch_wait": [None, None, None, 0, 0.002, NEVER],
    "unbatch": [False, True],
    "timeout": [None, NEVER],  # a stage that hangs gets a short one as it runs
    "retries": [0, 0, 1, 2],
    "retry_backoff": [0, 0, 0.001, 0.02],
    "retry_on": [None, None, BaseException],
    "max_rate": [None] * 8 + [2000],
    "on_error": ["stop", "skip"],
    "max_skipped": [100, 100, math.inf, math.inf, 0, 1, 2],
    "max_wait": [3600, 0],
    "outage_after": [50, 50, math.inf],
    "recycle_after": [None] * 15 + [1, 3, 100],
    "recycle_above": [None] * 20 + [1, 2**40, 2**40],
    "fuse": [True] * 5 + [False],
    "preload": [False] * 5 + [True],
    "env": [None] * 6 + [{DEALT: "all"}, [{DEALT: "even"}, {DEALT: "odd"}]],
}
PIPELINE_OPTIONS = {
    "ordered": [True, True, False],
    "dispatch": ["balanced", "balanced", "round_robin"],
    "grace": [0.2, 5],
    "drain": [0, NEVER, NEVER],
    "seed": [None, 0, 2**40],
    "trace": [False, False, True],
    "start": ["fresh", "fresh", "fresh", "fork"],
}
EXEMPT = {
    "call": "made from the sort and the decorators",
    "batch_format": "its items are rows, which tests/parts/test_tables.py has",
    "key": "drawn in test_random_memory, with stages that remember",
    "ray": "needs a cluster",
}

SOURCE_FAULTS = ["raise", "raise own"] * 3 + ["segfault", "kill", "exit 0", "exit 3"]
STAGE_FAULTS = SOURCE_FAULTS * 4 + ["hang", "hang awaiting"]


def cases():
    """Hypothesis gives only the seed: its own draws come in runs of near copies, and a run is too dear for that."""
    return st.randoms(use_true_random=True).map(lambda random: draw_case(random.choice))


def draw_case(pick):
    kinds = pick([list(PLAIN)] * 11 + [[*ARRAYS, *ARRAYS, "int"]])
    values = pick(["int", *kinds])
    steps, hashable = [], values in HASHABLE
    for _ in range(pick([0] + [1] * 11 + [2] * 7 + [3] * 2)):
        steps.append(draw_step(pick, kinds, hashable=hashable))
        hashable = steps[-1].values in HASHABLE and not any(each.batch for each in steps)
    if len(steps) > 1 and pick([False, True]):
        steps = [_fit_to_fuse(pick, each, steps[0]) for each in steps]
    restless = any(each.options["recycle_after"] in (1, 3) or each.options["recycle_above"] == 1 for each in steps)
    longest = 4 if restless else 24 if "array" in kinds else 300
    passes = tuple(draw_pass(pick, values, number, longest) for number in range(pick([1, 1, 2, 3])))
    options = draw_options(pick, PIPELINE_OPTIONS)
    if any(isinstance(each.options["workers"], tuple) for each in steps):
        options["dispatch"] = "balanced"
    case = Case(tuple(steps), passes, options, pick(list(USES)), pick([False, True]))
    return case._replace(steps=tuple(step._replace(faults=draw_faults(pick, case, n)) for n, step in enumerate(steps)))


def _fit_to_fuse(pick, step, first):
    """By chance, neighbours would hardly ever have all that it takes."""
    shared = {
        name: first.options[name] for name in ("timeout", "outage_after", "recycle_after", "recycle_above", "env")
    }
    workers = first.options["workers"]
    single = {"concurrency": 1, "batch": None, "batch_wait": None, "unbatch": False, "max_rate": None, "preload": False}
    options = step.options | shared | single | {"workers": 2 if isinstance(workers, tuple) else workers}
    sort = pick(["function", "lambda", "closure", "partial", "module's variable", "returns coroutine"])
    return step._replace(sort=sort, decorators=("plain",) * pick([0, 0, 1]), options=options)


def draw_options(pick, table):
    return {name: pick(choices) for name, choices in table.items()}


def draw_step(pick, kinds, *, hashable):
    options = draw_options(pick, STAGE_OPTIONS)
    sort = pick([each for each in SORTS if each != "cached" or (hashable and not options["batch"])])
    if sort in GENERATORS:
        options |= {"retries": 0, "unbatch": False}
    if not options["retries"]:
        options |= {"retry_backoff": 0, "retry_on": None}
    if not options["batch"]:
        options |= {"batch_wait": None, "unbatch": False}
    if options["preload"]:
        options["env"] = None
    fitting = list(GENERATOR_DECORATORS if sort in GENERATORS else DECORATORS)
    decorators = tuple(pick(fitting) for _ in range(pick([0, 0, 0, 0, 1, 1, 2])))
    reads = None if sort == "cached" else pick([None] * (len(KINDS) // 2) + list(KINDS))
    return Step(sort, decorators, pick(kinds), pick([0, 0.002]), options, reads=reads)


def draw_pass(pick, values, number, longest):
    sort = pick([each for each in SOURCES if each != "range" or values == "int"])
    count = min(longest, pick([0, 1, 2, 5, 7, 12, 12, 24, 24, 40, 300]))
    ending, at = pick(["end"] * 10 + ["break", "break", "fault"]), pick(range(count + 1))
    fault = Fault(pick(SOURCE_FAULTS), 0, math.inf, at) if ending == "fault" and sort in LAZY_SOURCES else None
    numbers = range(1000 * number, 1000 * number + count)
    return Pass(sort, values, numbers, at + 1 if ending == "break" else None, fault, level=1 + number)


def draw_faults(pick, case, place):
    def marks(*, broken):
        runs = (Serial(case.steps[:place], each) for each in case.passes if bool(each.break_after) == broken)
        return Counter(checksum(leaf) for run in runs for _, value in run.results for leaf in leaves(value))

    if not (count := pick([0, 0, 0, 1, 1, 2, 3])):
        return ()
    # Timing decides whether a pass that is left early gets as far as a fault.
    avoided = marks(broken=True)
    targets = [mark for mark, repeats in marks(broken=False).items() if mark not in avoided and repeats <= 3]
    # Where it also decides what shares a batch with a fault, the fault has to heal.
    retries = case.steps[place].options["retries"]
    times = [each for each in (1, 2, math.inf) if place < case.fixed_steps or each <= retries]
    if not targets or not times:
        return ()
    return tuple(Fault(pick(STAGE_FAULTS), pick(targets), pick(times), pick(range(3))) for _ in range(count))
