"""`launch`: one function, run as the ranks of a distributed job."""

import pickle
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

from supervisor._api.supervisor import result_of
from supervisor._child.tasks.function import call_with_rank
from supervisor._core.checks import check_seconds, check_timeout
from supervisor._core.failure.wording import describe_ranks
from supervisor._core.placement import Placement
from supervisor._runtime.group.background import Background
from supervisor._runtime.group.findings import raise_as_it_was
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.tasks.rank import specs_of_ranks
from supervisor._runtime.tasks.task_set import TaskSet, environment
from supervisor._wire.shipping import ship
from supervisor._wire.wrapper import add_note

T = TypeVar("T")
Env = Mapping[str, str] | None


def launch(
    fn: Callable[..., Coroutine[Any, Any, T]] | Callable[..., T],
    /,
    *args: Any,
    count: int = 4,
    timeout: float | None = None,
    hang_timeout: float | None = None,
    env: Mapping[str, str] | None = None,
    grace: float = 30,
) -> list[T]:
    """Run `fn(rank, *args)` in `count` processes, with torchrun's environment, and give their results by rank.

    If one fails, the others are stopped, and the root cause is raised with a note on every rank that failed.

    ```python
    from supervisor import launch

    assert launch(pow, 2, count=3) == [0, 1, 4]
    ```

    Args:
        fn: A function or a coroutine function.
        args: Its arguments after the rank.
        count: How many ranks there are.
        timeout: The most seconds until a rank's end or its next `heartbeat()`. A breach shows every rank's stack.
        hang_timeout: The most seconds for which the job may make no progress. The rank that the others wait for fails.
        env: Variables to add to this process's environment.
        grace: The seconds between being asked to stop and being killed.
    """
    return Launch[T](
        fn, args, count=count, timeout=timeout, env=env, grace=grace, hang_timeout=hang_timeout
    ).run_blocking()


async def launch_async(
    fn: Callable[..., Coroutine[Any, Any, T]] | Callable[..., T],
    /,
    *args: Any,
    count: int = 4,
    timeout: float | None = None,
    hang_timeout: float | None = None,
    env: Mapping[str, str] | None = None,
    grace: float = 30,
) -> list[T]:
    """`launch`, for a coroutine. Cancelling it stops the ranks, and waits for them."""
    return await Launch[T](
        fn, args, count=count, timeout=timeout, env=env, grace=grace, hang_timeout=hang_timeout
    ).run()


class Launch(Generic[T]):
    def __init__(
        self,
        fn: object,
        args: object,
        count: int,
        timeout: float | None,
        env: Env,
        grace: float,
        hang_timeout: float | None = None,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"launch needs a function to call with each rank, not {fn!r}")
        check_timeout(timeout)
        check_seconds("grace", grace)
        if hang_timeout is not None:
            check_seconds("hang_timeout", hang_timeout, zero=False)
        self.group: Group | None = None
        self._grace = grace
        self._placement = Placement(count=count)
        try:
            settings = pickle.dumps((call_with_rank, [ship((fn, args), shares_memory=True)]))
        except Exception as error:
            error.add_note("while pickling the function and its arguments, which are sent to each rank")
            raise
        self._spec = Spec(
            name="worker process",
            role="function",
            settings=settings,
            env=environment(env or {}),
            timeout=timeout,
            hang_timeout=hang_timeout,
        )

    async def run(self, new_group: Callable[..., Group] = Group) -> list[T]:
        self.group = group = new_group(grace=self._grace)
        async with TaskSet(group) as task_set:
            entry = task_set.start(self._spec.name, lambda _: specs_of_ranks(group, self._spec, self._placement))
        if (error := group.findings.error()) is not None:
            add_note(error, describe_ranks(group.report))
            raise_as_it_was(error)
        return [await result_of(rank) for rank in entry.tasks]

    def run_blocking(self) -> list[T]:
        background = Background()
        try:
            return background.run(partial(self.run, background.new_group))
        finally:
            background.end()
