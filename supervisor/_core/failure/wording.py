"""Failures in words: where each happened, its gist, and what a report says of a job's other ranks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from supervisor._core.failure import blame
from supervisor._core.failure.logscan import merge_error_lines
from supervisor._core.report import Failure, ProcessRecord, Report, Suspect, remote_host
from supervisor._core.text import shorten

_NUMBERED = re.compile(r"(.*) (\d+)")
_MOST_CHARACTERS = 500
_MOST_NAMES = 4
_STATUS = r"(?P<status>(?:^|HTTP |HTTP Error |[Ss]tatus[ =:]+|[Ee]rror ')[45]\d\d\b(?=[ ,:]+[A-Za-z]|$))"
_PARTICULARS = re.compile(rf"{_STATUS}|\w+://\S+|(?<!\w)'[^']*'|\"[^\"]*\"|\b[\w.-]*\d[\w.-]*")


class Paragraph(NamedTuple):
    title: str
    body: str | None = None


def with_hosts(report: Report) -> Report:
    """A process that may be on another machine has its host in its name."""
    spans_nodes = bool(report.processes) and all(each.host for each in report.processes)
    failures = [
        replace(each, process=_on(each.process, each.host if spans_nodes else remote_host(each)), host=None)
        for each in report.failures
    ]
    return replace(
        report,
        root_cause=failures[0] if failures else None,
        failures=failures,
        processes=[replace(each, name=_on(each.name, each.host)) for each in report.processes],
        suspects=[replace(each, process=_on(each.process, each.host)) for each in report.suspects],
    )


def _on(process: str, host: str | None) -> str:
    return f"{process} on {host}" if host else process


def where(failure: Failure) -> str:
    """Such as "in worker process 2 (stage decode, item 37: 'a.jpg')"."""
    details = [] if failure.stage is None else [f"stage {failure.stage}"]
    if failure.item_index is not None:
        details.append(f"item {failure.item_index}" + ("" if failure.item is None else f": {failure.item}"))
    details += [] if failure.place is None else [f"from {failure.place}"]
    return f"in {_on(failure.process, remote_host(failure))}" + (f" ({', '.join(details)})" if details else "")


def headline(failure: Failure) -> str:
    """One sentence. Unless a failure has a `type`, its message is a predicate: "was killed by SIGSEGV"."""
    if failure.type is not None:
        return f"Caught {failure.type} {where(failure)}."
    return f"{where(failure).removeprefix('in ')} {failure.message}"


def gist(failure: Failure) -> str:
    message = one_line(failure.message.strip().partition("\n")[0])
    if failure.type is None:
        return f"{failure.process} {message}"
    return f"{failure.type}: {message}" if message else failure.type


def cause_of(failure: Failure) -> str:
    """Its gist, less what differs from item to item: numbers, addresses and quotations. An HTTP status stays."""
    if failure.type is None:
        said = failure.message.partition(",")[0]
    elif failure.type == "KeyError":  # where the quotation is all that there is
        said = re.sub(r"\d+", "...", gist(failure))
    else:
        message = one_line(failure.message.strip().partition("\n")[0])
        said = f"{failure.type}: {_PARTICULARS.sub(lambda found: found['status'] or '...', message)}".removesuffix(": ")
    return said if failure.stage is None else f"{failure.stage}: {said}"


def gist_of_cause(report: Report) -> str:
    return gist(with_hosts(report).failures[0])


def one_line(text: str) -> str:
    return shorten(text, _MOST_CHARACTERS).replace("\n", " ")


def describe_ranks(report: Report) -> str:
    """A note for the root cause's exception: every rank that failed, and then the remarks."""
    paragraphs = [*_failures(report), *remarks(report)]
    return "\n" + "\n\n".join(f"{title}\n{body or ''}".rstrip() for title, body in paragraphs)


def remarks(report: Report) -> Iterator[Paragraph]:
    """Where to look when the root cause does not explain itself."""
    cause = report.root_cause
    if cause is None:
        return
    # A single line is in the message, unless that is an exception's.
    if any(len(each.error_lines) > (each.type is None) for each in report.failures):
        writers = merge_error_lines(report.failures)
        lines = (f"  {_names(each.process for each in group)}: {line}" for line, group in writers.items())
        yield Paragraph("Error lines in the output:", "\n".join(lines))
    if cause.rank is not None and cause.consequence:
        elsewhere = "" if report.suspects else " No process here stands out: look at the other nodes, or the network."
        yield Paragraph(f"No cause was seen: every error only says that a peer went away.{elsewhere}")
        yield from _suspects(report.suspects)
    if report.hang is not None:
        summary, _, stacks = report.hang.partition("\n")
        yield Paragraph(f"At that time, {summary}.")
        yield from (Paragraph(*each.split("\n", 1)) for each in stacks.split("\n\n"))
    elif cause.rank is not None and cause.kind == "timeout":
        failed = {each.process for each in report.failures}
        yield from _bystanders([each for each in report.processes if each.stack and each.name not in failed])


def _failures(report: Report) -> Iterator[Paragraph]:
    for group in blame.alike(report.failures):
        first, is_root = group[0], report.root_cause in group
        role = "Consequence" if first.consequence else "Root cause" if is_root else "Also failed"
        endings = " or ".join(dict.fromkeys(map(_ending, group)))
        said = first.message if first.type is None else f"{first.type}: {first.message}".removesuffix(": ")
        said = shorten(said.partition("\n")[0], _MOST_CHARACTERS)
        title = f"{role}: {_names(each.process for each in group)} ({endings}): {said}"
        yield Paragraph(title, None if is_root else first.traceback)  # the root's is in the exception


def _suspects(suspects: Sequence[Suspect]) -> Iterator[Paragraph]:
    groups: dict[tuple[str, str | None], list[str]] = {}
    for each in suspects:
        groups.setdefault((each.reason, each.stack), []).append(each.process)
    for (reason, stack), names in groups.items():
        what = "left before the others were done" if reason == "left_early" else "kept the others waiting"
        yield Paragraph(f"Suspect: {_names(names)} {what}{', here:' if stack else '.'}", stack)


def _bystanders(processes: Sequence[ProcessRecord]) -> Iterator[Paragraph]:
    groups: dict[str | None, list[str]] = {}
    for each in processes:
        groups.setdefault(each.stack, []).append(each.name)
    for stack, names in groups.items():
        yield Paragraph(f"At that time, {_names(names)} stood here:", stack)


def _ending(failure: Failure) -> str:
    return failure.signal or ("no exit code" if failure.exit_code is None else f"exit code {failure.exit_code}")


def some(names: Sequence[str], most: int = _MOST_NAMES) -> str:
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def _names(processes: Iterable[str]) -> str:
    """Such as "trainer 0, 1, 3; cache"."""
    numbers: dict[str, list[int]] = {}
    for name in processes:
        if numbered := _NUMBERED.fullmatch(name):
            numbers.setdefault(numbered[1], []).append(int(numbered[2]))
        else:
            numbers.setdefault(name, [])
    return "; ".join(f"{stem} {', '.join(map(str, sorted(set(each))))}".rstrip() for stem, each in numbers.items())
