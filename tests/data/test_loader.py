import gc
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from supervisor import ProcessFailed
from tests.processes import ROOT, descendants, wait_until
from tests.slices import sliced

torch = pytest.importorskip("torch", reason="needs torch")

from supervisor.data import DataLoader  # noqa: E402
from tests.data.datasets_ import Fragile, Noisy, Numbers, Shards, StatefulShards, spelled  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def seeded(dataset, **options):
    return DataLoader(dataset, generator=torch.Generator().manual_seed(0), **{"batch_size": 3} | options)


def indices(loader):
    return [batch[0].tolist() for batch in loader]


@pytest.mark.early
@pytest.mark.timeout(900)
@pytest.mark.parametrize("examples", sliced([12, 600], always=[12]))
def test_it_gives_torchs_batches_and_resumes_anywhere(examples):
    subprocess.run([sys.executable, "-m", "tests.data.against_torch", str(examples)], cwd=ROOT, check=True)


def test_random_values_depend_on_the_epoch_but_not_on_workers_or_retries(tmp_path, capfd):
    faults = {1: "raise", 4: "crash", 5: "raise"}
    loaders = seeded(Noisy(9), num_workers=1), seeded(Fragile(9, faults, once=tmp_path), num_workers=2, retries=1)
    before = torch.get_rng_state()
    here, there = ([list(map(spelled, loader)) for _ in range(2)] for loader in loaders)
    for loader in loaders:
        loader.close()
    assert (here, torch.equal(before, torch.get_rng_state())) == (there, True)
    assert len({value for epoch in here for batch in epoch for value in batch[3][0]}) == 18
    assert capfd.readouterr().err.count("trying again") == len(faults)


# Without a fork, the guard, the keeper and the preloader stay.
@pytest.mark.parametrize(("method", "staying"), [("fork", 0), ("spawn", 3)])
def test_each_epoch_sees_the_dataset_as_it_is_and_iterators_come_and_go(method, staying):
    dataset = Numbers(4)
    loader = DataLoader(
        dataset,
        2,
        num_workers=2,
        collate_fn=lambda rows: (rows[0]["n"], torch.ones(1).dtype),
        multiprocessing_context=method,
    )
    first = iter(loader)
    next(iter(loader)), iter(loader)
    dataset.offset = 10
    torch.set_default_dtype(torch.float64)
    try:
        second = iter(loader)
    finally:
        torch.set_default_dtype(torch.float32)
    assert list(zip(first, second, strict=True)) == [((n, torch.float32), (n + 10, torch.float64)) for n in (0, 2)]
    wait_until(lambda: len(descendants()) == staying)
    del loader, first, second
    gc.collect()
    assert not descendants()


def test_the_sample_is_named_and_the_epoch_can_go_on():
    dataset = torch.utils.data.Subset(Fragile(12, {1: "raise", 5: "crash", 7: "hang"}), range(12))
    with seeded(dataset, num_workers=2, timeout=1) as loader:
        batches = iter(loader)
        with pytest.raises(KeyError) as caught:
            next(batches)
        assert "(item 1: 1)" in caught.value.__notes__[0]
        for message in (r"worker process \d \(item 5: 5\) was killed by SIGSEGV", r"\(item 7: 7\) timed out after 1 s"):
            with pytest.raises(ProcessFailed, match=message):
                next(batches)
        assert indices(batches) == [[9, 10, 11]]


@pytest.mark.parametrize(("workers", "fault"), [(0, "raise"), (2, "crash")])
def test_skipping_keeps_the_number_of_batches(workers, fault):
    dataset = Fragile(10, {1: fault, 3: "raise", 4: "raise", 5: "raise", 6: "raise", 9: "raise"})
    with seeded(dataset, num_workers=workers, on_error="skip", max_skipped=6) as loader:
        assert indices(loader) == indices(loader) == [[0, 2], [7], [7, 8], [0]]
        assert [each.item_index for each in loader.skipped] == [1, 3, 4, 5, 6, 9]
        dataset.faults[2] = "raise"
        with pytest.raises(KeyError, match="2"):
            indices(loader)


def test_a_failure_of_collate_or_of_a_workers_start_is_raised_as_itself():
    with pytest.raises(ZeroDivisionError) as caught:
        list(seeded(Noisy(3), collate_fn=lambda _: 1 / 0, on_error="skip"))
    assert "[0, 1, 2]" in caught.value.__notes__[0]
    with seeded(Noisy(3), num_workers=1, worker_init_fn=lambda _: 1 / 0) as loader, pytest.raises(ZeroDivisionError):
        list(loader)


