"""`supervisor status`, `report` and `skipped` for a job in shares. They go by the records in the output's folder."""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from supervisor._cli.shell.blocking import say, table
from supervisor._cli.show.summary import render_report
from supervisor._config.document import BadConfig, read_text
from supervisor._core.failure.wording import some
from supervisor._core.refusal import CannotDo
from supervisor._core.text import counted, printable
from supervisor._daemon.live.terminal import Look
from supervisor._state.records import DATABASE, SINK_OF_A_SHARE

Facts = dict[str, Any]

_WATCH_SECONDS = 5.0


def status(file: str, folder: Path, *, watch: bool, as_json: bool) -> bool:
    """Returns whether the job has shares."""
    while (job := _whole_job(file, folder)) is not None:
        print(json.dumps(job) if as_json else _render(job), end="\n\n" if watch and not as_json else "\n", flush=True)
        if not watch or job["state"] != "running":
            return True
        time.sleep(_WATCH_SECONDS)
    return False


def report(file: str, folder: Path) -> bool:
    """Returns whether the job has shares."""
    from supervisor._state.store import report_from_json

    if (job := _whole_job(file, folder)) is None:
        return False
    print(_headline(job))
    if (cause := job["first_cause"]) is not None:
        print(printable(f"\nShare {cause['share']}/{cause['shares']} on {cause['host']} failed first:\n"))
        print(render_report(report_from_json(cause["report"]), Look.of_stdout()))
        print(printable(f"\nTo try its item again there: supervisor replay {file} --state-dir {cause['state']}"))
    for each in (each for each in job["shares"] if each["outcome"] == "lost"):
        print(
            printable(f"Share {each['share']}/{each['shares']} was lost: it was killed, or {each['host']} went down.")
        )
    return True


def skipped(file: str, folder: Path, *, as_json: bool, cause: str | None) -> bool:
    """Returns whether the job has shares."""
    from supervisor._cli.commands.skipped import show_calls, skipped_calls

    if (job := _whole_job(file, folder, with_skippers=True)) is None:
        return False
    calls, is_whole = [], True
    for state, count in job["skipped_in"].items():
        try:
            found = skipped_calls(Path(state), cause, with_rows=as_json, skippers=job["skippers"])
            calls += [each | {"state": state} for each in found]
        except (CannotDo, OSError) as error:
            is_whole = False
            say(f"warning: {counted(count, 'skipped item')} cannot be listed on this machine: {error}")
    if calls or is_whole or as_json:
        show_calls(calls, as_json=as_json)
    return True


def ask_for_one_share(file: str, folder: Path) -> None:
    """For the commands that work on one state, when only the job's shares have any."""
    if (
        not (folder / DATABASE).exists()
        and not is_of_one_share(folder)
        and (job := _whole_job(file, folder)) is not None
    ):
        states = dict.fromkeys([*job["skipped_in"], *(each["state"] for each in job["shares"])])
        raise CannotDo(f"each of its shares has a state of its own; give one as --state-dir: {some(list(states))}")


def is_of_one_share(folder: Path) -> bool:
    return folder.match("share-*-of-*")


def _whole_job(file: str, folder: Path, *, with_skippers: bool = False) -> Facts | None:
    if (found := _sink_in_file(file) or _sink_of_shares(file, folder)) is None:
        return None
    from supervisor._child.parts.part_records import Records
    from supervisor._daemon.in_parts.share_records import ShareRecords
    from supervisor._wire.named import BadName

    name, sink = found
    try:
        job = ShareRecords(records := Records(sink)).whole_job()
        if job and with_skippers:
            job["skippers"] = {part.skipper for part in records.read().parts.values()}
    except (OSError, BadName) as error:
        raise CannotDo(str(error)) from None
    return job and {"name": name} | job


def _sink_in_file(file: str) -> tuple[str, str] | None:
    """With the job's name."""
    with suppress(BadConfig):
        if "{part}" in read_text(file):  # what follows is slow to import
            from supervisor._config.config import load_config

            if (config := load_config(file)).has_parts:
                return config.name, config.whole_path(config.sink.path)  # type: ignore[union-attr]
    return None


def _sink_of_shares(file: str, folder: Path) -> tuple[str, str] | None:
    """For a program's job, which has no file that could be read."""
    notes = list(folder.glob(f"share-*-of-*/{SINK_OF_A_SHARE}")) if file.endswith(".py") else []
    return (Path(file).stem, os.fsdecode(max(notes, key=os.path.getmtime).read_bytes())) if notes else None


def _headline(job: Facts) -> str:
    parts = job["parts"]
    done = (
        f"{counted(parts['done'], 'part')} done"
        if parts["total"] is None
        else f"{parts['done']:,} of {counted(parts['total'], 'part')}"
    )
    facts = f"{done}, {counted(job['committed'], 'result')}" + f", {job['skipped']:,} skipped" * bool(job["skipped"])
    return printable(
        f"{job['name']} {'has' if job['state'] in ('completed', 'failed') else 'is'} {job['state']}: {facts}"
    )


def _render(job: Facts) -> str:
    text, count = _headline(job), job["shares"][0]["shares"]
    if (cause := job["first_cause"]) is not None:
        text += printable(f"\nfirst cause: in share {cause['share']}/{cause['shares']}, {cause['cause']}")
    has_tasks = any(each.get("task") for each in job["shares"])
    rows = [
        [
            f"{each['share']}/{each['shares']}",
            *[each.get("task")] * has_tasks,
            each["outcome"],
            each["host"],
            None if each["parts"] is None else f"{each['parts_done']:,}/{each['parts']:,}",
            f"{each['skipped']:,}",
            each["state"],
        ]
        for each in job["shares"]
    ]
    waiting = f"\n{counted(count - len(rows), 'share')} not started" * (count > len(rows))
    listed = {each["state"] for each in job["shares"]}
    rows += [
        [None, *[None] * has_tasks, "earlier", None, None, f"{skips:,}", state]
        for state, skips in job["skipped_in"].items()
        if state not in listed
    ]
    heading = ["SHARE", *["SLURM TASK"] * has_tasks, "STATE", "HOST", "PARTS", "SKIPPED", "STATE FOLDER"]
    return f"{text}\n\n{table(heading, rows)}{waiting}"
