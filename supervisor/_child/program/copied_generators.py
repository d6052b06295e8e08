"""Random generators that workers have as copies. The first worker keeps the state, and each other derives its own."""

import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from supervisor._child import context, seeding

_FIRST_WORKER = "worker process 0"
_PRELOADER = "preloading process"


class _Sort(NamedTuple):
    state: Callable[[Any], object]
    seed: Callable[[Any, int], object]
    is_seeded: Callable[[Any], bool]  # for certain, by the program and not by the system


def _seed_bits(bits: Any, seed: int) -> None:
    bits.state = type(bits)(seed).state


def _has_short_seed(bits: Any) -> bool:
    entropy = getattr(bits._seed_seq, "entropy", 0)  # the system's has 128 bits
    return not isinstance(entropy, int) or entropy < 2**96


def _by_its_bits(bits_of: Callable[[Any], Any]) -> _Sort:
    return _Sort(
        lambda each: bits_of(each).state,
        lambda each, seed: _seed_bits(bits_of(each), seed),
        lambda each: _has_short_seed(bits_of(each)),
    )


_SORTS = {
    ("random", "SystemRandom"): None,
    ("random", "Random"): _Sort(lambda each: each.getstate(), lambda each, seed: each.seed(seed), lambda _: False),
    ("numpy", "BitGenerator"): _by_its_bits(lambda each: each),
    ("numpy", "Generator"): _by_its_bits(lambda each: each.bit_generator),
    ("numpy", "RandomState"): _by_its_bits(lambda each: each._bit_generator),
    ("torch", "Generator"): _Sort(
        lambda each: each.get_state().tolist(),
        lambda each, seed: each.manual_seed(seed),
        lambda each: each.initial_seed() < 2**48,
    ),
}
_sorts_by_type: dict[type, _Sort | None] = {}
_inherited: set[int] = set()
_for_the_forks: list[tuple[object, "Recipe"]] = []


class Recipe(NamedTuple):
    """What a copy's state is derived from."""

    repeat: int = 0  # how often the program has sent that same state before
    for_each_worker: bool = True  # and not for one call, whose numbers must not depend on its worker
    number: int | None = None  # set if it is to come from the run's `seed` alone


def sort_of(value: object) -> _Sort | None:
    if (kind := type(value)) not in _sorts_by_type:
        names = ((str(each.__module__).partition(".")[0], each.__name__) for each in kind.__mro__)
        if (name := next((each for each in names if each in _SORTS), None)) is None:
            return None
        _sorts_by_type[kind] = _SORTS[name]
    return _sorts_by_type[kind]


def state_of(generator: object) -> bytes:
    return pickle.dumps(_known_sort(generator).state(generator), 2)


def is_seeded(generator: object) -> bool:
    return _known_sort(generator).is_seeded(generator)


def _known_sort(generator: object) -> _Sort:
    sort = sort_of(generator)
    assert sort is not None
    return sort


def worker_salt() -> tuple[str, str | None]:
    return context.current().name, seeding.salt()


def set_state(generator: Any, sent: tuple[object, Recipe]) -> None:
    state, recipe = sent
    if state is not None:
        generator.__setstate__(state)
    make_own(generator, recipe)


def make_own(generator: object, recipe: Recipe) -> None:
    sort = _known_sort(generator)
    salt = worker_salt() if recipe.for_each_worker else (_FIRST_WORKER, None)
    if salt[0] == _PRELOADER:
        _for_the_forks.append((generator, recipe))
    elif recipe.number is not None:
        sort.seed(generator, seeding.seed_from(context.current().seed, recipe.number))
    elif recipe.repeat or salt != (_FIRST_WORKER, None):
        sort.seed(generator, seeding.seed_from(state_of(generator), recipe.repeat, salt))


def leave_the_preloader() -> None:
    inherited, _for_the_forks[:] = _for_the_forks[:], []
    for generator, recipe in inherited:
        make_own(generator, recipe)


def make_inherited_own(recipes: list[tuple[object, Recipe]]) -> None:
    for generator, recipe in recipes:
        if id(generator) not in _inherited:
            _inherited.add(id(generator))
            make_own(generator, recipe)
