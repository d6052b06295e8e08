"""How each stage of a shared pipeline is doing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SharedStageStats:
    """How a stage of a `SharedPipeline` is doing.

    Attributes:
        ready: The workers that have initialised, busy or not.
        busy: The calls in progress.
        queued: The requests that no worker of the stage has yet.
        done: The requests that it has finished.
        failed: The requests that have failed in it.
        batch_sizes: How many calls had each size.
        latency: The seconds from joining its queue to the result: the quantiles 0.5, 0.9 and 0.99 of the last 2,048.
    """

    ready: int
    busy: int
    queued: int
    done: int
    failed: int
    batch_sizes: dict[int, int]
    latency: dict[float, float]
