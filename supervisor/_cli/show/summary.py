"""A report as a tired person wants it: the cause first, each thing once, and nothing endless."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from supervisor._core.failure.blame import alike
from supervisor._core.failure.wording import cause_of, gist, headline, one_line, remarks, some, with_hosts
from supervisor._core.report import Failure, ProcessRecord, Report
from supervisor._core.text import counted, printable, shorten
from supervisor._daemon.live.terminal import Look, Style

_MOST_GROUPS = 5
_MOST_LINES = 60
_MOST_TAIL_LINES = 15
_MOST_CHARACTERS = 500
_PRIVATE_MODULE = re.compile(r"^supervisor(\.[a-z_]+)+\.(?=[A-Z])", re.MULTILINE)  # before our exceptions' names


def render_report(report: Report, look: Look, skipped: int | None = None, causes: Mapping[str, int] = {}) -> str:
    """Everything that needs a person's attention, if anything. The report may have only some of the `skipped`.

    `causes` has the true number of those for each cause.
    """
    return "\n\n".join(_Summary(with_hosts(report), look).paragraphs(max(skipped or 0, len(report.skipped)), causes))


class _Summary:
    def __init__(self, report: Report, look: Look) -> None:
        self._report = report
        self._look = look

    def paragraphs(self, skipped: int, totals: Mapping[str, int]) -> Iterator[str]:
        report = self._report
        causes = alike(each for each in report.failures if each is report.root_cause or not each.consequence)
        if causes:
            yield self._prose(f"{report.name} failed: {gist(causes[0][0])}", "red")
            yield from self._in_full(causes[0])
        for group in causes[1:_MOST_GROUPS]:
            yield from self._in_full(group, lead="Also: ")
        if rest := causes[_MOST_GROUPS:]:
            yield self._in_brief("Further failures:", rest)
        if after := [each for each in report.failures if each.consequence and each is not report.root_cause]:
            yield self._in_brief("Consequences, not causes:", alike(after))
        for title, body in remarks(report):
            yield self._prose(title, "yellow") + (f"\n{_excerpt(body)}" if body else "")
        if report.skipped:
            yield self._skips(skipped, totals)
        yield from self._stragglers()
        if causes:
            yield self._prose(_endings(report.processes), "dim")

    def _in_full(self, group: list[Failure], lead: str = "") -> Iterator[str]:
        first, *others = group
        lines = [self._prose(lead + one_line(headline(first)), "bold")]
        if first.traceback:
            text = _PRIVATE_MODULE.sub("", first.traceback)
            lines.append(_excerpt(f"Original {text}" if text.startswith("Traceback") else text))
        elif first.type:
            lines.append(_excerpt(f"{first.type}: {first.message}"))
        yield "\n".join(lines)
        if others:
            names = some([_short_place(each) for each in others])
            yield self._prose(f"The same happened {len(group)} times: also in {names}.")
        # An exception speaks for itself; a death may have left its only explanation in the output.
        if first.log_tail and first.kind != "exception":
            tail = _excerpt("\n".join(first.log_tail[-_MOST_TAIL_LINES:]))
            yield f"{self._prose(f'The last output of {first.process}:', 'bold')}\n{_indented(tail)}"

    def _in_brief(self, title: str, groups: list[list[Failure]]) -> str:
        lines = [self._prose(title, "yellow")]
        for group in groups[:_MOST_GROUPS]:
            lines.append(self._prose(f"  {some([_short_place(each) for each in group])}: {gist(group[0])}"))
        if rest := groups[_MOST_GROUPS:]:
            lines.append(f"  and {sum(map(len, rest)):,} more, which --report keeps")
        return "\n".join(lines)

    def _skips(self, skipped: int, totals: Mapping[str, int]) -> str:
        groups: dict[str, list[Failure]] = {}
        for failure in self._report.skipped:
            groups.setdefault(cause_of(failure), []).append(failure)
        counts = Counter({cause: totals.get(cause, len(group)) for cause, group in groups.items()})
        among = f"; these are {counts.total():,} of them" * (skipped > counts.total())
        lines = [self._prose(f"Skipped after {counted(skipped, 'failure')}{among}:", "yellow")]
        for cause, count in counts.most_common(_MOST_GROUPS):
            first = groups[cause][0]
            lead = f"{count:,} times, such as in " * (count > 1)
            lines.append(self._prose(f"  {lead}{_short_place(first)}: {gist(first)}"))
        if rest := sum(count for _, count in counts.most_common()[_MOST_GROUPS:]):
            lines.append(f"  and {rest:,} more, which --report keeps")
        return "\n".join(lines)

    def _stragglers(self) -> Iterator[str]:
        blamed = {(each.process, each.pid) for each in self._report.failures if each.kind != "exception"}
        by_stack: dict[str, list[ProcessRecord]] = {}
        for process in self._report.processes:
            if process.ended == "survived":
                yield self._prose(f"{process.name} (pid {process.pid}) survived SIGKILL and is still there.", "red")
            elif process.ended == "killed" and (process.name, process.pid) not in blamed:
                by_stack.setdefault(_without_thread_ids(process.stack or ""), []).append(process)
        for group in list(by_stack.values())[:_MOST_GROUPS]:
            names = some([each.name for each in group])
            title = self._prose(f"Killed for not stopping in time: {names}.", "yellow")
            yield f"{title}\n{_excerpt(group[0].stack)}" if group[0].stack else title

    def _prose(self, text: str, style: Style | None = None) -> str:
        text = self._look.wrap(printable(text))
        return text if style is None else self._look.paint(text, style)


def _short_place(failure: Failure) -> str:
    return (
        failure.process
        if failure.item_index is None
        else f"{failure.process} ({failure.place or f'item {failure.item_index}'})"
    )


def _endings(processes: Sequence[ProcessRecord]) -> str:
    endings = Counter(each.ended for each in processes if each.ended)
    tally = ", ".join(f"{number} {ending}" for ending, number in sorted(endings.items()))
    return f"{counted(endings.total(), 'process', 'processes')}: {tally or 'none was started'}."


def _excerpt(text: str) -> str:
    lines = text.strip("\n").split("\n")
    if len(lines) > _MOST_LINES:
        half = _MOST_LINES // 2
        lines[half:-half] = [f"  ... [{len(lines) - 2 * half:,} lines left out, which --report keeps] ..."]
    return "\n".join(printable(shorten(line, _MOST_CHARACTERS)) for line in lines)


def _indented(text: str) -> str:
    return "\n".join(f"  {line}" for line in text.split("\n"))


def _without_thread_ids(stack: str) -> str:
    return "\n".join(line for line in stack.split("\n") if "hread 0x" not in line)
