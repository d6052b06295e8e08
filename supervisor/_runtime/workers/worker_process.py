"""A pipeline's child, as the ledger's port to it."""

import math
import socket
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

from supervisor._core.dataflow.bundle import Bundle, Progress
from supervisor._core.dataflow.chunk import INTS, PICKLES, Chunk, Slot, source_index
from supervisor._core.dataflow.lanes import Lane, Worker
from supervisor._core.dataflow.ledger import Ledger
from supervisor._core.dataflow.policy import Role
from supervisor._core.failure.blame import Evidence
from supervisor._core.failure.hiding import hide
from supervisor._core.lifecycle import State
from supervisor._runtime.group.child_process import ChildProcess
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.keeper_line import KeeperLine
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.loop.channel import Channel
from supervisor._runtime.loop.descriptors import Descriptors
from supervisor._runtime.workers.arena_owner import ArenaOwner
from supervisor._runtime.workers.counting import LaneMarks
from supervisor._runtime.workers.trace import Trace
from supervisor._runtime.workers.track import Track
from supervisor._wire import items, page, protocol
from supervisor._wire.frames import Message, frame
from supervisor._wire.notes import Places

_ALL_BUNDLES = 2**62
_SOCKET_BUFFER = 1024 * 1024  # the kernel grants what it may


class Listener(Protocol):
    """Whoever decides what follows from a worker's news."""

    ledger: Ledger
    arena_owner: ArenaOwner
    trace: Trace | None
    on_news: Callable[["WorkerProcess", Message], None]
    places_of: Callable[[Sequence[int]], list[Places]] | None  # those of these origins
    context_of: Callable[[Bundle], bytes | None] | None

    def pump(self) -> None: ...
    def on_ready(self, process: "WorkerProcess", is_generator: bool) -> None: ...
    def on_bundle_end(self, process: "WorkerProcess") -> None: ...
    def on_call_failed(
        self, process: "WorkerProcess", lane: Lane, evidence: Evidence, sort: int, detail: Any
    ) -> None: ...
    def on_chore(self, process: "WorkerProcess", message: Message) -> None: ...
    def on_saving(self) -> None: ...
    def on_suspension(self) -> None: ...
    def on_death(self, process: "WorkerProcess", evidence: Evidence) -> None: ...
    def on_end(self, process: "WorkerProcess") -> None: ...


