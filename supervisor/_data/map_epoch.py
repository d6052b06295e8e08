"""An epoch over a map-style dataset. Any worker may get any batch, since each has a seed of its own.

But where `worker_init_fn` seeds a generator, the workers take turns, as in torch's loader.
"""

import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from supervisor._child.loading import loader_worker
from supervisor._child.loading.fetching import Recipe, fetch
from supervisor._child.loading.generators import global_generators, restored, set_states, states_of
from supervisor._child.loading.held_generators import generators_held_by
from supervisor._core.failure.blame import Evidence
from supervisor._data import shares
from supervisor._data.bad_samples import Tolerance, Tries
from supervisor._data.epoch import Epoch, State
from supervisor._data.loader_workers import Failed
from supervisor._data.other_ranks import own_rank, world_size
from supervisor._data.sampling import Sampling, generators_of, plain
from supervisor._runtime.group.evidence import evidence_of
from supervisor._runtime.group.findings import exception_for, log_failure, raise_as_it_was
from supervisor._wire.wrapper import add_note, capture


class MapEpoch(Epoch):
    def __init__(
        self, loader: Any, recipe: Recipe, number: int, tolerance: Tolerance, earlier: Epoch | None, *, is_first: bool
    ) -> None:
        """`is_first` says that it starts its workers, for which torch asks the sampler for an iterator twice."""
        super().__init__(loader, recipe, number)
        self._sampling = Sampling(loader)
        self._share, self._shared_sampler = shares.share_of(loader), shares.sampler_of(loader)
        self._generators = generators_of(loader)
        self._tolerance = tolerance
        self._has_peers = world_size() > 1
        self._asks_twice = is_first and loader.num_workers > 0
        self._draws_seed = is_first
        self._untaken: dict[int, Any] = {}  # each batch that has been drawn, by its number
        self._coming: dict[int, None] = {}  # those of them that the consumer has not met
        self._arrived: dict[int, Any] = {}
        self._first: Any = None  # as a check on a replay
        self._errors: dict[int, BaseException] = {}
        self._workers_last: bool = loader.persistent_workers
        # By worker, after the last of its batches that was taken: the states of its own generators, if it has any.
        self._own_states: dict[int, bytes | None] = {}
        if isinstance(earlier, MapEpoch) and self._workers_last:
            self._own_states = dict(earlier._own_states)
        self._may_have_own = loader.worker_init_fn is not None
        self._before_batch: tuple[int, list[Any]] = -1, []  # with no workers: what a retry starts from

    def begin(self, draw_seed: Callable[[], int], last: State | None) -> None:
        if last is not None and last["sampler"] is not None:
            self._sampling.load(last["sampler"])
        if last is not None and self._workers_last:
            self._load_own_states(last)
        self._generators_at_start = states_of(self._generators)
        self._begin_sampling(draw_seed)

    def resume(self, state: State, draw_seed: Callable[[], int]) -> None:
        self._generators_at_start, self._first = state["generators"], state["first"]
        self._asks_twice, self._draws_seed = state["asks_twice"], state["draws_seed"]
        self._load_own_states(state)
        stored = dict(state["untaken"])
        if (share := state["share"]) and share["dealt"] and self._share is not None:
            self._share = share | {"rank": self._share["rank"]}
            self._sampling.go_on_with(shares.rest_of(share, self._shared_sampler), share["start"])
        if state["sampler"] is not None:
            self._sampling.go_on(state["sampler"], state["drawn"])
            self._untaken = stored
        else:
            self._replay(state, draw_seed, stored)
        self._coming = dict.fromkeys(self._untaken)

    def prefetch(self) -> None:
        for number in self._coming:
            self._submit(number, self._indices_of(number))
        while len(self._coming) < self._prefetch_factor * self._worker_count and self._draw():
            pass

    def take(self) -> list[Any]:
        if self.workers is None and not self._coming:
            self._draw()
        if not self._coming:
            return []
        number = self._wait_for_next()
        del self._coming[number]
        if self.workers is not None and len(self._coming) < self._prefetch_factor * self._worker_count:
            self._draw()
        batch = self._finish(number)
        del self._untaken[number]
        return [batch]

    def state(self) -> State:
        sampler = self._sampling.state()
        return {
            "rank": own_rank(),
            "of_workers": [
                (each := self._own_states.get(at)) and pickle.loads(each) for at in range(self._worker_count)
            ],
            "generators": self._generators_at_start,
            "asks_twice": self._asks_twice,
            "draws_seed": self._draws_seed,
            "drawn": self._sampling.count,
            "is_exhausted": self._sampling.is_exhausted,
            "first": self._first,
            "untaken": [
                [number, _plain_or_none(each) if sampler is None else plain(each)]
                for number, each in self._untaken.items()
            ],
            "sampler": sampler,
            "share": self._share,
        }

    @cached_property
    def held_generators(self) -> list[Any]:
        return [] if self._worker_count else generators_held_by(self._recipe.dataset, self._recipe.collate)

    def close(self) -> None:
        super().close()
        self._arrived.clear()

    def _load_own_states(self, state: State) -> None:
        """With another number of workers, they start from their seeds."""
        stored = state["of_workers"] if len(state["of_workers"]) == self._worker_count else []
        self._own_states = {worker: pickle.dumps(each) for worker, each in enumerate(stored) if each}

    def _begin_sampling(self, draw_seed: Callable[[], int]) -> None:
        self._sampling.begin()
        if self._draws_seed:
            self.base_seed = draw_seed()
        if self._asks_twice:
            self._sampling.begin()

    def _replay(self, state: State, draw_seed: Callable[[], int], stored: dict[int, Any]) -> None:
        """Only indices are drawn again. A framework may give one rank's state to all, whose indices are their own."""
        theirs, ours = (each and each["rank"] for each in (state["share"], self._share))
        is_own = state["rank"] == own_rank() and theirs in (None, ours)
        stored_ones = [
            each for each, its in zip(self._generators, state["generators"], strict=False) if its is not None
        ]
        with restored(stored_ones):
            set_states(self._generators, state["generators"])
            self._begin_sampling(draw_seed)
            for number in range(self._sampling.count, state["drawn"]):
                drawn = self._sampling.draw()
                if not drawn or (is_own and not number and _plain_or_none(drawn[0]) != state["first"]):
                    raise ValueError(shares.OTHER_ORDER)
                if not number:
                    self._first = _plain_or_none(drawn[0])
                if number in stored:
                    is_same = not is_own or stored[number] in (None, _plain_or_none(drawn[0]))
                    self._untaken[number] = drawn[0] if is_same else stored[number]
            if state["is_exhausted"]:  # finding that out may have drawn numbers too
                self._sampling.draw()

    def _draw(self) -> bool:
        for indices in self._sampling.draw():
            number = self._sampling.count - 1
            self._untaken[number], self._coming[number] = indices, None
            if number == 0:
                self._first = _plain_or_none(indices)
            self._submit(number, self._indices_of(number))
            return True
        return False

    def _indices_of(self, number: int) -> Any:
        return self._untaken[number] if self._recipe.is_batched else [self._untaken[number]]

    def _submit(self, number: int, indices: Any, *, singly: bool = False) -> None:
        if self.workers is not None:
            # An epoch that is dealt afresh may number its batches again.
            base_seed = self.base_seed + (_first_index_as_number(self._untaken[number]) if self._has_peers else 0)
            seed = (base_seed, self.number, number + (self._share["dealt"] if self._share else 0))
            states = self._own_states.get(turn := number % self._worker_count)
            worker = turn if self._takes_turns else None
            self.workers.submit(self._replies, number, loader_worker.load, seed, indices, singly, states, worker=worker)

    @property
    def _takes_turns(self) -> bool:
        """Until every worker has been seen to have no generator of its own."""
        return self._may_have_own and (len(self._own_states) < self._worker_count or any(self._own_states.values()))

    def _wait_for_next(self) -> int:
        if self.workers is None:
            return next(iter(self._coming))
        while not (next(iter(self._coming)) in self._arrived if self._in_order else self._arrived):
            self._receive()
        return next(iter(self._coming)) if self._in_order else next(iter(self._arrived))

    def _receive(self) -> None:
        number, outcome = self._next_reply()
        self._arrived[number] = outcome

    def _finish(self, number: int) -> Any:
        is_loaded, outcome = self._outcome_of(number, self._indices_of(number), singly=False)
        if is_loaded:
            return outcome
        is_loaded_at_once = self._recipe.is_batched and bool(getattr(self._recipe.dataset, "__getitems__", None))
        tries = Tries(
            self._indices_of(number), self._tolerance, self._recipe.dataset, is_loaded_at_once=is_loaded_at_once
        )
        while not is_loaded or tries.singly:
            if is_loaded:  # no sample fails alone, so the last failure is the batch's own
                tries.singly, goes_on = False, tries.may_try_again(None)
            else:
                failed = outcome
                goes_on = tries.goes_on_after(failed.evidence.failure, failed.place)
            if not goes_on:
                raise_as_it_was(self._error_for(number, failed.evidence))
            if tries.is_retrying:
                log_failure("warning", failed.evidence.failure, "; trying again")
            self._submit(number, tries.indices, singly=tries.singly)
            is_loaded, outcome = self._outcome_of(number, tries.indices, singly=tries.singly)
        self._errors.clear()
        for key, failure in tries.skipped.items():
            if self._tolerance.skipped.setdefault(key, failure) is failure:
                log_failure("warning", failure, "; skipped")
        return outcome

    def _outcome_of(self, number: int, indices: Any, *, singly: bool) -> tuple[bool, Any]:
        """Whether it has loaded, and then the batch or what has `Failed`."""
        if self.workers is None:
            return self._load_here(number, indices, singly=singly)
        while number not in self._arrived:
            self._receive()
        outcome = self._arrived.pop(number)
        if isinstance(outcome, Failed):
            return False, outcome
        batch, self._own_states[number % self._worker_count] = self.workers.decode(outcome)
        return True, batch

    def _load_here(self, number: int, indices: Any, *, singly: bool) -> tuple[bool, Any]:
        marks = [0]
        if self._tolerance.retries or self._tolerance.max_skipped:
            generators = [*global_generators(), *self.held_generators]
            if self._before_batch[0] == number:
                set_states(generators, self._before_batch[1])
            else:
                self._before_batch = number, states_of(generators)
        try:
            return True, fetch(self._recipe, indices, marks.append, singly=singly)
        except Exception as error:
            self._errors[number] = error
            return False, Failed(evidence_of(capture(error), "main process"), marks[-1] - 1 if marks[-1] else None)

    def _error_for(self, number: int, evidence: Evidence) -> BaseException:
        failure, error = evidence.failure, self._errors.pop(number, None)
        if error is None or isinstance(error, StopIteration):  # which would pass for the end of the epoch
            error = exception_for(evidence)
        if failure.item_index is None or failure.pid is None:
            add_note(
                error, f"while loading batch {number} of epoch {self.number}, at the index or indices {failure.item}"
            )
        return error


def _plain_or_none(indices: Any) -> Any:
    with suppress(TypeError):
        return plain(indices)
    return None


def _first_index_as_number(indices: Any) -> int:
    """Ranks are often seeded alike. Those that load the same batch need the same numbers, and all others their own."""
    return zlib.crc32(repr(_plain_or_none(indices[:1] if isinstance(indices, list) else indices)).encode())
