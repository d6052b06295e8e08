"""Finding a file's state, for the commands that look at a run. They have to work when the file is broken."""

import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from supervisor._config.document import BadConfig, expand, parse, read_text, typed_path, whole_path
from supervisor._state.folder import StatePlace, file_name_for
from supervisor._state.records import DATABASE


def state_folder_of(file: str, flag: str | None) -> Path:
    return _folder(file, flag, _settings_in(file), by_host=False)


def state_to_look_at(file: str, flag: str | None) -> Path:
    if not file.endswith(".toml") and (file.endswith(".py") or not os.path.isfile(file)):
        launched = launched_as(file)
        places = [
            folder_of_launch(StatePlace(launched, launched, flag, None, by_host).own, launched)
            for by_host in (False, True)
        ]
        if used := [each for each in places if os.path.exists(each / DATABASE)]:
            return max(used, key=lambda each: (each / DATABASE).stat().st_mtime)
    settings = _settings_in(file)
    folder = _folder(file, flag, settings, by_host="cluster" in settings)
    if not os.path.exists(folder) and not os.path.exists(file):
        read_text(file)  # which says so: a misspelt name is likelier than that both have gone
    return folder


def launched_as(target: str) -> Path:
    """The file that a job of `supervisor launch` stands for. It makes this folder the ranks', and picks the state's."""
    return Path.cwd() / Path(os.path.abspath(target)).name


def folder_of_launch(state: Path, file: Path) -> Path:
    """For its history and its control socket. It shares the state folder with whatever else uses that."""
    return state / f"launch-{file_name_for(file.stem)}"


def _folder(file: str, flag: str | None, settings: dict[str, Any], *, by_host: bool) -> Path:
    key = settings.get("state_dir")
    try:
        key = expand(key) if isinstance(key, str) and not flag else None
    except ValueError as error:
        raise BadConfig(f"state_dir {error}") from None
    return StatePlace(whole_path(file), typed_path(file), flag, key, by_host).find()


def _settings_in(file: str) -> dict[str, Any]:
    """Of a file that does not parse, those lines which say where its state is."""
    settings: dict[str, Any] = {}
    with suppress(BadConfig):
        text = read_text(file)
        with suppress(tomllib.TOMLDecodeError):
            return parse(text)
        for pattern in (r"^\s*state_dir\s*=.*", r"^\s*\[cluster\]"):
            with suppress(tomllib.TOMLDecodeError):
                settings |= parse(line[0]) if (line := re.search(pattern, text, re.MULTILINE)) else {}
    return settings
