"""Lending a descriptor or a semaphore, which no pickle can hold, to the processes that unpickle its `Loan`.

A thread of the lender answers them, from the first loan on. A semaphore stays where it is, and is worked from there:
`multiprocessing` removes its name as it makes it, so nothing but a fork could map it.
"""

import ctypes
import os
import pickle
import select
import socket
import struct
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

DESCRIPTOR, ACQUIRE, RELEASE, VALUE = range(4)

_REQUEST = struct.Struct("16sBd")  # the key, one of the above, the seconds to wait
_ANSWER = struct.Struct("q")
_CREDENTIALS = struct.Struct("iII")
_GONE = -1
_LOOK_SECONDS = 0.1  # how soon a wait notices that its borrower has died

_libc = ctypes.CDLL(None)
_lenders: dict[int, "_Lender"] = {}  # by pid, since a fork has no such thread
_lines = threading.local()


class Loan(NamedTuple):
    """It lasts for as long as the lender has the object."""

    address: bytes
    key: bytes

    def ask(self, what: int, seconds: float = 0) -> int:
        lines, place = vars(_lines), f"{os.getpid()} {self.address!r}"
        line = lines.pop(place, None) or _Line(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        try:
            answer, fds = line.ask(self.address, _REQUEST.pack(self.key, what, seconds))
        except BaseException:
            line.close()  # which calls off a wait
            raise
        lines[place] = line
        if answer == _GONE:
            raise pickle.UnpicklingError("the program has dropped a shared tensor, lock or queue that it sent here")
        return fds[0] if what == DESCRIPTOR else answer


class _Line(socket.socket):
    _is_connected = False

    def ask(self, address: bytes, request: bytes) -> tuple[int, list[int]]:
        with suppress(ConnectionError):
            if not self._is_connected:
                self.setblocking(True)
                self.connect(address)
                self._is_connected = True
            self.send(request)
            answer, fds, _, _ = socket.recv_fds(self, _ANSWER.size, 1)
            for fd in fds:
                os.set_inheritable(fd, False)
            if answer:
                return _ANSWER.unpack(answer)[0], fds
        return _GONE, []

    def __del__(self) -> None:
        self.close()


def lend(thing: object, handle_of: Callable[[Any], int]) -> Loan:
    """`handle_of(thing)` is its descriptor, or the address of its semaphore."""
    lender = _lenders.get(os.getpid()) or _lenders.setdefault(os.getpid(), _Lender())
    return lender.lend(thing, handle_of)


class _Lender:
    def __init__(self) -> None:
        self._address = b"\0supervisor " + os.urandom(8).hex().encode()  # it is in no folder, and goes with us
        self._keys = weakref.WeakKeyDictionary[object, tuple[bytes, Callable[[Any], int]]]()
        self._things = weakref.WeakValueDictionary[bytes, Any]()
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.setblocking(True)
        listener.bind(self._address)
        listener.listen(socket.SOMAXCONN)
        _start(self._accept, listener)

    def lend(self, thing: object, handle_of: Callable[[Any], int]) -> Loan:
        key, _ = self._keys.setdefault(thing, (os.urandom(16), handle_of))
        self._things[key] = thing
        return Loan(self._address, key)

    def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                line, _ = listener.accept()
                _, user, _ = _CREDENTIALS.unpack(line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
                _start(self._serve, line) if user == os.geteuid() else line.close()
            except (OSError, RuntimeError):  # out of descriptors or threads, which may pass
                time.sleep(_LOOK_SECONDS)

    def _serve(self, line: socket.socket) -> None:
        with line, suppress(OSError, struct.error):
            line.setblocking(True)
            while request := line.recv(_REQUEST.size):
                self._answer(line, *_REQUEST.unpack(request))

    def _answer(self, line: socket.socket, key: bytes, what: int, seconds: float) -> None:
        if (thing := self._things.get(key)) is None:
            line.send(_ANSWER.pack(_GONE))
            return
        handle = self._keys[thing][1](thing)
        if what == DESCRIPTOR:
            socket.send_fds(line, [_ANSWER.pack(0)], [handle])
            return
        semaphore, value = ctypes.c_void_p(handle), ctypes.c_int()
        if what == ACQUIRE:
            value.value = _acquire(semaphore, time.monotonic() + seconds, line)
        else:
            _libc.sem_getvalue(semaphore, ctypes.byref(value))
            if what == RELEASE and value.value < thing._semlock.maxvalue:
                _libc.sem_post(semaphore)
        try:
            line.send(_ANSWER.pack(value.value), socket.MSG_NOSIGNAL)
        except OSError:
            if what == ACQUIRE and value.value:  # for nobody
                _libc.sem_post(semaphore)
            raise


def _acquire(semaphore: ctypes.c_void_p, deadline: float, line: socket.socket) -> bool:
    if _libc.sem_trywait(semaphore) == 0:
        return True
    hang_up = select.poll()
    hang_up.register(line, select.POLLIN)
    while (left := deadline - time.monotonic()) > 0 and not hang_up.poll(0):
        until = (ctypes.c_long * 2)(*divmod(time.time_ns() + int(min(left, _LOOK_SECONDS) * 1e9), 10**9))
        if _libc.sem_timedwait(semaphore, until) == 0:
            return True
    return False


def _start(serve: Callable[[socket.socket], None], line: socket.socket) -> None:
    threading.Thread(target=serve, args=(line,), name="supervisor lender", daemon=True).start()
