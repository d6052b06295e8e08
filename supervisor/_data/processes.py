"""A loader's processes: one preloader that has imported torch, and sets of workers that come from forks of it."""

import os
import pickle
import sys
import weakref
from collections.abc import Callable, Sequence

import torch

from supervisor._child.loading import loader_worker
from supervisor._child.loading.fetching import Recipe
from supervisor._core.dataflow.policy import Role
from supervisor._core.options import Stage
from supervisor._data.dataset_file import write_dataset
from supervisor._data.loader_workers import LoaderWorkers
from supervisor._runtime.group.background import Background
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.preloader import Preloader
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.workers.worker_set import thread_caps
from supervisor._wire.definitions import Call
from supervisor._wire.protocol import Assignment, options_of

_GRACE = 5.0


class Processes:
    """For the program's threads. The group runs in a thread of its own."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self._background = Background()
        self._group: Group | None = None
        self._preloader: Preloader | None = None
        self._workers = weakref.WeakSet[LoaderWorkers]()
        self._is_closed = False

    @property
    def is_usable(self) -> bool:
        return self.pid == os.getpid() and not self._is_closed and not (self._group and self._group.is_closing)

    def start_workers(
        self,
        recipe: Recipe,
        initialise: Callable[[int], object] | None,
        count: int,
        base_seed: int,
        timeout: float | None,
    ) -> LoaderWorkers:
        """With the dataset as it now is. This does not wait for them."""
        file, modules = write_dataset(recipe, initialise)
        surroundings = loader_worker.Surroundings(
            [os.path.abspath(entry) for entry in sys.path], os.getcwd(), dict(os.environ), torch.get_default_dtype()
        )

        async def start() -> LoaderWorkers:
            group = self._group = self._group or self._background.new_group(grace=_GRACE)
            self._preloader = self._preloader or _start_preloader(group, modules)
            self._workers.add(
                workers := LoaderWorkers(group, self._preloader, file, surroundings, count, base_seed, timeout)
            )
            return workers

        try:
            return self._background.run(start)
        except Exception:
            file.close()
            raise

    def close(self) -> None:
        """Returns when no process is left."""
        self._is_closed = True
        self._background.end(self._end)

    async def _end(self) -> None:
        await self._background.stop_group()
        for workers in list(self._workers):
            workers.dismiss()


def _start_preloader(group: Group, modules: Sequence[str]) -> Preloader:
    imports = pickle.dumps(Call(loader_worker.import_all, modules))
    settings = pickle.dumps(Assignment(options_of(Stage(iter)), Role.REQUESTS, preloaded=imports))
    return Preloader(group, Spec(name="preloading process", role="preloader", settings=settings, env=thread_caps({})))
