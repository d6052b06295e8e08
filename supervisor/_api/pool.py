"""`Pool`: an executor in which an exception, a crash or a timeout fails one call alone."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from itertools import islice
from typing import Any, ParamSpec, TypeVar, get_args

from supervisor._api.serving import Serving
from supervisor._child.program.pool_calls import Invoker, call_each
from supervisor._core.checks import check_choice, check_count
from supervisor._core.limits import MAX_WORKERS
from supervisor._core.options import Stage
from supervisor._runtime.loop.machine import usable_cpus
from supervisor._runtime.program.program import Start
from supervisor._runtime.requests.futures import results_in_order
from supervisor._runtime.requests.pool_runner import PoolRunner, PoolStats

P = ParamSpec("P")
T = TypeVar("T")


class Pool(Serving[PoolRunner], Executor):
    """A `concurrent.futures.Executor` in which a worker that dies is replaced, and only its call fails.

    Under `async with` it runs on the caller's event loop; otherwise in a thread of its own, from its first use.

    ```python
    from supervisor import Pool

    with Pool(2, timeout=30) as pool:
        assert list(pool.map(pow, [2, 3], [5, 2])) == [32, 9]
    ```

    Args:
        max_workers: How many workers there are, by default one for each usable CPU. All start at once, and each makes
            one call at a time.
        initializer: It is called in every worker, replacements included, before its first call.
        initargs: The initializer's arguments.
        timeout: The most seconds for one call, or until its next `heartbeat()`. Queueing does not count. Importing
            the function's module does, so leave slow imports to the initializer.
        kill_on_cancel: Cancelling a call that is running kills its worker.
        recycle_after: Replace a worker after this many calls.
        recycle_above: Replace a worker that a call leaves with more than this many bytes of private memory.
        preload: Import the initializer's module once, and fork the workers from that.
        max_pending: With this many calls queued or running, another raises `Overloaded`.
        start: `"fresh"` workers are new interpreters. With `"fork"` they are copies of the program, which share its
            memory and have what does not pickle.
    """

    _forks_follow_the_program = True

    def __init__(
        self,
        max_workers: int | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        timeout: float | None = None,
        kill_on_cancel: bool = False,
        recycle_after: int | None = None,
        recycle_above: int | None = None,
        preload: bool = False,
        max_pending: int | None = None,
        start: Start = "fresh",
    ) -> None:
        workers = usable_cpus() if max_workers is None else max_workers
        if isinstance(workers, int) and workers <= 0:
            raise ValueError("max_workers must be greater than 0")  # as the standard executors say it
        check_count("max_workers", workers, most=MAX_WORKERS)
        if initializer is not None and not callable(initializer):
            raise TypeError(f"initializer must be a function, not {initializer!r}")
        if isinstance(initargs, str | bytes) or not isinstance(initargs, Iterable):
            raise TypeError(f"initargs must be a tuple of arguments, not {initargs!r}")
        check_choice("kill_on_cancel", kill_on_cancel, True, False)
        check_choice("start", start, *get_args(Start))
        if max_pending is not None:
            check_count("max_pending", max_pending)
        stage = Stage(
            Invoker,
            workers=workers,
            timeout=timeout,
            recycle_after=recycle_after,
            recycle_above=recycle_above,
            preload=preload,
        )
        setup = None if initializer is None else (initializer, tuple(initargs), dict[str, Any]())
        runner, forks = partial(PoolRunner, stage, workers, setup, max_pending or math.inf), start == "fork"
        follows = self._forks_follow_the_program or not forks
        super().__init__(partial(runner, kills=kill_on_cancel, forks=forks, follows=follows))

    async def run(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `fn(*args, **kwargs)` in a worker, and return its result. A coroutine that it gives is awaited there."""
        result: T = await (self._runner or self._start_in_the_background()).run((fn, args, kwargs))
        return result

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Have a worker call `fn(*args, **kwargs)`. The arguments are copied before this returns."""
        return (self._runner or self._start_in_the_background()).submit((fn, args, kwargs))

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """As the built-in `map`. Each `chunksize` items make one call, which fails or times out as a whole.

        All calls are made at once, or else only `buffersize` of them ahead of the results that have been read.
        """
        check_count("chunksize", chunksize)
        if buffersize is not None:
            check_count("buffersize", buffersize)
        rows = zip(*iterables, strict=False)
        if chunksize == 1:
            return results_in_order((self.submit(fn, *row) for row in rows), buffersize, timeout)
        chunks = iter(lambda: list(islice(rows, chunksize)), [])
        return _flatten(results_in_order((self.submit(call_each, fn, each) for each in chunks), buffersize, timeout))

    def stats(self) -> PoolStats:
        """How its workers and its queue are doing."""
        return PoolStats(ready=0, busy=0, queued=0) if self._runner is None else self._runner.stats()


def _flatten(chunks: Iterator[list[T]]) -> Iterator[T]:
    for chunk in chunks:
        chunk.reverse()
        while chunk:
            yield chunk.pop()  # and no reference to it stays
