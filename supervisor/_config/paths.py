"""Checks, before anything runs, that the input is there and that no output would destroy something."""

import glob
import os
import shutil
import stat
from pathlib import Path

from supervisor._child.formats.listing import Listing
from supervisor._child.formats.parquet.parquet_folders import pattern_of
from supervisor._child.formats.reading import STANDARD_STREAM, is_pattern
from supervisor._child.formats.sinks.shards import PART, ShardNames
from supervisor._child.formats.storage import is_address
from supervisor._config.config import Config
from supervisor._config.document import BadConfig
from supervisor._config.formats import SINKS, FileSink, Source
from supervisor._config.patterns import example_shards, split_pattern, would_match, would_reach
from supervisor._config.stores import check_addresses
from supervisor._wire.named import suggestion

# A path, or the descriptor of a standard stream.
Place = Path | int

_OTHER_FORMATS = (".zip", ".lz4", ".zstd", ".parquet")


def check_paths(
    config: Config, report: Path | None = None, trace: Path | None = None, *, needs_input: bool = True
) -> None:
    precious: dict[str, Place] = {"this file": config.file}
    pattern: str | None = None
    check_addresses(config, needs_input=needs_input)
    match config.source:
        case Source(path=path) if is_address(path):
            pass
        case Source(reads="pattern", path=path, watch=watch):
            pattern = path
            _check_moves(config.source, config.folder)
            # A folder that is worked off over many runs may well be empty, but it has to be there.
            may_be_empty = (watch or config.must_remember) and split_pattern(pattern, config.folder)[0].is_dir()
            if needs_input and not (may_be_empty and glob.has_magic(pattern)):
                _check_matches(pattern, config.folder)
        case _ if config.reads_stdin:
            precious["the source"] = 0
        case Source("parquet", path) if (config.folder / path).is_dir():
            pattern = pattern_of(path, str(config.folder))
            if needs_input:
                _check_matches(pattern, config.folder, "parquet")
        case Source(key, path, reads="file") if is_pattern(path, str(config.folder)):
            pattern = path
            if needs_input:
                _check_matches(pattern, config.folder, key)
        case Source(key, path, reads="file"):
            precious["the source"] = config.folder / path
            if needs_input:
                _check_readable(f"source: {key}", config.folder / path)
                if config.has_parts and not (config.folder / path).is_file():
                    raise BadConfig(f"sink: {PART} needs a regular file, and {path} is none")
                if (config.resume or config.restart.max) and not (config.folder / path).is_file():
                    key = "resume" if config.resume else "restart"
                    raise BadConfig(f"{key}: {path} is not a regular file, so it cannot be read again")

    check_programs(config)
    for key, words in (("on_failure", config.alerts.on_failure), ("on_skip", config.alerts.on_skip)):
        if words and not shutil.which(config.folder / words[0] if os.sep in words[0] else words[0]):
            hint = "; each word needs quotes of its own" if " " in words[0] else ""
            raise BadConfig(f"alerts: {key}: there is no program {words[0]!r}{hint}")

    outputs: list[tuple[str, str, Place]] = []
    for table, content, sink in (("sink", "the results", config.sink), ("dropped", "the dropped rows", config.dropped)):
        if isinstance(sink, FileSink):
            outputs += [(f"{table}: {sink.format}", content, each) for each in _places_of(sink, table, config, pattern)]
    if report is not None:
        outputs.append(("--report", "the report", report))
    if trace is not None:
        outputs.append(("--trace", "the trace", trace))

    for key, content, place in outputs:
        shown = "standard output" if isinstance(place, int) else place
        for what, other in precious.items():
            if _same_file(place, other):
                raise BadConfig(f"{key}: {shown} would overwrite {what}; write to another file")
        if isinstance(place, Path):
            if pattern is not None and would_match(pattern, config.folder, place):
                raise BadConfig(f"{key}: {shown} matches the source's {pattern!r}; write to another folder")
            _check_writable(key, place)
        precious[content] = place
    if config.cluster is not None:
        config.cluster.check_usable(config.folder)


