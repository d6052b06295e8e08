"""Datasets are written for torch's loader: its forks, its seeds, its warnings."""

import json
import random
import threading
import warnings
from pathlib import Path

import pytest

from supervisor import ProcessFailed
from tests.serial.scripts import passes

torch = pytest.importorskip("torch", reason="needs torch")

import numpy as np  # noqa: E402

from supervisor.data import DataLoader  # noqa: E402
from tests.data.datasets_ import Calling, Fragile, Noisy, Shards, seed_all, seed_numpy, spelled  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

GLOBAL_GENERATOR = np.random.default_rng(0)


def forking(dataset, **options):
    return DataLoader(dataset, **{"batch_size": None, "num_workers": 2, "multiprocessing_context": "fork"} | options)


def test_a_script_is_seen_as_it_is(tmp_path):
    script = """
        import collections, enum, threading, torch, settings
        from supervisor.data import DataLoader
        torch.distributed.init_process_group("gloo", init_method=f"file://{os.getcwd()}/store", rank=0, world_size=1)
        Sample, Key = collections.namedtuple("Sample", "side epoch ranks"), enum.Enum("Key", "A")
        class Dataset:
            lock, epoch = threading.Lock(), torch.tensor(0).share_memory_()
            def __getitem__(self, key):
                with self.lock:
                    return {Key.A: Sample(settings.SIDE, int(self.epoch), torch.distributed.get_world_size())}[key]
        settings.SIDE = 64
        torch.ones(500, 500) @ torch.ones(500, 500)
        loader = DataLoader(
            Dataset(), None, sampler=[Key.A], num_workers=1, persistent_workers=True, multiprocessing_context="fork",
            worker_init_fn=lambda _: torch.ones(500, 500) @ torch.ones(500, 500),
        )
        for epoch in range(2):
            Dataset.epoch.fill_(epoch)
            assert [(type(each), *each) for each in loader] == [(Sample, 64, epoch, 1)]
    """
    passes(tmp_path, script, files={"settings.py": "SIDE = 32"})


def test_workers_do_not_move_each_others_place_in_a_file(tmp_path):
    (tmp_path / "data").write_bytes(b"abc")
    with open(tmp_path / "data", "rb", buffering=0) as file:

        class Whole(torch.utils.data.IterableDataset):
            def __iter__(self):
                yield file.read()

        with forking(Whole()) as loader:
            assert (list(loader), file.read()) == ([b"abc", b"abc"], b"abc")


def test_a_hang_on_a_lock_that_was_held_at_the_fork_is_named():
    lock = threading.Lock()

    def locked(_):
        with lock:
            return 1

    with forking(Calling(1, locked), num_workers=1) as loader:
        with lock:
            batches = iter(loader)
        with pytest.raises(ProcessFailed, match=r"\(item 0: 0\) waits for ever, for a lock") as caught:
            next(batches)
    assert "in locked" in str(caught.value)
    assert "test_a_hang" not in str(caught.value)  # where the program stood is no part of the worker's stack


class Holding(Noisy):
    def __init__(self, size):
        super().__init__(size)
        self.parts = {"a": [np.random.default_rng(0)], "b": random.Random(0).random, "c": torch.Generator()}

    def __getitem__(self, index):
        a, b, c = self.parts.values()
        return a[0].random(), b(), torch.rand((), generator=c).item(), GLOBAL_GENERATOR.random()


def test_generators_that_a_dataset_holds_repeat_nothing_and_do_not_depend_on_workers():
    def values(workers):
        with forking(Holding(4), num_workers=workers, generator=torch.Generator().manual_seed(0)) as loader:
            return [each for _ in range(2) for sample in loader for each in sample]

    assert len(set(values(2))) == 32
    assert values(1) == values(3)


def own_generator(worker):
    torch.utils.data.get_worker_info().dataset.parts["a"][0] = np.random.default_rng(worker)


