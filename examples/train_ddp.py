"""Fit a line with DistributedDataParallel, on the CPU. It is written as for torchrun, and imports nothing of ours.

supervisor launch -n 2 examples/train_ddp.py
supervisor launch -n 2 examples/train_ddp.py --break-rank 1
"""

import argparse

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def train(epochs: int, break_rank: int | None) -> None:
    inputs = torch.linspace(-1, 1, 256).unsqueeze(1)
    data = TensorDataset(inputs, 3 * inputs + 2)
    sampler = DistributedSampler(data)
    loader = DataLoader(data, batch_size=16, sampler=sampler, num_workers=1, persistent_workers=True)
    line = torch.nn.Linear(1, 1)
    model = DistributedDataParallel(line)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3)

    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        for x, y in loader:
            if epoch == 2 and dist.get_rank() == break_rank:
                x = x.repeat(1, 2)  # a batch of the wrong shape
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
    print(f"y = {line.weight.item():.2f} x + {line.bias.item():.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--break-rank", type=int, help="make this rank fail, to see how that is reported")
    options = parser.parse_args()
    dist.init_process_group("gloo")
    try:
        train(options.epochs, options.break_rank)
    finally:
        dist.destroy_process_group()
