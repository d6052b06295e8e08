"""Putting a pipeline's progress, and the items that it could not do, into the state."""

import asyncio
import math
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from supervisor._config.config import Config
from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.chunk import Chunk, Origins, source_index
from supervisor._core.dataflow.feeds.feed import Supply
from supervisor._core.dataflow.frontier import done_before, frontier, unfinished_count
from supervisor._core.dataflow.verdict import Verdict
from supervisor._core.dataflow.writes import Receipt, Written
from supervisor._core.report import Failure, Totals
from supervisor._daemon.resume import memories
from supervisor._daemon.resume.committed_totals import CommittedTotals
from supervisor._daemon.resume.dropped_rows import DroppedRows
from supervisor._daemon.resume.positions import FileNote, Positions, with_checksums
from supervisor._daemon.resume.skips import Skips
from supervisor._daemon.resume.spool_folders import SpoolFolders
from supervisor._daemon.resume.standstill import Standstill
from supervisor._runtime.loop.channel import Channel
from supervisor._runtime.loop.reactor import Timer
from supervisor._runtime.pipeline.engine import Engine
from supervisor._runtime.workers.counting import Marked
from supervisor._runtime.workers.stage_memory import LostState
from supervisor._runtime.workers.worker_set import WorkerSet
from supervisor._state.async_store import AsyncStore
from supervisor._state.records import Checkpoint, Memories, Output, StateError, Update
from supervisor._wire import items, notes
from supervisor._wire.frames import Message
from supervisor._wire.item_checksums import ChecksumReader

if TYPE_CHECKING:
    from supervisor._state.store import Store

OnError = Callable[[Exception], None]

_SAVE_SECONDS = 0.25
_COUNTS_ONLY_SECONDS = 5.0


