"""Measure supervisor and its peers in turns, each in a fresh process: python -m benchmarks [MEASURE ...]"""

import argparse
import json
from functools import partial
from pathlib import Path

from benchmarks import calls, command, corpus, failing, loaders, ranges, scaling, starting, throughput
from benchmarks.contenders import PEERS
from benchmarks.parts import sizes
from benchmarks.workloads import WORKLOADS

MEASURES = {
    **{name: partial(throughput.measure, name) for name in WORKLOADS},
    "call": calls.measure,
    **{f"loader-{name}": partial(loaders.measure_speed, name) for name in loaders.DATASETS},
    "loader-memory": loaders.measure_memory,
    "preload": starting.measure,
    "command-start": command.measure_start,
    "command-records": command.measure_records,
    **{f"corpus-{suffix}": partial(corpus.measure, suffix) for suffix in ("zst", "gz")},
    "corpus-memory": corpus.measure_memory,
    "parts-sizes": sizes.measure,
    "scaling": scaling.measure,
    "capacity": scaling.measure_capacity,
    "sleepers": scaling.measure_sleepers,
    **{f"ranges-{name}": partial(ranges.measure, name) for name in ranges.PIPELINES},
    "trace": ranges.measure_trace,
    "failure": failing.measure_latency,
    "cycles": failing.measure_cycles,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help=f"of: {', '.join(MEASURES)} (default: all)")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also save every figure here")
    options = parser.parse_args()
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"no such measure: {', '.join(sorted(unknown))}")
    figures = {}
    for name in options.measures or MEASURES:
        print(name, flush=True)
        figures[name] = MEASURES[name](options)
        if options.json:
            options.json.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
