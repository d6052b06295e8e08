"""What has changed in a job since its last commit, such that new results would not go with the old."""

import hashlib
import json
from collections.abc import Mapping

from supervisor._config.config import Config
from supervisor._config.formats import FileSink
from supervisor._core.failure.changed_job import Settings
from supervisor._core.options import Stage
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
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:8]


def _of_call(stage: Stage) -> dict[str, str]:
    return {"call": repr(stage.call), **{f"kwargs.{key}": digest(value) for key, value in stage.kwargs.items()}}


def _digests(options: Mapping[str, object], keys: tuple[str, ...]) -> dict[str, str]:
    return {key: digest(options[key]) for key in keys if key in options}