def _places_of(sink: FileSink, table: str, config: Config, pattern: str | None) -> list[Place]:
    path = sink.path
    place: Place = 1 if path == STANDARD_STREAM else config.folder / path
    # What an earlier release has begun under such a name has to go on.
    is_begun = config.resume and sink.format == "jsonl" and os.path.isfile(place)
    suffix = os.path.splitext(path.removesuffix(sink.codec.suffix if sink.codec else ""))[1]
    if suffix in _OTHER_FORMATS and suffix != f".{sink.format}" and not is_begun:
        advice = f"use the key {suffix[1:]}" if suffix[1:] in SINKS else f"drop {suffix}"
        raise BadConfig(f"{table}: {sink.format} would not write what the name {path} says; {advice}")
    if is_address(path):
        return []
    if PART in path:
        return [config.folder / each for each in example_shards(path, config.source.path if config.source else "")]
    places = [place]
    if sink.shard_rows:
        names = ShardNames(str(place))
        places = [Path(names.final(number)) for number in {0, *names.find()} if number == 0 or pattern is None]
    return places


def check_programs(config: Config) -> None:
    for number, process in enumerate(config.processes, 1):
        commands = {"command": process.command, "ready": process.upkeep.ready, "health": process.upkeep.health}
        for key, words in commands.items():
            if isinstance(words, list) and "://" in words[0] and key != "command":
                raise BadConfig(f"process {number}: {key}: write an address without the brackets")
            # Not one that is given by its path, which an earlier process may yet build.
            if isinstance(words, list) and os.sep not in words[0] and process.locate(words[0], config.folder) is None:
                hint = "; each word needs quotes of its own" if " " in words[0] else ""
                raise BadConfig(f"process {number}: {key}: there is no {words[0]!r} on the PATH{hint}")


def _check_moves(source: Source, folder: Path) -> None:
    for key, target in source.moves.items():
        if would_reach(source.path, folder, folder / target):
            raise BadConfig(
                f"source: {key}: {source.path!r} would find the files again in {target}; name a folder outside it"
            )
        if os.path.exists(folder / target) and not os.path.isdir(folder / target):
            raise BadConfig(f"source: {key}: {folder / target} is not a folder")
        _check_writable(f"source: {key}", folder / target / "*")


def _check_matches(pattern: str, folder: Path, key: str = "files") -> None:
    if any(listing := Listing(pattern, str(folder))) or listing.unreadable:  # of which the run itself will tell
        return
    literal = folder / pattern
    if glob.has_magic(pattern) and not (root := split_pattern(pattern, folder)[0]).exists():
        hint = f", as there is no folder {root}{_nearest_path(root)}"
    elif literal.is_dir():
        hint = f"; it is a folder, so write {os.path.join(pattern, '*')!r}"
    elif "[" in pattern and any(Listing(plain := pattern.replace("[", "[[]"), str(folder))):
        hint = f"; [ begins a set of characters, so write {plain!r}"
    else:
        hint = _nearest_path(split_pattern(pattern, folder)[0])
    raise BadConfig(f"source: {key}: no file in {folder} matches {pattern!r}{hint}")


def _check_readable(key: str, path: Path) -> None:
    # It is not opened: that would wake the writer of a named pipe.
    try:
        mode = path.stat().st_mode
    except OSError as error:
        hint = _nearest_path(path)
        raise BadConfig(f"{key}: cannot read {path}: {error.strerror}{hint}") from None
    if stat.S_ISDIR(mode):
        raise BadConfig(f"{key}: {path} is a folder; name a file, or the files in it with /*")
    if not os.access(path, os.R_OK):
        raise BadConfig(f"{key}: cannot read {path}: Permission denied")


def _check_writable(key: str, path: Path) -> None:
    if os.path.isdir(path):
        raise BadConfig(f"{key}: {path} is a folder; name a file in it")
    existing = next(each for each in (path, *path.parents) if os.path.exists(each))
    if existing != path and not existing.is_dir():
        raise BadConfig(f"{key}: cannot create {path}: {existing} is not a folder")
    if not os.access(existing, os.W_OK):
        raise BadConfig(f"{key}: cannot write to {existing}; check its permissions")


def _same_file(one: Place, other: Place) -> bool:
    try:
        first, second = os.stat(one), os.stat(other)
    except OSError:
        if isinstance(one, int) or isinstance(other, int):
            return False
        return os.path.realpath(one) == os.path.realpath(other)
    return stat.S_ISREG(first.st_mode) and os.path.samestat(first, second)


def _nearest_path(path: Path) -> str:
    """Offers a neighbour of the first part of `path` that does not exist."""
    missing = [each for each in (path, *path.parents) if not os.path.exists(each)]
    try:
        return suggestion(missing[-1].name, os.listdir(missing[-1].parent)) if missing else ""
    except OSError:
        return ""
