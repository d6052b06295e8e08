"""The supervisor's side of what a stage's workers remember: it keeps their state, and gives it to their successors.

A worker that dies takes with it what it has learnt since it last saved. Where the stage is to outlive that, the items
since then are kept, and its successor is called with them again before it gets new ones.
"""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.chunk import Chunk, split_chunks
from supervisor._core.dataflow.feeds.feed import Supply
from supervisor._core.dataflow.ledger import Ledger
from supervisor._core.lifecycle import State
from supervisor._core.limits import MIB
from supervisor._runtime.group.group import Group
from supervisor._runtime.loop.log import log
from supervisor._runtime.workers.worker_process import WorkerProcess
from supervisor._wire import items, protocol
from supervisor._wire.frames import Message
from supervisor._wire.named import BadName
from supervisor._wire.protocol import Traits

SPACING = 20  # times as long as saving takes, so that it stays under a twentieth of the time

_LEAST_SECONDS = 1.0
_MOST_KEPT_WEIGHT = 64 * MIB


class LostState(RuntimeError):
    pass


@dataclass
class _Memory:
    """Of one place among the workers."""

    state: bytes | None = None
    problem: str | None = None  # why it could not be saved
    since: list[tuple[list[Chunk], list[int]]] = field(default_factory=list)  # items, and the origins of their calls
    weight: int = 0  # of those
    due_at: float = 0.0
    is_stale: bool = False  # calls have been made since it was saved
    chore: int | None = None  # that its worker is doing
    asked_at: float = 0.0


