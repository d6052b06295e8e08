"""Run seeded random pipelines under random faults: python -m benchmarks.soak --runs 2000

Each run must end by itself, leave no process or descriptor, name the injected fault, and deliver a gap-free
prefix of the serial result. The folder of a run that does not is kept.
"""

import argparse
import shutil
import signal
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.soak.plan import make_plan
from benchmarks.soak.trial import Wrong, run_trial
from supervisor._wire import linux


def attempt(seed):
    folder = Path(tempfile.mkdtemp(prefix=f"soak-{seed}-"))
    try:
        run_trial(seed, folder)
    except (Wrong, OSError) as wrong:
        plan = make_plan(seed)
        print(f"seed {seed} ({plan.fault}, {plan.host}): {wrong}; see {folder}", flush=True)
        return False
    shutil.rmtree(folder)
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time")
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would the hosts
    seeds = range(options.seed, options.seed + options.runs)
    with ProcessPoolExecutor(options.jobs, initializer=linux.adopt_orphans) as judges:
        passed = sum(judges.map(attempt, seeds))
    print(", ".join(f"{fault}: {count}" for fault, count in sorted(Counter(make_plan(s).fault for s in seeds).items())))
    print(f"{passed} of {options.runs} runs were right")
    return passed != options.runs


if __name__ == "__main__":
    sys.exit(main())