class WorkerProcess(ChildProcess):
    is_out_of_reach = False  # it was lost, and its machine or the network may be the cause
    is_forgetting = False  # it is being recycled, and its state goes with it
    is_generator = False
    is_saving = False  # with the user's flush() or save_state()
    traits = protocol.Traits()
    _is_local = True
    _saves = 0

    def __init__(
        self, group: Group, spec: Spec, listener: Listener, depth: int, quota: int | None, keeper: KeeperLine | None
    ) -> None:
        self._listener = listener
        self._ledger = listener.ledger
        policy = listener.ledger.policy
        is_alone = policy.stage.batch is None and spec.lanes == 1
        self._takes_lone_requests = policy.role is Role.REQUESTS and is_alone and self._is_local
        self._claim = listener.arena_owner.claim
        self._leases: dict[int, list[Slot]] = {}
        self._free: list[int] = []
        self._places: dict[int, list[Places]] = {}  # that each lane has
        self.marks = defaultdict[int, LaneMarks](LaneMarks)  # by lane
        self.worker = Worker(self, spec.index, spec.lanes, depth, quota or math.inf)
        self.began_at = time.monotonic()
        self._track = None if listener.trace is None else Track(listener.trace, spec)
        self._last_step = 0, 0.0  # of its event loop, and when that was first seen
        self.region = listener.arena_owner.open_region(self._free.append)
        try:
            super().__init__(group, replace(spec, settings=(self.region, spec.settings)), keeper)
        except OSError:
            listener.arena_owner.close_region(self.region)
            raise
        self._data = Channel(group.reactor, self._data_socket, self._hear_data, listener.pump)

    def _open_more(self, fds: Descriptors) -> None:
        self._data_socket = fds.socket("data")
        self._data_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
        if self._track is not None and self._is_local:
            self._track.open_file(fds)

    # The port

    def send(self, lane: Lane, bundle: Bundle) -> None:
        for chunk in bundle.items:
            if chunk.slot is not None:
                self._lend(chunk.slot)
        if (context_of := self._listener.context_of) is not None and (context := context_of(bundle)):
            self._send((protocol.CONTEXT, lane.index, context))
        if self._takes_lone_requests and not bundle.attempt:
            (chunk,) = bundle.items
            packed = chunk.payload if chunk.kind == PICKLES else items.pack(chunk)
            self._send((protocol.CALL, 0, bundle.id, bundle.origins[0], packed))
            return
        self.tell_places(lane.index, bundle.origins)
        origins = bundle.origins.start if type(bundle.origins) is range else bundle.origins
        chunks = [items.pack(chunk) for chunk in bundle.items]
        allowance = self._ledger.allowance_for(bundle)
        calls, attempt, after_failure = bundle.calls, bundle.attempt, lane.after_failure
        rest = allowance, after_failure, (bundle.step, bundle.failed_step)
        self._send((protocol.BUNDLE, lane.index, bundle.id, chunks, calls, origins, attempt, *rest))

    def resume(self, lane: Lane, allowance: int) -> None:
        self._send((protocol.RESUME, lane.index, allowance))

    def nudge(self, lane: Lane) -> None:
        self._recall(lane.index, lane.recalled, lane.abandoned)

    def peek(self, lane: Lane) -> Progress | None:
        # A lane rewrites its journal only after sending it, so a copy that no frame follows is sound.
        progress = self._read_journal(lane.index)
        area = self.page.lanes[lane.index]
        first, marks = area.words[page.MARKS_SENT], area.marks[: area.words[page.MARKS_COUNT]].tobytes()
        if self._data.drain():
            return None
        if marks:
            self.marks[lane.index].hear(progress.bundle, first, marks)
        return progress

    def ask(self, chore: int, *arguments: object) -> None:
        self._send((chore, 0, *arguments))
        if chore == protocol.SAVE and (self.traits.flushes or self.traits.saves_state):
            self.is_saving = True
            self._saves += 1
            self._listener.on_saving()

    def copies_of(self, chunks: list[Chunk]) -> list[Any]:
        """For a chore, which borrows no slot: a packed chunk, or the parts of a large item."""
        arena = self._listener.arena_owner.arena
        return [
            list(map(bytes, arena.read(each.slot, copy=False))) if each.slot and arena else items.pack(each)
            for each in chunks
        ]

    def tell_places(self, lane: int, origins: Sequence[int]) -> None:
        places_of = self._listener.places_of
        if places_of is not None and origins and (places := places_of(origins)) != self._places.get(lane, []):
            self._places[lane] = places
            self._send((protocol.PLACES, lane, places))

    def begin_pass(self, update: bytes | None) -> None:
        if self.state is State.RUNNING:
            self._send((protocol.PASS, update))

    def settle(self, count: int, failures: dict[int, bytes], *, is_last: bool) -> None:
        self._control.send((protocol.SETTLED, count, failures, is_last))

    def _read_journal(self, lane: int) -> Progress:
        area = self.page.lanes[lane]
        words = area.words
        bundle, first = words[page.BUNDLE], words[page.FIRST]
        calls_sent, ends_count = words[page.CALLS_SENT], words[page.ENDS_COUNT]
        count = area.words[page.COUNT]
        chunk = None
        if count:
            kind, table = area.words[page.KIND], memoryview(area.table[1 : count + 1].tobytes()).cast("q")
            chunk = Chunk(kind, table, memoryview(b"" if kind == INTS else area.payload[: sum(table)].tobytes()))
            chunk.maker = self.spec.name
        done = calls_sent + ends_count if self._ledger.generator else first + count
        return Progress(bundle, first, chunk, done, area.ends[:ends_count].tolist())

    def _recall(self, lane: int, recalled: int, abandoned: int) -> None:
        if self.state is State.RUNNING or recalled == _ALL_BUNDLES:
            words = self.page.lanes[lane].words
            words[page.RECALLED], words[page.ABANDONED] = recalled, abandoned
            words[page.ATTENTION] += 1

    def _lend(self, slot: Slot) -> None:
        self._leases.setdefault(slot.offset, []).append(slot)

    def _send(self, message: Message) -> None:
        data = frame(message)
        if self._free:  # they ride along, as a worker has no use for a slot until it has work
            data = frame((protocol.FREE, self._free)) + data
            self._free.clear()
        self._data.send_frames(data)

    # What the page tells

    @property
    def takes_long_bundles(self) -> bool:
        """With no page to read, only a bundle of one call lets a crash be put down to an item."""
        return self.page.shared

    @property
    def has_told_all(self) -> bool:
        """Whether every call that it has finished is known to us, or can be read from the page."""
        return True

    def mark(self, lane: Lane) -> object:
        """Stays the same for as long as the lane is in one call and gives no heartbeat."""
        area, done = self.page.lanes[lane.index], self._calls_done(lane)
        steps = self.page.words[page.STEPS]
        if steps != self._last_step[0]:
            self._last_step = steps, time.monotonic()
        # A coroutine that has not had its first turn is queueing, as long as the others get theirs.
        queueing = None if self.has_begun(lane) else steps
        beats = area.words[page.LANE_BEATS], self.page.words[page.BEATS]
        return lane.bundles[0].id, area.words[page.BUNDLE], done, beats, queueing

    def mark_of_saving(self) -> object:
        return self._saves, self.page.lanes[0].words[page.LANE_BEATS], self.page.words[page.BEATS]

    def _calls_done(self, lane: Lane) -> int:
        area = self.page.lanes[lane.index]
        return area.generator_calls_done if self._ledger.generator else area.calls_done

    def status(self) -> tuple[str, int | None, int | None]:
        busy = [lane for lane in self.worker.lanes if lane.bundles]
        states = {
            "stopping": self.state is not State.RUNNING,
            "suspended": self.is_suspended,
            "starting": not self.ready.is_set(),
            "idle": not busy,
            "blocked": all(lane.waiting for lane in busy),
        }
        state = next(filter(states.get, states), "busy" if self.spec.stage else "running")
        if self.spec.stage is None:
            return state, None, None
        item = min((self._item_in(lane) for lane in busy if lane.bundles[0].calls), default=None)
        return state, item, self.worker.calls_done + sum(lane.bundles[0].done for lane in busy)

    @property
    def step(self) -> int:
        """Of several stages that it runs, the one that it is in."""
        return 0

    def seconds_in(self, step: int) -> float:
        return 0.0

    def name_of_step(self, step: int) -> str:
        return self.spec.stage or ""

    def last_item(self) -> bytes:
        """The pickle of what a later step was last given."""
        return b""

    def held(self) -> dict[str, Any]:
        """What it knows better of its call than its bundle tells."""
        return {}

    def _item_in(self, lane: Lane) -> int:
        return source_index(lane.bundles[0].origins[self.call_in(lane)])

    def call_in(self, lane: Lane) -> int:
        """The place in its bundle of the call in progress. Its page knows more than it has reported."""
        bundle = lane.bundles[0]
        done = self._calls_done(lane) if self.page.shared and self.has_begun(lane) else 0
        return min(max(done, bundle.done), bundle.calls - 1)

    def lane_blocking_the_loop(self, seconds: float) -> Lane | None:
        """The coroutine that has not let the others run for that long, as far as `mark` has seen."""
        return self.running_lane() if time.monotonic() - self._last_step[1] >= seconds else None

    def has_begun(self, lane: Lane) -> bool:
        return not self.page.shared or self.page.lanes[lane.index].words[page.BUNDLE] == lane.bundles[0].id

    def running_lane(self) -> Lane | None:
        """Of several lanes, the one whose code was running last."""
        lanes, stack = zip(self.worker.lanes, self.page.lanes, strict=True), self.record.stack or ""
        in_thread = [lane for lane, area in lanes if f"Current thread 0x{area.words[page.THREAD]:016x}" in stack]
        if len(in_thread) != 1 and (index := self.page.words[page.RUNNING_LANE]):
            return self.worker.lanes[index - 1]
        return next(iter(in_thread), None)

    # What it says

    def _hear_data(self, message: Message) -> None:
        if self.group.is_stopping:
            return  # a call that swallowed its Shutdown may have returned anything
        if message[0] == protocol.ANSWER:
            result = message[1] if isinstance(message[1], bytes) else items.unpack(message[1], self._claim)
            self._ledger.answer(self.worker.lanes[0], result, self.spec.name, time.monotonic())
            self._listener.on_bundle_end(self)
            return
        if message[0] == protocol.RELEASE:
            for offset in message[1]:
                self._leases[offset].pop()
                if not self._leases[offset]:
                    del self._leases[offset]
            return
        if message[0] != protocol.RESULTS:
            self._hear_besides_results(message)
            return
        _, index, bundle_id, first, packed, done, ends, seconds, state = message
        chunk = None
        if packed is not None:
            chunk = items.unpack(packed, self._claim)
            chunk.maker = self.spec.name
        lane, ledger, now = self.worker.lanes[index], self._ledger, time.monotonic()
        progress = Progress(bundle_id, first, chunk, done, memoryview(ends).cast("q") if ends else ())
        if self._track is not None and lane.bundles and (bundle := lane.bundles[0]).id == bundle_id:
            self._track.note_report(index, bundle.origins[bundle.done : done], bundle.attempt, seconds)
        if ledger.record(lane, progress, seconds, now) is None:
            return
        if state == protocol.ENDED:
            ledger.end_bundle(lane, now)
            self._listener.on_bundle_end(self)
        elif state == protocol.WAITING:
            ledger.pause(lane)

    def _hear_besides_results(self, message: Message) -> None:
        if message[0] == protocol.MARKS:
            self.marks[message[1]].hear(*message[2:])
        elif message[0] == protocol.MARK_NAME:
            self.marks[message[1]].names.append((message[2], self.name_of_step(message[4]), hide(message[3])))
        elif message[0] in (protocol.ACKNOWLEDGES, protocol.EXHAUSTED):
            self._listener.on_news(self, message)
        else:
            self.is_saving &= message[0] != protocol.SAVED
            self._listener.on_chore(self, message)

    def _hear(self, message: Message) -> None:
        if message[0] == protocol.CALL_FAILED:
            self._data.drain()  # the results before the failed call
            self.output.catch_up()
            evidence = self._evidence(*message[4:])
            self._listener.on_call_failed(self, self.worker.lanes[message[1]], evidence, *message[2:4])
            self._trace_failure(evidence, message[1])
        elif message[0] == protocol.TRAITS:
            self.traits = protocol.Traits(*message[1:])
        elif message[0] in (protocol.TOTAL, protocol.CODE):
            self._listener.on_news(self, message)
        else:
            if message[0] == protocol.READY:
                if self._track is not None:
                    self._track.note_ready(self.began_at)
                self._listener.on_ready(self, message[1])
            super()._hear(message)

    # Its end

    def dismiss(self) -> None:
        if self.state is State.RUNNING:
            self._send((protocol.DISMISS,))
            super().dismiss()

    @property
    def _has_failed(self) -> bool:
        """In a drain it works on after its failure, and a death in a later call is news."""
        return super()._has_failed and (self.group.is_stopping or self.worker.is_idle)

    def _on_asked(self) -> None:
        for lane in self.worker.lanes:
            self._recall(lane.index, _ALL_BUNDLES, _ALL_BUNDLES)
        self._data.end_sending()

    def _on_suspension(self, signal_number: int) -> None:
        super()._on_suspension(signal_number)
        self._listener.on_suspension()

    def _close(self) -> None:
        self._data.drain()
        super()._close()
        self._data.close()
        if self._track is not None:
            self._track.close()

    def _on_failure(self, evidence: Evidence) -> None:
        super()._on_failure(evidence)
        self._trace_failure(evidence)

    def _on_death(self, evidence: Evidence) -> None:
        self._listener.on_death(self, evidence)
        self._trace_failure(evidence)

    def _trace_failure(self, evidence: Evidence, lane: int = 0) -> None:
        if self._track is not None:
            self._track.note_failure(lane, evidence.failure)

    def _on_end(self) -> None:
        self._leases.clear()
        self._listener.on_end(self)