@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "worker_init_fn": own_generator}])
def test_one_that_the_program_has_seeded_runs_on_also_after_a_resume(options):
    with DataLoader(Holding(6), None, **options) as loader, DataLoader(Holding(6), None, **options) as resumed:
        batches = iter(loader)
        got = [next(batches)[0] for _ in range(3)]
        resumed.load_state_dict(loader.state_dict())
        got += [sample[0] for sample in resumed]
    streams = [np.random.default_rng(worker) for worker in range(options.get("num_workers", 1))]
    assert got == [streams[number % len(streams)].random() for number in range(6)]


def test_with_no_workers_a_retry_changes_no_value(tmp_path):
    def epoch(dataset):
        seed_all(0)
        return list(map(spelled, DataLoader(dataset, 2, retries=1)))

    assert epoch(Fragile(4, {1: "raise"}, once=tmp_path)) == epoch(Noisy(4))


@pytest.mark.parametrize("options", [{}, {"num_workers": 1}, {"num_workers": 1, "worker_init_fn": seed_numpy}])
def test_another_ranks_state_brings_none_of_its_generators(monkeypatch, options):
    def rest_of(rank, seed, state=None):
        monkeypatch.setenv("RANK", str(rank))
        seed_all(seed)
        with DataLoader(Noisy(4), None, **options) as loader:
            if state is None:
                next(batches := iter(loader))
                state = loader.state_dict()
            else:
                batches = loader.load_state_dict(state) or loader
            rest = [[float(each) for each in sample] for sample in batches]
        return state, rest, torch.rand(1).item()

    state, rest, after = rest_of(0, seed=0)
    _, others, others_after = rest_of(1, seed=1, state=state)
    assert [sample[0] for sample in others] == [1, 2, 3]
    assert not {*(each for sample in rest for each in sample[1::2]), after} & {*np.ravel(others), others_after}
    assert others[0][2] != rest[0][2]
    if "worker_init_fn" not in options:  # seeded alike, they are its own
        assert rest_of(1, seed=0, state=state)[1:] == (rest, after)


def test_a_state_of_format_2():
    with forking(Noisy(5), shuffle=True, worker_init_fn=seed_numpy) as loader:
        loader.load_state_dict(json.loads(Path(__file__).with_name("loader_state_2.json").read_text()))
        assert [(index, round(ours, 4), round(own, 4)) for index, ours, own, _ in loader] == [
            (3, 0.4192, 0.7203),
            (0, 0.3331, 0.6028),
        ]


def test_an_iterable_dataset_that_gives_more_than_its_length_is_warned_of():
    class Unshared(Shards):
        def __len__(self):
            return 1

    with forking(Unshared(2)) as loader:
        loader.state_dict()
        assert len([each for each in loader]) == 3  # noqa: C416  # `list` would ask for the length
        len(loader)
        with pytest.warns(UserWarning, match="reported to be 1 .* its share"):
            list(loader)


PINNED = threading.Semaphore(0)


class Pinnable(int):
    def pin_memory(self):
        PINNED.release()
        return 6 // (self - 2)


def test_memory_is_pinned_ahead_of_the_loop(monkeypatch):
    devices = set()
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 5)
    monkeypatch.setattr(torch.accelerator, "set_device_index", devices.add)
    with forking(Calling(4, Pinnable), pin_memory=True, collate_fn=lambda sample: sample) as loader:
        batches = iter(loader)
        assert all(PINNED.acquire(timeout=30) for _ in range(4))
        assert (next(batches), next(batches), devices) == (-3, -6, {5})
        with pytest.raises(ZeroDivisionError):
            next(batches)
        assert list(batches) == [6]


@pytest.mark.parametrize("shuffles", [False, True])
def test_a_hugging_face_stream_resumes_exactly_and_then_starts_over(shuffles):
    datasets = pytest.importorskip("datasets", reason="needs datasets")

    def make():
        stream = datasets.Dataset.from_dict({"n": range(12)}).to_iterable_dataset(num_shards=4)
        return forking(stream.shuffle(seed=0, buffer_size=4) if shuffles else stream, persistent_workers=True)

    with make() as loader, make() as resumed, warnings.catch_warnings(action="ignore"):
        batches = iter(loader)
        taken = [next(batches) for _ in range(3)]
        resumed.load_state_dict(loader.state_dict())
        rest = list(batches)
        assert (list(resumed), list(resumed), len(rest)) == (rest, taken + rest, 9)
