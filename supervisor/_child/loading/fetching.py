"""Making one batch: in a worker or, with `num_workers=0`, in the program itself."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch

from supervisor._child.loading.dataset_states import has_state, is_stream, load_state, state_of
from supervisor._child.loading.generators import global_generators, restored, set_states, states_of
from supervisor._child.loading.held_generators import generators_held_by

Collate = Callable[[Any], Any]


class Recipe(NamedTuple):
    dataset: Any
    collate: Collate
    is_batched: bool  # else `collate` gets one sample
    batch_size: int | None
    drop_last: bool


def fetch(recipe: Recipe, indices: Sequence[Any], mark: Callable[[int], object], *, singly: bool) -> Any:
    """`mark` hears 1 + the place of each sample before it is loaded, and 0 before anything else."""
    dataset, load_all = recipe.dataset, recipe.is_batched and getattr(recipe.dataset, "__getitems__", None)
    if load_all and not (singly and len(indices) > 1):
        mark(int(len(indices) == 1))
        samples = load_all(indices)
    else:
        samples = []
        for place, index in enumerate(indices, 1):
            mark(place)
            samples.append(load_all([index]) if load_all else dataset[index])
        if load_all:  # which may return anything that its `collate_fn` knows, so the parts cannot be joined
            mark(0)
            return None
    mark(0)
    return recipe.collate(samples if recipe.is_batched else samples[0])


def seed_datapipe(datapipe: Any, seed: int) -> None:
    """All its copies, on all ranks, have to shuffle alike."""
    torch.utils.data.graph_settings.apply_random_seed(datapipe, torch.Generator().manual_seed(seed))


class Loaded(NamedTuple):
    """A batch of a map-style dataset."""

    batch: Any
    own_states: bytes | None  # afterwards, of the generators that `worker_init_fn` has seeded, pickled


class Step(NamedTuple):
    """What one copy of an iterable dataset has given, and how to go on after that."""

    batch: Any
    is_end: bool  # then there is no batch
    place: dict[str, Any]


class Copy:
    """What is known of one copy of an iterable dataset, from walk to walk."""

    passes = 0  # that have been begun
    has_our_place = False


class Walk:
    """One epoch over one copy of an iterable dataset, from a `Step`'s place if there is one.

    `owns_generators` says that nothing but the dataset draws from the global ones. `shuffle_seed` is a DataPipe's.
    """

    def __init__(
        self,
        recipe: Recipe,
        copy: Copy,
        place: dict[str, Any] | None,
        shuffle_seed: int | None,
        *,
        is_new_epoch: bool,
        owns_generators: bool,
    ) -> None:
        self._recipe, self._copy = recipe, copy
        self._generators = global_generators() if owns_generators else []
        if not has_state(recipe.dataset):  # they are never seeded: its copies may all shuffle alike, and then share out
            self._generators += generators_held_by(recipe.dataset, recipe.collate)
        self._count, self._has_ended, self._is_over = 0, False, False
        self._put_dataset_at(place, is_new_epoch=is_new_epoch)
        self._earlier_passes = copy.passes
        if shuffle_seed is not None:
            seed_datapipe(recipe.dataset, shuffle_seed)
        if place is not None:
            set_states(self._generators, place["generators"])
        self._generators_at_start = states_of(self._generators)
        self._samples = iter(recipe.dataset)
        self._is_stateful = has_state(recipe.dataset) or has_state(self._samples)
        if place is None or is_new_epoch:
            return
        if not place["is_replayed"]:
            load_state(self._samples if self._samples is not recipe.dataset else None, place["iterator"])
            set_states(self._generators, place["generators"])
            self._count, self._has_ended = place["batches"], place["has_ended"]
        while self._count < place["batches"] and not self._has_ended:
            self._take()

    def _put_dataset_at(self, place: dict[str, Any] | None, *, is_new_epoch: bool) -> None:
        dataset, copy = self._recipe.dataset, self._copy
        if copy.has_our_place:
            dataset.load_state_dict(None)
            copy.has_our_place = False
        if place is None:
            return
        if place["is_replayed"]:
            # It may count its passes, as webdataset's shuffles do. Beginning each is cheap, and enough for that.
            with restored(global_generators()):
                while copy.passes < place["earlier_passes"] + is_new_epoch:
                    next(iter(dataset), None)
                    copy.passes += 1
        elif not is_stream(dataset) or (place["batches"] and not is_new_epoch):
            load_state(dataset, place["dataset"])
            copy.has_our_place = is_stream(dataset)

    def step(self) -> Step:
        batch, is_end = self._take()
        return Step(batch, is_end, self.place)

    @property
    def place(self) -> dict[str, Any]:
        """Without state of its own, it is replayed from the epoch's start."""
        dataset, is_replayed = self._recipe.dataset, not (self._is_stateful or self._is_over)
        return {
            "batches": self._count,
            "earlier_passes": self._earlier_passes,
            "has_ended": self._has_ended,
            "is_replayed": not self._is_stateful,
            "dataset": state_of(dataset),
            "iterator": None if self._samples is dataset else state_of(self._samples),
            "generators": self._generators_at_start if is_replayed else states_of(self._generators),
        }

    def _take(self) -> tuple[Any, bool]:
        size = self._recipe.batch_size or 1
        self._copy.passes = max(self._copy.passes, self._earlier_passes + 1)
        samples = [] if self._has_ended else list(islice(self._samples, size))
        self._has_ended = len(samples) < size
        self._is_over = not samples or (self._has_ended and self._recipe.drop_last)
        if self._is_over:
            return None, True
        self._count += 1
        return self._recipe.collate(samples if self._recipe.is_batched else samples[0]), False
