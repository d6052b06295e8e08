"""Datasets and samplers for the loader's tests."""

import ctypes
import os
import random
import time

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

from supervisor import current


class Numbers(Dataset):
    def __init__(self, size):
        self.size, self.offset = size, 0

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return {"n": index + self.offset, "both": (torch.tensor([0.5, index]), np.int16(index)), "text": str(index)}


class AtOnce(Numbers):
    def __getitems__(self, indices):
        return [self[index] | {"among": len(indices)} for index in indices]


class Noisy(Numbers):
    def __getitem__(self, index):
        return index, random.random(), np.random.rand(), torch.rand(())


class Augmented(Numbers):
    def __getitem__(self, index):
        return {"index": index, "noise": torch.rand(()), "loaded_by": current().name}


class Fragile(Noisy):
    """With a `once` folder, each fault happens only the first time."""

    def __init__(self, size, faults, once=None):
        super().__init__(size)
        self.faults, self.once = faults, once

    def __getitem__(self, index):
        sample = super().__getitem__(index)
        if index in self.faults and not (self.once and os.path.exists(f"{self.once}/{index}")):
            if self.once:
                open(f"{self.once}/{index}", "w").close()
            {"raise": lambda: {}[index], "crash": lambda: ctypes.string_at(0), "hang": lambda: time.sleep(3600)}[
                self.faults[index]
            ]()
        return sample


class Shards(IterableDataset):
    """Later workers have less."""

    def __init__(self, size, noisy=False):
        self.size, self.noisy = size, noisy

    def own(self):
        info = get_worker_info()
        return range(self.size) if info is None else range(100 * info.id, 100 * info.id + self.size // (info.id + 1))

    def __iter__(self):
        return (number + self.noisy * random.random() for number in self.own())


class CountingShards(Shards):
    passes = 0

    def __iter__(self):
        self.passes += 1
        yield from (number + 1000 * self.passes for number in self.own())


class StatefulShards(Shards):
    at = passes = 0

    def __iter__(self):
        for number in self.own()[self.at :]:
            self.at += 1
            yield number + 1000 * self.passes + self.noisy * random.random()
        self.at, self.passes = 0, self.passes + 1

    def state_dict(self):
        return {"at": self.at, "passes": self.passes}

    def load_state_dict(self, state):
        vars(self).update(state)


class Eager:
    """It draws as soon as it is asked for an iterator."""

    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __iter__(self):
        return iter(np.random.permutation(self.size))


class Lazy(Eager):
    def __iter__(self):
        return (random.randrange(self.size) for _ in range(self.size))


class StatefulSampler(Eager):
    at = passes = 0

    def __iter__(self):
        while self.at < self.size:
            self.at += 1
            yield (self.at + self.passes) % self.size
        self.at, self.passes = 0, self.passes + 1

    state_dict, load_state_dict = StatefulShards.state_dict, StatefulShards.load_state_dict


def seed_all(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def seed_all_again(_):
    """Two of them with the seed that they have."""
    seed = get_worker_info().seed
    torch.manual_seed(seed), random.seed(seed), np.random.seed(seed % 2**32)


def seed_numpy(worker):
    np.random.seed(worker)


def spelled(batch):
    if isinstance(batch, dict):
        return {key: spelled(each) for key, each in batch.items()}
    if isinstance(batch, list | tuple):
        return type(batch)(map(spelled, batch))
    # `clone` keeps the memory format, and closes the gaps in a view of something larger.
    return (batch.tolist(), batch.dtype, batch.clone().stride()) if torch.is_tensor(batch) else batch


class Calling(Numbers):
    def __init__(self, size, function):
        super().__init__(size)
        self.function = function

    def __getitem__(self, index):
        return self.function(index)
