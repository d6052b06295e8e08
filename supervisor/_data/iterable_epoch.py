"""An epoch over an iterable dataset, of which each worker has a copy. They take turns, as in torch's loader."""

import warnings
from collections import deque
from collections.abc import Callable
from typing import Any

from supervisor._child.loading import loader_worker
from supervisor._child.loading.fetching import Copy, Recipe, Step, Walk
from supervisor._child.loading.generators import global_generators, restored, set_states, states_of
from supervisor._data.epoch import Epoch, State
from supervisor._data.loader_workers import Failed
from supervisor._runtime.group.findings import exception_for, raise_as_it_was


class IterableEpoch(Epoch):
    def __init__(
        self,
        loader: Any,
        recipe: Recipe,
        number: int,
        earlier: Epoch | None,
        shuffle_seed: int | None,
        *,
        is_first: bool,
    ) -> None:
        super().__init__(loader, recipe, number)
        copies = max(self._worker_count, 1)
        self._draws_seed = is_first
        self._shuffle_seed = shuffle_seed  # of a DataPipe
        self._copies_last = loader.persistent_workers or not loader.num_workers
        self._turns = deque(range(copies))
        self._places: list[State | None] = [None] * copies  # after the last batch that was taken from each
        self._unplaced: set[int] = set()  # those yet to be put there: one that had ended waits for the next epoch
        if isinstance(earlier, IterableEpoch) and self._copies_last and len(earlier._places) == copies:
            self._places, self._unplaced = list(earlier._places), set(earlier._unplaced)
        self._copy: Copy = earlier._copy if isinstance(earlier, IterableEpoch) else Copy()  # the program's own
        self._is_new = [True] * copies  # its place, if any, is that of the epoch before
        self._arrived: list[deque[Any]] = [deque() for _ in range(copies)]
        self._generators_at_start: list[Any] = []

    def begin(self, draw_seed: Callable[[], int], last: State | None) -> None:
        if self._draws_seed:
            self.base_seed = draw_seed()
        if last is not None and self._copies_last and len(last["places"]) == len(self._places):
            self._places, self._unplaced = list(last["places"]), set(range(len(self._places)))
        if not self._worker_count:
            self._generators_at_start = states_of(global_generators())
            self._begin_here()

    def resume(self, state: State, draw_seed: Callable[[], int]) -> None:
        if state["workers"] != self._worker_count:
            raise ValueError(
                f"the state was saved with num_workers={state['workers']}, and each worker has a copy of an iterable "
                f"dataset, so it cannot go on with {self._worker_count}"
            )
        self._turns, self._places, self._is_new = deque(state["turns"]), list(state["places"]), list(state["is_new"])
        self._generators_at_start, self._unplaced = state["generators"], set(range(len(self._places)))
        self._shuffle_seed = state["shuffle_seed"]
        begun = [place for place, is_new in zip(self._places, self._is_new, strict=True) if place and not is_new]
        if count := sum(place["batches"] for place in begun if place["is_replayed"]):
            advice = "give it state_dict and load_state_dict to save the time"
            warnings.warn(
                f"to resume, {count} batches of the dataset are loaded again and discarded; {advice}", stacklevel=5
            )
        if not self._worker_count:
            with restored(global_generators()):
                set_states(global_generators(), self._generators_at_start)
                self._begin_here()

    def prefetch(self) -> None:
        for worker in self._turns if self.workers is not None else ():
            self._submit(
                worker, loader_worker.begin_walk, self._place_to_load(worker), self._shuffle_seed, self._is_new[worker]
            )
            for _ in range(self._prefetch_factor - 1):
                self._submit(worker, loader_worker.step)

    def take(self) -> list[Any]:
        while self._turns:
            worker, step = (0, self._walk.step()) if self.workers is None else self._next_step()
            self._places[worker], self._is_new[worker] = step.place, False
            if not step.is_end:
                return [step.batch]
            self._turns.remove(worker)
        return []

    def state(self) -> State:
        return {
            "workers": self._worker_count,
            "turns": list(self._turns),
            "places": list(self._places),
            "is_new": list(self._is_new),
            "generators": self._generators_at_start,
            "shuffle_seed": self._shuffle_seed,
        }

    def close(self) -> None:
        super().close()
        self._arrived = []
        for worker in range(self._worker_count) if self._copies_last else ():
            self._submit(worker, loader_worker.end_walk)

    def _place_to_load(self, worker: int) -> State | None:
        place = self._places[worker] if worker in self._unplaced else None
        self._unplaced.discard(worker)
        return place

    def _begin_here(self) -> None:
        self._walk = Walk(
            self._recipe,
            self._copy,
            self._place_to_load(0),
            self._shuffle_seed,
            is_new_epoch=self._is_new[0],
            owns_generators=False,
        )
        self._places[0], self._is_new[0] = self._walk.place, False

    def _submit(self, worker: int, call: Callable[..., Any], *arguments: Any) -> None:
        if self.workers is not None:
            self.workers.submit(self._replies, worker, call, self.number, *arguments, worker=worker)

    def _next_step(self) -> tuple[int, Step]:
        assert self.workers is not None
        while (worker := self._next_ready()) is None:
            tag, outcome = self._next_reply()
            self._arrived[tag].append(outcome)
        outcome = self._arrived[worker].popleft()
        self._turns.remove(worker)
        self._turns.append(worker)
        if isinstance(outcome, Failed):
            self._submit(worker, loader_worker.step)
            outcome.evidence.failure.item_index = None
            raise_as_it_was(exception_for(outcome.evidence))
        step: Step = self.workers.decode(outcome)
        if not step.is_end:
            self._submit(worker, loader_worker.step)
        return worker, step

    def _next_ready(self) -> int | None:
        return next(
            (each for each in ([self._turns[0]] if self._in_order else self._turns) if self._arrived[each]), None
        )
