"""What the shares of a job leave for each other, beside its records. All of this blocks.

shares/    how each is doing, which it writes again and again
failures/  the report of each that has failed by itself
tickets/   which task of an array has which share, where their ids do not tell
"""

import json
import os
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from supervisor._child.parts.part_records import FORMAT_VERSION, Committed, Records
from supervisor._config.share import Share
from supervisor._state.records import UnusableState
from supervisor._wire.notes import Signature

Facts = dict[str, Any]

SECONDS_BETWEEN_RECORDS = 5.0
_SILENCE_OF_THE_LOST = 60.0  # by two machines' clocks, so it is only for people


class ShareRecords:
    def __init__(self, records: Records) -> None:
        self._records, self._storage = records, records.storage

    def with_number(self, share: Share) -> Share:
        """A task that is requeued finds its own ticket again."""
        for number in range(1, share.total + 1) if share.number is None else ():
            path, task = self._records.hidden("tickets", f"{share.array}-{number}"), str(share.task).encode()
            if self._storage.create(path, task) or self._storage.read(path) == task:
                return share._replace(number=number)
        if share.number is None:
            raise UnusableState(f"--share: array {share.array} has more than the {share.total} tasks that Slurm says")
        return share

    def write(self, folder: str, share: Share, facts: Facts) -> None:
        record: Facts = {"format": FORMAT_VERSION, "share": share.number, "shares": share.total, "array": share.array}
        record |= {"task": share.slurm_id, "host": os.uname().nodename, "pid": os.getpid(), "at": time.time()} | facts
        self._storage.write(self._records.hidden(folder, f"{share.name}.json"), json.dumps(record).encode())

    def names_in(self, folder: str) -> dict[str, Signature]:
        found = self._storage.files_in(self._records.hidden(folder))
        return {name: signature for name, signature in found.items() if name[0].isdecimal()}

    def read(self, folder: str, names: Any = None) -> dict[str, Facts]:
        """By default all. One that is gone by now is left out."""
        found = {}
        for name in self.names_in(folder) if names is None else names:
            with suppress(FileNotFoundError, ValueError):
                found[name] = json.loads(self._storage.read(self._records.hidden(folder, name)))
        return found

    def rivals_of(self, share: Share | None) -> dict[str, Facts]:
        """Those that would do some of its parts: of another number of shares, or itself. With none, all."""
        others = f"-of-{share.total}.json" if share else "no name"
        own = f"{share.name}.json" if share else None
        return self.read(
            "shares", [name for name in self.names_in("shares") if name == own or not name.endswith(others)]
        )

    def forget(self, names: Any) -> None:
        self._storage.remove(
            [self._records.hidden(folder, name) for name in names for folder in ("failures", "shares")]
        )

    def whole_job(self) -> Facts | None:
        """For `status` and `report`. None unless it has run in shares."""
        if not (shares := sorted(self.read("shares").values(), key=lambda each: each["share"])):
            return None
        committed = self._records.read()
        parts = [each for each in committed.parts.values() if each.parent is None]
        skipped_in = skips_by_state(committed)
        for each in shares:
            each["skipped"] = skipped_in.get(each["state"], 0)
        for each in (each for each in shares if each["outcome"] is None):
            each["outcome"] = "lost" if time.time() - each["at"] > _SILENCE_OF_THE_LOST or has_died(each) else "running"
        cause = min(self.read("failures").values(), key=lambda each: each["at"], default=None)
        if committed.is_complete and not cause:
            state = "completed"
        elif any(each["outcome"] == "running" for each in shares):
            state = "running"
        else:
            state = "failed" if cause else "incomplete"
        latest = max(shares, key=lambda each: (each["parts_of_all"] is not None, each["at"]))  # that has its plan
        return {
            "state": state,
            "parts": {"done": len(parts), "total": latest["parts_of_all"]},
            "committed": sum(each.results for each in committed.parts.values()),
            "skipped": committed.unresolved,
            "skipped_in": skipped_in,
            "shares": shares,
            "first_cause": cause,
        }


def skips_by_state(committed: Committed) -> dict[str, int]:
    """The state folders that have some, also those of earlier submissions."""
    counts = Counter[str]()
    for part in committed.parts.values():
        counts[part.state] += part.unresolved
    return {state: count for state, count in sorted(counts.items()) if state and count > 0}


def has_died(facts: Facts) -> bool:
    """As far as this machine can tell."""
    return facts["host"] == os.uname().nodename and not os.path.exists(f"/proc/{facts['pid']}")
