"""What follows when a call fails."""

from enum import Enum, auto

from supervisor._core.dataflow.policy import Policy


class Verdict(Enum):
    RETRY = auto()
    SKIP = auto()
    STOP = auto()


def verdict_on(policy: Policy, attempt: int, skipped_calls: int, *, may_retry: bool) -> Verdict:
    """`attempt` counts the call's earlier tries, and `may_retry` says whether its failure is of a sort to retry."""
    if may_retry and attempt < policy.stage.retries:
        return Verdict.RETRY
    return Verdict.SKIP if skipped_calls < policy.max_skipped else Verdict.STOP
