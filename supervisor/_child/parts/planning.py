"""The source of a job in parts: those that are not done, by the records and by what is in the output's folder."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from supervisor._child.formats.reading import tell, warn
from supervisor._child.own_code import code_as_it_is
from supervisor._child.parts.part import WHOLE, DonePart, Part, PartSource, SkippedCall
from supervisor._child.parts.part_names import ALL, name_of_redone
from supervisor._child.parts.part_records import Committed, Records, drafts_of, part_of_draft
from supervisor._child.parts.splitting import identity_of, parts_of
from supervisor._core.failure.changed_job import Settings, changed_settings, refusal_of_changes, refusal_of_edits
from supervisor._core.failure.wording import some
from supervisor._core.text import counted
from supervisor._wire import notes
from supervisor._wire.named import BadName


class Request(NamedTuple):
    """What a run asks for."""

    source: PartSource
    sink: str
    settings: Settings
    starts_over: bool
    accepts_changes: bool
    skipped: Mapping[int, str | None]  # by the id of each call that the state has, its part's `skipper`
    share: tuple[int, int] = (0, 1)  # every so many parts, from this one


class Plan(NamedTuple):
    """What the supervisor is told, before the first part."""

    last_number: int  # of a record
    is_replacing: bool
    done_before: int  # parts
    to_do: int
    of_all_shares: int
    totals: Sequence[tuple[str, str, str, int]]
    unresolved: int  # skips
    results: int
    skipped: int
    outdated: Sequence[int]  # skipped calls, whose parts are not committed or that have been redone
    code: dict[str, int]


def parts_to_do(request: Request) -> list[Part]:
    records = Records(request.sink)
    committed = _recovered(records)
    if committed.replaces and request.share[1] > 1:  # each might remove the earlier output, and so the other's new one
        raise BadName(
            f"--share: a run that starts over in {records.names.folder or '.'} has not completed; "
            "complete it without --share, or remove that output"
        )
    if request.starts_over:
        records.publish(committed)
    every = parts_of(request.source, () if request.starts_over else committed.parts.values())
    own = every[request.share[0] :: request.share[1]]
    drafts, shards = records.drafts(), records.shards()  # in this order, as another share may be giving names
    if request.share[1] > 1 and _is_being_widened(records, committed, own, shards, drafts):
        return parts_to_do(request)
    if request.starts_over:
        committed = _start_over(records, committed, every, shards, request.settings)
    else:
        _refuse_strangers(records, committed, own, shards)
        _refuse_changes(committed, request)
    is_own = _ownership(every, own, is_alone=request.share[1] == 1)
    _give_up(records, committed, _outdated(committed, every, is_own, shards, drafts))
    _note_moves(records, committed, every, is_own)
    _tidy(records, committed, drafts, is_own, is_alone=request.share[1] == 1)
    to_do = [part for part in own if part.name not in committed.parts]
    code = code_as_it_is(committed.code)
    edited = [path for path in code if code[path] != committed.code[path]]
    has_finished = committed.is_complete and all(map(committed.has, every))
    if has_finished and not request.accepts_changes and edited:
        raise BadName(refusal_of_edits(edited))
    if committed.settings != request.settings or (to_do and committed.is_complete):
        records.add(settings=request.settings, is_complete=committed.is_complete and not to_do)
    _tell_plan(records, committed, request, (len(own) - len(to_do), len(to_do), len(every)), code)
    # One that is large and cannot be cut would leave the other workers idle, if it came last.
    return sorted(to_do, key=lambda part: -(part.signature[0] // (2 * request.source.part_size)) * (part.span == WHOLE))


def parts_to_redo(request: Request, calls: Sequence[SkippedCall]) -> list[Part]:
    """For each part that has skipped some of `calls`, one that is made of those."""
    records = Records(request.sink)
    committed = _recovered(records)
    outdated, skippers = set(_outdated_calls(committed, request.skipped)), _skippers(committed)
    by_parent: dict[str, list[SkippedCall]] = {}
    for call in (each for each in calls if each.id not in outdated):
        skipper = skippers[request.skipped[call.id]]
        by_parent.setdefault(skipper.parent or skipper.name, []).append(call)
    if by_parent and committed.is_complete:
        records.add(is_complete=False)
    _tell_plan(records, committed, request, (0, len(by_parent), 0), code_as_it_is(committed.code))
    return [_part_of_calls(committed, committed.parts[name], own) for name, own in by_parent.items()]


def _part_of_calls(committed: Committed, parent: DonePart, calls: Sequence[SkippedCall]) -> Part:
    names = (name_of_redone(parent.name, number) for number in count(1))
    name = next(each for each in names if each not in committed.parts)
    return Part(name, parent.stem, parent.path, parent.signature, parent=parent.name, skipped=calls)


def _recovered(records: Records) -> Committed:
    committed = records.read()
    records.make_way(committed)
    return committed


def _start_over(
    records: Records, old: Committed, parts: list[Part], shards: Mapping[str, int], settings: Settings
) -> Committed:
    """The earlier output is what the records name, and what has the name of one of today's parts."""
    names = {ALL, *old.parts, *(part.name for part in parts), *(part.stem for part in parts)}
    replaces = sorted(name for name in shards if records.names.part_of(name) in names or name in old.replaces)
    records.start_over(settings=settings, replaces=replaces, gathered=old.gathered)
    return Committed(settings=settings, replaces=replaces, gathered=old.gathered)


