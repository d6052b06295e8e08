"""Hangs on one machine. `tests/cluster/test_hangs.py` has each kind, over several."""

import subprocess
import sys
import time
from importlib.util import find_spec

import pytest

from supervisor import ProcessFailed, heartbeat, launch
from tests.slices import sliced


def test_a_job_whose_ranks_all_stand_still_is_ended():
    def work(rank):
        time.sleep(3600)

    with pytest.raises(ProcessFailed, match="worker process 0 made no progress, nor did any other rank"):
        launch(work, count=2, hang_timeout=0.5)


@pytest.mark.parametrize(
    "step", [lambda: sum(range(10**5)), lambda: (heartbeat(), time.sleep(0.1))], ids=["work", "beats"]
)
def test_one_rank_that_goes_on_is_progress_while_none_waits_in_a_collective(tmp_path, step):
    def work(rank):
        until = time.monotonic() + 1.3
        while rank and time.monotonic() < until:
            step()
        while not (rank or (tmp_path / "done").exists()):
            time.sleep(0.1)
        (tmp_path / "done").touch()
        return rank

    assert launch(work, count=2, hang_timeout=1) == [0, 1]


SCRIPT = """
    import threading, time
    from supervisor import ProcessFailed, heartbeat, launch

    def read():
        time.sleep(3600)

    def train(rank):
        is_up = threading.Event()  # on a busy machine, a start may take longer than the limit
        threading.Thread(target=lambda: [heartbeat() for _ in iter(lambda: is_up.wait(0.05), True)]).start()
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1)) if {ddp} else None
        loss = model and model(torch.ones(1))
        dist.barrier()
        is_up.set()
        if rank == 1:
            read()
        loss.backward() if model else dist.all_reduce(torch.ones(1), async_op=True).wait()

    try:
        launch(train, count=2, {limit})
    except ProcessFailed as error:
        print(error.report.root_cause.rank, error.report.hang)
"""
LIMITS = {"hang_timeout=1": False, "timeout=3": True}


@pytest.mark.skipif(find_spec("torch") is None, reason="needs torch")
@pytest.mark.parametrize("limit", sliced(list(LIMITS), always=["hang_timeout=1"]))
def test_torchs_record_names_a_wait_that_the_stack_does_not(shell, on_loopback, limit):
    shell.write("job.py", SCRIPT.format(limit=limit, ddp=LIMITS[limit]))
    done = subprocess.run(
        [*on_loopback, sys.executable, "job.py"], cwd=shell.folder, env=shell.env, capture_output=True, text=True
    )
    assert done.stdout.startswith("1 rank 0 waits in all_reduce (job.py:19); rank 1 is in read (job.py:6). "), done
