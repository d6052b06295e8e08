"""What has changed in a job since its last commit, such that new results would not go with the old."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from supervisor._child.own_code import checksum_of_file
from supervisor._config.config import Config
from supervisor._config.formats import FileSink
from supervisor._core.options import Stage
from supervisor._state.records import Settings

_SPELLING_KEYS = ("delimiter", "escape_formulas")  # a sink checks its columns itself


def settings_of(config: Config) -> Settings:
    """By table and key. They are stored, so their form can never change."""
    assert config.source is not None
    settings = {f"stage {number}": _of_call(stage) for number, stage in enumerate(config.stages, 1)}
    settings["source"] = _digests(config.source.options, ("columns",))
    if isinstance(config.sink, FileSink):
        settings["sink"] = _digests(config.sink.options, _SPELLING_KEYS)
    elif config.sink is not None:
        settings["sink"] = _of_call(config.sink)
    if isinstance(dropped := config.dropped, FileSink):
        settings["[dropped]"] = {"the file": digest([dropped.format, dropped.path])}
    elif dropped is not None:
        settings["[dropped]"] = _of_call(dropped)
    return settings


def changed_settings(old: Settings, new: Settings) -> Iterator[str]:
    then, now = ([keys["call"] for table, keys in each.items() if table.startswith("stage")] for each in (old, new))
    if len(then) != len(now):
        yield f"the stages were [{', '.join(then)}], and are now [{', '.join(now)}]"
        return
    for table, keys in new.items():
        before = old.get(table, {})
        if before.get("call") != keys.get("call"):
            yield f"the call of {table} was {before.get('call', 'none')}, and is now {keys.get('call', 'none')}"
            continue
        for key in sorted(key for key in before.keys() | keys.keys() if before.get(key) != keys.get(key)):
            yield f"{key} of {table} {'is new' if key not in before else 'has changed' if key in keys else 'is gone'}"


def code_as_it_is(paths: Mapping[str, int], folder: Path) -> dict[str, int]:
    """One that is gone is left out: whatever imported it has changed too."""
    checksums = {}
    for path in paths:
        with suppress(OSError):
            checksums[path] = checksum_of_file(folder / path)
    return checksums


def digest(value: object) -> str:
    """Too short to give away a secret, and long enough to notice a change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:8]


def _of_call(stage: Stage) -> dict[str, str]:
    return {"call": repr(stage.call), **{f"kwargs.{key}": digest(value) for key, value in stage.kwargs.items()}}


def _digests(options: Mapping[str, object], keys: tuple[str, ...]) -> dict[str, str]:
    return {key: digest(options[key]) for key in keys if key in options}
