"""The `state_dict` of a dataset, an iterator or a sampler, and what Hugging Face's streams do differently."""

import copy
import sys
from typing import Any


def has_state(holder: object) -> bool:
    """A stream's own state leaves out what is in its shuffle buffer, so those samples would be lost."""
    has_methods = callable(getattr(holder, "state_dict", None)) and callable(getattr(holder, "load_state_dict", None))
    return has_methods and not (is_stream(holder) and _has_shuffle_buffer(holder))


def state_of(holder: Any) -> Any:
    return copy.deepcopy(holder.state_dict()) if has_state(holder) else None


def load_state(holder: Any, state: Any) -> None:
    if state is not None:
        holder.load_state_dict(copy.deepcopy(state))


def is_stream(dataset: object) -> bool:
    """Its state is only a place in one pass. Once that is loaded, every pass starts there until it is unloaded."""
    return isinstance(dataset, getattr(sys.modules.get("datasets.iterable_dataset"), "IterableDataset", ()))


def _has_shuffle_buffer(stream: object) -> bool:
    steps = [getattr(stream, "_ex_iterable", None)]
    for step in steps:
        steps += filter(None, [getattr(step, "ex_iterable", None), *getattr(step, "ex_iterables", ())])
    return any(type(step).__name__.startswith("BufferShuffled") for step in steps)
