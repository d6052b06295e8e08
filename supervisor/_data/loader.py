"""`DataLoader`: torch's options, and the passage from one epoch to the next."""

import copy
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from typing import Any, Literal, Self

import torch
from torch.utils.data import IterableDataset, IterDataPipe, MapDataPipe, dataloader
from torch.utils.data._utils.pin_memory import pin_memory

from supervisor._child.loading.fetching import Recipe
from supervisor._child.loading.generators import set_states, states_of
from supervisor._child.loading.held_generators import generators_held_by
from supervisor._core.checks import check_count, check_skipping
from supervisor._core.migrations import loader_state_as_it_is
from supervisor._core.report import Failure
from supervisor._data.accelerate_adapter import refuse_unless_adapted, timeout_to_copy
from supervisor._data.bad_samples import Tolerance
from supervisor._data.epoch import Epoch, State
from supervisor._data.iterable_epoch import IterableEpoch
from supervisor._data.loader_workers import Crew, LoaderWorkers
from supervisor._data.map_epoch import MapEpoch
from supervisor._data.other_ranks import keep_own_generators, origins_of, own_rank, world_size
from supervisor._data.processes import Processes
from supervisor._data.sampling import generator_places, generators_of
from supervisor._data.shares import deal_afresh
from supervisor._runtime.loop.embedding import standard_start_forks

FORMAT_VERSION = 2


