"""`supervisor status` and `report` for a job in shares. They read the output's folder, and so work on any machine."""

import json
import time
from contextlib import suppress
from typing import Any

from supervisor._cli.shell.blocking import table
from supervisor._cli.show.summary import render_report
from supervisor._config.document import BadConfig, read_text
from supervisor._core.refusal import CannotDo
from supervisor._core.text import counted, printable
from supervisor._daemon.live.terminal import Look

Facts = dict[str, Any]

_WATCH_SECONDS = 5.0


def status(file: str, *, watch: bool, as_json: bool) -> bool:
    """Returns whether the job has shares."""
    while (job := _whole_job(file)) is not None:
        print(json.dumps(job) if as_json else _render(job), end="\n\n" if watch and not as_json else "\n", flush=True)
        if not watch or job["state"] != "running":
            return True
        time.sleep(_WATCH_SECONDS)
    return False


def report(file: str) -> bool:
    """Returns whether the job has shares."""
    from supervisor._state.store import report_from_json

    if (job := _whole_job(file)) is None:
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


def _whole_job(file: str) -> Facts | None:
    with suppress(BadConfig):
        if "{part}" in read_text(file):  # what follows is slow to import
            from supervisor._child.parts.part_records import Records
            from supervisor._config.config import load_config
            from supervisor._daemon.in_parts.share_records import ShareRecords
            from supervisor._wire.named import BadName

            if (config := load_config(file)).has_parts:
                try:
                    job = ShareRecords(Records(config.whole_path(config.sink.path))).whole_job()  # type: ignore[union-attr]
                except (OSError, BadName) as error:
                    raise CannotDo(str(error)) from None
                return job and {"name": config.name} | job
    return None


def _headline(job: Facts) -> str:
    parts = job["parts"]
    done = (
        counted(parts["done"], "part")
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
    rows = [
        [
            f"{each['share']}/{each['shares']}",
            each["outcome"],
            each["host"],
            f"{each['parts_done']:,}/{each['parts'] or 0:,}",
            f"{each['skipped']:,}",
            each["state"],
        ]
        for each in job["shares"]
    ]
    waiting = f"\n{counted(count - len(rows), 'share')} not started" * (count > len(rows))
    return f"{text}\n\n{table(['SHARE', 'STATE', 'HOST', 'PARTS', 'SKIPPED', 'STATE FOLDER'], rows)}{waiting}"
