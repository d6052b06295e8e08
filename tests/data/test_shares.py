"""An epoch of a `DistributedSampler` that goes on with other ranks."""

import json
from collections import Counter
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

torch = pytest.importorskip("torch", reason="needs torch")

from torch.utils.data import DistributedSampler  # noqa: E402

from supervisor.data import DataLoader  # noqa: E402
from tests.data.datasets_ import Noisy  # noqa: E402


def loader_of(samples, ranks, rank, batch_size, state=None, *, epoch=3, kind=DistributedSampler, drops=False, **more):
    sampler = kind(range(samples), ranks, rank, drop_last=drops)
    loader = DataLoader(range(samples), batch_size, sampler=sampler, collate_fn=list, **more)
    if state is not None:
        loader.load_state_dict(json.loads(json.dumps(state)))
    sampler.set_epoch(epoch)
    return loader


def state_after(batches, loader):
    list(islice(iter(loader), batches))
    return loader.state_dict()


runs = st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(0, 3), st.integers(0, 4))


@given(st.integers(5, 60), st.lists(runs, min_size=2, max_size=5), st.booleans())
def test_each_sample_comes_once_however_the_ranks_and_batches_change(samples, runs, drops):
    seen, state = Counter(), None
    for run, (ranks, batch_size, steps, saver) in enumerate(runs, 1):
        loaders = [loader_of(samples, ranks, rank, batch_size, state, drops=drops) for rank in range(ranks)]
        taken = [list(islice(iter(each), None if run == len(runs) else steps)) for each in loaders]
        assert len(set(map(len, taken))) == 1  # or a rank would wait for ever
        seen.update(index for batches in taken for batch in batches for index in batch)
        if (state := loaders[saver % ranks].state_dict())["has_ended"]:
            break
    most_ranks = max(ranks for ranks, *_ in runs)
    missing, repeated = samples - len(seen), seen.total() - len(seen)
    assert (missing < most_ranks, repeated) == (True, 0) if drops else (missing, repeated < most_ranks) == (0, True)
    assert state["taken"] == len(loaders[0])
    assert [index for batch in loaders[0] for index in batch] == list(loaders[0].sampler)  # the next is whole


def test_another_order_is_refused():
    state = state_after(2, loader_of(40, 3, 1, 2))
    with pytest.raises(ValueError, match="call set_epoch as before"):
        list(loader_of(40, 2, 0, 2, state, epoch=4))


def test_a_sampler_that_deals_in_another_way_is_refused():
    class Blocks(DistributedSampler):
        def __iter__(self):
            return iter(range(self.rank * self.num_samples, (self.rank + 1) * self.num_samples))

    state = state_after(2, loader_of(42, 3, 0, 2, kind=Blocks))
    with pytest.raises(ValueError, match="Blocks does not deal one order out in turn"):
        list(loader_of(42, 2, 0, 2, state, kind=Blocks))


def test_batches_that_were_taken_out_of_order_are_refused():
    with pytest.raises(ValueError, match="in_order must be true"):
        loader_of(40, 2, 0, 2, state_after(2, loader_of(40, 3, 0, 2, in_order=False)))


def test_any_other_epoch_warns_of_another_world_size(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    state = state_after(1, DataLoader(range(9)))
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.warns(UserWarning, match="an epoch on 3 ranks, and there are 2"):
        DataLoader(range(9)).load_state_dict(state)


def test_ranks_that_were_seeded_alike_draw_the_same_numbers_only_for_the_same_batch(monkeypatch):
    def draws(rank, indices):
        monkeypatch.setenv("RANK", str(rank))
        torch.manual_seed(0)
        ((_, *numbers),) = DataLoader(Noisy(4), batch_sampler=[indices], num_workers=1)
        return [each.tolist() for each in numbers]

    monkeypatch.setenv("WORLD_SIZE", "2")
    first = draws(0, [0, 1])
    assert draws(1, [0, 1]) == first
    assert all(ours != theirs for ours, theirs in zip(first, draws(1, [2, 3]), strict=True))
