"""Having accelerate build our loader from the parts of ours, where it would build torch's.

It has no hook for that, and `prepare` and `skip_first_batches` copy torch's options only. So one of those, `timeout`,
carries ours, and accelerate's module gets a `DataLoader` that looks for them. Any other loader is built as before.
"""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch


class _Timeout(float):
    make_loader: Callable[..., Any]


class _Either(type):
    def __call__(cls, *args: Any, **options: Any) -> Any:
        make = getattr(options.get("timeout"), "make_loader", torch.utils.data.DataLoader)
        return make(*args, **options)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch.utils.data.DataLoader)


class _EitherLoader(metaclass=_Either):
    pass


def timeout_to_copy(timeout: float, make_loader: Callable[..., Any]) -> float:
    if (module := sys.modules.get("accelerate.data_loader")) is None:
        return timeout
    if getattr(module, "DataLoader", None) is torch.utils.data.DataLoader and hasattr(module, "DataLoaderAdapter"):
        _adapt(module)
    carrier = _Timeout(timeout)
    carrier.make_loader = make_loader
    return carrier


def refuse_unless_adapted() -> None:
    module = sys.modules.get("accelerate.data_loader")
    timeout_to_copy(0, torch.utils.data.DataLoader)
    if module is not None and getattr(module, "DataLoader", None) is not _EitherLoader:
        raise RuntimeError(
            "this version of accelerate would replace a supervisor.data.DataLoader by torch's: leave it out of "
            "prepare(), give it a DistributedSampler, and pass it to register_for_checkpointing()"
        )


def _adapt(module: Any) -> None:
    original = module.DataLoaderAdapter.__init__

    @wraps(original)
    def initialise(self: Any, dataset: Any, use_stateful_dataloader: bool = False, *args: Any, **options: Any) -> None:
        """Ours has a state, so there is no need of torchdata's."""
        is_ours = isinstance(options.get("timeout"), _Timeout)
        original(self, dataset, use_stateful_dataloader and not is_ours, *args, **options)
        self.use_stateful_dataloader = use_stateful_dataloader

    @wraps(stored_state := module.DataLoaderAdapter.state_dict)
    def state_dict(self: Any) -> Any:
        """It stores the state before it reads one batch ahead."""
        complete = getattr(self.base_dataloader, "_with_later_draws", None)
        return stored_state(self) if complete is None else complete(stored_state(self))

    module.DataLoaderAdapter.__init__, module.DataLoader = initialise, _EitherLoader
    module.DataLoaderAdapter.state_dict = state_dict
