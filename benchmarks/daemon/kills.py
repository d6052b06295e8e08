"""SIGKILL a resumable run at random moments, and compare its output with an undisturbed run's.

python -m benchmarks.daemon.kills [--kills 200] [--seed N] [--memory]
"""

import argparse
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psutil

from benchmarks.daemon.daemon_jobs import record
from benchmarks.daemon.folder import Folder

# Only the source skips: a stage that did would drop the item of a worker that is killed.
TOML = """
    resume = true
    [source]
    jsonl = "../input.jsonl"
    on_error = "skip"
    max_skipped = inf
    [[stage]]
    call = "daemon_jobs:expand"
    workers = 2
    [[stage]]
    call = "daemon_jobs:total"
    batch = 7
    workers = 2
    [sink]
    jsonl = "out.jsonl"
    [restart]
    max = 1000
    backoff = 0
"""
# With stages that remember. Those that have retries outlive a kill of their worker, and the others fail the run.
WITH_MEMORY = TOML.replace(
    """[[stage]]
    call = "daemon_jobs:total"
    batch = 7
    workers = 2
""",
    """[[stage]]
    call = "daemon_jobs:sift"
    retries = 9
    [[stage]]
    call = "supervisor:Unique"
    key = "daemon_jobs:scrambled"
    retries = 9
    [[stage]]
    call = "daemon_jobs:total"
    batch = 23
    [[stage]]
    call = "daemon_jobs:Chain"
    key = "daemon_jobs:group_of"
    workers = 2
    retries = 9
    [[stage]]
    call = "daemon_jobs:Last"
    [dropped]
    jsonl = "dropped.jsonl"
""",
)
VICTIMS = ("supervisor", "sink process", "worker process", "dispatching process")
RECORDS_PER_KILL = 1500
SPARE_KILLS = 20  # so that the input outlasts the kills, however slowly they come


def survive(root: Path, kills: int, seed: int, *, has_memory: bool = False) -> Counter:
    """Raises AssertionError if anything is lost, repeated or refused. Returns who was killed how often."""
    chance = random.Random(seed)
    lines = [record(n) if n % 997 != 500 else "{malformed" for n in range(RECORDS_PER_KILL * (kills + SPARE_KILLS))]
    (root / "input.jsonl").write_text("".join(f"{line}\n" + "\n" * (n % 89 == 0) for n, line in enumerate(lines)))
    calm, stormy = (Folder(root / name, WITH_MEMORY if has_memory else TOML) for name in ("calm", "stormy"))
    victims = (*VICTIMS, "worker process", "dropped rows' process", "reload", "reload") if has_memory else VICTIMS
    calm.run()

    killed: Counter = Counter()
    slow = {**os.environ, "SLOW": "1"}
    daemon = stormy.start(env=slow)
    try:
        while killed.total() < kills:
            # Mostly while results are being written, and otherwise at any moment of a start.
            if chance.random() < 0.75:
                _wait_for_output(stormy.path / "out.jsonl", daemon)
            time.sleep(chance.uniform(0, 0.6))
            assert daemon.poll() is None, f"it ended before the last kill:\n{stormy.log}"
            role = chance.choice(victims)
            if role == "supervisor":
                daemon.kill()
                daemon.wait()
                daemon = stormy.start(env=slow)  # at once, while the old one's children may still be there
                killed[role] += 1
            elif role == "reload":
                killed[role] += not stormy.command("reload")
            elif kill_child(daemon.pid, role, chance):
                killed[role] += 1
    finally:
        daemon.kill()
        daemon.wait()
    killed["items committed before the last run"] = _query(stormy, "SELECT position FROM progress")[0][0]
    stormy.run()

    for name in ["out.jsonl", *["dropped.jsonl"] * has_memory]:
        assert (stormy.path / name).read_bytes() == (calm.path / name).read_bytes(), f"{name} differs"
    assert _query(stormy, "SELECT * FROM totals") == _query(calm, "SELECT * FROM totals"), "the totals differ"
    skipped = "SELECT position, json_extract(failure, '$.message') FROM kept_calls WHERE stage IS NULL ORDER BY id"
    assert _query(stormy, skipped) == _query(calm, skipped), "the skipped lines differ"
    return killed


def _wait_for_output(path: Path, daemon: subprocess.Popen) -> None:
    def size() -> int:
        return path.stat().st_size if path.exists() else 0

    last = size()
    while daemon.poll() is None and (now := size()) <= last:
        last = now
        time.sleep(0.01)


def kill_child(pid: int, role: str, chance: random.Random) -> bool:
    with suppress(psutil.Error, IndexError):
        children = psutil.Process(pid).children(recursive=True)
        chance.choice([each for each in children if f"supervisor: {role}" in " ".join(each.cmdline())]).kill()
        return True
    return False


def _query(folder: Folder, sql: str) -> list:
    with closing(sqlite3.connect(folder.state / "state.db")) as connection:
        return connection.execute(sql).fetchall()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--memory", action="store_true", help="with state, keys, totals, [dropped] and reloads")
    options = parser.parse_args()
    print(f"seed {options.seed}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as root:
        killed = survive(Path(root), options.kills, options.seed, has_memory=options.memory)
    print(f"byte-identical after {options.kills} kills:", ", ".join(f"{name}: {n:,}" for name, n in killed.items()))


if __name__ == "__main__":
    main()
