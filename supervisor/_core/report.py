"""The record of a run. Its JSON form is stored by users: add keys, but never change or remove one."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

Outcome = Literal["completed", "failed", "stopped", "lost"]
Kind = Literal["exception", "signal", "exit", "timeout", "out_of_memory", "lost", "unhealthy"]
Ended = Literal["finished", "failed", "stopped", "killed", "survived"]

FORMAT_VERSION = 1

Totals = Counter[tuple[str, str, str]]  # by DROPPED or COUNTED, the stage, and the reason or the name


@dataclass(kw_only=True, eq=False)
class Failure:
    """One thing that went wrong in one process."""

    process: str
    stage: str | None = None
    rank: int | None = None
    host: str | None = None
    pid: int | None = None
    kind: Kind
    type: str | None = None
    message: str
    traceback: str | None = field(default=None, repr=False)
    item_index: int | None = None
    item: str | None = None
    exit_code: int | None = None
    signal: str | None = None
    log_tail: list[str] = field(default_factory=list, repr=False)
    error_lines: list[str] = field(default_factory=list, repr=False)  # of `log_tail`, if it has no traceback
    consequence: bool = False
    ray_node: str | None = None  # Ray's id of `host`, if the process was an actor
    place: str | None = None  # of the item in the source's files, such as "a.csv, row 7"


def remote_host(failure: Failure) -> str | None:
    return failure.host if failure.ray_node else None


@dataclass(kw_only=True)
class Suspect:
    """A rank that reported nothing, in a job whose failures only say that a peer went away."""

    process: str
    rank: int
    pid: int | None = None
    reason: Literal["left_early", "stalled"]
    stack: str | None = field(default=None, repr=False)
    host: str | None = None  # as in ProcessRecord


@dataclass(kw_only=True)
class ProcessRecord:
    """How one process ended. `stack` is where it stood, if it had to be interrupted."""

    name: str
    pid: int | None = None
    ended: Ended | None = None
    exit_code: int | None = None
    signal: str | None = None
    stack: str | None = field(default=None, repr=False)
    host: str | None = None  # of a Ray actor, and in a job whose nodes have met through etcd


@dataclass(kw_only=True)
class Report:
    """What happened in a run. `outcome` and `ended_at` are None while it lasts."""

    version: int = FORMAT_VERSION
    name: str | None = None
    outcome: Outcome | None = None
    started_at: str | None = None
    ended_at: str | None = None
    root_cause: Failure | None = None
    failures: list[Failure] = field(default_factory=list)
    skipped: list[Failure] = field(default_factory=list)
    processes: list[ProcessRecord] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    hang: str | None = field(default=None, repr=False)  # where the ranks stood, if a timeout has ended their job
    dropped: dict[str, dict[str, int]] = field(default_factory=dict)
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    unresolved_skips: int | None = None  # of the whole job, while `skipped` is of this run

    def to_json(self) -> str:
        """The text that `--report` writes."""
        # ASCII only, so that a lone surrogate in a user's message survives any encoding.
        return json.dumps(self, default=_fields_of, indent=2)


def by_stage(totals: Totals, kind: str) -> dict[str, dict[str, int]]:
    found: dict[str, dict[str, int]] = {}
    for (each_kind, stage, name), total in sorted(totals.items()):
        if each_kind == kind:
            found.setdefault(stage, {})[name] = total
    return found


def json_pieces(report: Report, skipped: Iterable[Failure]) -> Iterator[str]:
    """The text of `to_json`, with more skips than memory need hold."""
    before, after = replace(report, skipped=[]).to_json().split('\n  "skipped": []')
    yield f'{before}\n  "skipped": ['
    separator = ""
    for failure in skipped:
        yield separator + f"\n{json.dumps(failure, default=_fields_of, indent=2)}".replace("\n", "\n    ")
        separator = ","
    yield ("\n  ]" if separator else "]") + f"{after}\n"


def _fields_of(record: Any) -> dict[str, object]:
    return {each.name: getattr(record, each.name) for each in fields(record)}


class ProcessFailed(RuntimeError):
    """A process failed in a way that leaves nothing safe to re-raise. `report` has the details."""

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = Report() if report is None else report


class Overloaded(RuntimeError):
    """`max_pending` requests have been admitted and are not done, so this one is refused."""
