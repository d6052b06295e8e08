"""`supervisor init`: a file that runs as it is, its code, and a systemd unit for it."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

from supervisor._cli.commands.unit import fit_unit
from supervisor._cli.shell.blocking import say
from supervisor._config.document import BadConfig, typed_path
from supervisor._config.locate import state_folder_of
from supervisor._core.refusal import CannotDo
from supervisor._state.folder import create_private

SCHEMA = Path(__file__).parents[2] / "config.schema.json"
_STARTER = Path(__file__).with_name("starter")
_UNIT_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


def init(file: str, state_dir: str | None) -> None:
    path, state = Path(file), Path(os.path.abspath(state_folder_of(file, state_dir)))
    if path.suffix != ".toml" or not _UNIT_NAME.fullmatch(path.stem):
        raise BadConfig("it also names the unit, so it must be NAME.toml, with only A-Z, a-z, 0-9, _ and - in NAME")
    unit = path.with_name(f"supervisor@{path.stem}.service")
    if os.path.lexists(path) and os.path.lexists(unit):
        raise BadConfig(f"it exists, and so does {unit}; remove one to have it written again, or name another file")
    texts = {} if os.path.lexists(path) else _starter(path, state if state_dir else None)
    template, folder, python = (
        _read("supervisor@.service"),
        Path(os.path.normpath(typed_path(file).parent)),
        Path(sys.executable),
    )
    try:
        texts[unit] = fit_unit(template, folder, python, state, overrides_file=bool(state_dir))
    except ValueError as error:
        raise BadConfig(str(error)) from None
    _write_all(texts)
    try:
        create_private(state)
    except OSError as error:
        say(f"warning: the unit needs the state folder {state}, which cannot be made: {error.strerror}")
    say(f"\nRun it:        supervisor run {shlex.quote(file)}")
    say(f"As a service:  sudo cp {shlex.quote(str(unit))} /etc/systemd/system/")
    say(f"               sudo systemctl enable --now {unit.stem}")


def init_for_slurm(file: str, state_dir: str | None) -> None:
    path, script = Path(file), Path(file).with_suffix(".sbatch")
    if path.suffix != ".toml" or not _UNIT_NAME.fullmatch(path.stem):
        raise BadConfig("it also names the job, so it must be NAME.toml, with only A-Z, a-z, 0-9, _ and - in NAME")
    if os.path.lexists(path) and os.path.lexists(script):
        raise BadConfig(f"it exists, and so does {script}; remove one to have it written again, or name another file")
    texts = {} if os.path.lexists(path) else _starter(path, None, "files_job")
    if texts and not os.path.lexists(path.with_name("input")):
        texts |= {path.with_name("input") / f"{name}.txt": f"{name} is a part\n" for name in ("first", "second")}
    command = [sys.executable, "-m", "supervisor", "run", os.path.abspath(file)]
    command += ["--state-dir", os.path.abspath(state_dir)] if state_dir else []
    texts[script] = _read("job.sbatch").replace("JOB_NAME", path.stem).replace("COMMAND", shlex.join(command))
    _write_all(texts)
    say(f"\nSubmit it:  sbatch {shlex.quote(str(script))}")
    say(f"Watch it:   supervisor status {shlex.quote(file)}")


def _write_all(texts: dict[Path, str]) -> None:
    for target, text in texts.items():
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            say(f"wrote {target}" if _create(target, text) else f"kept {target}, which exists")
        except OSError as error:
            raise CannotDo(f"cannot write {error.filename or target}: {error.strerror}") from None


def _starter(path: Path, state: Path | None, kind: str = "job") -> dict[Path, str]:
    module = path.stem.replace("-", "_").replace(".", "_") + "_code"
    toml = f"#:schema {SCHEMA.as_uri()}\n" + _read(f"{kind}.toml").replace("job_code", module)
    if state is not None:
        spelled = json.dumps(str(state).replace("${", "$${"), ensure_ascii=False)  # which is TOML too
        toml = toml.replace("\ngrace =", f"\nstate_dir = {spelled}\ngrace =")
    return {path: toml, path.with_name(f"{module}.py"): _read(f"{kind}_code.py")}


def _read(name: str) -> str:
    return (_STARTER / name).read_text(encoding="utf-8")


def _create(path: Path, text: str) -> bool:
    try:
        with open(path, "x", encoding="utf-8") as stream:
            stream.write(text)
    except FileExistsError:
        return False
    return True
