"""What parts and their shards are called."""

import os
import re
from collections.abc import Container
from hashlib import sha256

from supervisor._child.formats.compression import codec_named_by
from supervisor._child.formats.sinks.shards import NUMBER, PART

ALL = "all"  # in place of a part's name, where the rows of all are together

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet", ".snappy", ".zstd", ".gz")
_LONGEST_STEM = 120  # bytes, of the 255 that a file's name may have


class Template:
    """A sink's path, which may have placeholders."""

    def __init__(self, path: str) -> None:
        self.folder = os.path.dirname(path.partition(PART)[0].partition(NUMBER)[0])
        self._name = path[len(self.folder) :].lstrip("/")
        self.is_deep = "/" in self._name
        self.hidden_folder = self.whole("." + re.sub(r"[{}]", "", self._name).replace("/", "_") + ".parts")
        pattern = re.escape(self._name).replace(re.escape(NUMBER), r"\d{5,}").replace(re.escape(PART), "([^/]+)")
        self._match = re.compile(pattern, re.DOTALL).fullmatch

    def name_of(self, part: str, number: int) -> str:
        return self._name.replace(NUMBER, f"{number:05}").replace(PART, part)

    def part_of(self, name: str) -> str | None:
        """The part whose shard would have that name."""
        return None if (found := self._match(name)) is None else next(iter(found.groups()), ALL)

    def whole(self, name: str) -> str:
        return os.path.join(self.folder, name)


def stem_for(path: str, root: str, taken: Container[str]) -> str:
    """A file's path from `root` as one name, without its suffixes. Readers pass over one that begins with . or _."""
    name = path.removeprefix(root).lstrip("/")
    if codec := codec_named_by(name):
        name = name[: -len(codec.suffix)]
    while (split := os.path.splitext(name))[1].lower() in _SUFFIXES:
        name = split[0]
    name = name.replace("/", "_").lstrip("._")
    is_like_a_span = re.search(r"\.(p\d{5,}|redone-\d+)$", name)
    if name and name not in taken and not is_like_a_span and len(os.fsencode(name)) <= _LONGEST_STEM:
        return name
    start = os.fsencode(name)[:_LONGEST_STEM].decode(errors="ignore")
    return f"{start or 'part'}-{sha256(os.fsencode(path)).hexdigest()[:10]}"


def name_of_span(stem: str, number: int) -> str:
    return f"{stem}.p{number:05}"


def name_of_redone(parent: str, number: int) -> str:
    return f"{parent}.redone-{number}"
