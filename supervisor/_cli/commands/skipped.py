"""`supervisor skipped`: listing what is still skipped, and redoing or forgetting it."""

import io
import json
import os
import pickle
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from supervisor._cli.commands.past import open_store
from supervisor._cli.commands.remote import NotRunning, ask
from supervisor._cli.shell.blocking import say, table
from supervisor._core.failure.hiding import hide
from supervisor._core.failure.secret_names import is_secret_name
from supervisor._core.failure.secret_values import secrets_in
from supervisor._core.failure.wording import cause_of, gist
from supervisor._core.refusal import BadRequest, CannotDo
from supervisor._core.text import counted, shorten
from supervisor._state import lock
from supervisor._state.records import KeptItem

_CELL_CHARACTERS = 120
_CLASSES_OF_DATA = {
    *(("datetime", name) for name in ("date", "time", "datetime", "timedelta", "timezone")),
    *(("decimal", "Decimal"), ("uuid", "UUID"), ("collections", "OrderedDict")),
}


def show(folder: Path, *, as_json: bool, cause: str | None) -> None:
    show_calls(list(skipped_calls(folder, cause, with_rows=as_json)), as_json=as_json)


def show_calls(calls: list[dict[str, Any]], *, as_json: bool) -> None:
    """Those of several states each have their `state`, as an id means nothing without that."""
    if as_json:
        print(json.dumps(calls))
        return
    rows = [
        [each["id"], each["time"], each["stage"], each["item_index"], *map(_cell, (_item(each), _cause(each)))]
        + ([each["state"]] if "state" in each else [])
        for each in calls
    ]
    heading = ["ID", "TIME", "STAGE", "INDEX", "ITEM", "CAUSE", "STATE FOLDER"]
    print(table(heading[: len(rows[0])], rows) if rows else "Nothing is skipped.")
    if len(rows) > 1:
        causes = Counter(each["group"] for each in calls).most_common()
        print("\n" + table(["TOTAL", "STAGE AND CAUSE"], [[f"{total:,}", _cell(each)] for each, total in causes]))


def ids_with(folder: Path, cause: str) -> tuple[int, ...]:
    if not (ids := tuple(each["id"] for each in skipped_calls(folder, cause, with_rows=False))):
        raise BadRequest(f"nothing is skipped for a cause with {cause!r}; see `supervisor skipped`")
    return ids


def redo(folder: Path, ids: Sequence[int], without_daemon: Callable[[], object]) -> None:
    try:
        answer = ask(folder, "redo", timeout=None, ids=ids)
    except NotRunning:
        without_daemon()
        return
    for remark in answer["remarks"]:
        say(f"warning: {remark}")
    say(f"{counted(answer['redone'], 'call')} redone, {answer['skipped_again']:,} skipped again")


def forget(folder: Path, ids: Sequence[int]) -> None:
    try:
        ask(folder, "forget", timeout=None, ids=ids)
    except NotRunning:
        with open_store(folder) as store:
            try:
                held = lock.claim(folder)
            except lock.AlreadyRunning:
                raise CannotDo("a daemon is starting or ending; try again") from None
            try:
                store.forget(ids)
            finally:
                os.close(held)
    say(f"{counted(len(set(ids)), 'call')} forgotten")


def skipped_calls(
    folder: Path, cause: str | None, *, with_rows: bool, skippers: Container[str | None] | None = None
) -> Iterator[dict[str, Any]]:
    """With `skippers`, only of those parts: a share's state is not told when another does its part again."""
    with open_store(folder) as store:
        parts = {} if skippers is None else store.kept.parts()
        for number, *_ in store.kept.ids("skipped"):
            if skippers is not None and parts.get(number) not in skippers:
                continue
            call = store.kept.read(number, with_items=with_rows)
            if call is not None and any((cause or "") in each for each in (gist(call.failure), cause_of(call.failure))):
                yield {
                    "id": number,
                    "time": call.at,
                    "stage": call.stage,
                    "item_index": call.failure.item_index,
                    "item": call.failure.item,
                    "cause": gist(call.failure),
                    "group": cause_of(call.failure),
                    "rows": list(map(_row, call.items)) if call.stage else [],  # a malformed line cannot be masked
                    "files": [file.place for file in call.files],
                    "rejected": call.fate == "rejected",
                    "failure": asdict(call.failure),
                }


class _DataOnly(pickle.Unpickler):
    """Listing runs none of the user's code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _CLASSES_OF_DATA:
            raise pickle.UnpicklingError
        return super().find_class(module, name)


def _row(item: KeptItem) -> Any:
    """None unless it is plain data."""
    with suppress(pickle.UnpicklingError, TypeError, ValueError, RecursionError):
        row = _DataOnly(io.BytesIO(item.parts[0])).load()
        if not isinstance(row, bytes):  # as one that a file sink has refused is
            return _masked(json.loads(json.dumps(row, default=str)), secrets_in(row))
    return None


def _masked(value: Any, secrets: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: "***" if is_secret_name(key) else _masked(each, secrets) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(each, secrets) for each in value]
    return hide(value, secrets) if isinstance(value, str) else value


def _item(call: dict[str, Any]) -> str:
    return ", ".join(call["files"]) or ": ".join(filter(None, [call["failure"]["place"], call["item"]])) or "-"


def _cause(call: dict[str, Any]) -> str:
    return f"{'(rejected) ' if call['rejected'] else ''}{call['cause']}"


def _cell(text: str | None) -> str | None:
    return text and shorten(text, _CELL_CHARACTERS)
