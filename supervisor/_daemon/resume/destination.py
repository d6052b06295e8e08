"""Where one run's results go: to the sink's file or shards, or beside them until the run has completed."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from supervisor._config.config import Config
from supervisor._daemon.resume.start_point import Start, output_of
from supervisor._runtime.loop.log import log
from supervisor._state.claim import Claim
from supervisor._state.records import Output, StateError

T = TypeVar("T")


class Destination:
    """`take` it, `choose` when the start is known, `prepare` it for the sink, `complete` it, and `release` it."""

    def __init__(self, config: Config, state: Path) -> None:
        self.claim: Claim | None = None  # if the sink has files
        self.is_replacing = False
        self.config = config
        self._state = state
        self._starts_over = self._sets_aside = False

    @property
    def output(self) -> Output | None:
        """What is written to."""
        return self.claim.partial if self.claim and self.is_replacing else output_of(self.config)

    async def take(self) -> None:
        config = self.config
        if (output := output_of(config)) is not None:
            self.claim = await self._do(lambda: Claim(output, config.file, self._state, resumes=config.resume))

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
        if (claim := self.claim) is not None:
            await self._do(lambda: claim.complete(replaces=self.is_replacing, shards=shards))
            self.is_replacing = False

    async def release(self) -> None:
        if self.claim is not None:
            await self._do(self.claim.release)

    async def _do(self, step: Callable[[], T]) -> T:
        try:
            return await asyncio.to_thread(step)
        except OSError as error:
            raise StateError(f"cannot write {error.filename or 'the output'}: {error.strerror or error}") from None
