"""`python -m tests.data.against_torch N` compares N random loaders with torch's, and resumes each at a random batch.

It runs in a process of its own, because torch's loader forks it unsafely.
"""

import io
import multiprocessing
import random
import sys
import warnings

import numpy as np
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from torch.utils import data
from torch.utils.data.datapipes.iter import IterableWrapper
from torch.utils.data.datapipes.map import SequenceWrapper

from supervisor.data import DataLoader
from tests.data import datasets_ as sets
from tests.data.datasets_ import seed_all, spelled

EPOCHS = 3
QUIET = {
    "numbers": sets.Numbers,
    "at once": sets.AtOnce,
    "tensors": lambda size: data.TensorDataset(
        torch.arange(size * 6.0).view(2, 3, size).permute(2, 1, 0), torch.arange(size)
    ),
    "subset": lambda size: data.Subset(sets.Numbers(2 * size), range(size, 2 * size)),
    "shards": sets.Shards,
    "counting shards": sets.CountingShards,
    "stateful shards": sets.StatefulShards,
    "piped shards": lambda size: IterableWrapper(range(size)).shuffle().sharding_filter(),
    "piped": lambda size: SequenceWrapper(list(range(size))).map(str),
}
NOISY = {
    "noisy": sets.Noisy,
    "noisy shards": lambda size: sets.Shards(size, True),
    "noisy stateful shards": lambda size: sets.StatefulShards(size, True),
}
ORDERS = {
    "in order": lambda size: {},
    "shuffled": lambda size: {"shuffle": True},
    "own generator": lambda size: {
        "sampler": data.RandomSampler(range(size), generator=torch.Generator().manual_seed(5))
    },
    "weighted": lambda size: {"sampler": data.WeightedRandomSampler([1.0] * size, size + 2)},
    "distributed": lambda size: {"sampler": data.DistributedSampler(range(size), num_replicas=2, rank=1)},
    "eager": lambda size: {"sampler": sets.Eager(size)},
    "lazy": lambda size: {"sampler": sets.Lazy(size)},
    "stateful": lambda size: {"sampler": sets.StatefulSampler(size)},
    "lists": lambda size: {"batch_sampler": [[0, size - 1], [size // 2]], "batch_size": 1, "drop_last": False},
}


def draw_case(pick):
    workers, batch_size = pick([0, 1, 2, 3]), pick([None, 1, 2, 3, 5])
    options = {"num_workers": workers, "batch_size": batch_size, "drop_last": bool(batch_size) and pick([False, True])}
    if workers:
        options |= {"prefetch_factor": pick([None, 1, 3]), "persistent_workers": pick([False, True])}
        options |= {"timeout": pick([0, 600]), "in_order": pick([True] * 5 + [False])}
        options["worker_init_fn"] = pick([None, None, sets.seed_all_again, sets.seed_numpy, int])
    options["collate_fn"] = pick([None, None, None, repr])
    dataset = pick([*QUIET, *NOISY])
    order = "in order" if "shards" in dataset else pick(list(ORDERS))
    return dataset, pick([1, 6, 11, 12]), order, pick([False, True]), options


def make(kind, case, **changes):
    dataset, size, order, has_generator, options = case
    generator = torch.Generator().manual_seed(3) if has_generator else None
    return kind((QUIET | NOISY)[dataset](size), generator=generator, **options | ORDERS[order](size) | changes)


def run(loader, first_epoch=0, look=lambda epoch, taken: None):
    """The training loop draws too."""
    epochs = []
    for epoch in range(first_epoch, EPOCHS):
        getattr(loader.sampler, "set_epoch", lambda _: None)(epoch)
        epochs.append([])
        for batch in loader:
            epochs[-1].append(spelled(batch))
            torch.rand(1), random.random()
            look(epoch, len(epochs[-1]))
        look(epoch + 1, 0)
    return epochs


def draws(loader):
    return (
        torch.rand(1).item(),
        random.random(),
        np.random.rand(),
        loader.generator and loader.generator.get_state().tolist(),
    )


def check(pick):
    case = dataset, _, order, _, options = draw_case(pick)
    arrange = list if options.get("in_order", True) else lambda epoch: sorted(map(str, epoch))
    saved = []

    def save(epoch, taken):
        torch.save((epoch, taken, ours.state_dict(), torch.get_rng_state(), random.getstate()), file := io.BytesIO())
        saved.append(file.getvalue())

    seed_all(1)
    with make(DataLoader, case) as ours:
        save(0, 0)
        whole, left = run(ours, look=save), draws(ours)
    init, in_order = options.get("worker_init_fn"), options.get("in_order", True)
    if (
        dataset in QUIET
        or "shards" in dataset
        or not options["num_workers"]
        or (init is sets.seed_all_again and in_order)
    ):
        seed_all(1)
        expected = run(theirs := make(data.DataLoader, case))
        assert list(map(arrange, whole)) == list(map(arrange, expected)), case
        assert left == draws(theirs), case

    epoch, taken, state, *generators = torch.load(io.BytesIO(pick(saved[:-1])), weights_only=True)
    may_change = (
        "shards" not in dataset
        and order != "lazy"
        and options["num_workers"]
        and init in (None, int)
        and (order != "eager" or (epoch == EPOCHS - 1 and taken))
    )
    seed_all(2)
    with make(DataLoader, case, **({"num_workers": pick([1, 2])} if may_change else {})) as resumed:
        resumed.load_state_dict(state)
        if "shards" in dataset or order == "lazy":  # what is drawn later depends on all that the program draws
            torch.set_rng_state(generators[0])
            random.setstate(generators[1])
        iter(resumed)
        rest = run(resumed, epoch)
    again = [whole[epoch][:taken] + rest[0], *rest[1:]]
    assert list(map(arrange, again)) == list(map(arrange, whole[epoch:])), (case, epoch, taken)


def main(examples):
    warnings.simplefilter("ignore")

    @settings(
        max_examples=examples,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        derandomize=True,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def run_one(chance):
        check(chance.choice)

    run_one()


if __name__ == "__main__":
    multiprocessing.set_start_method("fork")  # for torch's loader: a forkserver would outlive this process
    main(int(sys.argv[1]))
