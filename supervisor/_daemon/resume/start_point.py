"""Where a run starts and where it writes, by the state. This blocks, so it is done in the state's thread."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from supervisor._child.formats.storage import is_address
from supervisor._child.own_code import code_as_it_is
from supervisor._config.config import Config
from supervisor._config.formats import FileSink
from supervisor._core.dataflow.writes import Written
from supervisor._core.failure.changed_job import changed_settings, refusal_of_changes
from supervisor._core.failure.wording import some
from supervisor._core.report import Totals
from supervisor._daemon.resume.changes import digest, settings_of
from supervisor._daemon.resume.memories import note_dropped
from supervisor._daemon.resume.outputs import dropped_output_of, output_of
from supervisor._state.claim import Claim
from supervisor._state.records import Checkpoint, Job, Memories, OtherOutput, Output, UnusableState, Update

if TYPE_CHECKING:
    from supervisor._state.store import Store


class Start(NamedTuple):
    checkpoint: Checkpoint | None = None  # None to start over
    is_replacing: bool = False  # what it has committed is in the partial output
    is_daemon: bool = False  # its source watches or acknowledges
    code: dict[str, int] = {}  # noqa: RUF012  # what the job has run before, as it is now
    edited: tuple[str, ...] = ()  # of that, since the job finished
    memories: Memories = Memories()
    totals: Totals = Totals()


def beginning_of(config: Config, output: Output | None) -> Checkpoint:
    """Its identity is that of whatever gives a position its meaning. It is stored, so its form can never change."""
    assert config.source is not None
    source = config.source.format
    if config.source.call is not None:
        source = f"call {digest([config.source.call.reference, config.source.kwargs])}"
    return Checkpoint(identity=f"{source} to {'call' if output is None else output.kind}")


def find_start(store: "Store", config: Config, claim: Claim | None, *, accepts_changes: bool) -> Start:
    """For a run that resumes."""
    assert config.source is not None
    job = store.job()
    is_replacing, is_daemon = _is_replacing(store, job, claim), config.source.watch or job.acknowledges
    output = claim.partial if claim and is_replacing else output_of(config, store.path.parent)
    if (stored := _find_checkpoint(store, config, output)) is None:
        return Start(is_daemon=is_daemon)
    changed, gone = store.shards_not_as_written(output)
    changes = list(_changes_in_shards(output, changed, [] if is_daemon else gone))
    if stored.position and job.settings is not None and not is_daemon:
        changes += changed_settings(job.settings, settings_of(config))
    if changes and not accepts_changes:
        raise UnusableState(refusal_of_changes(changes))
    store.go_back_to(stored.position, forgotten_shards=[*changed, *gone])
    store.read_files.go_back()
    code = code_as_it_is(job.code, config.folder)
    # A spool that moves its files cannot do them again, so nobody expects it to.
    may_refuse = stored.position == job.finished_at != 0 and not (accepts_changes or config.source.moves)
    edited = tuple(path for path in code if may_refuse and code[path] != job.code[path])
    return Start(stored, is_replacing, is_daemon, code, edited, store.memories.read(), store.memories.totals())


def find_end(store: "Store", config: Config, claim: Claim | None) -> Start:
    """Where redone items are appended. It is noted first, so that a kill cannot leave any of them there twice."""
    job = store.job()
    is_replacing = _is_replacing(store, job, claim)
    output = claim.partial if claim and is_replacing else output_of(config, store.path.parent)
    _refuse_to_append_to(output)
    stored = store.checkpoint(output)
    if stored is None:
        stored = Checkpoint(written=_found_in(output))
        store.apply(Update(0, 0, stored), output)
    elif stored.identity is not None:
        if not stored.identity.endswith(f" to {output.kind if output else 'call'}"):
            raise UnusableState(f"the items in {store.path} were skipped with another kind of sink; change it back")
        store.go_back_to(stored.position)
    code = code_as_it_is(job.code, config.folder)
    memories = store.memories.read()
    if stored.identity is None and (dropped := dropped_output_of(config, store.path.parent)) is not None:
        _refuse_to_append_to(dropped)
        memories = memories._replace(leftovers=note_dropped(dropped, _found_in(dropped)) | {**memories.leftovers})
    return Start(stored, is_replacing, code=code, memories=memories, totals=store.memories.totals())


def _refuse_to_append_to(output: Output | None) -> None:
    if output is not None and (output.commits_only_whole or output.upload) and not output.is_sharded:
        raise UnusableState(f"nothing can be appended to {output.name}; give the sink shard_rows, and another name")


def _is_replacing(store: "Store", job: Job, claim: Claim | None) -> bool:
    """If the partial output is gone, a kill has come just after it took the other's place."""
    return claim is not None and job.is_replacing and (claim.partial.path.parent.exists() or store.written().is_empty)


def _find_checkpoint(store: "Store", config: Config, output: Output | None) -> Checkpoint | None:
    try:
        stored = store.checkpoint(output)
    except OtherOutput as error:
        assert isinstance(config.sink, FileSink)
        if config.typed in (None, config.file) or os.path.isabs(config.sink.path) or is_address(config.sink.path):
            raise
        raise UnusableState(
            f"{error}. If a link on the way to {config.typed} has been moved, {config.sink.path!r} has moved with it: "
            f"set the sink's {config.sink.format} to the absolute path of the earlier file"
        ) from None
    if stored is None or stored.identity is None:
        if (output := output_of(config, store.path.parent)) is not None and not (found := _found_in(output)).is_empty:
            held = "shards" if output.is_sharded else f"{found.size:,} bytes"
            raise UnusableState(
                f"{output.name} has {held}, and the state in {store.path} knows of no run to resume; "
                "give the right --state-dir, or replace the file with --fresh"
            )
        return None
    if stored.identity != beginning_of(config, output).identity:
        raise UnusableState(
            f"the state in {store.path} is of another source, other kwargs or another kind of sink; "
            "change the file back, or start over with --fresh"
        )
    return stored


def _changes_in_shards(output: Output | None, changed: list[int], gone: list[int]) -> Iterator[str]:
    for numbers, what in ((changed, "are not as they were written"), (gone, "are gone")):
        if numbers and output is not None:
            yield f"committed shards {what}: {some(list(map(output.shards.final, numbers)))}"


def _found_in(output: Output | None) -> Written:
    if output is not None and output.is_sharded:
        return Written(shard=max(output.shards.find(), default=-1) + 1)
    return Written(size=output.path.stat().st_size if output is not None and output.path.exists() else 0)
