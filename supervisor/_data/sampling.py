"""One epoch's indices, drawn in the program itself, and what it takes to draw the rest of them again."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from torch.utils.data import BatchSampler

from supervisor._child.loading.dataset_states import has_state, load_state, state_of
from supervisor._child.loading.generators import global_generators, is_random_generator


def samplers_of(loader: Any) -> list[Any]:
    """With those that they wrap."""
    found: list[Any] = []
    pending = [loader.batch_sampler, loader.sampler]
    while pending:
        if (each := pending.pop()) is not None and not any(each is other for other in found):
            found.append(each)
            pending += (getattr(each, name, None) for name in ("sampler", "batch_sampler"))
    return found


def generator_places(loader: Any) -> list[tuple[int, str]]:
    """Which of its samplers have a generator now, and in which attribute."""
    namespaces = enumerate(getattr(each, "__dict__", {}) for each in samplers_of(loader))
    return [(at, name) for at, each in namespaces for name, value in each.items() if is_random_generator(value)]


def generators_of(loader: Any) -> list[Any]:
    """All that the loader or its samplers may draw from, the global ones last.

    One that a sampler makes only as it is iterated, as accelerate's does, is left out: a resumed loader has none yet.
    """
    samplers, places = dict(enumerate(samplers_of(loader))), loader._generator_places
    own = (
        getattr(samplers.get(at), name, None) for at, name in (generator_places(loader) if places is None else places)
    )
    return [*filter(is_random_generator, [loader.generator, *own]), *global_generators()]


class _Watched:
    """A sampler that notes its iterator, and the end of that, which a `BatchSampler` would hide."""

    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler
        self.iterator: Any = None
        self.state_to_load: Any = None
        self.has_ended = False

    def __iter__(self) -> Iterator[Any]:
        self.iterator = iter(self.sampler)
        if self.iterator is not self.sampler:
            load_state(self.iterator, self.state_to_load)
        return chain(self.iterator, self._note_end())

    def _note_end(self) -> Iterator[Any]:
        self.has_ended = True
        yield from ()


class Sampling:
    """It asks the sampler for an iterator when made, as torch's loader does."""

    def __init__(self, loader: Any) -> None:
        batches = loader.batch_sampler
        is_torchs = type(batches) is BatchSampler
        self._watched = _Watched(batches.sampler if is_torchs else loader.sampler if batches is None else batches)
        self._source = (
            BatchSampler(self._watched, batches.batch_size, batches.drop_last) if is_torchs else self._watched
        )
        self.count = 0  # drawn
        self.is_exhausted = False

    def begin(self) -> None:
        self._rest = iter(self._source)

    def draw(self) -> list[Any]:
        """The next batch's indices, or the next index, unless the epoch is over."""
        drawn = list(islice(self._rest, 1))
        self.count, self.is_exhausted = self.count + len(drawn), not drawn
        return drawn

    def state(self) -> dict[str, Any] | None:
        """None unless the sampler keeps its own."""
        sampler, iterator = self._watched.sampler, self._watched.iterator
        if not (has_state(sampler) or has_state(iterator)):
            return None
        own = None if iterator is sampler else state_of(iterator)
        return {"sampler": state_of(sampler), "iterator": own, "has_ended": self._watched.has_ended}

    def load(self, state: dict[str, Any]) -> None:
        """For an epoch that begins after the one of that state."""
        load_state(self._watched.sampler, state["sampler"])

    def go_on_with(self, indices: list[Any], count: int) -> None:
        """In place of the sampler's own, after so many batches. Call it before `begin`."""
        self._watched.sampler, self.count = indices, count

    def go_on(self, state: dict[str, Any], count: int) -> None:
        self.load(state)
        self._watched.state_to_load, self._watched.has_ended, self.count = state["iterator"], state["has_ended"], count
        self._rest = iter(() if state["has_ended"] else self._source)


def plain(indices: Any) -> Any:
    """As `torch.load` opens it. Raises TypeError if it cannot be made so."""
    if type(indices) in (int, str, float, bool, bytes, type(None)):
        return indices
    if type(indices) in (list, tuple):
        return type(indices)(map(plain, indices))
    if type(indices) is dict:
        return {plain(key): plain(each) for key, each in indices.items()}
    if isinstance(indices, range) or hasattr(indices, "tolist"):
        return list(indices) if isinstance(indices, range) else indices.tolist()
    raise TypeError(f"an index of type {type(indices).__name__} cannot be stored: use numbers, strings or tuples")
