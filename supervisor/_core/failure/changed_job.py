"""What decides a job's results, and what is said when that has changed since its last commit."""

from collections.abc import Iterator, Sequence

from supervisor._core.failure.wording import some

Settings = dict[str, dict[str, str]]  # by table and key


def changed_settings(old: Settings, new: Settings) -> Iterator[str]:
    then, now = ([keys["call"] for table, keys in each.items() if table.startswith("stage")] for each in (old, new))
    if len(then) != len(now):
        yield f"the stages were [{', '.join(then)}], and are now [{', '.join(now)}]"
        return
    for table, keys in new.items():
        before = old.get(table, {})
        if before.get("call") != keys.get("call"):
            yield f"the call of {table} was {before.get('call', 'none')}, and is now {keys.get('call', 'none')}"
            continue
        for key in sorted(key for key in before.keys() | keys.keys() if before.get(key) != keys.get(key)):
            yield f"{key} of {table} {'is new' if key not in before else 'has changed' if key in keys else 'is gone'}"


def refusal_of_changes(changes: Sequence[str]) -> str:
    return (
        f"resume: {'; '.join(changes)}. To go on and keep what is committed as it is, give --accept-changes; "
        "to start over, give --fresh"
    )


def refusal_of_edits(modules: Sequence[str]) -> str:
    return (
        f"resume: the job has finished and has nothing new to do, but its code has changed since: {some(modules)}. "
        "To do it all again, give --fresh; to keep the results, give --accept-changes"
    )