class StageMemory:
    def __init__(
        self,
        group: Group,
        ledger: Ledger,
        name: str,
        processes: Mapping[int, WorkerProcess],
        admit: Callable[[WorkerProcess], None],
    ) -> None:
        self.traits = Traits()
        self.may_remember = False  # else each worker has vouched that it has no state, for all that it has reported
        self.remembers = False  # for certain
        self.is_committed = False  # so what its `close()` leaves is saved too
        self._gives_up_items = False
        self.has_closed = False  # and has had no call since
        self.last_origin: Callable[[], int] = lambda: 0
        self._group = group
        self._ledger = ledger
        self._name = name
        self._processes = processes
        self._admit = admit
        self._memories: dict[int, _Memory] = {}
        self._to_save: set[int] = set()
        self._to_close: list[int] = []
        self._coming_back: set[WorkerProcess] = set()  # once they have saved

    @property
    def must_be_asked(self) -> bool:
        """Before a commit."""
        return self.may_remember or self.traits.flushes or self.traits.closes_with_results

    @property
    def is_saving(self) -> bool:
        return bool(self._to_save)

    @property
    def states(self) -> dict[int, bytes]:
        """By worker. Raises LostState if one could not be saved."""
        for problem in filter(None, (each.problem for each in self._memories.values())):
            raise self._lost(problem)
        return {index: each.state for index, each in self._memories.items() if each.state is not None}

    def restore(self, states: Mapping[int, bytes]) -> None:
        """Before the workers start."""
        self._memories = {index: _Memory(state) for index, state in states.items()}
        self._note_state()

    def expect_to_give_up(self) -> None:
        """Items that are through will not come again."""
        self._gives_up_items = True
        if error := self._mistake(self.traits):
            self._group.fail_by_itself(error)

    def begin_pass(self) -> None:
        if self.has_closed and not self.is_committed:  # its workers build their objects anew
            self._memories.clear()
            self.has_closed = False
        self._to_close = list(range(self._ledger.policy.workers))
        self._ledger.owes_last_results = self.traits.closes_with_results

    def save(self) -> None:
        """Follow with `look`, while no call starts."""
        self._to_save = {index for index, each in self._memories.items() if each.is_stale and self.must_be_asked}

    def look(self) -> None:
        ledger = self._ledger
        for index in list(self._to_save):
            self._ask_if_idle(index, protocol.SAVE)
        if ledger.owes_last_results and ledger.feed.supply is Supply.ENDED and ledger.is_at_rest:
            if self.has_closed or not self._to_close:
                self.has_closed, ledger.owes_last_results = True, False
            else:  # one after another, so that their results are always in the same order
                self._ask_if_idle(self._to_close[0], protocol.CLOSE, self.is_committed)

    # News of a worker

    def take_in(self, process: WorkerProcess) -> bool:
        """As it is ready. False if it is admitted only later, when it has loaded its state."""
        traits, memory = process.traits, self._memory_of(process)
        self.traits, self.may_remember = traits, self.may_remember or traits.may_remember
        if traits.saves_state and traits.is_watched:
            self._note_state()
        if error := self._mistake(traits) or (memory.problem and self._lost(memory.problem)):
            self._group.fail_by_itself(error)
            return False
        if memory.state is not None and not traits.is_watched:
            log("warning", f"{self._name} no longer has anything that remembers, so its saved state is left out")
            memory.state = None
        if memory.state is None and not memory.since:
            return True
        since = [(process.copies_of(chunks), origins) for chunks, origins in memory.since]
        process.tell_places(0, [origin for _, origins in memory.since for origin in origins])
        self._ask(process, protocol.LOAD, memory.state, since)
        return False

    def note_calls(self, process: WorkerProcess, bundle: Bundle, first: int) -> None:
        memory, policy, now = self._memory_of(process), self._ledger.policy, time.monotonic()
        memory.is_stale, self.has_closed = True, False
        if not ((self.may_remember or self.traits.flushes) and policy.survives_deaths) or memory.problem:
            return
        if not memory.since:
            memory.due_at = max(memory.due_at, now + _LEAST_SECONDS)
        if not policy.counts_singly:
            chunks = split_chunks(split_chunks(bundle.items, bundle.done * bundle.batch)[0], first * bundle.batch)[1]
            memory.since.append((chunks, list(bundle.origins[first : bundle.done])))
        elif not first:
            memory.since.append((chunks := [*bundle.items], [bundle.origins[0]]))
        else:
            return
        memory.weight += sum(chunk.weight for chunk in chunks)
        if (now >= memory.due_at or memory.weight >= _MOST_KEPT_WEIGHT) and not process.worker.retiring:
            self._coming_back.add(process)
            self._ledger.retire(process.worker)

    def note_retiring(self, process: WorkerProcess) -> None:
        self._coming_back.discard(process)

    def see_off(self, process: WorkerProcess, *, is_recycled: bool) -> None:
        """It has left the ledger, and is dismissed once it has saved its state."""
        memory = self._memory_of(process)
        is_leaving = process not in self._coming_back or process.worker.quota <= 0
        if is_recycled and is_leaving and not self.traits.saves_state:
            self._memories[process.worker.index] = _Memory(chore=memory.chore)
            self._to_save.discard(process.worker.index)
            process.is_forgetting = True
            process.dismiss()
        elif memory.chore is None:
            self._ask(process, protocol.SAVE) if memory.is_stale and self.must_be_asked else self._let_go(process)

    def note_end(self, process: WorkerProcess) -> None:
        memory = self._memory_of(process)
        if memory.chore == protocol.CLOSE and not self._group.is_closing:
            self._group.fail_by_itself(LostState(f"{process.spec.name} of {self._name} has ended in its close()"))
        is_kept = self._ledger.policy.survives_deaths or not (memory.is_stale and self.may_remember)
        if not is_kept and not process.is_forgetting:  # such as one that a SIGTERM from outside has ended
            memory.problem = "its worker has been stopped; to have it replaced, give the stage retries"
        memory.chore = None
        self._coming_back.discard(process)

    def hear(self, process: WorkerProcess, message: Message) -> None:
        memory, now = self._memory_of(process), time.monotonic()
        if message[0] == protocol.REMEMBERS:
            self._note_state()
        elif message[0] == protocol.LAST_RESULT:
            if self._ledger.owes_last_results:
                chunk = items.unpack(message[1])
                chunk.origins, chunk.maker = range(self.last_origin(), self.last_origin() + 1), process.spec.name
                self._ledger.downstream.add(chunk, now)
        elif message[0] == protocol.LOADED:
            memory.chore = None
            self._admit(process)
        else:
            index = process.worker.index
            state, problem = (None, None) if process.is_forgetting else message[1:]
            self._memories[index] = _Memory(state, problem, due_at=now + SPACING * (now - memory.asked_at))
            self._to_save.discard(index)
            if state is not None:
                self._note_state()
            if memory.chore == protocol.CLOSE and index in self._to_close:
                self._to_close.remove(index)
            if not self._ledger.has(process.worker):
                self._let_go(process)

    def _let_go(self, process: WorkerProcess) -> None:
        if process in self._coming_back and process.worker.quota > 0:
            self._coming_back.remove(process)
            process.worker.retiring = False
            self._admit(process)
        else:
            process.dismiss()

    def _note_state(self) -> None:
        self.remembers = self.may_remember = True
        self._ledger.keeps_order |= self._ledger.policy.lanes == 1

    def _memory_of(self, process: WorkerProcess) -> _Memory:
        return self._memories.get(process.worker.index) or self._memories.setdefault(process.worker.index, _Memory())

    def _ask_if_idle(self, index: int, chore: int, *arguments: object) -> None:
        if (process := self._processes.get(index)) is None or process.state is not State.RUNNING:
            return
        if self._ledger.has(process.worker) and process.worker.is_idle and self._memory_of(process).chore is None:
            self._ask(process, chore, *arguments)

    def _ask(self, process: WorkerProcess, chore: int, *arguments: object) -> None:
        memory = self._memory_of(process)
        memory.chore, memory.asked_at = chore, time.monotonic()
        process.ask(chore, *arguments)

    def _lost(self, problem: str) -> LostState:
        return LostState(f"what {self._name} remembers cannot be kept: {problem}")

    def _mistake(self, traits: Traits) -> BadName | None:
        stage, problem = self._ledger.policy.stage, None
        if traits.saves_state and stage.workers != 1 and stage.key is None:
            problem = "has save_state() and several workers, so it needs a key to say which worker gets an item"
        elif traits.closes_with_results and isinstance(stage.workers, tuple):
            problem = "has a close() that gives results, so its workers cannot be a range"
        elif traits.closes_with_results and (stage.recycle_after or stage.recycle_above) and not traits.saves_state:
            problem = "has a close() that gives results, so to be recycled it needs save_state() and load_state(state)"
        elif traits.may_hold_rows and self._gives_up_items:
            problem = (
                "has close() and no flush(), so it may be holding rows when they are committed or acknowledged; "
                "give it a flush() that stores them, or one that does nothing if it holds none"
            )
        elif traits.saves_state and self._gives_up_items and not self.is_committed:
            problem = "has state, which a restart would lose while the source goes on; set resume = true"
        return None if problem is None else BadName(f"{self._name} {problem}")
