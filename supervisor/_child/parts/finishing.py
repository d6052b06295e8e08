"""What remains when all parts are done, as the sources of two further passes."""

from collections.abc import Iterator

from supervisor._child.formats.reading import tell
from supervisor._child.parts.part import Gather, Widen
from supervisor._child.parts.part_records import Committed, Records, drafts_of
from supervisor._child.parts.planning import Request
from supervisor._child.parts.splitting import parts_of
from supervisor._wire import notes


def last_tasks(request: Request, *, has_dropped: bool, checks_source: bool) -> Iterator[Widen | Gather]:
    """With `checks_source`, this run has had only some of the parts, and others may be missing."""
    records = Records(request.sink)
    committed = records.read()
    parts = committed.parts
    missing = sum(not committed.has(each) for each in parts_of(request.source, parts.values())) if checks_source else 0
    if missing and committed.is_complete:  # the share that has them may not have started yet
        records.add(is_complete=False)
    tell(notes.MISSING, records.last_number, missing, committed.totals, committed.unresolved)
    if missing or committed.is_complete:
        return
    records.publish(committed)  # or a share that is slow to do so would put a narrow shard over its widened one
    if has_dropped:
        in_order = sorted(parts.values(), key=lambda part: (part.path, part.name))
        yield Gather([part.dropped for part in in_order if part.dropped], committed.gathered)
    yield from _widenings(records, committed)


def _widenings(records: Records, committed: Committed) -> Iterator[Widen]:
    """Readers take the schema of a set from one of its files, so all get one that holds the rows of all."""
    parts = sorted(committed.parts.values())
    if len({shard.schema for part in parts for shard in part.shards}) <= 1:
        return
    drafts, named = records.drafts(), records.shards()  # a shard may have been taken away with its file
    present = {each for part in parts for each in part.shards if each.draft in drafts or each.name in named}
    examples: dict[str, str] = {}
    for shard in sorted(present):
        examples.setdefault(shard.schema or "", records.names.whole(shard.name))
    if len(examples) > 1:
        from supervisor._child.parts.part_schemas import Schemas

        common = Schemas(records).unite(examples)
        for part in parts:
            if narrow := [each for each in part.shards if each in present and each.schema != common]:
                yield Widen(part, narrow, common)


def complete(request: Request, code: dict[str, int]) -> list[None]:
    records = Records(request.sink)
    committed = records.read()
    if not committed.is_complete or committed.code != code:
        records.add(is_complete=True, code=code)
    committed.is_complete = True
    records.make_way(committed)
    records.publish(committed)
    if request.share[1] == 1:  # else another share may be finishing too
        wanted = {draft for part in committed.parts.values() for draft in drafts_of(part)}
        records.remove_drafts(records.drafts().keys() - wanted)
    return []
