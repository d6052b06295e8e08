"""The callback that makes a resume exact under Lightning, which adds it by an entry point. It imports nothing heavy.

Alone, Lightning stores the first rank's state only, and loads it only in the middle of an epoch. And it counts an
epoch's batches and never asks for one more, so the loader does not see the epoch end.
"""

import importlib
import sys
from functools import cache
from typing import Any

_KEY = "supervisor_loaders"
_PACKAGES = {"Lightning": "lightning.pytorch", "PytorchLightning": "pytorch_lightning"}


def for_lightning() -> list[Any]:
    return [_callback_class("Lightning")()] if _loader_class() else []


def for_pytorch_lightning() -> list[Any]:
    return [_callback_class("PytorchLightning")()] if _loader_class() else []


class _LoaderStates:
    _stored: list[Any] | None = None  # one for each of the training loaders that has a state

    def on_save_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        loaders = _stateful_loaders(trainer)
        if "loops" not in checkpoint or not any(map(_is_ours, loaders)):
            return
        is_ahead = bool(getattr(trainer.fit_loop._data_fetcher, "batches", None))
        states = [
            (each._state_before_batch if is_ahead and each._state_before_batch else each.state_dict())
            if _is_ours(each)
            else None
            for each in loaders
        ]
        distributed = sys.modules["torch"].distributed
        of_ranks = checkpoint[_KEY] = [states] * trainer.world_size
        # After an exception, the other ranks are not saving.
        if trainer.world_size > 1 and distributed.is_initialized() and sys.exception() is None:
            distributed.all_gather_object(of_ranks, states)

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {}).get("combined_loader")
        if stored and _KEY in checkpoint:
            own = checkpoint[_KEY][trainer.global_rank if len(checkpoint[_KEY]) == trainer.world_size else 0]
            stored[:] = (ours or other for ours, other in zip(own, stored, strict=True))
        self._stored = stored if trainer.state.fn == "fit" else None

    def on_train_start(self, trainer: Any, module: Any) -> None:
        loop, loaders, stored, self._stored = trainer.fit_loop, _stateful_loaders(trainer), self._stored, None
        if not any(map(_is_ours, loaders)):
            return
        limits = dict(zip(map(id, loop._combined_loader.flattened), loop._combined_loader.limits, strict=True))
        for loader in filter(_is_ours, loaders):
            loader._is_read_ahead = loader._length() is None  # to see the end coming
        if stored and len(stored) == len(loaders):
            for loader, state in zip(loaders, stored, strict=True):
                if _is_ours(loader):
                    limit = limits[id(loader)] if state["batches"] == loader._length() else state["batches"]
                    has_ended = state["has_ended"] or not loop.restarting or state["taken"] >= limit
                    loader.load_state_dict(state | {"has_ended": has_ended})
                    if moved := loader.state_dict()["taken"] - state["taken"]:  # on another number of ranks
                        progress = loop.epoch_loop.batch_progress.current
                        for name in ("ready", "started", "processed", "completed"):
                            setattr(progress, name, getattr(progress, name) + moved)
                elif loop.restarting:  # it is about to be asked for an iterator again
                    loader.load_state_dict(state)
            iter(loop._data_fetcher)


@cache
def _callback_class(name: str) -> Any:
    base = importlib.import_module(_PACKAGES[name]).Callback
    return type(f"{name}LoaderStates", (_LoaderStates, base), {"__module__": __name__})


def __getattr__(name: str) -> Any:
    """For the pickle of a trainer."""
    if (package := name.removesuffix("LoaderStates")) not in _PACKAGES:
        raise AttributeError(name)
    return _callback_class(package)


def _loader_class() -> Any:
    return getattr(sys.modules.get("supervisor._data.loader"), "DataLoader", ())


def _is_ours(loader: object) -> bool:
    return isinstance(loader, _loader_class())


def _stateful_loaders(trainer: Any) -> list[Any]:
    loaders = getattr(trainer.fit_loop._combined_loader, "flattened", ())
    return [each for each in loaders if hasattr(each, "state_dict") and hasattr(each, "load_state_dict")]
