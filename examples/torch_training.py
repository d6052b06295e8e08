"""A training loop with a pipeline in the place of `DataLoader`.

pip install torch
python examples/torch_training.py
"""

from collections.abc import Iterator
from functools import partial
from random import Random

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset, default_collate

from supervisor import Pipeline, Stage

BATCH_SIZE = 32
CLASSES = 3


class Tints(Dataset[tuple[Tensor, int]]):
    """Noisy images, in each of which one channel is a little brighter. Any map-style dataset will do."""

    def __len__(self) -> int:
        return 500

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        label = index % CLASSES
        image = torch.randn(CLASSES, 16, 16, generator=torch.Generator().manual_seed(index))
        image[label] += 0.2
        return image, label


def load_batch(indices: list[int], dataset: Dataset[tuple[Tensor, int]]) -> list[Tensor]:
    """Runs in a worker. The collated tensors reach the training loop as views of shared memory."""
    return default_collate([dataset[index] for index in indices])


def shuffled(size: int, epoch: int) -> Iterator[int]:
    """Runs in the dispatching process, afresh for each epoch."""
    yield from Random(epoch).sample(range(size), size)


def make_loader(dataset: Dataset[tuple[Tensor, int]]) -> Pipeline:
    """The dataset is sent to each worker once."""
    return Pipeline(Stage(load_batch, kwargs={"dataset": dataset}, batch=BATCH_SIZE, workers=2))


def train(loader: Pipeline, size: int, epochs: int = 3) -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(CLASSES, CLASSES))
    optimizer = torch.optim.SGD(model.parameters(), lr=5)
    for epoch in range(epochs):
        seen = right = 0
        for images, labels in loader.stream(partial(shuffled, size, epoch)):
            scores = model(images)
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()
            seen += len(labels)
            right += int((scores.argmax(1) == labels).sum())
        print(f"epoch {epoch}: {right} of {seen} right")


if __name__ == "__main__":
    tints = Tints()
    with make_loader(tints) as loader:
        train(loader, len(tints))
