"""The parent of every child: a fresh, single-threaded interpreter that runs no user code.

Forking from here is quick, and safe from the supervisor's threads, locks and sockets. When the supervisor dies or
closes the lifeline, the keeper kills every descendant.
"""

import gc
import os
import resource  # noqa: F401  # `wait4` would import it at the first death, when time counts
import select
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from supervisor._child import signals
from supervisor._child.boot.sweep import kill_group, sweep
from supervisor._wire import protocol
from supervisor._wire.frames import Decoder, Message, frame
from supervisor._wire.linux import MAX_FDS_AT_ONCE

_READ_SIZE = 64 * 1024

Birth = tuple[dict[str, Any], dict[str, int]]  # the spec, and its descriptors by name


def freeze_for_forks() -> None:
    """Have children write to as few as possible of the pages that they share with this process."""
    gc.freeze()  # or each one's collector would copy them all
    if sys.version_info < (3, 12):  # a lookup that takes another's place in it changes the count of that one's name
        sys._clear_type_cache()


class Keeper:
    def __init__(
        self,
        lifeline: int,
        supervisor: int | None = None,
        before_fork: Callable[[dict[str, Any]], None] = lambda _: None,
    ) -> None:
        self._before_fork = before_fork
        self._lifeline = socket.socket(fileno=lifeline)
        self._lifeline.setblocking(False)
        self._supervisor = supervisor
        self._decoder = Decoder()
        self._fds: deque[int] = deque()
        self._unsent = bytearray()
        self._has_had_last_call = False
        self._pids: dict[int, int] = {}  # by child id
        self._ids: dict[int, int] = {}  # by pid
        self._wakeup, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        signals.handle(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGCHLD})

    def serve(self) -> Birth | None:
        """Returns None when the run is over. It also returns in each new child, with what that is to be."""
        poller = select.poll()
        if self._supervisor is not None:
            poller.register(self._supervisor, select.POLLIN)
        poller.register(self._wakeup, select.POLLIN)
        while True:
            poller.register(self._lifeline, select.POLLIN | (select.POLLOUT if self._unsent else 0))
            ready = dict(poller.poll())
            if self._supervisor in ready:
                return None
            if self._wakeup in ready:
                os.read(self._wakeup, _READ_SIZE)
                self._reap()
            if ready.get(self._lifeline.fileno(), 0) & ~select.POLLOUT:
                try:
                    data, fds, _, _ = socket.recv_fds(self._lifeline, _READ_SIZE, MAX_FDS_AT_ONCE)
                except ConnectionError:
                    return None
                if not data:
                    return None
                self._fds.extend(fds)
                for message in self._decoder.feed(data):
                    if birth := self._obey(message):
                        return birth
            self._flush()
            if self._has_had_last_call and not self._pids and not self._unsent:
                return None

    def finish(self) -> None:
        if survivors := sweep():
            self._send(protocol.SURVIVORS, survivors)
        self._flush()

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        signals.restore_default(signal.SIGCHLD)
        self._lifeline.close()
        for fd in (self._supervisor, self._wakeup, self._waker, *self._fds):
            if fd is not None:
                os.close(fd)

    def _obey(self, message: Message) -> Birth | None:
        if message[0] == protocol.SPAWN:
            return self._spawn(*message[1:])
        if message[0] == protocol.LAST_CALL:
            self._has_had_last_call = True
            return None
        _, child_id, signal_number, whole_group = message
        if (pid := self._pids.get(child_id)) is not None:
            if whole_group:
                kill_group(pid, signal_number)
            else:
                with suppress(PermissionError):
                    os.kill(pid, signal_number)
        return None

    def _spawn(self, child_id: int, spec: dict[str, Any], fd_names: list[str]) -> Birth | None:
        fds = {name: self._fds.popleft() for name in fd_names}
        self._before_fork(spec)
        try:
            pid = os.fork()
        except OSError as error:
            self._send(protocol.NOT_STARTED, child_id, f"fork: {error.strerror} (see `ulimit -u` and TasksMax)")
        else:
            if pid == 0:
                return spec, fds
            self._pids[child_id], self._ids[pid] = pid, child_id
            self._send(protocol.STARTED, child_id, pid)
        for fd in fds.values():
            os.close(fd)
        return None

    def _reap(self) -> None:
        changes = os.WEXITED | os.WSTOPPED | os.WCONTINUED | os.WNOHANG | os.WNOWAIT
        with suppress(ChildProcessError):
            while change := os.waitid(os.P_ALL, 0, changes):
                pid = change.si_pid
                if change.si_code in (os.CLD_STOPPED, os.CLD_CONTINUED):
                    self._note_suspension(pid)
                else:
                    self._reap_one(pid)

    def _note_suspension(self, pid: int) -> None:
        with suppress(ChildProcessError):  # it has died since
            change = os.waitid(os.P_PID, pid, os.WSTOPPED | os.WCONTINUED | os.WNOHANG)
            if change and pid in self._ids:
                stopped_by = change.si_status if change.si_code == os.CLD_STOPPED else 0
                self._send(protocol.SUSPENDED, self._ids[pid], stopped_by)

    def _reap_one(self, pid: int) -> None:
        child_id = self._ids.pop(pid, None)
        if child_id is not None:
            kill_group(pid, signal.SIGKILL)  # now, while the zombie still holds the group's number
        _, status, usage = os.wait4(pid, 0)
        if child_id is not None:
            del self._pids[child_id]
            status = os.waitstatus_to_exitcode(status)
            self._send(protocol.EXITED, child_id, status, usage.ru_maxrss * 1024, time.monotonic())

    def _send(self, *message: Any) -> None:
        self._unsent += frame(message)

    def _flush(self) -> None:
        """Never blocks: a supervisor that has stopped reading may die, and that must be noticed."""
        if self._unsent:
            with suppress(BlockingIOError, ConnectionError):
                del self._unsent[: self._lifeline.send(self._unsent)]
