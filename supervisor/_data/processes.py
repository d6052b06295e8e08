"""The group that a loader's workers come from.

One that forks is the program as it was, and so serves one set of workers. Any other has a preloader that has imported
torch, and serves set after set, each of which is sent the dataset.
"""

import asyncio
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
from supervisor._data.loader_workers import Crew, LoaderWorkers, Sent
from supervisor._runtime.group.background import Background
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.preloader import Preloader
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.workers.worker_set import thread_caps
from supervisor._wire.definitions import Call
from supervisor._wire.inherited import Reference, reference
from supervisor._wire.protocol import Assignment, options_of

_GRACE = 5.0


class Processes:
    """For the program's threads. The group runs in a thread of its own."""

    def __init__(self, *, forks: bool) -> None:
        self.pid = os.getpid()
        self.forks = forks
        self._background = Background()
        self._group: Group | None = None
        self._preloader: Preloader | None = None
        self._workers = weakref.WeakSet[LoaderWorkers]()

    @property
    def is_usable(self) -> bool:
        return self.pid == os.getpid() and not (self._group and self._group.is_closing)

    @property
    def has_ended(self) -> bool:
        return self.pid != os.getpid() or self._group is None or self._group.closed.is_set()

    def start_workers(self, recipe: Recipe, initialise: loader_worker.Initialise, crew: Crew) -> LoaderWorkers:
        """With the dataset as it now is. This does not wait for them."""
        if self.forks:
            dataset = reference((recipe, initialise))
            self._background.fork()
            return self._start(lambda _: dataset, crew)
        file, modules = write_dataset(recipe, initialise)
        surroundings = loader_worker.Surroundings(
            [os.path.abspath(entry) for entry in sys.path], os.getcwd(), dict(os.environ), torch.get_default_dtype()
        )

        def send(group: Group) -> Sent:
            self._preloader = self._preloader or _start_preloader(group, modules)
            return Sent(self._preloader, file, surroundings)

        try:
            return self._start(send, crew)
        except Exception:
            file.close()
            raise

    def close(self) -> None:
        """Returns when no process is left, unless the collector has called it in the loop's own thread."""
        if self.pid == os.getpid():
            self._background.call_soon(self._stop)
            if not self._background.is_current_thread:
                self._background.wait()
            for workers in list(self._workers):
                workers.close()

    def _start(self, dataset_for: Callable[[Group], Sent | Reference], crew: Crew) -> LoaderWorkers:
        async def start() -> LoaderWorkers:
            if self._group is None:
                self._group = self._background.new_group(grace=_GRACE)
                self._seeing_out = asyncio.create_task(self._see_out(self._group))
            self._workers.add(workers := LoaderWorkers(self._group, dataset_for(self._group), crew))
            return workers

        return self._background.run(start)

    def _stop(self) -> None:
        if self._group is None:
            self._background.close()
        else:
            self._group.stop()

    async def _see_out(self, group: Group) -> None:
        await group.wait_closed()
        self._background.close()


def _start_preloader(group: Group, modules: Sequence[str]) -> Preloader:
    imports = pickle.dumps(Call(loader_worker.import_all, modules))
    settings = pickle.dumps(Assignment(options_of(Stage(iter)), Role.REQUESTS, preloaded=imports))
    return Preloader(group, Spec(name="preloading process", role="preloader", settings=settings, env=thread_caps({})))
