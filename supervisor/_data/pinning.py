"""Copying batches into pinned memory, in a thread, ahead of the training loop."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, NamedTuple

import torch
from torch.utils.data._utils.pin_memory import pin_memory


class Pinned(NamedTuple):
    value: Any
    error: BaseException | None

    def result(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


class Pinner:
    """`decode` gives a tuple that has a `batch`. Each thread has a current device, so it is told the program's."""

    def __init__(self, decode: Callable[[Any], Any], device: int) -> None:
        self._decode, self._device = decode, device
        self._jobs = SimpleQueue[Callable[[], object] | None]()
        threading.Thread(target=self._serve, name="supervisor pinning", daemon=True).start()

    def pass_on(self, replies: SimpleQueue[Any], tag: Any, outcome: Any, *, pins: bool) -> None:
        self._jobs.put(lambda: replies.put((tag, self._pin(outcome) if pins else outcome)))

    def close(self, then: Callable[[], object]) -> None:
        """`then` is called once nothing is being decoded."""
        self._jobs.put(then)
        self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job

    def _pin(self, packed: Any) -> Pinned:
        try:
            torch.accelerator.set_device_index(self._device)
            result = self._decode(packed)
            return Pinned(result._replace(batch=pin_memory(result.batch)), None)
        except BaseException as error:
            return Pinned(None, error)
