"""A job's drops by reason, and its counts, as an operator sees them."""

from collections.abc import Mapping, Sequence

from supervisor._core.drop import COUNTED, DROPPED, NO_REASON
from supervisor._core.failure.wording import some
from supervisor._core.report import Report, Totals, by_stage


def totals_of(stage: str, totals: Totals) -> dict[str, dict[str, int]]:
    """For its status."""
    return {"reasons": by_stage(totals, DROPPED).get(stage, {}), "counts": by_stage(totals, COUNTED).get(stage, {})}


def describe_totals(report: Report, stages: Sequence[str]) -> str:
    """The end of a run's last line."""
    text = ""
    for stage in stages:
        if reasons := report.dropped.get(stage):
            text += f", {sum(reasons.values()):,} dropped by {stage}"
            text += "" if reasons.keys() == {NO_REASON} else f" ({_largest(reasons)})"
    return text + "".join(
        f", {stage} counted {_largest(report.counts[stage])}" for stage in stages if stage in report.counts
    )


def _largest(totals: Mapping[str, int]) -> str:
    return some([f"{total:,} {name}" for name, total in sorted(totals.items(), key=lambda each: -each[1])], most=10)
