"""Where a job's ranks stand, in words. Those that stand in the same place are named together."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby

from supervisor._core.failure.whereabouts import Spot, Whereabouts
from supervisor._core.failure.wording import some
from supervisor._core.text import counted, shorten

_MOST_GROUPS = 8
_MOST_SPANS = 16
_MOST_WORKERS = 2
_MOST_CHARACTERS = 4000  # of one stack
_PLURALS = {"is": "are", "waits": "wait", "holds": "hold", "has": "have"}


def summary(ranks: Sequence[Whereabouts], odd: Sequence[Whereabouts]) -> str:
    """Such as "ranks 0-2, 4-7 wait in all_reduce (train.py:88); rank 3 is in read (data.py:41)"."""
    numbers = {each.rank for each in odd}
    groups = _grouped(ranks, odd, lambda each: _doing(each, with_workers=each.rank in numbers or not odd))
    clauses = []
    for group in (shown := _at_most(groups)):
        verb, _, rest = _doing(group[0], with_workers=group[0].rank in numbers or not odd).partition(" ")
        is_one = len(group) == 1
        rest = rest if is_one else rest.replace(", and its worker", ", and their worker")
        clauses.append(f"{_named(group)} {verb if is_one else _PLURALS[verb]} {rest}")
    if left_out := len(ranks) - sum(map(len, shown)):
        clauses.append(f"{counted(left_out, 'other rank')} elsewhere")
    verdict = f". The odd {'one out is' if len(odd) == 1 else 'ones out are'} {_placed(odd)}" if odd else ""
    return "; ".join(clauses) + verdict


def stacks(ranks: Sequence[Whereabouts], odd: Sequence[Whereabouts], *, in_full: bool = False) -> str:
    groups = _grouped(ranks, odd, lambda each: (each.state, each.spot.stack, *map(_stack, each.workers)))
    paragraphs: list[str] = []
    for group in groups if in_full else _at_most(groups):
        shown = next((each for each in group if each.threads), group[0])
        threads = shown.threads if in_full or shown.state != "waiting" else ""
        titled = {f"{_placed(group)}:": threads or shown.spot.stack or f"  ({_doing(shown)})"}
        for stack, count in Counter(map(_stack, shown.workers)).items():
            titled[f"{counted(count, 'worker')} of {_named(group)}:\n{stack}"] = ""
        texts = (f"{title}\n{text}".rstrip() for title, text in titled.items())
        paragraphs += texts if in_full else (shorten(each, _MOST_CHARACTERS) for each in texts)
    return "\n\n".join(paragraphs)


def charge(rank: Whereabouts, ranks: Sequence[Whereabouts]) -> str:
    """The message of its failure."""
    waits = Counter(each.wait for each in ranks if each.state == "waiting" and each.rank != rank.rank)
    theirs = waits.most_common(1)[0][0] if waits else "a collective"
    if rank.state == "waiting":
        other = " of another group" if rank.wait == theirs else ""
        return f"called {rank.wait}{other}{_at(rank.spot)} while the others waited in {theirs}"
    return f"kept the others waiting in {theirs}: it {_doing(rank, with_workers=True)}"


def _grouped(
    ranks: Sequence[Whereabouts], odd: Sequence[Whereabouts], key: Callable[[Whereabouts], Hashable]
) -> list[list[Whereabouts]]:
    """The largest first, and the odd ones last."""
    groups: dict[Hashable, list[Whereabouts]] = {}
    numbers = {each.rank for each in odd}
    for each in sorted(ranks, key=lambda each: each.rank):
        groups.setdefault((each.rank in numbers, key(each)), []).append(each)
    return sorted(groups.values(), key=lambda group: (group[0].rank in numbers, -len(group)))


def _at_most(groups: list[list[Whereabouts]]) -> list[list[Whereabouts]]:
    half = _MOST_GROUPS // 2
    return groups if len(groups) <= _MOST_GROUPS else groups[:half] + groups[-half:]


def _doing(rank: Whereabouts, *, with_workers: bool = False) -> str:
    place = _in(rank.spot)
    doing = {
        "running": f"is {place or 'at a place that is not known'}",
        "waiting": f"waits in {rank.wait}{_at(rank.spot)}",
        "holds_gil": f"holds the GIL {place}".rstrip(),
        "suspended": "is suspended by a signal" + (place and f", and was last seen {place}"),
        "ended": "has ended",
    }[rank.state]
    places = list(dict.fromkeys(_in(each) or "suspended" for each in rank.workers))[:_MOST_WORKERS]
    if not (with_workers and places):
        return doing
    return f"{doing}, and its {'worker is' if len(rank.workers) == 1 else 'workers are'} {' and '.join(places)}"


def _stack(worker: Spot) -> str:
    return worker.stack or "  (suspended by a signal)"


def _in(spot: Spot) -> str:
    return spot.function and f"in {spot.function}{_at(spot)}"


def _at(spot: Spot) -> str:
    return spot.line and f" ({spot.line})"


def _placed(ranks: Sequence[Whereabouts]) -> str:
    return f"{_named(ranks)} on {some(list(dict.fromkeys(each.host or 'this node' for each in ranks)))}"


def _named(ranks: Sequence[Whereabouts]) -> str:
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {some(_spans(each.rank for each in ranks), _MOST_SPANS)}"


def _spans(numbers: Iterable[int]) -> list[str]:
    runs = ([number for _, number in run] for _, run in groupby(enumerate(sorted(numbers)), lambda at: at[1] - at[0]))
    return [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
