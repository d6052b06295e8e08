"""A run's dealings with the job's other shares: it never overlaps one, says how it does, and stops when one fails."""

import asyncio
import json
import os
import time
from collections.abc import Callable
from dataclasses import replace

from supervisor._child.parts.part_records import Records
from supervisor._config.config import Config
from supervisor._config.document import BadConfig
from supervisor._config.formats import FileSink
from supervisor._config.share import Share
from supervisor._core.failure.wording import gist_of_cause
from supervisor._core.report import Report
from supervisor._daemon.in_parts.share_records import SECONDS_BETWEEN_RECORDS, Facts, ShareRecords, has_died
from supervisor._daemon.run_flags import RunFlags
from supervisor._runtime.loop.log import log
from supervisor._state.records import StateError, UnusableState

_SECONDS_BETWEEN_LOOKS = 1.0
_SILENCE_OF_THE_DEAD = 3 * SECONDS_BETWEEN_RECORDS


class OtherShareFailed(Exception):
    pass


async def as_share(config: Config, flags: RunFlags) -> tuple[Config, RunFlags]:
    """A share always resumes: what the others have done is not its to replace."""
    if not (isinstance(config.sink, FileSink) and config.has_parts) or flags.share is None:
        raise BadConfig('--share: it needs {part} in the sink\'s name, as in "out/{part}-{n}.parquet"')
    records = ShareRecords(Records(config.whole_path(config.sink.path)))
    try:
        share = await asyncio.to_thread(records.with_number, flags.share)
    except StateError as error:
        raise BadConfig(str(error)) from None
    return replace(config, resume=True), flags._replace(share=share)


class OtherShares:
    """With no `share`, the run does the whole job, and only waits for the way to be clear."""

    def __init__(self, records: ShareRecords, share: Share | None, facts: Callable[[], Facts]) -> None:
        self.has_stopped_us = False
        self._records, self._share, self._facts = records, share, facts
        self._known_failures: dict[str, object] = {}
        self._following: asyncio.Task[None] | None = None
        self._has_ended = asyncio.Event()

    async def wait_for_rivals(self, *, replaces_them: bool) -> None:
        """One that has not ended is running if its record changes. No clock but ours is trusted."""
        records, deadline = self._records, time.monotonic() + _SILENCE_OF_THE_DEAD
        first = await asyncio.to_thread(records.rivals_of, self._share)
        silent = [name for name, each in first.items() if each["outcome"] is None and not _is_gone(each)]
        if silent:
            log("info", f"waiting for up to {_SILENCE_OF_THE_DEAD:g} s to see whether earlier shares still run")
        while silent and time.monotonic() < deadline:
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            now = await asyncio.to_thread(records.read, "shares", silent)
            silent = [name for name, each in now.items() if each["outcome"] is None]
            for each in (now[name] for name in silent if now[name] != first[name] and self._is_rival(now[name])):
                raise UnusableState(
                    f"share {each['share']}/{each['shares']} is running on {each['host']}, and would do some of the "
                    f"same parts; wait for it, or be another of those shares with --share auto/{each['shares']}"
                )
        if replaces_them:
            await asyncio.to_thread(records.forget, first)

    async def begin(self, on_failure: Callable[[Exception], None]) -> None:
        """A failure that is there already counts only if it is of the same array."""
        if (share := self._share) is not None:
            self._known_failures = (
                {} if share.array else {**await asyncio.to_thread(self._records.names_in, "failures")}
            )
            self._earlier = set(await asyncio.to_thread(self._records.names_in, "failures"))
            await asyncio.to_thread(self._records.write, "shares", share, self._facts() | {"outcome": None})
            await self._look(on_failure)
            self._following = asyncio.create_task(self._follow(share, on_failure))

    async def end(self, report: Report, *, is_final: bool) -> None:
        if self._following is None or (share := self._share) is None:
            return
        self._has_ended.set()
        await self._following
        if report.outcome == "failed" and is_final and not self.has_stopped_us:
            facts = {"cause": gist_of_cause(report), "report": json.loads(report.to_json()) | {"skipped": []}}
            await asyncio.to_thread(self._records.write, "failures", share, facts | {"state": self._facts()["state"]})
        outcome = "stopped" if self.has_stopped_us else report.outcome
        await asyncio.to_thread(self._records.write, "shares", share, self._facts() | {"outcome": outcome})

    def _is_rival(self, facts: Facts) -> bool:
        return self._share is None or facts["shares"] != self._share.total or facts["share"] == self._share.number

    async def _follow(self, share: Share, on_failure: Callable[[Exception], None]) -> None:
        written_at = time.monotonic()
        while True:
            try:
                await asyncio.wait_for(self._has_ended.wait(), _SECONDS_BETWEEN_LOOKS)
                return
            except TimeoutError:
                pass
            try:
                await self._look(on_failure)
                if time.monotonic() >= written_at + SECONDS_BETWEEN_RECORDS:
                    written_at = time.monotonic()
                    await asyncio.to_thread(self._records.write, "shares", share, self._facts() | {"outcome": None})
            except OSError as error:  # if it lasts, a commit will fail too
                log("warning", f"cannot reach the other shares' records: {error}")

    async def _look(self, on_failure: Callable[[Exception], None]) -> None:
        assert self._share is not None
        found = await asyncio.to_thread(self._records.names_in, "failures")
        new = [name for name, signature in found.items() if self._known_failures.get(name) != signature]
        self._known_failures, earlier, self._earlier = {**found}, self._earlier, set()
        for name, each in (await asyncio.to_thread(self._records.read, "failures", new)).items():
            is_of_this_attempt = name not in earlier or each["array"] == self._share.array
            if is_of_this_attempt and not self.has_stopped_us:
                self.has_stopped_us = True
                where = f"share {each['share']}/{each['shares']} has failed on {each['host']}"
                on_failure(OtherShareFailed(f"{where}: {each['cause']}; see `supervisor report`"))


def _is_gone(facts: Facts) -> bool:
    return has_died(facts) or (facts["host"], facts["pid"]) == (os.uname().nodename, os.getpid())
