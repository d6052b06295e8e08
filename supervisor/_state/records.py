"""What the state database holds, as Python values."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from supervisor._child.formats.sinks.shards import ShardNames
from supervisor._child.formats.sinks.uploading import Upload, names_of
from supervisor._core.dataflow.writes import Written
from supervisor._core.failure.changed_job import Settings
from supervisor._core.refusal import BadRequest
from supervisor._core.report import Failure, Totals
from supervisor._wire.notes import FileProgress, Signature

DATABASE = "state.db"
SINK_OF_A_SHARE = "sink"  # its path, by which the commands find the whole job

Fate = Literal["acknowledged", "rejected", "moved", "damaged"]  # why a source does not give a skipped item again
Skipped = Sequence[tuple[int, str | None, str | None]]  # ids, each with its stage and its fate


class StateError(Exception):
    """The state cannot be read or written. The message names the file and the cause."""


class UnusableState(StateError):
    """Trying again will not help: it is damaged, or it is not this file's."""


class OtherOutput(UnusableState):
    """The sink's file is not the one that was committed."""


class Output(NamedTuple):
    """The sink's file or shards, if they can be cut back to a checkpoint."""

    path: Path
    kind: str = "file"  # part of a checkpoint's identity
    is_sharded: bool = False
    commits_only_whole: bool = False
    upload: Upload | None = None  # if it is for a store. Then `path` is where its drafts are

    @property
    def name(self) -> str:
        return self.upload.address if self.upload else str(self.path)

    @property
    def shards(self) -> ShardNames:
        return names_of(str(self.path), self.upload)

    def files(self) -> list[str]:
        """Those that have their names."""
        if self.is_sharded:
            names = self.shards
            return list(map(names.final, names.find()))
        return [self.name] if os.path.exists(self.name) else []

    def open_file(self, written: Written) -> Path:
        return Path(self.shards.draft(written.shard)) if self.is_sharded else self.path


class Checkpoint(NamedTuple):
    """A point at which source and sink agree."""

    identity: str | None = None  # of the source and the kind of sink; None unless the run can be resumed
    position: int = 0  # items
    source_lines: int = 0
    source_checksum: int = 0
    written: Written = Written()


class Job(NamedTuple):
    """What the committed results were made with, and where they are."""

    settings: Settings | None  # None in state that a release without them has left
    is_replacing: bool
    acknowledges: bool
    finished_at: int | None
    code: dict[str, int]


class Owed(NamedTuple):
    """What an alert has yet to tell."""

    total: int = 0
    failures: Sequence[Failure] = ()  # the first of them


class KeptItem(NamedTuple):
    origin: int
    parts: Sequence[bytes]  # a pickle, then its out-of-band buffers


class KeptFile(NamedTuple):
    position: int
    path: str  # as an item spells it
    place: str
    done_place: str | None
    has_moved: bool = False


class KeptCall(NamedTuple):
    """A call that was skipped or failed. With no `stage`, it is a malformed line, which came before `position`."""

    stage: str | None
    position: int
    failure: Failure
    items: Sequence[KeptItem]  # none, if one is too large to store
    id: int | None = None
    at: str | None = None
    fate: Fate | None = None
    files: Sequence[KeptFile] = ()
    is_earlier: bool = False  # its position is not of today's count
    is_only_here: bool = False  # the run's findings will let go of its failure
    part: str | None = None  # if the job runs in parts
    line: tuple[str, int] | None = None  # its file and number, if it is malformed or stands for a damaged file's rest


class Move(NamedTuple):
    origin: str
    target: str
    signature: Signature  # a file that has another is not the one that was done
    position: int | None = None  # of its item, if that was skipped


class Memories(NamedTuple):
    """What a run has to have, beside the position, to go on from a standstill."""

    states: Mapping[tuple[str, int], bytes] = {}  # by stage and worker
    shapes: Mapping[str, str] = {}  # by stage
    leftovers: Mapping[str, Any] = {}  # built-in values


class Update(NamedTuple):
    """What is written in one transaction."""

    results: int
    skipped_count: int
    checkpoint: Checkpoint | None = None
    files: Sequence[tuple[str, Signature | None]] = ()  # committed, or else forgotten
    skipped: Sequence[KeptCall] = ()
    redone: Sequence[int] = ()
    moves: Sequence[Move] = ()
    done_before: int = 0
    landmarks: Sequence[tuple[int, int]] = ()  # counts of a call source's items, with their checksums
    acknowledges: bool = False
    totals: Totals | None = None
    memories: Memories | None = None
    progress: Sequence[FileProgress] = ()


class RunRecord(NamedTuple):
    id: int
    name: str
    host: str
    pid: int
    started_at: str
    ended_at: str | None
    outcome: str | None
    results: int
    skipped: int
    errors: list[str]


def check_known(ids: Sequence[int], skipped: Skipped) -> None:
    for number in sorted(set(ids) - {each[0] for each in skipped}):
        raise BadRequest(f"nothing that is skipped has the id {number}; see `supervisor skipped`")