class Checkpointer:
    """It also sees to what follows a commit: files are moved, and a source that has `ack` is told."""

    def __init__(
        self,
        engine: Engine,
        config: Config,
        output: Output | None,
        store: AsyncStore,
        source_notes: socket.socket,
        checksums: ChecksumReader | None,
        dropped: DroppedRows | None,
        on_error: OnError,
    ) -> None:
        assert config.source is not None
        self.receipt = Receipt(Written())  # a file sink's latest
        self.done_before = 0  # with `resume`, the position
        self.position: int | None = None  # that is in the state
        self.abandoned = 0  # items that were in flight at the end
        self.before_commit: Callable[[], object] = lambda: None
        self._engine = engine
        self._store = store
        self._output = output
        self._checksums = checksums
        self._source_listens = config.source.watch
        self._on_error = on_error
        self._positions = Positions()
        self._folders = SpoolFolders(config) if config.source.moves else None
        self.skips = Skips(engine, self._positions, self._folders)
        self._notes = Channel(engine.group.reactor, source_notes, self._hear)
        self._timer = Timer(engine.group.reactor, self._save_if_due)
        self._is_following = False
        self._is_abandoned = self._has_failed_to_write = False
        self._checkpoint: Checkpoint | None = None  # the latest clean cut
        self._saved = Checkpoint()
        self._saving: asyncio.Future[bool | None] | None = None
        self._saved_at = time.monotonic()
        self._dropped = dropped
        self._standstill = Standstill(engine, dropped)
        self._stopping_for: asyncio.Task[None] | None = None  # a standstill
        self._progress: object = None  # at the last of those
        self._totals: CommittedTotals | None = None
        self._finished_dropped = dropped.written.shard if dropped else 0  # shards
        for stage in engine.worker_sets[1:]:
            stage.on_marks = partial(self._note_marks, stage)
            stage.places_of = self._places_of if config.source.reads == "file" else None
        engine.on_failed_call = self._keep
        engine.group.on_stop.append(self.stop_following)

    def follow(self, checkpoint: Checkpoint | None, remembered: Memories, totals: Totals) -> None:
        """From now on, save as the pass goes. With `checkpoint`, where it began, that includes checkpoints."""
        self._is_following, self._checkpoint = True, checkpoint
        if checkpoint is not None:
            self.receipt, self._saved, self.position = Receipt(checkpoint.written), checkpoint, checkpoint.position
            self._totals = CommittedTotals(totals.copy())
            self._engine.group.findings.totals = totals.copy()
            self._standstill.was_needed = bool(remembered.leftovers)
            memories.restore_leftovers(remembered, self._engine, self._dropped, self._positions)
        self._finished_shards = self.receipt.written.shard
        if self._folders is not None:
            self._engine.flow.note_members()

    def stop_following(self) -> None:
        """Once the processes are being stopped, the ledgers no longer say what has been done."""
        if self.skips.being_redone:
            self.abandon()
        if self._is_following:
            self._catch_up()
            flow, self._is_following = self._engine.flow, False
            is_all_saved = self._checkpoint is not None and self.done_before == flow.source.next_source_index
            self.abandoned = 0 if is_all_saved else unfinished_count(flow)  # a standstill's leftovers are saved
            self._timer.cancel()

    def on_activity(self) -> None:
        self._standstill.wake()
        if self._dropped is not None and self._dropped.has_many:
            self._standstill.pass_dropped_on()
        if self._is_following and not self._timer.is_set:
            self._timer.set(_SAVE_SECONDS)

    def place_of(self, index: int) -> str | None:
        return None if self.skips.being_redone else self._positions.place_of(index)

    def tell_of_folder(self, folder: Path) -> None:
        if self._source_listens:
            self._notes.send((notes.NEW_FOLDER, str(folder)))

    def note(self, receipts: Sequence[Chunk]) -> None:
        """Take in the sink's results. Each that has a clean origin shows that all before it is done."""
        is_redoing = bool(self.skips.being_redone)  # then origins are those of earlier times
        flow = self._engine.flow
        for chunk in receipts:
            if flow.gathering is not None:
                for origin, receipt in zip(chunk.origins, items.decode(chunk, None), strict=True):
                    self._note_write(origin, receipt)
            elif self._checkpoint is not None and not is_redoing:
                self._advance(next((each for each in reversed(chunk.origins) if each >= 0), -1))
        if not self._is_following or is_redoing or flow.results.count:
            return
        if self._checkpoint is not None:
            self._advance(frontier(flow))
            self._positions.forget_before(self._checkpoint.position)
        elif (not receipts or self._engine.acknowledgements is not None) and not self._commits_at_standstills:
            self.done_before = done_before(flow)  # out of order, it takes a search
            self._positions.forget_before(self.done_before)
        self._acknowledge_soon()

    def save(self, redone: Sequence[int] = (), remembered: Memories | None = None) -> "asyncio.Future[bool | None]":
        self._notes.drain()
        self.before_commit()
        engine, done = self._engine, self.done_before
        checkpoint, landmarks = self._next_checkpoint()
        taken = self._positions.take_files(done)
        moves = self._folders.plan_moves(taken) if self._folders else {}
        files = [(each.path, None if each in moves else each.signature) for each in taken if self._checkpoint]
        skipped, self.skips.unsaved, self._saved_at = self.skips.unsaved, [], time.monotonic()
        counts = (engine.flow.ledgers[-1].done, engine.group.findings.skipped_count)
        update = Update(*counts, checkpoint, files, skipped, redone, list(moves.values()), done, landmarks)
        update = update._replace(acknowledges=engine.acknowledgements is not None, memories=remembered)
        if self._checkpoint is not None:
            update = update._replace(progress=self._positions.take_progress(self._saved.position))
        if self._totals is not None and self._checkpoint is not None:
            if redone or remembered is not None or not self._commits_at_standstills:
                self._totals.advance(math.inf if redone or remembered is not None else self._saved.position)
            update = update._replace(totals=self._totals.totals.copy())
        engine.flow.forget_members(done)
        self._saving = self._store.ask(lambda store: self._write(store, update))
        self._saving.add_done_callback(partial(self._on_saved, update, list(moves)))
        return self._saving

    async def commit_all(self) -> None:
        """Before a redo, once the stages are empty. Then the files of what they have skipped have moved."""
        self._catch_up()
        await (self._commit_at_rest() if self._commits_at_standstills else asyncio.wait([self.save()]))

    async def make_way(self) -> None:
        """Before someone else holds the source."""
        self._standstill.is_called_off = True
        self._standstill.wake()
        while self._stopping_for is not None:
            await asyncio.wait([self._stopping_for])
        self._standstill.is_called_off = False

    async def finish(self) -> None:
        """Once the pass is over, and while the workers are still there."""
        await self.make_way()
        standstill, dropped, flow = self._standstill, self._dropped, self._engine.flow
        if standstill.has_ended or not self._is_following:
            return
        if dropped is not None:
            dropped.give(standstill.first_undecided() if self._checkpoint and not flow.is_empty else math.inf)
            dropped.end(is_complete=flow.results.supply is Supply.ENDED)
            await standstill.until(lambda: dropped.has_finished)
        if self._commits_at_standstills:
            self._timer.cancel()
            await self._commit_at_rest()

    async def upload_the_rest(self) -> None:
        """After `finish`. It may take longer than `close` has."""
        if self._is_following and self._output is not None and self._output.upload is not None:
            self._catch_up()
            await asyncio.wait([self._saving if self._commits_at_standstills and self._saving else self.save()])

    async def commit_redone(self) -> None:
        """In one transaction, so that their results are in the sink's file if and only if they have left the state."""
        self._catch_up()
        redone = [call.id for call in self.skips.being_redone if call.id is not None]
        if self._commits_at_standstills:
            await self._commit_at_rest(redone)
            return
        self.skips.being_redone = ()
        if self._checkpoint is not None:
            self._checkpoint = self._checkpoint._replace(written=self._written)
        await asyncio.wait([self.save(redone)])

    def abandon(self) -> None:
        """What has come out of the sink since the last save cannot be vouched for."""
        self._checkpoint, self._is_following, self._is_abandoned = None, False, True
        self.skips.unsaved.clear()

    async def close(self) -> None:
        """Write what is left."""
        self.stop_following()
        await self.make_way()
        self._notes.drain()
        self._notes.close()
        if self._saving is not None:
            await asyncio.wait([self._saving])
        if self._commits_at_standstills:  # rows that it left over will be skipped again, and nothing would forget these
            self.skips.unsaved = [each for each in self.skips.unsaved if each.position >= self.done_before]
        if self._has_more_than_counts and not self._is_abandoned:
            await asyncio.wait([self.save()])

    @property
    def totals(self) -> Totals | None:
        """Those that are committed."""
        return None if self._totals is None else self._totals.totals

    @property
    def _commits_at_standstills(self) -> bool:
        return bool(self._checkpoint or self._folders or self._engine.acknowledgements) and self._standstill.is_needed

    def _stop_for_a_commit(self) -> None:
        async def commit() -> None:
            flow, is_whole = self._engine.flow, bool(self._output and self._output.commits_only_whole)
            keeps_batches = not (self._folders or self._engine.acknowledgements)  # what is given up must be through
            async with self._standstill.source_held(keeps_batches=keeps_batches, needs_whole_shard=is_whole) as rests:
                if rests and flow.next_origin(0) >= self.done_before:
                    await self._commit_at_rest(waits=False)

        def note_end(task: "asyncio.Task[None]") -> None:
            self._stopping_for = None
            if not task.cancelled() and isinstance(error := task.exception(), Exception):
                self._on_error(error)

        self._stopping_for = asyncio.ensure_future(commit())
        self._stopping_for.add_done_callback(note_end)

    async def _commit_at_rest(self, redone: Sequence[int] = (), *, waits: bool = True) -> None:
        if not await self._standstill.save_stages() or not self._is_following:
            return
        self._catch_up()
        if self._is_half_way:
            return
        try:
            remembered = self._checkpoint and memories.gather(self._engine, self._dropped, self._positions)
        except LostState as error:
            self._on_error(error)
            return
        self.done_before, self.skips.being_redone = self._engine.flow.next_origin(0), ()
        if self._checkpoint is not None:
            self._checkpoint = self._checkpoint._replace(position=self.done_before, written=self._written)
        self._progress, began = self._progress_now, time.monotonic()
        saving = self.save(redone, remembered)
        self._positions.forget_before(self.done_before)
        saving.add_done_callback(lambda _: self._standstill.charge(time.monotonic() - began))
        if waits:
            await asyncio.wait([saving])

    @property
    def _progress_now(self) -> object:
        ledgers = self._engine.flow.ledgers
        return self._engine.flow.next_origin(0), [each.done + each.skipped for each in ledgers[1:]], self._written

    @property
    def _is_half_way(self) -> bool:
        return bool(self._output and self._output.commits_only_whole and (self._written.rows or self._written.size))

    def _note_marks(self, stage: WorkerSet, bundle: Bundle, marked: Marked) -> None:
        if self._totals is not None:
            self._totals.note(bundle, marked, is_one_list=stage.ledger.policy.counts_singly)
        if self._dropped is not None:
            places = self._places_of(bundle.origins)
            self._dropped.note(stage, bundle, marked, partial(notes.place_among, places))

    def _places_of(self, origins: Origins) -> list[notes.Places]:
        if self.skips.being_redone:  # then origins are those of earlier times
            return []
        self._notes.drain()
        ends = (origins[0], origins[-1]) if self._engine.flow.ledgers[-1].policy.ordered else origins
        return self._positions.places_between(min(map(source_index, ends)), max(map(source_index, ends)))

    @property
    def _has_more_than_counts(self) -> bool:
        return bool(self.skips.unsaved or self._checkpoint or self._folders or self._engine.acknowledgements)

    @property
    def _is_saving(self) -> bool:
        return self._saving is not None and not self._saving.done()

    def _next_checkpoint(self) -> tuple[Checkpoint | None, list[tuple[int, int]]]:
        latest, saved, landmarks = self._checkpoint, self._saved, list[tuple[int, int]]()
        if latest is None or (latest.position, latest.written) == (saved.position, saved.written):
            return None, landmarks
        if self._checksums is None:
            self._saved = latest
        else:
            self._saved, landmarks = with_checksums(latest, saved, self._checksums)
        return self._saved, landmarks

    def _catch_up(self) -> None:
        results = self._engine.flow.results
        self.note(results.take(results.count))
        self.note(())

    @property
    def _written(self) -> Written:
        """Of an output that can be cut back."""
        return Written() if self._output is None else self.receipt.written

    def _note_write(self, origin: int, receipt: Receipt) -> None:
        if not receipt.has_reader:
            self.abandon()
        if self._checkpoint is not None and not self.skips.being_redone:
            self._advance(origin)
        self.receipt = receipt

    def _advance(self, position: int) -> None:
        assert self._checkpoint is not None
        if position < self._checkpoint.position or self._is_half_way or self._commits_at_standstills:
            return
        unreported = (each.ledger.unreported for each in self._engine.worker_sets if each.memory.traits.is_watched)
        is_vouched_for = all(each is None or each >= position for each in unreported)  # as having left no state
        if is_vouched_for and (self._totals is None or self._totals.may_commit_at(position)):
            self.done_before, self._positions.keeps_places_from = position, math.inf  # nothing is left over
            self._checkpoint = self._checkpoint._replace(position=position, written=self._written)

    def _acknowledge_soon(self) -> None:
        acknowledgements = self._engine.acknowledgements
        if acknowledgements is not None and self._commits_at_standstills:
            if self._engine.flow.source_waits and acknowledgements.are_owed and self._may_stop_for_a_commit:
                self._stop_for_a_commit()
            return
        if acknowledgements is None or self.done_before <= acknowledgements.settled:
            return
        if self._output is None and not acknowledgements.rejects_any_before(self.done_before):
            acknowledgements.settle(self.done_before)
        elif self._engine.flow.source_waits and not (self._is_saving or self.skips.are_being_described):
            self.save()

    @property
    def _may_stop_for_a_commit(self) -> bool:
        is_busy = self._is_saving or self._stopping_for or self._engine.flow.is_holding_source
        return not (is_busy or self._standstill.is_called_off or self._engine.flow.finished)

    def _save_if_due(self) -> None:
        self._standstill.pass_dropped_on()
        self.note(())
        if not self._is_following or self.skips.being_redone:
            return
        if self._is_saving or self.skips.are_being_described:
            self.on_activity()  # on a slow disk, checkpoints are fewer
        elif self._commits_at_standstills:
            if self._progress == self._progress_now and not self.skips.unsaved and not self._positions.has_files:
                return
            if time.monotonic() >= self._standstill.due_at and self._may_stop_for_a_commit:
                self._stop_for_a_commit()
            self.on_activity()
        elif self._has_more_than_counts or time.monotonic() > self._saved_at + _COUNTS_ONLY_SECONDS:
            self.save()

    def _write(self, store: "Store", update: Update) -> bool:
        """In the state's thread. After one update that failed, a later one would pass over its files and items."""
        if not self._has_failed_to_write:
            self._has_failed_to_write = self._store.is_needed
            dropped_output = self._dropped.output if self._dropped and update.memories is not None else None
            dropped = memories.dropped_so_far(update.memories or Memories(), dropped_output)
            if dropped_output is not None:
                store.sync(dropped_output, dropped)
            store.apply(update, self._output)
            if update.checkpoint is not None and self._output is not None and self._output.is_sharded:
                self._finished_shards = _finish(self._output, self._finished_shards, update.checkpoint.written.shard)
            if dropped_output is not None and dropped_output.is_sharded:
                self._finished_dropped = _finish(dropped_output, self._finished_dropped, dropped.shard)
            self._has_failed_to_write = False
        return not self._has_failed_to_write

    def _on_saved(self, update: Update, moved: list[FileNote], saving: "asyncio.Future[bool | None]") -> None:
        if (error := saving.exception()) is not None:
            self.abandon()
            self._on_error(error if isinstance(error, StateError) else StateError(repr(error)))
            return
        if saving.result():
            self.skips.note_saved(update.skipped)
            self.position = update.checkpoint.position if update.checkpoint else self.position
        if moved and self._source_listens:
            self._notes.send((notes.MOVED, [(each.path, each.signature) for each in moved]))
        if self._is_following and self._engine.acknowledgements is not None:
            self._engine.acknowledgements.settle(update.done_before)
            self._acknowledge_soon()

    def _keep(self, worker_set: WorkerSet, verdict: Verdict, call: Bundle, failure: Failure) -> None:
        self._notes.drain()  # for the paths of its items
        is_a_write = worker_set.ledger.feed is self._engine.flow.gathering and failure.item is None
        if not (is_a_write or self.skips.being_redone):
            failure.place = self._positions.place_of(call.item_index)
        self.skips.note_call(worker_set, verdict, call, failure)

    def _hear(self, note: Message) -> None:
        self._positions.hear(note)
        if note[0] == notes.MALFORMED:
            self.skips.note_malformed(*note[1:])
        if self._is_following and not self._timer.is_set:
            self._timer.set(_SAVE_SECONDS)


def _finish(output: Output, first: int, count: int) -> int:
    """Give committed shards their names."""
    output.shards.finish(range(first, count))
    return count