def test_what_cannot_be_pickled_is_named():
    dataset = Noisy(3)
    dataset.handles = {"db": threading.Lock()}
    loader = seeded(torch.utils.data.Subset(dataset, [0]), num_workers=1, multiprocessing_context="spawn")
    with loader, pytest.raises(TypeError, match=r"dataset.dataset.handles\['db'\] cannot be pickled"):
        iter(loader)


def test_a_resume_loads_no_sample_again_or_warns():
    batches = iter(loader := seeded(Noisy(9)))
    next(batches), next(batches)
    resumed = seeded(Fragile(9, dict.fromkeys(range(6), "raise")))
    resumed.load_state_dict(loader.state_dict())
    assert (indices(resumed), len(resumed)) == ([[6, 7, 8]], 3)
    with pytest.raises(ValueError, match="another dataset"):
        seeded(Noisy(90)).load_state_dict(loader.state_dict() | {"has_ended": False})

    next(iter(loader := seeded(Shards(6))))
    (resumed := seeded(Shards(6))).load_state_dict(loader.state_dict())
    with pytest.warns(UserWarning, match="loaded again and discarded"):
        assert next(iter(resumed)).tolist() == [3, 4, 5]
    with pytest.raises(ValueError, match="map-style"):
        seeded(StatefulShards(6), retries=1)


def test_a_sampler_that_cannot_be_replayed_is_refused():
    def make():
        return seeded(Noisy(9), sampler=torch.utils.data.DistributedSampler(range(9), num_replicas=1, rank=0))

    (loader := make()).sampler.set_epoch(3)
    next(iter(loader))
    (resumed := make()).load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="call set_epoch as before"):
        list(resumed)


def test_a_state_of_format_1():
    loader = DataLoader(torch.utils.data.TensorDataset(torch.arange(9)), 3, shuffle=True)
    loader.load_state_dict(json.loads(Path(__file__).with_name("loader_state_1.json").read_text()))
    assert [indices(loader), indices(loader)] == [[[8, 3, 1], [6, 4, 0]], [[8, 4, 6], [2, 3, 7], [0, 1, 5]]]


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to mount a small /dev/shm")
def test_a_script_with_large_batches_needs_no_dev_shm_and_no_closing(tmp_path):
    (tmp_path / "script.py").write_text("""if True:
        import numpy, torch
        from supervisor.data import DataLoader
        from tests.api.pool.calls import is_in_the_arena

        numpy.arange(8).tofile("labels")

        class Images(torch.utils.data.Dataset):
            labels = numpy.memmap("labels", int, "r")
            def __len__(self): return 8
            def __getitem__(self, n):
                assert not self.labels.flags.writeable and torch.utils.data.get_worker_info().dataset is self
                return {"image": torch.full((3, 512, 512), float(n)), "label": int(self.labels[n])}

        loader = DataLoader(Images(), 4, num_workers=2)
        for loader.collate_fn in (loader.collate_fn, lambda rows: torch.utils.data.default_collate(rows)):
            for batch in loader:
                assert batch["image"].mean((1, 2, 3)).tolist() == batch["label"].tolist()
                assert is_in_the_arena(batch["image"].numpy())
        unfinished = iter(loader)
    """)
    script = f"mount -t tmpfs -o size=1m small /dev/shm && {sys.executable} script.py"
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    subprocess.run(["unshare", "--mount", "sh", "-c", script], cwd=tmp_path, env=env, check=True)


def test_a_persistent_copy_that_had_ended_before_a_resume_keeps_its_state_for_the_next_epoch():
    with DataLoader(StatefulShards(4), batch_size=None, num_workers=2, persistent_workers=True) as loader:
        batches = iter(loader)
        assert [next(batches) for _ in range(6)] == [0, 100, 1, 101, 2, 3]
        loader.load_state_dict(loader.state_dict())
        assert (list(loader), list(loader)) == ([], [1000, 1100, 1001, 1101, 1002, 1003])


class Uneven(torch.utils.data.IterableDataset):
    def __iter__(self):
        worker = torch.utils.data.get_worker_info().id
        return ((worker, number, os.getpid()) for number in range([100, 3][worker]))


def test_a_call_that_a_dead_worker_had_not_begun_goes_to_no_other_copy_of_the_dataset():
    with DataLoader(Uneven(), batch_size=None, num_workers=2, prefetch_factor=1) as loader:
        batches = iter(loader)
        *_, pid = next(each for each in batches if each[:2] == [0, 10])
        (victim := psutil.Process(pid)).suspend()
        wait_until(lambda: victim.status() == psutil.STATUS_STOPPED)
        threading.Timer(0.3, victim.kill).start()  # by then it has been sent a call
        with pytest.raises(RuntimeError, match=r"has died|SIGKILL"):
            list(batches)
