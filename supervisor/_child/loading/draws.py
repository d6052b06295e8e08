"""What a worker's generators draw for a map-style dataset. The program's own seeds win over ours."""

import pickle
from collections.abc import Callable, Sequence

from supervisor._child.loading.generators import (
    global_generators,
    mark_freshly_seeded,
    seed_batch,
    set_states,
    states_of,
)
from supervisor._child.loading.held_generators import generators_held_by


class Draws:
    """Making one calls `initialise`. The generators that this seeds are the worker's own, and run on as in torch's.

    Every other is seeded for each batch, so that it does not matter which worker gets that.
    """

    def __init__(self, holders: Sequence[object], initialise: Callable[[], object] | None, rank: int) -> None:
        self._rank = rank
        self._epoch: int | None = None
        self._global, self._held, self._own = global_generators(), generators_held_by(*holders), []
        if initialise is not None:
            mark_freshly_seeded()
            known = [*self._global, *self._held]
            before = dict(zip(map(id, known), states_of(known), strict=True))
            initialise()
            held = generators_held_by(*holders)
            self._own = [each for each in (*self._global, *held) if [before.get(id(each))] != states_of([each])]
            self._global, self._held = (
                [each for each in some if id(each) not in map(id, self._own)] for some in (self._global, held)
            )
        self._first_states = self.own_states()

    def begin_batch(self, seed: tuple[int, int, int], own_states: bytes | None) -> None:
        """`own_states` are those after the last of its batches that the program has taken.

        It goes on from there when it is new, and at a new epoch: batches that were never taken must leave no trace.
        """
        if seed[1] != self._epoch and self._first_states is not None:
            states = pickle.loads(own_states or self._first_states)
            if len(states) != len(self._own):
                raise ValueError("the state is of a loader whose worker_init_fn seeds other generators")
            set_states(self._own, states)
        self._epoch = seed[1]
        seed_batch(self._global, self._held, seed, self._rank)

    def own_states(self) -> bytes | None:
        return pickle.dumps(states_of(self._own)) if self._own else None
