"""`multiprocessing`'s locks, values and queues, and tensors in shared memory: in a child they are the same ones."""

import math
import os
import sys
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from supervisor._wire import definitions
from supervisor._wire.by_value import lending
from supervisor._wire.by_value.lending import Loan, lend

Reduced = tuple[Any, ...]

_RECURSIVE = 0

_borrowed = weakref.WeakValueDictionary[Loan, Any]()


def reduce_of_multiprocessing(obj: Any) -> Reduced | None:
    from multiprocessing import connection, context, current_process, heap, queues, sharedctypes, synchronize

    if isinstance(obj, synchronize.SemLock):
        inner = obj._semlock  # type: ignore[attr-defined]
        loan = inner.loan if isinstance(inner, _Semaphore) else lend(obj, lambda lock: lock._semlock.handle)
        return _borrow, (loan, _make_lock, type(obj), inner.kind, inner.maxvalue)
    if isinstance(obj, connection.Connection):
        obj.fileno()  # which raises if it is closed
        key = bytes(current_process().authkey)
        return _borrow, (lend(obj, connection.Connection.fileno), _make_connection, obj.readable, obj.writable, key)
    if isinstance(obj, heap.Arena):
        return _borrow, (lend(obj, lambda arena: arena.fd), _make_arena, obj.size)
    is_raw = isinstance(getattr(obj, "__dict__", {}).get("_wrapper"), heap.BufferWrapper) and hasattr(obj, "_b_base_")
    if is_raw or isinstance(
        obj, synchronize.Condition | sharedctypes.SynchronizedBase | queues.Queue | queues.SimpleQueue
    ):
        # They refuse to be pickled at any other time than the start of a process.
        before = context.get_spawning_popen()
        context.set_spawning_popen(obj)
        try:
            return sharedctypes.reduce_ctype(obj) if is_raw else obj.__reduce_ex__(2)  # type: ignore[attr-defined, no-any-return]
        finally:
            context.set_spawning_popen(before)
    return None


def reduce_shared_tensor(tensor: Any) -> Reduced | None:
    """None if its memory cannot be had by another process."""
    storage = tensor.untyped_storage()
    try:
        if storage._get_shared_fd() < 0:  # a mapped file
            return None
        mapping = definitions.Call(_borrow, lend(storage, type(storage)._get_shared_fd), _make_storage, storage.size())
    except RuntimeError:  # it has a name, by the sharing strategy "file_system"
        mapping = definitions.Call(_open_storage, *storage._share_filename_cpu_())
    place = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    state = vars(tensor) | ({"grad": tensor.grad} if tensor.is_leaf and tensor.grad is not None else {})
    arguments = type(tensor), mapping, tensor.dtype, place, tensor.requires_grad
    return _make_tensor, arguments, state, None, None, definitions.set_attributes


class _Semaphore:
    """Stands in for `_multiprocessing.SemLock`. Who holds it is known here, and its value in the lender."""

    def __init__(self, loan: Loan, kind: int, maxvalue: int) -> None:
        self.loan, self.kind, self.maxvalue = loan, kind, maxvalue
        self._held, self._holder = 0, (0, 0)

    def acquire(self, block: bool = True, timeout: float | None = None) -> bool:
        is_held = self.kind == _RECURSIVE and self._is_mine()
        if not (
            is_held or self.loan.ask(lending.ACQUIRE, 0 if not block else math.inf if timeout is None else timeout)
        ):
            return False
        self._held, self._holder = self._held + 1, (os.getpid(), threading.get_ident())
        return True

    def release(self) -> None:
        if self.kind == _RECURSIVE and not self._is_mine():
            raise AssertionError("attempt to release recursive lock not owned by thread")
        self._held -= 1
        if (self.kind != _RECURSIVE or not self._held) and self.loan.ask(lending.RELEASE) >= self.maxvalue:
            self._held += 1
            raise ValueError("semaphore or lock released too many times")

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()

    def _is_mine(self) -> bool:
        return self._held > 0 and self._holder == (os.getpid(), threading.get_ident())

    def _count(self) -> int:
        return self._held

    def _get_value(self) -> int:
        return self.loan.ask(lending.VALUE)

    def _is_zero(self) -> bool:
        return not self._get_value()


# What pickles name


def _borrow(loan: Loan, make: Callable[..., Any], *arguments: Any) -> Any:
    with suppress(KeyError):
        return _borrowed[loan]
    return _borrowed.setdefault(loan, make(loan, *arguments))


def _make_lock(loan: Loan, cls: Any, kind: int, maxvalue: int) -> Any:
    lock = cls.__new__(cls)
    lock._semlock = _Semaphore(loan, kind, maxvalue)
    lock._make_methods()
    return lock


def _make_connection(loan: Loan, readable: bool, writable: bool, key: bytes) -> Any:
    from multiprocessing import connection, current_process

    if definitions.fills_main:  # a tensor that is put into a queue is fetched with that key
        current_process().authkey = key
    return connection.Connection(loan.ask(lending.DESCRIPTOR), readable, writable)


def _make_arena(loan: Loan, size: int) -> Any:
    from multiprocessing import heap

    arena = heap.Arena(size, fd := loan.ask(lending.DESCRIPTOR))
    weakref.finalize(arena, os.close, fd)
    return arena


def _make_storage(loan: Loan, size: int) -> Any:
    fd = loan.ask(lending.DESCRIPTOR)
    try:
        return sys.modules["torch"].UntypedStorage._new_shared_fd_cpu(fd, size)
    finally:
        os.close(fd)


def _open_storage(manager: bytes, name: bytes, size: int) -> Any:
    return sys.modules["torch"].UntypedStorage._new_shared_filename_cpu(manager, name, size)


def _make_tensor(cls: type, storage: Any, dtype: Any, place: tuple[Any, ...], requires_grad: bool) -> Any:
    torch = sys.modules["torch"]
    return torch.Tensor._make_subclass(
        cls, torch.empty(0, dtype=dtype, device="cpu").set_(storage, *place), requires_grad
    )
