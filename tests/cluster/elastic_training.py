"""One epoch, with a checkpoint after each step. It knows nothing of its launcher.

It stays at a step until the job has the size that the arguments give for that step, such as 0:3 2:2.
"""

import os
import sys
import time

import torch
import torch.distributed as dist

from supervisor.data import DataLoader

SAMPLES = 41

sizes = dict(map(int, each.split(":")) for each in sys.argv[1:])
dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
torch.manual_seed(0)
model = torch.nn.Linear(1, 1)
sampler = torch.utils.data.DistributedSampler(range(SAMPLES), seed=5)
loader = DataLoader(range(SAMPLES), batch_size=2, sampler=sampler, num_workers=1)
steps = []
if os.path.exists("checkpoint.pt"):
    saved = torch.load("checkpoint.pt")
    model.load_state_dict(saved["model"])
    loader.load_state_dict(saved["loader"])
    steps = saved["steps"]

for batch in loader:
    if sizes.get(len(steps), size) != size:
        print(f"{size} ranks are at step {len(steps)}", flush=True)
        while True:
            dist.barrier()
            time.sleep(0.05)
    model(batch[:, None] / SAMPLES).square().mean().backward()
    with torch.no_grad():
        for weight in model.parameters():
            dist.all_reduce(weight.grad)
            weight -= 0.1 * weight.grad / size
            weight.grad = None
    steps.append([None] * size)
    dist.all_gather_object(steps[-1], batch.tolist())
    if rank == 0:
        torch.save({"model": model.state_dict(), "loader": loader.state_dict(), "steps": steps}, "draft.pt")
        os.replace("draft.pt", "checkpoint.pt")
    dist.barrier()
dist.destroy_process_group()