def _refuse_strangers(records: Records, committed: Committed, parts: list[Part], shards: Mapping[str, int]) -> None:
    new = {ALL, *(part.name for part in parts)} - committed.parts.keys()
    if strangers := sorted({name for name in shards if records.names.part_of(name) in new} - {*committed.replaces}):
        raise BadName(
            f"resume: {some(list(map(records.names.whole, strangers)))} is there, and {records.hidden()} has no record "
            "of it; write to another folder, or replace it with --fresh"
        )


def _refuse_changes(committed: Committed, request: Request) -> None:
    before = committed.settings if committed.parts and not request.accepts_changes else None
    if before is not None and (changes := list(changed_settings(before, request.settings))):
        raise BadName(refusal_of_changes(changes))


def _ownership(every: list[Part], own: list[Part], *, is_alone: bool) -> Callable[[str, str], bool]:
    """By its name and its stem, whether a part is this run's to change. No two shares ever touch the same one."""
    names, own_names = {part.name for part in every}, {part.name for part in own}
    own_stems = {part.stem for part in own if part.span[0] == 0}
    return lambda name, stem: is_alone or (name in own_names if name in names else stem in own_stems)


def _outdated(
    committed: Committed,
    every: list[Part],
    is_own: Callable[[str, str], bool],
    shards: Mapping[str, int],
    drafts: Mapping[str, int],
) -> Iterator[DonePart]:
    """Those whose file has changed, or whose results are no longer whole. One whose file is gone stays as it is."""
    planned, stems = {part.name: part for part in every}, {part.stem for part in every}
    named = {} if committed.replaces else shards
    changed, incomplete = set(), set()
    for done in committed.parts.values():
        if done.stem in stems and is_own(name := done.parent or done.name, done.stem):
            part = planned.get(name)
            if part is None or part.signature != done.signature or (part.span != done.span and not done.parent):
                changed.add(name)
            elif not _is_whole(done, named, drafts):
                incomplete.add(name)
    for names, why in ((changed, "their files have changed"), (incomplete, "their shards are gone or changed")):
        if names:
            warn(f"{counted(len(names), 'part')} will be done again, as {why}: {some(sorted(names))}")
    again = changed | incomplete
    return (done for done in list(committed.parts.values()) if (done.parent or done.name) in again)


def _is_whole(done: DonePart, shards: Mapping[str, int], drafts: Mapping[str, int]) -> bool:
    has_shards = all(drafts.get(each.draft, shards.get(each.name)) == each.size for each in done.shards)
    return has_shards and (done.dropped is None or done.dropped in drafts)


def _is_being_widened(
    records: Records, committed: Committed, own: list[Part], shards: Mapping[str, int], drafts: Mapping[str, int]
) -> bool:
    """Whether shards that look changed have a newer record, from the share that finishes the job."""
    names, parts = {part.name for part in own}, committed.parts.values()
    odd = [done for done in parts if (done.parent or done.name) in names and not _is_whole(done, shards, drafts)]
    now = records.read().parts if odd else {}
    return any(now.get(done.name) != done for done in odd)


def _give_up(records: Records, committed: Committed, outdated: Iterator[DonePart]) -> None:
    """The shards go first: after a kill in between, the same parts are found outdated again."""
    if parts := [committed.parts.pop(each.name) for each in outdated]:
        records.remove_shards(() if committed.replaces else (shard.name for part in parts for shard in part.shards))
        records.add(gone=[part.name for part in parts], is_complete=False)
        committed.is_complete = False


def _note_moves(records: Records, committed: Committed, every: list[Part], is_own: Callable[[str, str], bool]) -> None:
    """Or a file that is moved and later changed would pass for a new one, and a new one in its place for it."""
    paths = {part.stem: identity_of(part.path) for part in every}
    own = (done for done in committed.parts.values() if is_own(done.parent or done.name, done.stem))
    if moved := [done._replace(path=paths[done.stem]) for done in own if paths.get(done.stem, done.path) != done.path]:
        records.add(moved)
        committed.parts |= {done.name: done for done in moved}


def _tidy(
    records: Records,
    committed: Committed,
    drafts: Mapping[str, int],
    is_own: Callable[[str, str], bool],
    *,
    is_alone: bool,
) -> None:
    """After a run that ended early: committed drafts get their names, and the others go."""
    parts = committed.parts.values()
    wanted = {draft for part in parts for draft in drafts_of(part)}
    if not is_alone:  # another share may be widening the parts that are done
        wanted |= {each for each in drafts if part_of_draft(each) in committed.parts}
    records.remove_drafts(each for each in drafts if each not in wanted and is_own(part_of_draft(each), ""))
    if not committed.replaces:
        own = (part for part in parts if is_own(part.parent or part.name, part.stem))
        records.give_names(shard for part in own for shard in part.shards if shard.draft in drafts)


def _skippers(committed: Committed) -> dict[str | None, DonePart]:
    return {part.skipper: part for part in committed.parts.values()}


def _outdated_calls(committed: Committed, skipped: Mapping[int, str | None]) -> Iterator[int]:
    redone = {(part.parent, number) for part in committed.parts.values() for number in part.redone}
    skippers = _skippers(committed)
    for number, skipper in skipped.items():
        if (part := skippers.get(skipper)) is None or (part.parent or part.name, number) in redone:
            yield number


def _tell_plan(
    records: Records, committed: Committed, request: Request, parts_of_run: tuple[int, int, int], code: dict[str, int]
) -> None:
    parts = committed.parts.values()
    plan = Plan(
        records.last_number,
        bool(committed.replaces),
        *parts_of_run,
        committed.totals,
        committed.unresolved,
        sum(part.results for part in parts),
        sum(part.skipped for part in parts),
        list(_outdated_calls(committed, request.skipped)),
        code,
    )
    tell(notes.PLAN, *plan)
