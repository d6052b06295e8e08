"""`Pipeline`: a dispatching process feeding stages of workers."""

import os
import sys
import weakref
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, get_args

from supervisor._api.consumer import Consumer
from supervisor._api.own_source import prepare_source
from supervisor._api.stream import Stream
from supervisor._child.memory.accumulators import may_be_fused
from supervisor._core.checks import check_choice, check_seconds
from supervisor._core.options import Dispatch, PipelineOptions, Stage, check_dispatch
from supervisor._core.report import Report
from supervisor._core.tuning.fusing import group_sizes
from supervisor._runtime.group.background import Background
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.guard_start import Guard
from supervisor._runtime.pipeline.layout import Ends, lay_out
from supervisor._runtime.pipeline.stats import StageStats
from supervisor._runtime.program.code_uses import named_by
from supervisor._runtime.program.program import Start
from supervisor._wire.by_value.shipper import Shipper

if TYPE_CHECKING:
    from supervisor._api.jobs.program_job import ProgramJob

Source = Iterable[Any] | AsyncIterable[Any] | Callable[[], Any]


class Pipeline:
    """Stages of worker processes that fail together. Either `run()` it, or enter it with `with` and `stream()`.

    ```python
    from supervisor import Pipeline, Stage

    with Pipeline(Stage(int, workers=2), Stage(abs), ordered=False) as pipeline:
        assert sorted(pipeline.stream(["-2", "1"])) == [1, 2]
    ```

    Args:
        stages: Each is called with the results of the one before.
        ordered: Give the results in the source's order. Otherwise they come as they finish.
        dispatch: `"balanced"` gives work to whichever worker is free. With `"round_robin"`, call *i* goes to worker
            *i* mod *n*. Each call then travels alone, which suits calls of 0.1 ms or more.
        grace: The seconds between being asked to stop and being killed.
        drain: After a failure, the seconds allowed for delivering every result before the failed item.
        seed: Each process's seeds for `random`, numpy and torch derive from it. With `round_robin`, it repeats a run.
        trace: The file to which a timeline for Perfetto is written as the block is left.
        start: `"fresh"` workers are new interpreters. With `"fork"` they are copies of the program, which share its
            memory and have what does not pickle.
    """

    def __init__(
        self,
        *stages: Stage,
        ordered: bool = True,
        dispatch: Dispatch = "balanced",
        grace: float = 5.0,
        drain: float = 0,
        seed: int | None = None,
        trace: str | os.PathLike[str] | None = None,
        start: Start = "fresh",
    ) -> None:
        for stage in stages:
            if not isinstance(stage, Stage):
                raise TypeError(f"a pipeline is made of stages: write Stage(...) around {stage!r}")
        check_seconds("grace", grace)
        check_choice("start", start, *get_args(Start))
        self._stages = stages
        self._forks = start == "fork"
        self._options = PipelineOptions(ordered=ordered, dispatch=dispatch, drain=drain, seed=seed)
        check_dispatch(stages, self._options)
        self._grace = grace
        self._trace = None if trace is None else Path(trace).absolute()
        self._consumer: Consumer | None = None
        self._background: Background | None = None
        self._if_never_closed: weakref.finalize[Any, Any] | None = None
        self._is_open = False
        self._job: ProgramJob | None = None  # of the latest `run`

    @property
    def report(self) -> Report:
        """What has happened so far; final once the block has been left."""
        return self._job.report if self._job else self._ask(lambda consumer: consumer.group.report) or Report()

    def stats(self) -> dict[str, StageStats]:
        """How each stage is doing, by name."""
        return self._job.stats() if self._job else self._ask(lambda consumer: consumer.engine.stats()) or {}

    def run(
        self,
        source: Source,
        sink: object,
        *,
        dropped: object = None,
        resume: str | os.PathLike[str] | None = None,
        fresh: bool = False,
        accept_changes: bool = False,
        only_skipped: bool = False,
        progress: bool = False,
        ray: Mapping[str, Any] | None = None,
        share: str | None = None,
    ) -> Report:
        """Take a whole source to a sink, as `supervisor run` does. It starts and ends its own workers.

        ```python
        from supervisor import Pipeline, Stage, read, write

        Pipeline(Stage(str)).run(range(3), write.jsonl("digits.jsonl"))
        assert list(read.jsonl("digits.jsonl")) == ["0", "1", "2"]
        ```

        A failure raises the original exception. What the command would refuse raises `ValueError`.

        Args:
            source: One of `read`; or an iterable, or a function that returns one, which are copied to another process.
            sink: One of `write`, a callable, or a `Stage`.
            dropped: A second sink, for the rows that a stage drops.
            resume: The state folder. With one, a later run goes on where this one ends.
            fresh: Start over, whatever is committed.
            accept_changes: Go on although the stages or their code have changed.
            only_skipped: Only redo the calls that earlier runs have skipped.
            progress: Show how each stage is doing, in a terminal, a notebook or a log.
            ray: Run the parts on a Ray cluster. It has the keys of a file's `[ray]`, and may be empty.
            share: Do only that share of a job in parts: such as `"3/16"`, or `"auto"` in a Slurm array. Each share
                keeps its state in a folder of its own, under `resume`.
        """
        job = self._new_job((source, sink, dropped, ray), resume, fresh, accept_changes, only_skipped, progress, share)
        background = Background()
        try:
            return background.run(partial(job.run, background.new_group))
        finally:
            background.end(job.stop)

    async def run_async(
        self,
        source: Source,
        sink: object,
        *,
        dropped: object = None,
        resume: str | os.PathLike[str] | None = None,
        fresh: bool = False,
        accept_changes: bool = False,
        only_skipped: bool = False,
        progress: bool = False,
        ray: Mapping[str, Any] | None = None,
        share: str | None = None,
    ) -> Report:
        """As `run`. If it is cancelled, it stops its workers and commits what they have done."""
        return await self._new_job(
            (source, sink, dropped, ray), resume, fresh, accept_changes, only_skipped, progress, share
        ).run()

    def stream(self, source: Source) -> Stream:
        """One pass over any iterable, or over what a function returns, which is called in the dispatching process."""
        if self._consumer is None or not self._is_open:
            raise RuntimeError("stream() works only inside `with pipeline:` or `async with pipeline:`")
        assert self._consumer.code is not None
        files: Any = sys.modules.get("supervisor._api.jobs.files")  # which is slow to import
        source = source.opener() if files and isinstance(source, files.Reader) else source
        shipper = Shipper(into_main=True)
        prepared = prepare_source(source, shipper.ship, in_callers_thread=self._background is not None)
        met = shipper.met if isinstance(prepared, bytes) else named_by(source)
        self._consumer.code.refuse_globals_set_by(source, met)
        prefix, updates = self._consumer.code.begin_pass(met)
        prepared = prefix + prepared if isinstance(prepared, bytes) else prepared
        return Stream(self, self._consumer, self._background, prepared, updates)

    async def __aenter__(self) -> Self:
        consumer = await self._prepare()(Group)
        self._consumer, self._is_open = consumer, True
        try:
            await consumer.start()
        except BaseException as error:
            await self.__aexit__(type(error), error, None)
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        assert self._consumer is not None
        self._is_open = False
        await self._consumer.close(error)

    def __enter__(self) -> Self:
        open_consumer, background, opened = self._prepare(), Background(), list[Consumer]()

        async def start() -> None:
            opened.append(await open_consumer(background.new_group))
            self._consumer = opened[0]
            await opened[0].start()

        try:
            background.run(start)
        except BaseException as error:
            _end(background, opened, error)
            raise
        self._background, self._is_open = background, True
        self._if_never_closed = weakref.finalize(self, _end, background, opened, GeneratorExit())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._consumer is None or self._background is None or self._if_never_closed is None:
            raise RuntimeError("this pipeline has not been entered")
        self._if_never_closed.detach()
        background, self._background, self._is_open = self._background, None, False
        _end(background, [self._consumer], error)

    def _new_job(
        self,
        ends: tuple[Any, Any, Any, Any],
        resume: Any,
        fresh: bool,
        accepts: bool,
        only_skipped: bool,
        progress: bool,
        share: str | None,
    ) -> "ProgramJob":
        from supervisor._api.jobs.program_job import ProgramJob
        from supervisor._api.jobs.program_words import for_a_program
        from supervisor._config.share import share_of_run
        from supervisor._daemon.run_flags import RunFlags

        if self._is_open:
            raise RuntimeError("run() starts its own workers, so call it outside `with pipeline:`")
        if not isinstance(resume, str | os.PathLike | None) or resume == "":
            raise TypeError(f'resume must be a folder for the state, such as "state/", not {resume!r}')
        if only_skipped and (resume is None or fresh):
            raise ValueError("only_skipped needs the `resume` folder of the run that has skipped, and no `fresh`")
        state = None if resume is None else str(os.path.expanduser(resume))
        flags = RunFlags(None, state, fresh, accepts, only_skipped, is_embedded=True, trace_path=self._trace)
        if share is not None:
            if not isinstance(share, str):
                raise TypeError(f'share must be such as "3/16", or "auto", not {share!r}')
            if resume is None:
                raise ValueError("share needs a `resume` folder, under which each share keeps its state")
            try:
                flags = flags._replace(share=share_of_run(share, is_fresh=fresh, is_partial=only_skipped))
            except ValueError as error:
                raise ValueError(for_a_program(str(error))) from None
        start = "fork" if self._forks else "fresh"
        self._job = ProgramJob(
            self._stages, self._options, ends, flags, grace=self._grace, start=start, shows_progress=progress
        )
        return self._job

    def _prepare(self) -> Callable[[Callable[..., Group]], Awaitable[Consumer]]:
        if self._is_open:
            raise RuntimeError("this pipeline has been entered already")
        self._job = None
        are_plain = [may_be_fused(each.call, each.kwargs) and self._trace is None for each in self._stages]
        ends = Ends(follows_program=True, forks=self._forks, groups=group_sizes(self._stages, are_plain))
        options, layout = self._options, lay_out(self._stages, self._options, ends)
        guard = Guard(forks=True) if self._forks else None  # in the program's own thread
        return lambda new_group: Consumer.open(
            partial(new_group, grace=self._grace, seed=options.seed, guard=guard), layout, options.drain, self._trace
        )

    def _ask(self, question: Callable[[Consumer], Any]) -> Any:
        consumer, background = self._consumer, self._background
        if consumer is None or background is None or background.is_current_thread:
            return consumer and question(consumer)

        async def ask() -> Any:
            return question(consumer)

        return background.run(ask)


def _end(background: Background, consumers: list[Consumer], error: BaseException | None) -> None:
    async def close() -> None:
        for consumer in consumers:
            await consumer.close(error)

    background.end(close)
