"""One stay in a pipeline's block, as the consumer sees it: decoded results, and exceptions."""

import pickle
import socket
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path
from typing import Any

from supervisor._api.own_source import OwnSource
from supervisor._child.workers.program_items import ProgramItems
from supervisor._core.dataflow.chunk import INTS, Chunk, source_index
from supervisor._core.failure.blame import Evidence
from supervisor._core.failure.wording import headline
from supervisor._runtime.group.evidence import evidence_of
from supervisor._runtime.group.findings import raise_as_it_was
from supervisor._runtime.group.group import Group
from supervisor._runtime.loop.channel import Channel
from supervisor._runtime.loop.embedding import refuse_fork
from supervisor._runtime.pipeline.engine import Engine, malformed_line
from supervisor._runtime.pipeline.layout import Layout
from supervisor._runtime.workers.trace import Trace
from supervisor._wire import items
from supervisor._wire.frames import Message
from supervisor._wire.notes import MALFORMED
from supervisor._wire.wrapper import add_note, capture

# More would leave the cache before they are used, and keep the collector busy.
_DECODED_AT_ONCE = 64


class Consumer:
    """All but `decode` runs in the event loop."""

    def __init__(self, group: Group, layout: Layout, drain: float, trace_path: Path | None) -> None:
        self.group = group
        self._trace_path = trace_path
        self.code = layout.code
        # The dispatching process gets through these a socket for each source that is read in the program.
        door, self._their_door = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._door = Channel(group.reactor, door, lambda _: None)
        self._own_source: OwnSource | None = None
        self._own_numbers = count()
        notes, self._their_notes = socket.socketpair()
        self._notes = Channel(group.reactor, notes, self._hear_note)
        fds = {"sources": self._their_door.fileno(), "notes": self._their_notes.fileno()}
        layout = replace(layout, source=replace(layout.source, fds=fds))
        self.engine = Engine(group, layout, drain=drain, trace=None if trace_path is None else Trace())
        self.engine.on_cut_off = lambda: self._in_hand.clear()
        self.left_passes: list[object] = []  # the tokens of those whose loops have been left
        self._current_pass: object = None
        self._in_hand: list[Any] = []
        self._undecodable: Evidence | None = None
        self._error_was_raised = False

    @classmethod
    async def open(
        cls, make_group: Callable[[], Group], layout: Layout, drain: float, trace_path: Path | None
    ) -> "Consumer":
        group = make_group()
        try:
            return cls(group, layout, drain, trace_path)
        except BaseException:
            group.stop()
            await group.wait_closed()
            raise

    async def start(self) -> None:
        await self._save_trace()  # so that a bad path is found before the work
        await self.engine.start()
        if self.group.is_stopping:
            await self._raise_failure()

    async def close(self, error: BaseException | None) -> None:
        """`error` is what the block is being left with."""
        if self.group.reactor.is_in_fork:
            return
        failed_first = self.group.findings.has_failed
        if error is not None:
            self.group.stop()
        self.group.reactor.loop.call_soon(self._end_own_source)  # once the pass has been given up
        try:
            await self.engine.close()
        finally:
            self._end_own_source()
            for each in (self._door, self._their_door, self._notes, self._their_notes):
                each.close()
            if self.code is not None:
                self.code.close()
        failure = self.group.findings.error()
        try:
            await self._save_trace()
        except OSError:
            if error is None and failure is None:
                raise
        if failure is None or self._error_was_raised:
            return
        if error is None:
            raise_as_it_was(failure)
        cause = self.group.report.root_cause
        assert cause is not None
        when = "had failed" if failed_first else "failed as it stopped"
        add_note(error, f"The pipeline {when}: {headline(cause)}")

    async def begin(self, token: object, source: bytes | OwnSource, updates: list[bytes | None]) -> None:
        refuse_fork(self.group.reactor.pid)
        self.end_left_passes()
        if self.group.is_closing or self.group.findings.has_failed:
            await self._raise_failure()
        if self.engine.in_pass:
            raise RuntimeError("one pass runs at a time: finish the earlier stream() or break out of it")
        self._current_pass, self._undecodable = token, None
        self.engine.worker_sets[0].begin_pass(None)
        self.engine.update_code(updates)
        self._end_own_source()
        self.engine.begin(source if isinstance(source, bytes) else self._begin_own(source))

    def _begin_own(self, source: OwnSource) -> bytes:
        (ours, theirs), number = socket.socketpair(), next(self._own_numbers)
        self._door.send((number,), [theirs.detach()])
        source.begin(self.group.reactor, ours)
        self._own_source = source
        return pickle.dumps(ProgramItems(number))

    def _hear_note(self, note: Message) -> None:
        """From a source of `read`."""
        if note[0] == MALFORMED:
            self.group.findings.skip(malformed_line(self.engine, *note[3:6]))

    def _end_own_source(self) -> None:
        if self._own_source is not None:
            self._own_source.end()
            self._own_source = None

    def end_pass(self, token: object) -> None:
        if token is self._current_pass and not self.group.reactor.is_in_fork:
            self._current_pass = None
            self.engine.end_pass()
            self._end_own_source()

    def end_left_passes(self) -> None:
        while self.left_passes:
            self.end_pass(self.left_passes.pop())

    async def take(self, most: int) -> list[Chunk]:
        """No chunks mean that the pass is complete. If it ends in any other way, this raises."""
        refuse_fork(self.group.reactor.pid)
        if self._undecodable is not None:
            self.group.fail(self._undecodable)
        chunks = await self.engine.take(most)
        if not chunks:
            self._notes.drain()
        if not chunks and self.group.is_closing:
            await self._raise_failure()
        return chunks

    def decode(self, chunks: list[Chunk]) -> Iterator[list[Any]]:
        """Empties `chunks`. The list in hand is emptied on a failure, so a slow consumer hears at its next step."""
        chunks.reverse()
        while chunks and self._undecodable is None and not self.engine.is_cut_off:
            chunk, position = chunks.pop(), 0
            undecoded = iter(items.decode(chunk, self.engine.arena_owner.arena))
            while position < chunk.count and self._undecodable is None and not self.engine.is_cut_off:
                results = self._in_hand = []
                try:
                    results.extend(undecoded if chunk.kind == INTS else islice(undecoded, _DECODED_AT_ONCE))
                except Exception as error:
                    self._undecodable = self._blame(error, chunk, position + len(results))
                position += len(results)
                if not self.engine.is_cut_off:
                    yield results
                results.clear()

    def _blame(self, error: Exception, chunk: Chunk, position: int) -> Evidence:
        if position:
            chunk = chunk.split(position)[1]
        error.add_note(
            f"while unpickling its result of type {items.type_named_in(chunk, self.engine.arena_owner.arena)}"
        )
        evidence = evidence_of(capture(error), chunk.maker)
        evidence.failure.stage = self.engine.worker_sets[-1].spec.stages[-1] or None
        evidence.failure.item_index = source_index(chunk.origins[0])
        return evidence

    async def _save_trace(self) -> None:
        if self.engine.trace is not None and self._trace_path is not None:
            from supervisor._state.report_file import save_report

            await save_report(self.engine.trace.text(), self._trace_path)

    async def _raise_failure(self) -> None:
        await self.group.closed.wait()
        failure = self.group.findings.error()
        if failure is None:
            raise RuntimeError("the pipeline has been closed")
        self._error_was_raised = True
        raise_as_it_was(failure)
