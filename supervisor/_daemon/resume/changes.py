"""What has changed in a job since its last commit, such that new results would not go with the old."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from supervisor._config.config import Config
from supervisor._config.formats import FileSink
from supervisor._core.failure.changed_job import Settings
from supervisor._core.options import Stage
from supervisor._wire.named import stable_name
from supervisor._wire.notes import without_secrets

_SPELLING_KEYS = ("delimiter", "escape_formulas")  # a sink checks its columns itself


def settings_of(config: Config) -> Settings:
    """By table and key. They are stored, so their form can never change."""
    assert config.source is not None
    settings = {f"stage {number}": _of_call(stage) for number, stage in enumerate(config.stages, 1)}
    settings["source"] = _digests(config.source.options, ("columns",))
    if config.source.reads == "file":  # or another source's files would pass for new ones of this
        settings["source"]["the path"] = digest(without_secrets(config.source.path))
    if isinstance(config.sink, FileSink):
        settings["sink"] = _digests(config.sink.options, _SPELLING_KEYS)
    elif config.sink is not None:
        settings["sink"] = _of_call(config.sink)
    if isinstance(dropped := config.dropped, FileSink):
        settings["[dropped]"] = {"the file": digest([dropped.format, dropped.path])}
    elif dropped is not None:
        settings["[dropped]"] = _of_call(dropped)
    return settings


def digest(value: object) -> str:
    """Too short to give away a secret, and long enough to notice a change."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_as_json).encode()).hexdigest()[:8]


def _of_call(stage: Stage) -> dict[str, str]:
    call, kwargs = stage.call, dict(stage.kwargs)
    if isinstance(call, partial):
        kwargs = {**{str(at): each for at, each in enumerate(call.args)}, **call.keywords, **kwargs}
    return {
        "call": stable_name(call),
        **{f"kwargs.{key}": digest(_with_text_keys(each)) for key, each in kwargs.items()},
    }


def _with_text_keys(value: object) -> object:
    if isinstance(value, dict):
        return {key if type(key) is str else repr(key): _with_text_keys(each) for key, each in value.items()}
    return list(map(_with_text_keys, value)) if isinstance(value, list | tuple) else value


def _as_json(value: Any) -> object:
    """A program's arguments may be anything. Neither a set's order nor an address is the same in its next run."""
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if hasattr(value, "tobytes") and not getattr(getattr(value, "dtype", None), "hasobject", False):
        return hashlib.sha256(value.tobytes()).hexdigest()
    return re.sub(r" at 0x[0-9a-f]+", "", str(value))


def _digests(options: Mapping[str, object], keys: tuple[str, ...]) -> dict[str, str]:
    return {key: digest(options[key]) for key in keys if key in options}
