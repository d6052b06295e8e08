"""The folder where a file's runs keep what outlasts them."""

import json
import os
import re
import zlib
from collections.abc import Iterable
from contextlib import suppress
from glob import glob
from pathlib import Path
from typing import NamedTuple

from supervisor._state.records import DATABASE

_LONGEST_HOST_NAME = 64  # whole, as they often differ only at the end


class StatePlace(NamedTuple):
    """All that decides where the state of a TOML file lives.

    A deployment may reach the file through a link such as `current`, and move that link. So each run by such a path
    leaves a trail: a small file, named after the path as typed, that says where the state was. A service can write
    only to its own state folder, so its trail lies there.
    """

    file: Path
    typed: Path
    flag: str | None  # --state-dir
    key: str | None  # the file's own `state_dir`
    by_host: bool = False  # the nodes of a cluster tend to share their folders

    @property
    def own(self) -> Path:
        """That of the file as its links now lead."""
        if self.flag:
            return Path(self.flag).absolute()
        if self.key:
            folder = Path(os.path.realpath(self.file.parent / os.path.expanduser(self.key)))
        else:
            folder = _managed_folder() or _home() / _name_for(self.file)
        return folder / file_name_for(os.uname().nodename, _LONGEST_HOST_NAME) if self.by_host else folder

    def find(self) -> Path:
        return self.left_behind() or self.own

    def left_behind(self) -> Path | None:
        """The state that a moved link no longer leads to: a service's, or else any if the link leads to none."""
        if not self._leaves_trail or (_managed_folder() and not self.key):
            return None
        pattern = f"{file_name_for(self.file.stem)}-*/links/{self._trail.name}"
        of_service = self._follow(_home() / each for each in glob(pattern, root_dir=_home()))
        if of_service and not self.key:  # its unit names that folder, wherever the link leads
            return of_service
        return None if os.path.lexists(self.own / DATABASE) else self._follow([self._trail]) or of_service

    def leave_trail(self, folder: Path) -> None:
        if self._leaves_trail:
            create_private(self._trail.parent)
            draft = self._trail.with_suffix(f".{os.getpid()}")
            with open(draft, "w") as file:
                json.dump([self.key, os.path.realpath(folder)], file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self._trail)

    def _follow(self, trails: Iterable[Path]) -> Path | None:
        """To the state that was used last."""
        found = []
        for trail in trails:
            with suppress(OSError, ValueError):
                key, folder = json.loads(trail.read_text())
                if key == self.key and os.path.lexists(Path(folder, DATABASE)):
                    found.append((trail.stat().st_mtime, Path(folder)))
        return max(found)[1] if found else None

    @property
    def _leaves_trail(self) -> bool:
        may_move = not os.path.isabs(os.path.expanduser(self.key or ""))
        return may_move and not self.flag and os.path.normpath(self.typed) != str(self.file)

    @property
    def _trail(self) -> Path:
        name = _name_for(Path(os.path.normpath(self.typed))) + f"-{file_name_for(os.uname().nodename)}" * self.by_host
        return (_managed_folder() or _home()) / "links" / name


def _managed_folder() -> Path | None:
    managed = os.environ.get("STATE_DIRECTORY")
    return Path(managed.split(":")[0]).absolute() if managed else None  # systemd joins several with colons.


def _home() -> Path:
    home = os.environ.get("XDG_STATE_HOME", "")
    return Path(home if os.path.isabs(home) else os.path.expanduser("~/.local/state"), "worker-supervisor")


def _name_for(file: Path) -> str:
    return f"{file_name_for(file.stem)}-{zlib.crc32(bytes(file)):08x}"


def create_private(folder: Path) -> None:
    """Makes a folder for its owner alone. One that exists may have other uses, and keeps its mode."""
    if not folder.is_absolute():
        raise FileNotFoundError(f"{folder}: this user has no home folder")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def file_name_for(name: str, longest: int = 48) -> str:
    """A short, harmless file name that resembles `name`."""
    return re.sub(r"[^\w-]+", "-", name)[:longest]
