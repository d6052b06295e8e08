"""Putting a pipeline's progress, and the items that it could not do, into the state."""

import asyncio
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from supervisor._child.formats.sinks.shards import ShardNames
from supervisor._config.config import Config
from supervisor._core.dataflow.bundle import Bundle
from supervisor._core.dataflow.chunk import Chunk
from supervisor._core.dataflow.frontier import done_before, frontier, unfinished_count
from supervisor._core.dataflow.verdict import Verdict
from supervisor._core.dataflow.writes import Receipt, Written
from supervisor._core.report import Failure
from supervisor._daemon.resume.positions import FileNote, Positions, with_checksums
from supervisor._daemon.resume.skips import Skips
from supervisor._daemon.resume.spool_folders import SpoolFolders
from supervisor._runtime.loop.channel import Channel
from supervisor._runtime.loop.reactor import Timer
from supervisor._runtime.pipeline.engine import Engine
from supervisor._runtime.workers.worker_set import WorkerSet
from supervisor._state.async_store import AsyncStore
from supervisor._state.records import Checkpoint, Output, StateError, Update
from supervisor._wire import items, notes
from supervisor._wire.frames import Message
from supervisor._wire.item_checksums import ChecksumReader

if TYPE_CHECKING:
    from supervisor._state.store import Store

OnError = Callable[[StateError], None]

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
        engine.on_failed_call = self._keep
        engine.group.on_stop.append(self.stop_following)

    def follow(self, checkpoint: Checkpoint | None) -> None:
        """From now on, save as the pass goes. With `checkpoint`, where it began, that includes checkpoints."""
        self._is_following, self._checkpoint = True, checkpoint
        if checkpoint is not None:
            self.receipt, self._saved, self.position = Receipt(checkpoint.written), checkpoint, checkpoint.position
        self._finished_shards = self.receipt.written.shard
        if self._folders is not None:
            self._engine.flow.note_members()

    def stop_following(self) -> None:
        """Once the processes are being stopped, the ledgers no longer say what has been done."""
        if self.skips.being_redone:
            self.abandon()
        if self._is_following:
            self._catch_up()
            self.abandoned, self._is_following = unfinished_count(self._engine.flow), False
            self._timer.cancel()

    def on_activity(self) -> None:
        if self._is_following and not self._timer.is_set:
            self._timer.set(_SAVE_SECONDS)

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
        elif not receipts or self._engine.acknowledgements is not None:  # out of order, it takes a search
            self.done_before = done_before(flow)
            self._positions.forget_before(self.done_before)
        self._acknowledge_soon()

    def save(self, redone: Sequence[int] = ()) -> "asyncio.Future[bool | None]":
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
        update = update._replace(acknowledges=engine.acknowledgements is not None)
        engine.flow.forget_members(done)
        self._saving = self._store.ask(lambda store: self._write(store, update))
        self._saving.add_done_callback(partial(self._on_saved, update, list(moves)))
        return self._saving

    async def commit_all(self) -> None:
        """Before a redo, once the stages are empty. Then the files of what they have skipped have moved."""
        self._catch_up()
        await asyncio.wait([self.save()])

    async def commit_redone(self) -> None:
        """In one transaction, so that their results are in the sink's file if and only if they have left the state."""
        self._catch_up()
        calls, self.skips.being_redone = self.skips.being_redone, ()
        if self._checkpoint is not None:
            self._checkpoint = self._checkpoint._replace(written=self._written)
        await asyncio.wait([self.save([call.id for call in calls if call.id is not None])])

    def abandon(self) -> None:
        """What has come out of the sink since the last save cannot be vouched for."""
        self._checkpoint, self._is_following, self._is_abandoned = None, False, True
        self.skips.unsaved.clear()

    async def close(self) -> None:
        """Write what is left."""
        self.stop_following()
        self._notes.drain()
        self._notes.close()
        if self._saving is not None:
            await asyncio.wait([self._saving])
        if self._has_more_than_counts and not self._is_abandoned:
            await asyncio.wait([self.save()])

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
            self._saved = self._positions.locate(latest)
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
        is_half_way = self._output and self._output.commits_only_whole and (self._written.rows or self._written.size)
        if position >= self._checkpoint.position and not is_half_way:
            self.done_before = position
            self._checkpoint = self._checkpoint._replace(position=position, written=self._written)

    def _acknowledge_soon(self) -> None:
        acknowledgements = self._engine.acknowledgements
        if acknowledgements is None or self.done_before <= acknowledgements.settled:
            return
        if self._output is None and not acknowledgements.rejects_any_before(self.done_before):
            acknowledgements.settle(self.done_before)
        elif self._engine.flow.source_waits and not (self._is_saving or self.skips.are_being_described):
            self.save()

    def _save_if_due(self) -> None:
        self.note(())
        if not self._is_following or self.skips.being_redone:
            return
        if self._is_saving or self.skips.are_being_described:
            self.on_activity()  # on a slow disk, checkpoints are fewer
        elif self._has_more_than_counts or time.monotonic() > self._saved_at + _COUNTS_ONLY_SECONDS:
            self.save()

    def _write(self, store: "Store", update: Update) -> bool:
        """In the state's thread. After one update that failed, a later one would pass over its files and items."""
        if not self._has_failed_to_write:
            self._has_failed_to_write = self._store.is_needed
            store.apply(update, self._output)
            if update.checkpoint is not None and self._output is not None and self._output.is_sharded:
                self._finish_shards(ShardNames(str(self._output.path)), update.checkpoint.written.shard)
            self._has_failed_to_write = False
        return not self._has_failed_to_write

    def _finish_shards(self, names: ShardNames, count: int) -> None:
        for number in range(self._finished_shards, count):
            names.finish(number)
        self._finished_shards = count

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
            self.skips.note_malformed(note[1], *note[3:])
        self.on_activity()
