"""The methods of `multiprocessing.Pool`, on our `Pool`."""

import multiprocessing
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from itertools import chain, islice
from operator import itemgetter
from queue import Empty, SimpleQueue
from typing import Any, Generic, Self, TypeVar

from supervisor._api import pool
from supervisor._child.program.pool_calls import begin_as_a_standard_worker, call_each
from supervisor._core.checks import check_count
from supervisor._runtime.loop.embedding import standard_start_forks
from supervisor._runtime.loop.machine import usable_cpus

T = TypeVar("T")
Callback = Callable[[Any], object] | None

_CHUNKS_FOR_EACH = 4  # of the workers: in a `map`, and pending in an `imap`


class AsyncResult(Generic[T]):
    """As `multiprocessing`'s. It is ready when all its calls are done, and its callback has run."""

    def __init__(
        self, futures: list[Future[Any]], join: Callable[[list[Any]], T], callback: Callback, error_callback: Callback
    ) -> None:
        self._futures, self._join, self._callback, self._error_callback = futures, join, callback, error_callback
        self._is_ready = threading.Event()
        self._error: BaseException | None = None
        self._countdown = iter(range(len(futures), -1, -1))
        for future in futures:
            future.add_done_callback(self._count)
        self._count(None)

    def ready(self) -> bool:
        return self._is_ready.is_set()

    def successful(self) -> bool:
        if not self.ready():
            raise ValueError(f"{self!r} not ready")
        return self._error is None

    def wait(self, timeout: float | None = None) -> None:
        self._is_ready.wait(timeout)

    def get(self, timeout: float | None = None) -> T:
        if not self._is_ready.wait(timeout):
            raise multiprocessing.TimeoutError
        if self._error is not None:
            raise self._error
        return self._value

    def _count(self, _: object) -> None:
        if next(self._countdown):
            return
        try:
            self._value = self._join([future.result() for future in self._futures])
        except BaseException as error:
            self._error = error
        self._futures = []
        try:
            if self._error is None and self._callback is not None:
                self._callback(self._value)
            elif self._error is not None and self._error_callback is not None:
                self._error_callback(self._error)
        finally:
            self._is_ready.set()


class Results(Generic[T]):
    """What `imap` gives. It goes on after an exception."""

    def __init__(self) -> None:
        self.futures = SimpleQueue[Future[list[T]] | None]()  # each is done, and None is the end
        self._in_hand = deque[T]()

    def __iter__(self) -> Self:
        return self

    def next(self, timeout: float | None = None) -> T:
        while not self._in_hand:
            try:
                future = self.futures.get(timeout=timeout)
            except Empty:
                raise multiprocessing.TimeoutError from None
            if future is None:
                self.futures.put(None)
                raise StopIteration
            self._in_hand += future.result()
        return self._in_hand.popleft()

    __next__ = next


class _Feeder:
    """Reads an `imap`'s items as the workers get through them, and hands on the futures that are done."""

    def __init__(self, results: Results[Any], most: int, *, ordered: bool) -> None:
        self._done, self._ordered = results.futures, ordered
        self._pending: dict[Future[Any], None] = {}
        self._most, self._running = most, 0
        self._change = threading.Condition()

    def feed(self, submit: Callable[[list[Any]], Future[Any]], items: Iterable[Any], size: int) -> None:
        try:
            rows = zip(items)
            while chunk := list(islice(rows, size)):
                self._add(submit(chunk))
        except BaseException as error:
            (failed := Future[Any]()).set_exception(error)
            self._add(failed)
        with self._change:
            self._change.wait_for(lambda: not self._running)
        self._done.put(None)

    def _add(self, future: Future[Any]) -> None:
        with self._change:
            self._pending[future] = None
            self._running += 1
        future.add_done_callback(self._hand_on)
        with self._change:
            self._change.wait_for(lambda: self._running < self._most)

    def _hand_on(self, done: Future[Any]) -> None:
        with self._change:
            self._running -= 1
            while self._pending and (future := next(iter(self._pending)) if self._ordered else done).done():
                del self._pending[future]
                self._done.put(future)
                if not self._ordered:
                    break
            self._change.notify()


class _PoolOfPlainForks(pool.Pool):
    """A script that is written for the standard pool counts on workers not seeing what it does after the fork."""

    _forks_follow_the_program = False


