"""`supervisor status`, `stacks`, `stop`, `reload` and `restart`: the commands that talk to a running daemon."""

import json
import sys
import time
from pathlib import Path
from typing import Any

from supervisor._cli.shell.blocking import say, table
from supervisor._core.refusal import CannotDo
from supervisor._core.text import counted, describe_duration, describe_rate, describe_size, printable, shorten
from supervisor._daemon.admin import control_socket
from supervisor._daemon.admin.control_socket import Answer
from supervisor._daemon.live.terminal import Look, can_redraw
from supervisor._state import lock

_ANSWER_SECONDS = 30.0
_WATCH_SECONDS = 1.0
_LOOK_SECONDS = 0.02
_ITEM_CHARACTERS = 80
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def status(folder: Path, *, watch: bool, as_json: bool) -> None:
    answer = ask(folder, "status")
    while True:
        if as_json:
            print(json.dumps(answer), flush=True)
        elif watch and can_redraw(sys.stdout.fileno()):
            print(_CLEAR_SCREEN + Look.of_stdout().fit(render_status(answer)), flush=True)
        else:
            print(render_status(answer), end="\n\n" if watch else "\n", flush=True)
        if not watch:
            return
        time.sleep(_WATCH_SECONDS)
        try:
            answer = ask(folder, "status")
        except NotRunning:
            say(f"{answer['name']} has ended")
            return


def stacks(folder: Path) -> None:
    answer = ask(folder, "stacks")
    processes = [f"{each['name']} (pid {each['pid']}):\n{each['stacks']}" for each in answer["processes"]]
    print(printable("\n\n".join([*processes, *answer.get("jobs", ())])))


def stop(folder: Path) -> None:
    """Returns when the daemon has ended, so that another can be started."""
    holder = _holder(folder)
    ask(folder, "stop")
    while holder is not None and _holder(folder) == holder:
        time.sleep(_LOOK_SECONDS)


def reload(folder: Path) -> None:
    replaced = ask(folder, "reload", timeout=None)["replaced"]
    say(f"reloaded: {counted(replaced, 'process', 'processes')} replaced")


def restart(folder: Path, name: str) -> None:
    say(printable(f"{name} has restarted: pid {ask(folder, 'restart', timeout=None, name=name)['pid']}"))


def render_status(answer: Answer) -> str:
    facts = [f"pid {answer['pid']}", describe_size(answer["memory"])]
    if answer["committed"] is not None:
        facts.append(f"{counted(answer['committed'], 'item')} committed")
    if (done := answer.get("parts")) and done["total"] is not None:
        facts.append(f"{done['done']:,} of {counted(done['total'], 'part')}")
    if answer["restarts"]:
        facts.append(counted(answer["restarts"], "restart"))
    parts = [printable(f"{answer['name']} is {answer['state']}: {', '.join(facts)}")]
    if answer["last_failure"] is not None:
        parts[0] += printable(f"\nlast failure: {answer['last_failure']}")
    if answer["stages"]:
        rows = [
            [
                each["name"],
                *(f"{each.get(key, 0):,}" for key in ("done", "skipped", "dropped", "queued")),
                _rate(each["rate"]),
                remark,
            ]
            for each in answer["stages"]
            for remark in [_remark_on(each)]
        ]
        parts.append(table(["STAGE", "DONE", "SKIPPED", "DROPPED", "QUEUED", "RATE", ""], rows))
    if rows := [
        [each["name"], label + name, f"{total:,}"]
        for each in answer["stages"]
        for key, label in (("reasons", "dropped: "), ("counts", ""))
        for name, total in each.get(key, {}).items()
    ]:
        parts.append(table(["STAGE", "IN THE WHOLE JOB", "TOTAL"], rows))
    rows = [
        [
            *(each[key] for key in ("name", "stage", "pid")),
            "stuck" if each.get("stalled") else each["state"],
            each["item_index"],
            _rate(each["rate"]),
            describe_size(each["memory"]),
            None if each.get("busy_seconds") is None else describe_duration(each["busy_seconds"]),
            ": ".join(filter(None, [each.get("place"), shorten(each.get("item") or "", _ITEM_CHARACTERS)])) or None,
        ]
        for each in answer["processes"]
    ]
    parts.append(table(["PROCESS", "STAGE", "PID", "STATE", "ITEM", "RATE", "MEMORY", "FOR", "HOLDS"], rows))
    if rows := [
        _upkeep_of(each)
        for each in answer["processes"]
        if each.get("health") or each.get("restarts") or each.get("last_failure")
    ]:
        parts.append(table(["PROCESS", "HEALTH", "RESTARTS", "LAST FAILURE"], rows))
    return "\n\n".join(parts)


def _remark_on(stage: Answer) -> str:
    if stage.get("waits_for"):
        return f"waits {describe_duration(stage['waits_seconds'])} for {shorten(stage['waits_for'], _ITEM_CHARACTERS)}"
    return "bottleneck" if stage["bottleneck"] else ""


def _upkeep_of(process: Answer) -> list[Any]:
    failure = process["last_failure"]
    ago = failure and f"{describe_duration(max(time.time() - process['last_failed_at'], 0))} ago: {failure}"
    return [process["name"], process["health"], process["restarts"], ago]


class NotRunning(CannotDo):
    pass


def ask(folder: Path, command: str, timeout: float | None = _ANSWER_SECONDS, **arguments: object) -> Answer:
    try:
        return control_socket.ask(folder, command, timeout, **arguments)
    except (FileNotFoundError, NotADirectoryError, ConnectionError):
        raise NotRunning(f"no daemon is running with its state in {folder}") from None
    except TimeoutError:
        raise CannotDo(f"the daemon (pid {_holder(folder)}) has not answered in {timeout:g} s") from None
    except OSError as error:
        raise CannotDo(f"cannot reach the daemon in {folder}: {error.strerror}") from None


def _holder(folder: Path) -> int | None:
    try:
        return lock.holder(folder)
    except OSError as error:
        raise CannotDo(f"cannot reach the daemon in {folder}: {error.strerror}") from None


def _rate(rate: float | None) -> str | None:
    return None if rate is None else describe_rate(rate)
