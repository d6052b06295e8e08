"""What it costs a rank to be watched for hangs. Needs torch, and a private network.

unshare --net sh -c 'ip link set lo up && python -m benchmarks.watching [--rounds N]'

In one process, a rank alternates between spells in which it is sampled and spells in which it is not.
"""

import argparse
import os
import statistics
import time

from supervisor import launch
from supervisor._runtime.tasks.rank import Rank

SPELL = 0.25  # seconds


def is_watched_now():
    return int(time.monotonic() / SPELL) % 2 == 0


def train(rank, rounds):
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    model, batch, steps = torch.nn.Linear(32, 32), torch.ones(8, 32), {}
    before, first = processor_seconds(sampling_thread()), int(time.monotonic() / SPELL) // 2 * 2 + 2
    while (spell := int(time.monotonic() / SPELL)) < first + 2 * rounds:
        model(batch).sum().backward()
        dist.all_reduce(model.weight.grad)
        steps[spell] = steps.get(spell, 0) + 1
    return [steps[each] / steps[each + 1] for each in range(first, first + 2 * rounds, 2)], processor_seconds(
        sampling_thread()
    ) - before


def sampling_thread():
    """It is the first that a rank starts."""
    return sorted(map(int, os.listdir("/proc/self/task")))[1]


def processor_seconds(thread):
    with open(f"/proc/self/task/{thread}/schedstat") as file:
        return int(file.read().split()[0]) / 1e9


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=120)
    rounds, ask, asked = parser.parse_args().rounds, Rank.ask_for_sample, []
    Rank.ask_for_sample = lambda rank, **options: is_watched_now() and (asked.append(1), ask(rank, **options))
    # With a limit of one second, a rank is sampled 16 times as often as by default.
    ((ratios, seconds),) = launch(
        train, rounds, count=1, hang_timeout=1, env={"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    )
    error = statistics.stdev(ratios) / len(ratios) ** 0.5
    print(
        f"speed at 16 samples a second, to that at none: {statistics.median(ratios):.3f} (standard error {error:.3f})"
    )
    print(f"a sample takes {seconds / len(asked) * 1e6:.0f} µs of the processor; by default there is one a second")


if __name__ == "__main__":
    main()
