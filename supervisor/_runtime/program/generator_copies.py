"""Pickling a random generator so that no two of its copies give the same numbers."""

import itertools
import threading
from collections import Counter
from typing import Any

from supervisor._child import seeding
from supervisor._child.program import copied_generators
from supervisor._child.program.copied_generators import Recipe, state_of
from supervisor._wire.pickling import PROTOCOL

_MOST_REMEMBERED = 256
# A copy's draws leave the original as it was, so without this the next pipeline or call would draw the same.
_repeats: dict[tuple[int, int], tuple[object, int]] = {}
_counting = threading.Lock()


def count_repeat(original: object, state: object) -> int:
    """How often it has been sent with that state."""
    with _counting:
        key = id(original), seeding.seed_from(state)
        _, repeat = _repeats.pop(key, (original, -1))
        _repeats[key] = original, repeat + 1
        if len(_repeats) > _MOST_REMEMBERED:
            del _repeats[next(iter(_repeats))]
    return repeat + 1


class GeneratorCopies:
    """Those of one pipeline or pool."""

    def __init__(self, *, is_seeded: bool) -> None:
        self._is_seeded = is_seeded
        self._recipes: dict[tuple[int, bytes], Recipe] = {}
        self._repeats, self._numbers = Counter[tuple[int, bytes]](), itertools.count()

    def recipe_for(self, generator: object) -> Recipe:
        if (key := (id(generator), state_of(generator))) not in self._recipes:
            if not self._is_seeded:
                self._recipes[key] = Recipe(count_repeat(generator, key[1]))
            elif copied_generators.is_seeded(generator):
                self._recipes[key] = Recipe(self._repeats[key])
                self._repeats[key] += 1
            else:
                self._recipes[key] = Recipe(number=next(self._numbers))
        return self._recipes[key]

    def end_moment(self) -> None:
        """A copy that is sent later must not start again where these have."""
        self._recipes.clear()

    def reduce(self, generator: Any, *, for_one_call: bool = False) -> Any:
        make, arguments, state = [*generator.__reduce_ex__(PROTOCOL), None][:3]
        if state is None:  # numpy's has it in its bit generator, which comes here next
            return NotImplemented
        if for_one_call:
            recipe = Recipe(count_repeat(generator, state_of(generator)), for_each_worker=False)
        else:
            recipe = self.recipe_for(generator)
        return make, arguments, (state, recipe), None, None, copied_generators.set_state
