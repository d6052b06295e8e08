"""How fast `Unique` takes rows that all have new keys, and its worker's peak memory.

python -m benchmarks.daemon.unique [KEYS...]
"""

import sys
import time
from pathlib import Path

from supervisor import Pipeline, Stage, Unique


def measure(keys: int) -> str:
    with Pipeline(Stage(Unique(str))) as pipeline:
        began = time.perf_counter()
        assert sum(1 for _ in pipeline.stream(range(keys))) == keys
        seconds = time.perf_counter() - began
        (pid,) = (each.pid for each in pipeline.report.processes if each.name.startswith("worker"))
        peak = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    return f"{keys:,} keys: {keys / seconds:,.0f} rows a second, at most {int(peak) / 1024:.0f} MiB"


if __name__ == "__main__":
    for each in sys.argv[1:] or (10**6, 10**7):
        print(measure(int(each)))
