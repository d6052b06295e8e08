"""What a job in parts has committed. It is kept beside the output, so that any machine can go on from it.

The output's hidden folder has:

    records/   JSON files that never change. Each adds to those with lower numbers
    drafts/    shards that do not have their names yet, and each part's dropped rows
    schemas/   those of Parquet shards, by digest

A worker only ever writes drafts, under names that no other has. A part is committed by a record that lists its
drafts, and these get their names afterwards. So a part that has run twice is published once, and no step needs a rename
or an append to be atomic. All of this blocks.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from supervisor._child.formats.storage import storage_of
from supervisor._child.parts.part import DonePart, Part, Shard
from supervisor._child.parts.part_names import ALL, Template
from supervisor._wire.named import BadName

FORMAT_VERSION = 1


@dataclass
class Committed:
    """The sum of the records. `parts` aside, each field is as the latest record that has it says."""

    parts: dict[str, DonePart] = field(default_factory=dict)
    settings: dict[str, dict[str, str]] | None = None
    code: dict[str, int] = field(default_factory=dict)  # the checksums of the user's modules, as it completed
    is_complete: bool = False
    replaces: Sequence[str] = ()  # an earlier output's shards. They stay, and ours are drafts, until it is complete
    gathered: Sequence[str] = ()  # the paths of the `[dropped]` sink's files

    def has(self, part: Part) -> bool:
        """As its file is now."""
        done = self.parts.get(part.name)
        return done is not None and (done.signature, done.span) == (part.signature, part.span)

    @property
    def totals(self) -> list[tuple[str, str, str, int]]:
        totals = Counter[tuple[str, str, str]]()
        for kind, stage, name, total in (each for part in self.parts.values() for each in part.totals):
            totals[kind, stage, name] += total
        return [(*key, total) for key, total in totals.items()]

    @property
    def unresolved(self) -> int:
        return sum(part.unresolved for part in self.parts.values())


class Records:
    def __init__(self, sink: str, last_number: int = 0) -> None:
        self.names = Template(sink)
        self.storage = storage_of(sink)
        self.last_number = last_number
        self._sink = sink
        self._read: list[str] = []

    def draft_path(self, draft: str) -> str:
        return self.hidden("drafts", draft)

    def hidden(self, *names: str) -> str:
        return os.path.join(self.names.hidden_folder, *names)

    def drafts(self) -> dict[str, int]:
        """With their sizes."""
        return {name: size for name, (size, _) in self.storage.files_in(self.hidden("drafts")).items()}

    def shards(self) -> dict[str, int]:
        """All files that are named as one would be, with their sizes."""
        found = self.storage.files_in(self.names.folder or ".", deep=self.names.is_deep)
        return {name: size for name, (size, _) in found.items() if name[0] != "." and self.names.part_of(name)}

    def read(self) -> Committed:
        committed, names = Committed(), self._names_of_records()
        self._read = [self.hidden("records", name) for name in names]
        for name, path in zip(names, self._read, strict=True):
            try:
                committed = _with_record(committed, json.loads(self.storage.read(path)), path)
                self.last_number = int(name.partition("-")[0])
            except FileNotFoundError:
                if name in self._names_of_records():
                    raise
                return self.read()  # a run has started over meanwhile
            except (ValueError, TypeError, KeyError, AttributeError) as error:
                raise BadName(
                    f"the record {path} is damaged ({error}); put it back, or remove it to have its parts done again"
                ) from None
        return committed

    def add(self, parts: Sequence[DonePart] = (), **changes: object) -> None:
        """`changes` are fields of `Committed`; or `gone`, the names of parts that are not done after all."""
        self.last_number += 1
        record = {"format": FORMAT_VERSION, **changes, "parts": [each._asdict() for each in parts]}
        name = f"{self.last_number:09}-{os.urandom(4).hex()}.json"
        self.storage.write(self.hidden("records", name), json.dumps(record).encode())

    def start_over(self, **changes: object) -> None:
        """After `read`."""
        self.add((), starts_over=True, **changes)
        self.storage.remove(self._read)

    def give_names(self, shards: Iterable[Shard]) -> None:
        shards = list(shards)
        try:
            self.storage.move([(self.draft_path(each.draft), self.names.whole(each.name)) for each in shards])
        except FileNotFoundError:  # another share may be naming them too
            drafts, named = self.drafts(), self.shards()
            left = [each for each in shards if each.draft in drafts or named.get(each.name) != each.size]
            if any(each.draft not in drafts for each in left):  # and may have widened them since
                current = {each for part in Records(self._sink).read().parts.values() for each in part.shards}
                replaced = {each.name for each in current} - {each.name for each in current.intersection(left)}
                left = [each for each in left if each.name not in replaced]
            if len(left) == len(shards):
                raise
            self.give_names(left)

    def remove_all(self) -> None:
        committed = self.read()
        own = (shard.name for part in committed.parts.values() for shard in part.shards)
        self.remove_shards(name for name in committed.replaces or own if self.names.part_of(name) != ALL)
        self.storage.remove(list(map(self.hidden, self.storage.files_in(self.hidden(), deep=True))))

    def remove_shards(self, names: Iterable[str]) -> None:
        self.storage.remove(list(map(self.names.whole, names)))

    def remove_drafts(self, drafts: Iterable[str]) -> None:
        self.storage.remove(list(map(self.draft_path, drafts)))

    def make_way(self, committed: Committed) -> None:
        """Once a job is complete, the output that it replaces goes. Old and new shards are never there together."""
        if committed.is_complete and committed.replaces:
            self.remove_shards(committed.replaces)
            self.add(replaces=[])
            committed.replaces = ()

    def publish(self, committed: Committed) -> None:
        """Whoever has committed a part may have been killed before its shards had their names."""
        if not committed.replaces:
            drafts = self.drafts()
            self.give_names(each for part in committed.parts.values() for each in part.shards if each.draft in drafts)

    def _names_of_records(self) -> list[str]:
        return sorted(name for name in self.storage.files_in(self.hidden("records")) if name[0].isdecimal())


def new_draft(part: str) -> str:
    return f"{part}.{os.urandom(6).hex()}"


def part_of_draft(draft: str) -> str:
    return draft.rpartition(".")[0]


def drafts_of(part: DonePart) -> list[str]:
    return [*(each.draft for each in part.shards), *([part.dropped] if part.dropped else [])]


def _with_record(committed: Committed, record: dict[str, Any], path: str) -> Committed:
    if (version := record.pop("format")) > FORMAT_VERSION:
        raise BadName(f"{path} has format {version}, and this release knows only {FORMAT_VERSION}; upgrade it")
    committed = Committed() if record.pop("starts_over", False) else committed
    for name in record.pop("gone", ()):
        committed.parts.pop(name, None)
    for fields in record.pop("parts"):
        part = DonePart(**fields)
        shards = [Shard(*each) for each in fields["shards"]]
        committed.parts[part.name] = part._replace(
            signature=tuple(fields["signature"]), span=tuple(fields["span"]), shards=shards
        )
    vars(committed).update(record)
    return committed
