"""Working out a pipeline's processes from what the user declared."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from supervisor._core.dataflow.policy import Policy, Shards
from supervisor._core.limits import MAX_WORKERS
from supervisor._core.options import PipelineOptions, Stage, check_dispatch, environments_of
from supervisor._runtime.loop.machine import usable_cpus
from supervisor._runtime.pipeline.stage_code import StageCode
from supervisor._runtime.workers.backend import Backend
from supervisor._runtime.workers.worker_spec import WorkerSpec
from supervisor._wire.protocol import Assignment
from supervisor._wire.shipping import ship

_ROUND_ROBIN_DEPTH = 16  # its bundles are single calls, so a worker needs more of them at hand


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Ends:
    """What the command line, or a server, puts at the two ends of a pipeline."""

    serves_requests: bool = False  # each item fails alone, and there is no source
    source_check: Callable[..., Any] | None = None  # imported as the dispatching process starts
    source_fds: Mapping[str, int] = field(default_factory=dict)  # such as {"stdin": 0}
    max_pending: int | None = None
    keeps_failed_items: bool = False  # so no call may change one where it lies
    tells_code: bool = False  # workers say which of the user's modules they run
    most_items: int | None = None  # of the source, which is then told nothing of them
    sink: Stage | None = None
    shards: Shards | None = None
    sink_hears_the_end: bool = False
    sink_fds: Mapping[str, int] = field(default_factory=dict)  # such as {"stdout": 1}
    # Gives what turns each last result into bytes, where it is made. The sink then gets those, and its own results are
    # passed on. Without it they are discarded, and only empty bytes come out.
    encoder: Callable[[], Callable[[Any], bytes]] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Layout:
    source: WorkerSpec
    stages: list[tuple[Policy, WorkerSpec]]  # the sink last
    has_sink: bool
    code: list[StageCode]


def lay_out(stages: Sequence[Stage], options: PipelineOptions, ends: Ends) -> Layout:
    """This pickles the callables, so it raises before any process exists if one cannot be sent."""
    every = [*stages, *([ends.sink] if ends.sink else [])]
    check_dispatch(stages, options)
    counts = [_most_workers(stage) for stage in every]
    if sum(counts) > MAX_WORKERS:
        raise ValueError(f"a pipeline can have at most {MAX_WORKERS} workers, not {sum(counts)}")
    longest_timeout = max((stage.timeout for stage in every if stage.timeout), default=None)

    laid_out: list[tuple[Policy, WorkerSpec]] = []
    code: list[StageCode] = []
    for number, (stage, count) in enumerate(zip(every, counts, strict=True)):
        is_sink = number == len(stages)
        least = stage.workers[0] if isinstance(stage.workers, tuple) else None
        policy = _policy(stage, least or count, options, is_sink=is_sink)
        policy = replace(
            policy,
            takes_what_waits=is_sink and ends.encoder is not None,
            shards=ends.shards if is_sink else None,
            hears_the_end=is_sink and ends.sink_hears_the_end,
            passes_drops_on=is_sink or ends.serves_requests,
        )
        policy = replace(policy, max_skipped=math.inf, single_calls=True) if ends.serves_requests else policy
        survives = bool(policy.retries or policy.max_skipped or policy.unbatch) and not policy.takes_what_waits
        assignment = Assignment(
            stage.call,
            dict(stage.kwargs),
            concurrency=stage.concurrency,
            batch=stage.batch,
            unbatch=stage.unbatch,
            serves_requests=ends.serves_requests,
            copies_items=survives or ends.keeps_failed_items,
            retry_on=stage.retry_on,
            encoder=ends.encoder if number == len(stages) - 1 else None,
            discards_results=is_sink and ends.encoder is None,
            tells_code=ends.tells_code and not policy.takes_what_waits,
        )
        code.append(StageCode(stage, assignment, shares_memory=stage.ray is None))
        first = sum(counts[:number])
        names = [f"sink process {n}" if is_sink else f"worker process {first + n}" for n in range(count)]
        spec = WorkerSpec(
            names=["sink process"] if is_sink and count == 1 else names,
            stage=_unique(stage.name, [spec.stage for _, spec in laid_out]),
            least=least,
            assignment=code[-1].first,
            batched=stage.batch is not None,
            fds=ends.sink_fds if is_sink else {},
            environments=[dict(each) for each in environments_of(stage)],
            backend=_backend(stage, policy, ends),
            retries_starts=ends.serves_requests,
            timeout=stage.timeout,
            suspension_limit=stage.timeout or longest_timeout,
            survives_deaths=survives,
            recycle_after=stage.recycle_after and -(-stage.recycle_after // policy.items_per_call),
            recycle_above=stage.recycle_above,
        )
        laid_out.append((policy, spec))

    dispatching = Assignment(
        ends.source_check,
        {},
        is_source=True,
        encoder=None if stages else ends.encoder,
        max_pending=ends.max_pending,
        most_items=ends.most_items,
    )
    source = WorkerSpec(
        names=["dispatching process"],
        stage=None,
        assignment=ship(dispatching),
        fds=ends.source_fds,
        backend=Backend(depth=1),
        suspension_limit=longest_timeout,
        caps_threads=False,
    )
    return Layout(source, laid_out, ends.sink is not None, code)


def _most_workers(stage: Stage) -> int:
    if isinstance(stage.workers, tuple):
        return stage.workers[1]
    return usable_cpus() if isinstance(stage.workers, str) else stage.workers


def _policy(stage: Stage, workers: int, options: PipelineOptions, *, is_sink: bool) -> Policy:
    return Policy(
        workers=workers,
        concurrency=stage.concurrency,
        ordered=options.ordered,
        round_robin=options.dispatch == "round_robin" and workers > 1,
        batch=stage.batch or 1,
        batch_wait=stage.batch_wait,
        unbatch=stage.unbatch,
        retries=stage.retries,
        retry_backoff=stage.retry_backoff,
        max_rate=stage.max_rate,
        max_skipped=stage.max_skipped if stage.on_error == "skip" else 0,
        is_sink=is_sink,
    )


def _backend(stage: Stage, policy: Policy, ends: Ends) -> Backend:
    backend = Backend(preloads=stage.preload)
    if stage.ray is not None:
        from supervisor._runtime.on_ray.ray_backend import ray_backend

        backend = ray_backend(stage.ray, stage)
    if ends.serves_requests:  # a request that is handed out again must not wait behind another, nor answer for it
        return replace(backend, depth=1)
    return replace(backend, depth=_ROUND_ROBIN_DEPTH) if policy.round_robin else backend


def _unique(name: str, taken: list[str | None]) -> str:
    candidates = (name if number == 1 else f"{name} #{number}" for number in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate not in taken)
