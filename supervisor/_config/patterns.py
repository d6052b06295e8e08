"""Whether a `files` source would find a file, under whichever name, even if it is yet to be written."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from supervisor._child.formats.listing import has_wildcard, root_of
from supervisor._child.formats.sinks.shards import NUMBER, PART
from supervisor._child.parts.part_names import stem_for
from supervisor._wire.notes import without_secrets

Parts = tuple[str, ...]

_SPENT = ((), ("**",))


def split_pattern(pattern: str, folder: Path) -> tuple[Path, Parts]:
    """The path that a pattern starts with, and its parts from the first wildcard on."""
    parts = Path(pattern).parts
    fixed = next((at for at, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    return folder.joinpath(*parts[:fixed]), parts[fixed:]


def would_match(pattern: str, folder: Path, path: Path) -> bool:
    target = Path(os.path.realpath(path))
    existing = target.stat() if os.path.isfile(target) else None
    has_other_names = existing is not None and existing.st_nlink > 1
    base, wild = split_pattern(pattern, folder)
    if not wild and _is_file(base, existing):
        return True
    pending = [(os.path.realpath(base), wild)]
    seen = set(pending)  # links can form a loop
    while pending:
        place, wild = pending.pop()
        if target.is_relative_to(place) and _parts_match(wild, target.relative_to(place).parts):
            return True
        if not wild:
            continue
        with suppress(OSError), os.scandir(place) as entries:
            # There may be millions, and to tell a plain file from a link or a folder takes no system call.
            for entry in (each for each in entries if has_other_names or not each.is_file(follow_symlinks=False)):
                for rest in _after(wild, entry.name):
                    if os.path.isfile(entry):
                        if rest in _SPENT and _is_file(entry, existing):
                            return True
                    elif (step := (os.path.realpath(entry), rest)) not in seen:
                        seen.add(step)
                        pending.append(step)
    return False


def would_reach(pattern: str, folder: Path, target: Path) -> bool:
    """Whether a file that matches would still do so in `target`, under its path below the pattern's root."""
    return would_match(pattern, folder, target / _example_below_root(pattern))


def example_shards(sink: str, source: str) -> list[str]:
    """Paths that a sink may write. Parts are named after the files of `source`, so they may well match it."""
    source = without_secrets(source)
    files = ["part", os.path.basename(source), *([_example_below_root(source)] if has_wildcard(source) else [])]
    return list(dict.fromkeys(sink.replace(NUMBER, "00000").replace(PART, stem_for(each, "", ())) for each in files))


def _example_below_root(pattern: str) -> str:
    parts = Path(pattern[len(root_of(pattern)) :].lstrip("/")).parts
    return "/".join([_example_of(part) for part in parts if part != "**"] + ["x"] * (parts[-1:] == ("**",)))


def _example_of(part: str) -> str:
    return re.sub(r"\[(!?)(.)[^\]]*\]|[*?]", lambda found: "x" if found[1] != "" else found[2], part)


def _is_file(name: os.PathLike[str], file: os.stat_result | None) -> bool:
    with suppress(OSError):
        return file is not None and os.path.samestat(os.stat(name), file)
    return False


def _parts_match(wild: Parts, parts: Parts) -> bool:
    return any(_parts_match(rest, parts[1:]) for rest in _after(wild, parts[0])) if parts else wild in _SPENT


def _after(wild: Parts, name: str) -> Iterator[Parts]:
    """What is left of the pattern once `name` has matched, for each way in which it can."""
    if not wild:
        return
    if wild[0] == "**":
        yield from _after(wild[1:], name)
    if fnmatchcase(name, wild[0]) and (wild[0].startswith(".") or not name.startswith(".")):
        yield wild if wild[0] == "**" else wild[1:]