class DataLoader(torch.utils.data.DataLoader):  # type: ignore[misc]
    """torch's loader, on workers that never hang and leave nothing behind. They end when it is closed or collected.

    It takes all of torch's options, and three more.

    Args:
        retries: How many further tries a sample gets that has raised, crashed or timed out. Each loads its whole
            batch again.
        on_error: `"skip"` leaves such a sample out, and lists it in `skipped`.
        max_skipped: How many different samples may be skipped, over all epochs. It may be `math.inf`.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        retries: int = 0,
        on_error: Literal["stop", "skip"] = "stop",
        max_skipped: float = 100,
    ) -> None:
        check_count("retries", retries, least=0)
        check_skipping(on_error, max_skipped)
        if isinstance(dataset, IterableDataset) and (retries or on_error == "skip"):
            raise ValueError("retries and on_error='skip' need a map-style dataset: an iterator cannot repeat a sample")
        if prefetch_factor == 0:
            raise ValueError("prefetch_factor must be at least 1")
        self.retries, self.on_error, self.max_skipped = retries, on_error, max_skipped
        super().__init__(
            *(dataset, batch_size, shuffle, sampler, batch_sampler, num_workers, collate_fn, pin_memory, drop_last),
            *(timeout, worker_init_fn, multiprocessing_context, generator),
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
            in_order=in_order,
        )
        self._skipped: dict[str, Failure] = {}
        self._epoch_count = 0
        self._epoch: Epoch | None = None  # the latest
        self._base_seed: int | None = None  # with `persistent_workers`, it is drawn only once
        self._loaded: State | None = None  # until an epoch goes on from it
        self._drawn_from: list[bool] | None = None  # for each of its generators
        self._generator_places: list[tuple[int, str]] | None = None  # as the first epoch began
        self._origins = origins_of(generators_of(self))
        self._processes: list[Processes] = []  # the latest last
        self._closing: object = None  # of those, when it is collected
        self._ranks: Any = None  # a process group
        self._is_read_ahead = False  # by one batch, by a framework, whose checkpoint needs the state before that
        self._state_before_batch: State | None = None
        self._persistent: LoaderWorkers | None = None

    @property
    def skipped(self) -> list[Failure]:
        """One failure for each sample that has been skipped, with the dataset's index as its `item_index`."""
        return list(self._skipped.values())

    def __iter__(self) -> Iterator[Any]:
        return _Batches(self)

    def state_dict(self) -> dict[str, Any]:
        """How far the consumer has come with the latest iterator, as plain data."""
        if self._loaded is not None:
            return copy.deepcopy(self._loaded)
        epoch, states = self._epoch, states_of(generators_of(self))
        return {
            "format": FORMAT_VERSION,
            "is_iterable": isinstance(self.dataset, IterableDataset),
            "batches": self._length(),
            "epochs_begun": self._epoch_count,
            "base_seed": epoch and epoch.base_seed,
            "has_ended": epoch is None or epoch.has_ended,
            "taken": epoch.taken if epoch else 0,
            "epoch": epoch and epoch.state(),
            "rank": own_rank(),
            "world_size": world_size(),
            "origins": list(self._origins),
            "held": states_of(epoch.held_generators) if isinstance(epoch, MapEpoch) else [],
            "generators": [
                each if is_used or not self.num_workers else None
                for each, is_used in zip(states, self._drawn_from or repeat(True), strict=False)
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Have the next iterator go on from there. The generators that the order depends on are put back now."""
        if not isinstance(state_dict, dict) or not isinstance(state_dict.get("format"), int):
            raise ValueError("this is not the state of a supervisor.data.DataLoader")
        if state_dict["format"] > FORMAT_VERSION:
            raise ValueError(f"the state has format {state_dict['format']}: upgrade worker-supervisor")
        state, generators = loader_state_as_it_is(copy.deepcopy(state_dict)), generators_of(self)
        if not state["has_ended"] and not state["is_iterable"]:
            deal_afresh(state, self)
        is_resized = not state["has_ended"] and state["batches"] != self._length()
        if (
            state["is_iterable"] != isinstance(self.dataset, IterableDataset)
            or len(state["generators"]) != len(generators)
            or is_resized
        ):
            raise ValueError("the state is of a loader with another dataset, batch size, sampler or generator")
        if (
            not state["has_ended"]
            and state["world_size"] not in (None, world_size())
            and not state["epoch"].get("share")
        ):
            warnings.warn(
                f"the state is from the middle of an epoch on {state['world_size']} ranks, and there are "
                f"{world_size()}: if they share the data, samples will be lost or repeated. Only the epoch of a "
                "DistributedSampler can be dealt afresh",
                stacklevel=2,
            )
        self._drawn_from = [each is not None for each in state["generators"]]
        if state["rank"] not in (None, own_rank()):
            keep_own_generators(state, generators, self._origins, self.generator or torch.default_generator)
        set_states(generators, state["generators"])
        if state["held"] and len(held := generators_held_by(self.dataset, self.collate_fn)) == len(state["held"]):
            set_states(held, state["held"])
        self._loaded, self._state_before_batch = state, None
        self._end_persistent_workers()

    def close(self) -> None:
        """End its processes, and wait for that. Another `iter()` starts new ones."""
        self._end_persistent_workers()
        _close_all(self._processes)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        loaded = self._loaded if self._epoch is None else None
        of_this_process = dict.fromkeys(["_persistent", "_epoch", "_closing", "_ranks"])
        return {**vars(self), **of_this_process, "_processes": [], "_loaded": loaded}

    def _get_timeout(self) -> float:
        own: dict[str, Any] = {"retries": self.retries, "on_error": self.on_error, "max_skipped": self.max_skipped}
        return timeout_to_copy(vars(self)["timeout"], partial(DataLoader, **own))

    def _set_timeout(self, seconds: float) -> None:
        self.__dict__["timeout"] = float(seconds)

    timeout = property(_get_timeout, _set_timeout)

    @property
    def _is_accelerate_prepared(self) -> bool:
        """accelerate asks this before it builds a loader from our parts."""
        refuse_unless_adapted()
        return False

    def _with_later_draws(self, state: State) -> State:
        """For a state from before a batch that has been read ahead. The training step has drawn numbers since then."""
        if self._loaded is not None:
            return state
        now = _where_stored(states_of(generators_of(self)), state["generators"])
        return state | {"generators" if state["has_ended"] else "generators_after_next": now}

    def _length(self) -> int | None:
        told = self._IterableDataset_len_called  # only the program's own asking counts for the warning
        try:
            return len(self)
        except (TypeError, NotImplementedError):
            return None
        finally:
            self._IterableDataset_len_called: int | None = told

    def _begin_epoch(self) -> Epoch:
        state = self._loaded
        goes_on = state is not None and not state["has_ended"]
        if state is not None:
            self._epoch_count, self._base_seed = state["epochs_begun"] - goes_on, state["base_seed"]
        recipe = Recipe(self.dataset, self.collate_fn, self.batch_sampler is not None, self.batch_size, self.drop_last)
        epoch = self._make_epoch(recipe, goes_on=goes_on)
        epoch.base_seed = self._base_seed or 0
        if state is not None and goes_on:
            epoch.resume(state["epoch"], self._draw_seed)
            epoch.base_seed, epoch.taken = state["base_seed"], state["taken"]
        else:
            epoch.begin(self._draw_seed, state and state["epoch"])
            if isinstance(self.dataset, IterDataPipe) and self.num_workers and self._is_first:
                self._share_seed()  # torch draws it twice for new workers, which get the first
        epoch.workers = self._workers_for(recipe, epoch.base_seed)
        self._epoch, self._base_seed, self._loaded = epoch, epoch.base_seed, None
        self._epoch_count += 1
        epoch.prefetch()
        return epoch

    @contextmanager
    def _noting_draws(self) -> Iterator[None]:
        """A state holds only the generators that the loader draws from. With no workers, that may be any."""
        if self._generator_places is None:
            self._generator_places = generator_places(self)
        before = states_of(generators := generators_of(self))
        yield
        trios = zip(before, states_of(generators), self._drawn_from or repeat(False), strict=False)
        self._drawn_from = [was_drawn_from or then != now for then, now, was_drawn_from in trios]

    @property
    def _is_first(self) -> bool:
        """Whether the epoch that is beginning is the first of its workers."""
        return not self.persistent_workers or self._base_seed is None

    def _make_epoch(self, recipe: Recipe, *, goes_on: bool) -> Epoch:
        if isinstance(self.dataset, IterDataPipe | MapDataPipe) and not self.num_workers:
            torch.utils.data.graph_settings.apply_sharding(self.dataset, *dataloader._get_distributed_settings())
        if isinstance(self.dataset, IterableDataset):
            shuffle_seed = self._share_seed() if isinstance(self.dataset, IterDataPipe) and not goes_on else None
            return IterableEpoch(self, recipe, self._epoch_count, self._epoch, shuffle_seed, is_first=self._is_first)
        tolerance = Tolerance(self.retries, self.max_skipped if self.on_error == "skip" else 0, self._skipped)
        return MapEpoch(self, recipe, self._epoch_count, tolerance, self._epoch, is_first=self._is_first)

    def _share_seed(self) -> int:
        """The first rank's, by which all shuffle a DataPipe."""
        if self._ranks is None and torch.distributed.is_available() and torch.distributed.is_initialized():
            self._ranks = torch.distributed.new_group(backend="gloo")
        return int(dataloader._share_dist_seed(self.generator, self._ranks))

    def _draw_seed(self) -> int:
        return int(torch.empty((), dtype=torch.int64).random_(generator=self.generator).item())

    def _workers_for(self, recipe: Recipe, base_seed: int) -> LoaderWorkers | None:
        if not self.num_workers:
            return None
        if self._persistent is not None and self._processes and self._processes[-1].is_usable:
            return self._persistent
        self._end_persistent_workers()
        initialise = self.worker_init_fn
        if isinstance(self.dataset, IterDataPipe | MapDataPipe):
            initialise = partial(
                dataloader._sharding_worker_init_fn, initialise, *dataloader._get_distributed_settings()
            )
        pins = self.pin_memory and torch.accelerator.is_available()
        device = torch.accelerator.current_device_index() if pins else None
        crew = Crew(self.num_workers, base_seed, own_rank(), vars(self)["timeout"] or None, device)
        workers = self._usable_processes().start_workers(recipe, initialise, crew)
        self._persistent = workers if self.persistent_workers else None
        return workers

    def _usable_processes(self) -> Processes:
        """It forks where torch's loader would."""
        forks = standard_start_forks(self.multiprocessing_context)
        self._closing = self._closing or weakref.finalize(self, _close_all, self._processes)
        for ended in [each for each in self._processes if each.has_ended]:
            ended.close()
            self._processes.remove(ended)
        if forks or not (self._processes and self._processes[-1].is_usable and not self._processes[-1].forks):
            self._processes.append(Processes(forks=forks))
        return self._processes[-1]

    def _end_persistent_workers(self) -> None:
        if self._persistent is not None:
            self._persistent.close()
            self._persistent = None


class _Batches:
    """One epoch, which ends when this is dropped."""

    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader
        self._epoch: Epoch | None = None
        self._told_length = loader._IterableDataset_len_called
        self._pins = loader.pin_memory and torch.accelerator.is_available()
        if loader.pin_memory and not self._pins:
            warnings.warn("'pin_memory' is true but no accelerator is found, so no memory is pinned", stacklevel=3)
        if loader._loaded is None:  # else it waits for `next`, as a framework may drop this one, or `set_epoch` late
            self._begin()

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._epoch is None and (state := self._loader._loaded) and "generators_after_next" in state:
            return self._take_again(state)
        epoch = self._epoch or self._begin()
        if not self._close.alive:
            raise StopIteration
        if self._loader._is_read_ahead:
            self._loader._state_before_batch = self._loader.state_dict()
        for batch in epoch.take():
            epoch.taken += 1
            if self._told_length is not None and epoch.taken > self._told_length:
                self._warn_of_length(epoch)
            return pin_memory(batch) if self._pins and epoch.workers is None else batch
        epoch.has_ended = True
        self._close()
        raise StopIteration

    def _take_again(self, state: State) -> Any:
        """The batch that had been read ahead, with the numbers that it drew then."""
        generators, later = generators_of(self._loader), state.pop("generators_after_next")
        set_states(generators, state["generators"])
        try:
            return next(self)
        finally:
            set_states(generators, _where_stored(later, state["generators"]))

    def _warn_of_length(self, epoch: Epoch) -> None:
        advice = " Each worker has a copy, which has to give only its share: see get_worker_info()."
        warnings.warn(
            f"Length of IterableDataset {self._loader.dataset} was reported to be {self._told_length} (when accessing "
            f"len(dataloader)), but {epoch.taken} samples have been fetched.{advice if epoch.workers else ''}",
            stacklevel=3,
        )

    def _begin(self) -> Epoch:
        with self._loader._noting_draws():
            epoch = self._epoch = self._loader._begin_epoch()
        self._close = weakref.finalize(self, _close, epoch, ends_workers=not self._loader.persistent_workers)
        self._close.atexit = False
        return epoch


def _where_stored(states: list[Any], stored: list[Any]) -> list[Any]:
    return [None if other is None else each for each, other in zip(states, stored, strict=False)]


def _close_all(processes: list[Processes]) -> None:
    while processes:
        processes.pop().close()


def _close(epoch: Epoch, *, ends_workers: bool) -> None:
    if epoch.workers is not None and epoch.workers.is_of_this_process:
        epoch.close()
        if ends_workers:
            epoch.workers.close()
