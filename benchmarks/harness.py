"""Running each measurement in a fresh process, in turns, and comparing by the ratios within each round."""

import importlib
import json
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent


def probe(function, *args):
    """Call a module-level function in a fresh interpreter. Arguments and result go as JSON."""
    command = [sys.executable, "-m", "benchmarks.harness", function.__module__, function.__name__, json.dumps(args)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    if done.returncode:
        raise SystemExit(f"{function.__name__}{args} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def interleave(contenders, rounds):
    """`contenders` maps names to functions. Gives each one's figures, a round at a time, in rotating order."""
    figures = {name: [] for name in contenders}
    names = list(contenders)
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            figures[name].append(contenders[name]())
    return figures


@dataclass
class Spread:
    values: list

    @property
    def median(self):
        return statistics.median(self.values)

    def __str__(self):
        return f"{self.median:.2f} ({min(self.values):.2f}-{max(self.values):.2f})"


def ratio(ours, theirs):
    return Spread([one / other for one, other in zip(ours, theirs, strict=True)])


def column(figures, key):
    return [each[key] for each in figures]


def rounded(number):
    return f"{float(f'{number:.3g}'):,.{max(0, 2 - len(str(int(number))) + 1)}f}"


def show(label, values, unit, note=""):
    print(f"  {label:<44}{rounded(statistics.median(values)):>12} {unit:<8} {note}".rstrip(), flush=True)


if __name__ == "__main__":
    module, name, arguments = sys.argv[1:]
    print(json.dumps(getattr(importlib.import_module(module), name)(*json.loads(arguments))))
