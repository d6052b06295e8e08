"""Making an account fit into a value in etcd, at the least cost to whoever reads the report."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any

from supervisor._core.failure import blame
from supervisor._core.failure.whereabouts import Whereabouts
from supervisor._core.limits import KIB, MIB
from supervisor._core.nodes.accounts import Account
from supervisor._core.report import Failure
from supervisor._core.text import shorten

# etcd takes 1.5 MiB, but every node reads the joint account, and one reads all accounts.
JOINT_BYTES = 256 * KIB
ALARM_BYTES = 32 * KIB
_ALL_ACCOUNTS_BYTES = 32 * MIB

_SHORTEST_TEXT = 4 * KIB
_SHORTEST_SHARED_TEXT = 40
_TAIL_LINES = 15
_LINE_BYTES = 256
_LEAST_RECORD_BYTES = 40


def account_bytes(nodes: int) -> int:
    return max(ALARM_BYTES, min(JOINT_BYTES, _ALL_ACCOUNTS_BYTES // nodes))


def pack(account: Account, limit: int) -> Any:
    """Plain data whose JSON has at most `limit` bytes. A long text is stored once, however often it occurs."""
    return _first_that_fits(_ever_shorter(account, limit), limit)


def pack_ranks(ranks: list[Whereabouts], limit: int) -> Any:
    """Likewise. Only their stacks are cut, so several hundred ranks may take more."""
    return _first_that_fits(((ranks, limit >> halvings) for halvings in range(8)), limit)


def _first_that_fits(versions: Iterable[tuple[object, int]], limit: int) -> Any:
    for version, longest_text in versions:
        texts: dict[str, int] = {}
        packed = {"account": _plain(version, texts), "texts": [_cut(each, longest_text) for each in texts]}
        if len(json.dumps(packed, separators=(",", ":"))) <= limit:
            break
    return packed


def unpack(packed: Any) -> Any:
    """What was packed, as plain data, with its texts back in place."""

    def restore(value: Any) -> Any:
        if isinstance(value, list):
            return [restore(each) for each in value]
        if isinstance(value, dict):
            return packed["texts"][value["$"]] if "$" in value else {key: restore(value[key]) for key in value}
        return value

    return restore(packed["account"])


def _ever_shorter(account: Account, limit: int) -> Iterator[tuple[Account, int]]:
    # Texts are cut even where they would fit, so that equal errors stay equal whatever else their nodes have to say.
    longest_text = limit // 8
    most = limit // _LEAST_RECORD_BYTES
    yield _keep(account, most), longest_text
    account = _without_echoes(account)
    while longest_text > _SHORTEST_TEXT:
        yield _keep(account, most), longest_text
        longest_text //= 2
    while most:
        yield _keep(account, most), _SHORTEST_TEXT
        most = min(most, max(len(account.testimonies), len(account.processes))) * 3 // 4


def _without_echoes(account: Account) -> Account:
    """Failures that are shown as one get the text of the first, which alone keeps some of its output."""
    thinned: dict[Failure, Failure] = {}
    for first, *others in blame.alike(account.failures):
        thinned[first] = replace(first, log_tail=_last(first.log_tail), error_lines=_last(first.error_lines))
        for each in others:
            thinned[each] = replace(each, message=first.message, traceback=first.traceback, log_tail=[], error_lines=[])
    return replace(account, testimonies=[replace(each, failure=thinned[each.failure]) for each in account.testimonies])


def _last(lines: list[str]) -> list[str]:
    return [_cut(line, _LINE_BYTES) for line in lines[-_TAIL_LINES:]]


def _keep(account: Account, most: int) -> Account:
    """At most so many of each kind of record: one of each failure before a second of any, and the odd endings."""
    testimonies, processes = account.testimonies, account.processes
    if len(testimonies) > most:
        distinct = {group[0] for group in blame.alike(account.failures)}
        kept = set(sorted(account.failures, key=lambda each: each not in distinct)[:most])
        testimonies = [each for each in testimonies if each.failure in kept]
    if len(processes) > most:
        processes = sorted(processes, key=lambda each: each.ended in ("finished", "stopped"))[:most]
    return replace(
        account,
        testimonies=testimonies,
        processes=processes,
        sightings=account.sightings[:most],
        suspects=account.suspects[:most],
        failures_left_out=account.failures_left_out + len(account.testimonies) - len(testimonies),
        processes_left_out=account.processes_left_out + len(account.processes) - len(processes),
    )


def _plain(value: Any, texts: dict[str, int]) -> Any:
    if is_dataclass(value):
        members = ((each, getattr(value, each.name)) for each in fields(value))
        return {each.name: _plain(member, texts) for each, member in members if member not in (each.default, [])}
    if isinstance(value, list):
        return [_plain(each, texts) for each in value]
    if isinstance(value, str) and len(value) >= _SHORTEST_SHARED_TEXT:
        return {"$": texts.setdefault(value, len(texts))}
    return value


def _cut(text: str, limit: int) -> str:
    """To about `limit` bytes of JSON, where one character can take twelve."""
    characters = limit
    while len(json.dumps(short := shorten(text, characters))) > limit + 100:
        characters = characters * 3 // 4
    return short
