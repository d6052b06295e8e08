"""`SharedPipeline`: warm stages that all of a server's requests share."""

from collections.abc import AsyncIterable, Iterable
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any

from supervisor._api.serving import Serving
from supervisor._api.shared_stream import Items, SharedStream
from supervisor._core.callables import is_generator
from supervisor._core.checks import check_choice, check_count, check_seconds
from supervisor._core.options import Stage
from supervisor._runtime.requests.shared_runner import SharedRunner
from supervisor._runtime.requests.shared_stats import SharedStageStats

if TYPE_CHECKING:
    from prometheus_client.registry import Collector


class SharedPipeline(Serving[SharedRunner]):
    """Stages of worker processes in which an exception, a crash or a timeout fails one request alone.

    A free worker takes all the requests that wait, up to its stage's `batch`. It starts and ends as a `Pool` does.

    ```python
    from supervisor import SharedPipeline, Stage

    with SharedPipeline(Stage(int), Stage(abs)) as shared:
        assert shared.submit("-2", timeout=30).result() == 2
    ```

    Args:
        stages: Each is called with the result of the one before.
        max_pending: With this many requests under way, another raises `Overloaded`.
        kill_on_cancel: A worker is killed and replaced when every request that it has is cancelled or has timed out.
            That of a generator stage never is.
    """

    def __init__(self, *stages: Stage, max_pending: int = 1024, kill_on_cancel: bool = False) -> None:
        if not stages:
            raise ValueError("a shared pipeline needs at least one stage")
        for stage in stages:
            _check(stage)
        check_count("max_pending", max_pending)
        check_choice("kill_on_cancel", kill_on_cancel, True, False)
        self._generator = next((stage.name for stage in stages if is_generator(stage.call)), None)
        super().__init__(partial(SharedRunner, stages, max_pending, kills=kill_on_cancel))

    async def run(self, item: Any, /, *, timeout: float | None = None) -> Any:
        """Send an item through the stages. After `timeout` seconds, queueing included, this raises `TimeoutError`."""
        return await self._runner_for_one(timeout).run((item, timeout))

    def submit(self, item: Any, /, *, timeout: float | None = None) -> Future[Any]:
        """As `run`, for any thread: it gives a `concurrent.futures.Future`. The item is copied before this returns."""
        return self._runner_for_one(timeout).submit((item, timeout))

    def stream(self, items: Items, /) -> SharedStream:
        """The results for an iterable or an async iterable, in order. It is read in this process, as there is room."""
        if not (isinstance(items, Iterable | AsyncIterable) or hasattr(items, "__getitem__")):
            raise TypeError(f"stream() takes an iterable or an async iterable, not {items!r}")
        runner = self._runner or self._start_in_the_background()
        runner.refuse_fork()
        return SharedStream(self, runner, items)

    def stats(self) -> dict[str, SharedStageStats]:
        """How each stage is doing, by name."""
        return {} if self._runner is None else self._runner.stats()

    def collector(self, prefix: str = "supervisor_shared") -> "Collector":
        """For prometheus-client's `register`. The names of its metrics begin with `prefix`."""
        from supervisor._api.shared_collector import SharedCollector

        return SharedCollector(prefix, lambda: self._runner)

    def _runner_for_one(self, timeout: float | None) -> SharedRunner:
        if self._generator is not None:
            raise TypeError(f"the stage {self._generator} is a generator, so an item has no one result: use stream()")
        if timeout is not None:
            check_seconds("timeout", timeout)
        return self._runner or self._start_in_the_background()


def _check(stage: Stage) -> None:
    if not isinstance(stage, Stage):
        raise TypeError(f"a pipeline is made of stages: write Stage(...) around {stage!r}")
    if stage.batch is not None and not stage.unbatch:
        raise ValueError(f"stage {stage.name}: batch needs unbatch=True here, as each request has its own result")
    if stage.on_error == "skip":
        raise ValueError(f"stage {stage.name}: on_error='skip' has no use here, as a failure goes to its own request")
    if is_generator(stage.call) and (stage.recycle_after or stage.recycle_above or stage.retries):
        raise ValueError(f"stage {stage.name}: a generator cannot be retried or recycled here, as it may be half way")
