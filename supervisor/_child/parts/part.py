"""What a job in parts is, what its workers are given, and what they answer."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from supervisor._child.formats.compression import Codec
from supervisor._wire.notes import Signature

if TYPE_CHECKING:
    from supervisor._core.options import Stage

# Bytes of a text file, or row groups of a Parquet file. The last has no end.
Span = tuple[int, int | None]

WHOLE: Span = (0, None)

# Variables for a worker on another node than the supervisor's.
SCRATCH_FOLDER, COPIED_FOLDERS = "SUPERVISOR_SCRATCH_FOLDER", "SUPERVISOR_COPIED_FOLDERS"


class PartSource(NamedTuple):
    format: str
    path: str
    options: Mapping[str, Any]
    part_size: int
    skips: bool  # what is malformed


class PartSink(NamedTuple):
    format: str
    path: str  # with its placeholders
    shard_rows: int | None
    codec: Codec | None
    make_format: Callable[..., Any]
    load_encoder: Callable[[], Callable[[Any], bytes]]


class PartJob(NamedTuple):
    source: PartSource
    stages: Sequence["Stage"]  # the sink's last, for its name and what it skips
    sink: PartSink
    dropped: PartSink | None
    is_durable: bool  # its shards are to outlast a power cut
    seed: int | None


class SkippedCall(NamedTuple):
    id: int
    step: int
    items: Sequence[tuple[int, bytes]]  # each with its index in the file


class Part(NamedTuple):
    """Some of one file."""

    name: str
    stem: str  # which all the names of its file begin with
    path: str
    signature: Signature
    span: Span = WHOLE
    partition: bytes | None = None  # a pickle of the columns that its folders stand for
    parent: str | None = None  # if it is only the `skipped` calls of that part
    skipped: Sequence[SkippedCall] = ()


class Shard(NamedTuple):
    name: str  # from the output's folder
    draft: str  # where it is until it gets that
    size: int
    schema: str | None = None  # a digest


class DonePart(NamedTuple):
    """Its fields are stored."""

    name: str
    stem: str
    path: str
    signature: Signature
    span: Span
    parent: str | None
    redone: Sequence[int]  # the ids of skipped calls
    shards: Sequence[Shard]
    dropped: str | None  # the draft that has its dropped rows
    totals: Sequence[tuple[str, str, str, int]]
    results: int
    skipped: int
    stamp: str = ""  # of its commit. A state may still have the skips of an earlier one, as each share has its own
    state: str = ""  # the folder that has its skipped calls, or had those that it has redone

    @property
    def unresolved(self) -> int:
        """What it adds to the job's skips."""
        return self.skipped - len(self.redone)

    @property
    def skipper(self) -> str:
        """What a state has as the part of its skipped calls."""
        return f"{self.name}/{self.stamp}" if self.stamp else self.name


class Result(NamedTuple):
    part: DonePart
    counts: Sequence[int]  # as its `step_page` had them at its end
    is_doubtful: bool  # the last calls of a stage have failed, which may be how an outage begins


class Widen(NamedTuple):
    """Write a part's Parquet shards again, with the schema of all."""

    part: DonePart
    shards: Sequence[Shard]  # those of them that need it
    schema: str


class Gather(NamedTuple):
    """Write the parts' dropped rows to the `[dropped]` sink."""

    drafts: Sequence[str]
    earlier: Sequence[str]  # the paths that it has written before


class Gathered(NamedTuple):
    paths: Sequence[str]
