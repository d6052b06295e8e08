"""Where one run's results go: to the sink's file or shards, or beside them until the run has completed."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from supervisor._child.formats.storage import storage_of
from supervisor._config.config import Config
from supervisor._daemon.resume.outputs import dropped_output_of, output_of
from supervisor._daemon.resume.start_point import Start
from supervisor._runtime.loop.log import log
from supervisor._state.claim import Claim
from supervisor._state.records import Output, StateError
from supervisor._state.store_claim import StoreClaim

T = TypeVar("T")


class Destination:
    """`take` it, `choose` when the start is known, `prepare` it for the sink, `complete` it, and `release` it."""

    def __init__(self, config: Config, state: Path) -> None:
        self.claim: Claim | None = None  # if the sink has files, other than one in a store
        self.is_replacing = False
        self.config = config
        self._state = state
        self._starts_over = self._sets_aside = self._is_complete = False

    @property
    def output(self) -> Output | None:
        """What is written to."""
        return self.claim.partial if self.claim and self.is_replacing else output_of(self.config, self._state)

    @property
    def elsewhere(self) -> str | None:
        """Where the results are, if they get the sink's name only when the run has completed."""
        if self._is_complete or (output := self.output) is None:
            return None
        if _is_one_object(output):
            return str(output.path)
        return output.name if self.is_replacing else None

    async def take(self, *, is_fresh: bool = False) -> None:
        if (output := self.output) is not None and not _is_one_object(output):
            make = Claim if output.upload is None else partial(StoreClaim, is_fresh=is_fresh)
            self.claim = await self._do(lambda: make(output, self.config.file, self._state, resumes=self.config.resume))

    async def choose(self, start: Start, *, is_fresh: bool) -> None:
        self.is_replacing = start.is_replacing
        self._starts_over = start.checkpoint is None or start.checkpoint.written.is_empty
        if self._starts_over:
            must_keep = await self.must_keep_output(is_fresh=is_fresh)
            self.is_replacing, self._sets_aside = must_keep and not start.is_daemon, must_keep and start.is_daemon

    async def must_keep_output(self, *, is_fresh: bool) -> bool:
        claim = self.claim
        return claim is not None and await self._do(lambda: claim.must_keep_output(is_fresh=is_fresh))

    async def prepare(self) -> None:
        if (claim := self.claim) is None:
            return
        if self._sets_aside:
            folder = await self._do(claim.set_aside)
            log("warning", f"a daemon does not complete, so the earlier output has been moved to {folder}")
        if self.is_replacing:
            await self._do(claim.make_partial)
        elif self._starts_over:
            await self._do(claim.start_over)

    async def complete(self, shards: int) -> None:
        for output in (dropped_output_of(self.config, self._state), self.output):
            if output is not None and _is_one_object(output):
                await self._do(partial(storage_of(output.name).put, str(output.path), output.name))
        if (claim := self.claim) is not None:
            await self._do(lambda: claim.complete(replaces=self.is_replacing, shards=shards))
            self.is_replacing = False
        self._is_complete = True

    async def release(self) -> None:
        if self.claim is not None:
            await self._do(self.claim.release)

    async def _do(self, step: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(step)
        except OSError as error:
            raise StateError(f"cannot write {error.filename or 'the output'}: {error.strerror or error}") from None


def _is_one_object(output: Output) -> bool:
    return output.upload is not None and not output.is_sharded
