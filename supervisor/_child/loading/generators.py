"""Random number generators: seeding them for a batch, and the states of any as plain data."""

import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from hashlib import blake2b
from typing import Any

import torch

_TORCHS_FIRST_WORD = 24  # behind its seed and three counters


def global_generators() -> list[Any]:
    """numpy's only if it is in use, which torch sees to wherever it is installed."""
    return [torch.default_generator, random, *filter(None, [sys.modules.get("numpy") and _numpy_random()])]


def seed_batch(generators: Sequence[Any], held: Sequence[Any], seed: tuple[int, int, int], rank: int) -> None:
    """`generators` are global ones. Those that a dataset has `held` may have been all that told ranks apart."""
    digest = blake2b(b"%d %d %d" % seed, digest_size=20).digest()
    for each in generators:
        _seed(each, digest[:8] if each is torch.default_generator else digest[8:16] if each is random else digest[16:])
    for place, each in enumerate(held):
        _seed(each, blake2b(b"%d %d" % (rank, place), key=digest, digest_size=8).digest())


def _seed(generator: Any, digest: bytes) -> None:
    seed = int.from_bytes(digest)
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif not hasattr(generator, "seed"):  # numpy's `Generator`
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    else:
        generator.seed(seed if hasattr(generator, "getstate") else seed % 2**32)


def mark_freshly_seeded() -> None:
    """Change the global generators' states, but not what they will draw, so that even the same seed again shows.

    All three are Mersenne twisters, which after a seed use only the top bit of their first word.
    """
    state = torch.get_rng_state()
    state[_TORCHS_FIRST_WORD] ^= 1
    torch.set_rng_state(state)
    version, (first, *rest), gauss = random.getstate()
    random.setstate((version, (first ^ 1, *rest), gauss))
    if "numpy" in sys.modules and (state := _state_of(_numpy_random()))["bit_generator"] == "MT19937":
        state["state"]["key"][0] ^= 1
        _numpy_random().set_state(state)


def seed_worker(base_seed: int, index: int) -> None:
    """As torch does."""
    torch.manual_seed(base_seed + index)
    random.seed(base_seed + index)
    if "numpy" in sys.modules:
        _numpy_random().seed(torch.utils.data._utils.worker._generate_state(base_seed, index))


def random_generator_kinds() -> tuple[type, ...]:
    numpys = (_numpy_random().Generator, _numpy_random().RandomState) if "numpy" in sys.modules else ()
    return torch.Generator, random.Random, *numpys


def is_random_generator(value: object) -> bool:
    return isinstance(value, random_generator_kinds()) and not isinstance(value, random.SystemRandom)


def states_of(generators: Sequence[Any]) -> list[Any]:
    return [_plain(_state_of(each)) for each in generators]


def set_states(generators: Sequence[Any], states: Sequence[Any]) -> None:
    """One that is None is left as it is."""
    for generator, state in zip(generators, states, strict=False):
        if state is not None:
            is_torch = isinstance(generator, torch.Generator)
            _set_state(generator, torch.tensor(state, dtype=torch.uint8) if is_torch else state)


@contextmanager
def restored(generators: Sequence[Any]) -> Iterator[None]:
    states = list(map(_state_of, generators))
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            _set_state(generator, state)


def _state_of(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if hasattr(generator, "getstate"):
        return generator.getstate()
    return generator.get_state(legacy=False) if hasattr(generator, "get_state") else generator.bit_generator.state


def _set_state(generator: Any, state: Any) -> None:
    if hasattr(generator, "setstate"):
        generator.setstate((state[0], tuple(state[1]), state[2]))
    elif hasattr(generator, "set_state"):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def _plain(state: Any) -> Any:
    """With no tensor either, which a checkpoint's `map_location` would move to a GPU."""
    if isinstance(state, dict):
        return {key: _plain(each) for key, each in state.items()}
    return state.tolist() if hasattr(state, "tolist") else state


def _numpy_random() -> Any:
    return sys.modules["numpy"].random
