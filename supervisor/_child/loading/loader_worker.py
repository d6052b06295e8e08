"""What a loader's processes are called with. Its workers are a pool's, forked from one that has the dataset.

That is a fork of the program, or else a preloader, to which the dataset is sent.
"""

import gc
import importlib
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils import worker

from supervisor._child import context
from supervisor._child.loading import collating
from supervisor._child.loading.draws import Draws
from supervisor._child.loading.fetching import Copy, Loaded, Recipe, Step, Walk, fetch
from supervisor._child.loading.generators import seed_worker
from supervisor._wire import page


class Surroundings(NamedTuple):
    """Those of the program, which may have changed since the first preloader started."""

    path: list[str]
    folder: str
    environment: dict[str, str]
    dtype: Any


Initialise = Callable[[int], object] | None

_received: tuple[Recipe, Initialise]
_recipe: Recipe
_draws: Draws
_mark: Callable[[int], object]
_copy = Copy()
_walks: dict[int, Walk] = {}  # by epoch


def import_all(modules: Sequence[str]) -> None:
    """In the first preloader. Whatever fails will do so again where it is needed."""
    torch.set_num_threads(1)
    for module in modules:
        with suppress(Exception):
            importlib.import_module(module)


def receive(surroundings: Surroundings) -> None:
    """In the preloader of one set of workers. The pickle is read from a file, so that no copy of it stays."""
    global _received
    sys.path[:] = surroundings.path
    os.chdir(surroundings.folder)
    os.environ.update(surroundings.environment)
    torch.set_default_dtype(surroundings.dtype)
    gc.disable()  # it would walk a large dataset again and again as that grows
    with open(_process().fds.pop("dataset"), "rb") as file:
        _received = pickle.load(file)
    gc.enable()


def begin(base_seed: int, rank: int, inherited: tuple[Recipe, Initialise] | None) -> None:
    global _recipe, _mark, _draws
    process, (_recipe, initialise) = _process(), inherited or _received
    collating.keep_out_of_dev_shm()
    index, count = process.identity.index, process.identity.count
    seed_worker(base_seed, index)
    worker._worker_info = worker.WorkerInfo(
        id=index, num_workers=count, seed=base_seed + index, dataset=_recipe.dataset
    )
    _mark = partial(process.page.words.__setitem__, page.SAMPLE)
    if _recipe.collate is torch.utils.data.default_collate and "arena" in process.fds:
        _recipe = _recipe._replace(collate=collating.collate_lazily)
    initialise_this = partial(initialise, index) if initialise else None
    if not isinstance(_recipe.dataset, torch.utils.data.IterableDataset):
        _draws = Draws((_recipe.dataset, _recipe.collate), initialise_this, rank)
    elif initialise_this:
        initialise_this()


def load(seed: tuple[int, int, int], indices: Sequence[Any], singly: bool, own_states: bytes | None) -> Loaded:
    _mark(0)
    if _recipe.collate is collating.collate_lazily and not singly and (rows := _rows_at_once(indices)):
        return Loaded(rows, None)
    _draws.begin_batch(seed, own_states)
    return Loaded(fetch(_recipe, indices, _mark, singly=singly), _draws.own_states())


def _rows_at_once(indices: Sequence[Any]) -> list[Any] | None:
    """The batch of a plain `TensorDataset`, with one lookup for all its rows."""
    dataset = _recipe.dataset
    is_plain = type(dataset) is torch.utils.data.TensorDataset and all(map(collating.is_plain, dataset.tensors))
    if is_plain and _recipe.is_batched and set(map(type, indices)) == {int}:
        with suppress(IndexError):  # the usual way will say which
            rows = torch.tensor(indices)
            return [tensor[rows].contiguous() for tensor in dataset.tensors]
    return None


def begin_walk(epoch: int, place: dict[str, Any] | None, shuffle_seed: int | None, is_new_epoch: bool) -> Step:
    _walks[epoch] = Walk(_recipe, _copy, place, shuffle_seed, is_new_epoch=is_new_epoch, owns_generators=True)
    return step(epoch)


def step(epoch: int) -> Step:
    if epoch not in _walks:
        raise RuntimeError("the worker that was half way through its copy of the dataset has died")
    return _walks[epoch].step()


def end_walk(epoch: int) -> None:
    _walks.pop(epoch, None)


def _process() -> context.Process:
    assert context.this_process is not None
    return context.this_process