class Pool:
    """As `multiprocessing.Pool`, but a worker that dies fails its call with `ProcessFailed`, and nothing hangs.

    It forks where that would. Lambdas and closures work, and no `__main__` guard is needed. It has `map`,
    `starmap` and `apply` with their `_async` forms, `imap`, `imap_unordered`, `close`, `terminate` and `join`.

    Args:
        processes: How many workers there are, by default one for each usable CPU.
        initializer: It is called in every worker before its first call.
        initargs: The initializer's arguments.
        maxtasksperchild: Replace a worker after this many calls or chunks.
    """

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        maxtasksperchild: int | None = None,
    ) -> None:
        self._processes = usable_cpus() if processes is None else processes
        check_count("processes", self._processes)
        self._is_running = True
        self._feeders: list[threading.Thread] = []
        numbers = list(islice(vars(multiprocessing.process)["_process_counter"], self._processes))
        self._pool = _PoolOfPlainForks(
            self._processes,
            initializer=begin_as_a_standard_worker,
            initargs=(numbers, initializer, *initargs),
            recycle_after=maxtasksperchild,
            start="fork" if standard_start_forks() else "fresh",
        ).__enter__()

    def apply(self, func: Callable[..., T], args: Iterable[Any] = (), kwds: Mapping[str, Any] | None = None) -> T:
        return self.apply_async(func, args, kwds).get()

    def apply_async(
        self,
        func: Callable[..., T],
        args: Iterable[Any] = (),
        kwds: Mapping[str, Any] | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult[T]:
        self._check_running()
        return AsyncResult([self._pool.submit(func, *args, **kwds or {})], itemgetter(0), callback, error_callback)

    def map(self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int | None = None) -> list[T]:
        return self.map_async(func, iterable, chunksize).get()

    def map_async(
        self,
        func: Callable[[Any], T],
        iterable: Iterable[Any],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult[list[T]]:
        return self.starmap_async(func, zip(iterable), chunksize, callback, error_callback)

    def starmap(
        self, func: Callable[..., T], iterable: Iterable[Iterable[Any]], chunksize: int | None = None
    ) -> list[T]:
        return self.starmap_async(func, iterable, chunksize).get()

    def starmap_async(
        self,
        func: Callable[..., T],
        iterable: Iterable[Iterable[Any]],
        chunksize: int | None = None,
        callback: Callback = None,
        error_callback: Callback = None,
    ) -> AsyncResult[list[T]]:
        self._check_running()
        rows = list(map(tuple, iterable))
        size = -(-len(rows) // (_CHUNKS_FOR_EACH * self._processes)) or 1 if chunksize is None else chunksize
        check_count("chunksize", size)
        futures = [self._pool.submit(call_each, func, rows[at : at + size]) for at in range(0, len(rows), size)]
        return AsyncResult(futures, lambda chunks: list(chain.from_iterable(chunks)), callback, error_callback)

    def imap(self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int = 1) -> Results[T]:
        return self._feed(func, iterable, chunksize, ordered=True)

    def imap_unordered(self, func: Callable[[Any], T], iterable: Iterable[Any], chunksize: int = 1) -> Results[T]:
        return self._feed(func, iterable, chunksize, ordered=False)

    def close(self) -> None:
        self._is_running = False
        if not any(each.is_alive() for each in self._feeders):
            self._pool.shutdown(wait=False)

    def terminate(self) -> None:
        self._is_running, self._feeders = False, []
        if (runner := self._pool._runner) is not None and runner.pid == os.getpid():
            runner.stop()
            self._pool.shutdown(wait=threading.get_ident() != runner.thread)  # a callback may call this

    def join(self) -> None:
        if self._is_running:
            raise ValueError("Pool is still running")
        for feeder in self._feeders:
            feeder.join()
        self._pool.shutdown()

    def __enter__(self) -> Self:
        self._check_running()
        return self

    def __exit__(self, *_: object) -> None:
        self.terminate()

    def _feed(self, func: Callable[[Any], T], items: Iterable[Any], size: int, *, ordered: bool) -> Results[T]:
        self._check_running()
        check_count("chunksize", size)
        results = Results[T]()
        feeder = _Feeder(results, _CHUNKS_FOR_EACH * self._processes, ordered=ordered)
        arguments = (lambda rows: self._pool.submit(call_each, func, rows)), items, size
        thread = threading.Thread(target=feeder.feed, args=arguments, name="imap feeder", daemon=True)
        thread.start()
        self._feeders = [*(each for each in self._feeders if each.is_alive()), thread]
        return results

    def _check_running(self) -> None:
        if not self._is_running:
            raise ValueError("Pool not running")
