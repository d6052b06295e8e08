"""`supervisor report` and `history`: what the state says of earlier runs."""

import csv
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from supervisor._cli.shell.blocking import table
from supervisor._cli.show.summary import render_report
from supervisor._core.failure.hiding import hide
from supervisor._core.refusal import CannotDo
from supervisor._core.text import FORMULA_SIGNS, printable, shorten
from supervisor._daemon.live.terminal import Look
from supervisor._state import database, lock
from supervisor._state.records import DATABASE, RunRecord, StateError, UnusableState
from supervisor._state.store import Store

_COLUMNS = ("run", "name", "started_at", "ended_at", "outcome", "results", "skipped", "has_error", "errors")
_ERROR_CHARACTERS = 120


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    path = folder / DATABASE
    try:
        with database.explained(path):
            if not path.exists():
                raise CannotDo(f"no run has left its state in {folder}")
            with closing(Store(path)) as store:
                yield store
    except StateError as error:
        raise CannotDo(str(error), 2 if isinstance(error, UnusableState) else 1) from None


def report(folder: Path) -> None:
    with open_store(folder) as store:
        run = next((each for each in reversed(_runs(store)) if each.outcome in ("failed", "lost")), None)
        if run is None:
            print("No run has failed.")
            return
        print(printable(f"Run {run.id} of {run.name} on {run.host}, started at {run.started_at}:\n"))
        if stored := store.report_of(run.id):
            print(render_report(stored, Look.of_stdout(), run.skipped))
        else:
            print(printable(f"{run.name} {'was lost' if run.outcome == 'lost' else 'failed'}: {run.errors[0]}"))
            if in_flight := run.errors[1:] * (run.outcome == "lost"):
                print(printable("\n".join(["\nThese were in flight:", *(f"  {each}" for each in in_flight)])))


def history(folder: Path, *, as_csv: bool) -> None:
    with open_store(folder) as store:
        runs = _runs(store)
    if as_csv:
        writer = csv.writer(sys.stdout)
        writer.writerow(_COLUMNS)
        for run in runs:
            cells = (run.id, run.name, run.started_at, run.ended_at or "", run.outcome, run.results, run.skipped)
            has_error = run.errors and (run.outcome != "stopped" or run.skipped)  # else it only says why it stopped
            writer.writerow(map(as_text, (*cells, "true" if has_error else "false", " | ".join(run.errors))))
        return
    rows = [
        [run.id, run.started_at, run.ended_at, run.outcome, f"{run.results:,}", f"{run.skipped:,}", _in_brief(run)]
        for run in runs
    ]
    print(table(["RUN", "STARTED", "ENDED", "OUTCOME", "RESULTS", "SKIPPED", "ERRORS"], rows))


def as_text(value: object) -> str:
    """A cell that no spreadsheet takes for a formula, even one that splits lines at semicolons."""
    pieces = printable(" ".join(str(value).split())).split(";")
    return ";".join(f"'{piece}" if piece.lstrip(' "').startswith(FORMULA_SIGNS) else piece for piece in pieces)


def _runs(store: Store) -> list[RunRecord]:
    """A run with no outcome is the running daemon's, or else its supervisor has died."""
    holders = {lock.holder(store.path.parent)}
    runs = [run._replace(errors=list(map(hide, run.errors))) for run in store.runs()]  # an earlier release did not
    holders.add(lock.holder(store.path.parent))  # one may have started, or ended, as we read
    for at, run in enumerate(runs):
        if run.outcome is None and holders != {None}:
            runs[at] = run._replace(outcome="running", errors=[])
        elif run.outcome in (None, "lost"):
            error = f"the supervisor (pid {run.pid}) was killed, or its machine went down"
            runs[at] = run._replace(outcome="lost", errors=[error, *(f"last seen {each}" for each in run.errors)])
    return runs


def _in_brief(run: RunRecord) -> str:
    more = f" (and {len(run.errors) - 1} more)" if len(run.errors) > 1 else ""
    return shorten(run.errors[0], _ERROR_CHARACTERS) + more if run.errors else ""
