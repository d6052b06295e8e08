"""Going on with an epoch of a `DistributedSampler` on another number of ranks, or with another batch size.

That sampler deals one order out to the ranks in turn. So when each has taken as many batches, they have together taken
the start of the order, and the rest can be dealt afresh.
"""

import copy
from itertools import cycle, islice
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler

from supervisor._child.loading.dataset_states import has_state
from supervisor._data.epoch import State

OTHER_ORDER = (
    "the sampler does not give the indices that it gave before the state was saved: make the loader as it was, "
    "call set_epoch as before, or give the sampler state_dict and load_state_dict"
)


def sampler_of(loader: Any) -> Any:
    """None unless it is a `DistributedSampler` that keeps no state of its own."""
    batches = loader.batch_sampler
    sampler = loader.sampler if batches is None else batches.sampler if type(batches) is BatchSampler else None
    return sampler if isinstance(sampler, DistributedSampler) and not has_state(sampler) else None


def share_of(loader: Any) -> State | None:
    """How an epoch is dealt. From batch `start` on, the ranks share the order less its first `dealt` samples."""
    if (sampler := sampler_of(loader)) is None:
        return None
    return {
        "samples": len(sampler.dataset),
        "ranks": sampler.num_replicas,
        "rank": sampler.rank,
        "batch_size": 1 if loader.batch_sampler is None else loader.batch_sampler.batch_size,
        "in_order": loader.in_order,
        "start": 0,
        "dealt": 0,
        "known": [],  # some places in the order, each with its index
    }


def deal_afresh(state: State, loader: Any) -> None:
    """Makes a state from the middle of an epoch one of this loader, if they differ only in those ways."""
    epoch, new = state["epoch"], share_of(loader)
    if new is None or (old := epoch["share"]) is None or old["samples"] != new["samples"]:
        return
    if (old["ranks"], old["batch_size"]) == (new["ranks"], new["batch_size"]):
        return
    taken = epoch["drawn"] - len(epoch["untaken"])
    if not old["in_order"] or any(number < taken for number, _ in epoch["untaken"]):
        raise ValueError(
            "an epoch can go on with other ranks or another batch size only if its batches were taken in order: "
            "none may have failed, and in_order must be true"
        )
    new["dealt"] = min(old["dealt"] + (taken - old["start"]) * old["batch_size"] * old["ranks"], old["samples"])
    first = [] if epoch["first"] is None else [epoch["first"]] if loader.batch_sampler is None else epoch["first"]
    places = range(old["rank"], old["samples"], old["ranks"])
    new["known"] = old["known"] or [list(pair) for pair in zip(places, first, strict=False)]
    left = range(_each_gets(new, sampler_of(loader)))
    batches = (
        left if loader.batch_sampler is None else BatchSampler(left, new["batch_size"], loader.batch_sampler.drop_last)
    )
    new["start"] = state["taken"] = len(loader) - len(batches)
    state["batches"] = len(loader)
    epoch.update(share=new, drawn=new["start"], untaken=[], is_exhausted=False, first=None)


def rest_of(share: State, sampler: Any) -> list[Any]:
    """This rank's indices from batch `start` on. Like the sampler, it pads them from the start of the order."""
    alone = copy.copy(sampler)
    alone.num_replicas, alone.rank = 1, 0
    alone.num_samples = alone.total_size = share["samples"]
    order = list(alone)

    def deal(dealt: int) -> list[Any]:
        end = dealt + _each_gets(share | {"dealt": dealt}, sampler) * share["ranks"]
        return list(islice(cycle(order), dealt + sampler.rank, end, share["ranks"]))

    if deal(0) != list(sampler):
        raise ValueError(
            f"{type(sampler).__name__} does not deal one order out in turn, so its epoch cannot go on with other ranks"
        )
    if any(order[place] != index for place, index in share["known"]):
        raise ValueError(OTHER_ORDER)
    return deal(share["dealt"])


def _each_gets(share: State, sampler: Any) -> int:
    whole, rest = divmod(share["samples"] - share["dealt"], share["ranks"])
    return int(whole + bool(rest and not sampler.drop_last))
