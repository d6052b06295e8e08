"""An actor's stand-in for the data socket. Its arena mirrors the pipeline's: a slot has the same offset in both."""

import socket
from collections import Counter, defaultdict, deque
from contextlib import suppress

from supervisor._child.on_ray.outbox import Outbox
from supervisor._child.stopping import stopper
from supervisor._child.workers.link import Link
from supervisor._core.dataflow.chunk import SHARED
from supervisor._wire import linux, protocol
from supervisor._wire.frames import Message, frame

_BELLS_AT_ONCE = 4096
_BUNDLES_IN_RESERVE = 2  # to work on while more are on their way


class ActorLink(Link):
    """Messages wait in memory, where they can never hold up a signal behind them. The socket is only a doorbell."""

    def __init__(self, outbox: Outbox, region_base: int, *, has_arena: bool) -> None:
        self._bell, door = socket.socketpair()
        self._bell.setblocking(False)
        super().__init__(door.detach(), linux.memfd_create("supervisor arena") if has_arena else None, region_base)
        self._outbox = outbox
        self._inbox: deque[Message | None] = deque()
        self._bundles: defaultdict[int, deque[int]] = defaultdict(deque)  # their ids, by lane
        self._leases: Counter[int] = Counter()
        self._sizes: dict[int, int] = {}

    def lease(self, offset: int, contents: memoryview) -> None:
        """Before the bundle that names the slot."""
        assert self.arena is not None
        with self._sending:
            self._leases[offset] += 1
            self._sizes[offset] = len(contents)
            self.arena.copy_in(offset, contents)

    def deliver(self, message: Message | None) -> None:
        """None is the end of the socket."""
        if message is not None and message[0] == protocol.BUNDLE:
            self._bundles[message[1]].append(message[2])
        self._inbox.append(message)
        with suppress(BlockingIOError):  # it is ringing already
            self._bell.send(b"\0")

    def receive(self) -> None:
        self.socket.recv(_BELLS_AT_ONCE)
        while self._inbox:
            if (message := self._inbox.popleft()) is None:
                stopper.stop_here()
            self._hand_over(message)

    def send(self, message: Message) -> None:
        if message[0] != protocol.RESULTS:
            with stopper, self._sending:
                self._outbox.put("data", frame(message), urgent=message[0] != protocol.MARKS)
            return
        _, lane, bundle, _, chunk, *_, state = message
        data = frame(message)
        with stopper, self._sending:
            if self._released:
                data = frame((protocol.RELEASE, [self._give_back(each) for each in self._take_released()])) + data
            if chunk is not None and chunk[0] == SHARED:
                assert self.arena is not None
                offset, size = chunk[1][0], chunk[3]
                window, start = self.arena.window_for(offset, size)
                self._outbox.put_slot(offset, memoryview(window)[start : start + size])
            self._outbox.put("data", data, urgent=self._will_soon_be_idle(lane, bundle, state))

    def send_releases(self) -> None:
        """They wait for the next results, as a message of their own would cost more than their memory."""

    def _will_soon_be_idle(self, lane: int, bundle: int, state: int) -> bool:
        bundles = self._bundles[lane]
        while bundles[0] < bundle:
            bundles.popleft()
        return state == protocol.WAITING or (state == protocol.ENDED and len(bundles) <= 1 + _BUNDLES_IN_RESERVE)

    def _give_back(self, offset: int) -> int:
        assert self.arena is not None
        self._leases[offset] -= 1
        if not self._leases[offset]:
            del self._leases[offset]
            linux.deallocate(self.arena.fd, offset, self._sizes.pop(offset))
        return offset
