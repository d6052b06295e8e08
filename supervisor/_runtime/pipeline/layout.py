"""Working out a pipeline's processes from what the user declared."""

import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from supervisor._core.dataflow.flow import SOURCE
from supervisor._core.dataflow.policy import Policy, Role, Shards
from supervisor._core.failure.hiding import remember
from supervisor._core.limits import MAX_WORKERS
from supervisor._core.options import PipelineOptions, Stage, check_dispatch
from supervisor._runtime.loop.machine import usable_cpus
from supervisor._runtime.workers.fused_process import FusedProcess
from supervisor._runtime.workers.worker_spec import Backend, WorkerSpec, worker_names
from supervisor._wire.protocol import Assignment, Fused, options_of
from supervisor._wire.shipping import ship

if TYPE_CHECKING:
    from supervisor._runtime.program.stage_code import PipelineCode


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Ends:
    """What the command line, or a server, puts at the two ends of a pipeline."""

    serves_requests: bool = False  # each item fails alone, and there is no source
    follows_program: bool = False  # the stages are the Python API's, and not names in a file
    shipped: Sequence[bytes] = ()  # the assignments of an earlier layout that did
    pickler: Callable[[object], bytes] = ship
    forks: bool = False
    is_on_a_cluster: bool = False  # all of it, whatever its stages say
    source_check: Callable[..., Any] | None = None  # imported as the dispatching process starts
    source_fds: Mapping[str, int] = field(default_factory=dict)  # such as {"stdin": 0}
    max_pending: int | None = None
    keeps_failed_items: bool = False  # so no call may change one where it lies
    tells_code: bool = False  # workers say which of the user's modules they run
    memory_folder: str | None = None  # without one, a temporary one goes with the engine
    most_items: int | None = None  # of the source, which is then told nothing of them
    inner_stages: Sequence[Stage] = ()  # the user's, if one stage of ours runs them
    groups: Sequence[int] = ()  # how many stages each worker set runs, if any run several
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
    code: "PipelineCode | None"  # if it follows the program
    memory_folder: str
    is_folder_temporary: bool


def lay_out(stages: Sequence[Stage], options: PipelineOptions, ends: Ends) -> Layout:
    """This pickles the callables, so it raises before any process exists if one cannot be sent."""
    every = [*stages, *([ends.sink] if ends.sink else [])]
    check_dispatch(stages, options)
    counts = [most_workers(stage) for stage in every]
    if sum(counts) > MAX_WORKERS:
        raise ValueError(f"a pipeline can have at most {MAX_WORKERS} workers, not {sum(counts)}")
    longest_timeout = max((stage.timeout for stage in (*every, *ends.inner_stages) if stage.timeout), default=None)
    laid_out: list[tuple[Policy, WorkerSpec]] = []
    assignments = []
    folder = ends.memory_folder or os.path.abspath(
        f"{os.environ.get('TMPDIR') or '/tmp'}/supervisor-{os.urandom(8).hex()}"
    )
    for number, (stage, count, name) in enumerate(zip(every, counts, unique_names(every), strict=True)):
        policy = _policy(stage, count, options, ends, is_sink=number == len(stages))
        is_recycled = bool(stage.recycle_after or stage.recycle_above)
        may_be_replaced = ends.keeps_failed_items or policy.survives_deaths or is_recycled
        assignment = Assignment(
            options_of(stage, env=None, ray=None),
            policy.role,
            copies_items=_may_run_again(policy) or ends.keeps_failed_items,
            load_encoder=ends.encoder if ends.encoder and number == len(stages) - 1 else type(None),
            tells_code=ends.tells_code and policy.role is not Role.FILE_SINK,
            keeps_state=may_be_replaced and not ends.inner_stages,  # a worker of parts begins each afresh
            inner_calls=tuple(each.call for each in ends.inner_stages),
            memory_folder=None if ends.serves_requests else folder,
        )
        assignments.append(assignment)
        remember(dict(stage.kwargs))
        spec = WorkerSpec(
            names=["sink process"] if policy.is_sink else worker_names(count, sum(counts[:number])),
            stage=name,
            assignment=b"",
            fds=ends.sink_fds if policy.is_sink else {},
            backend=_backend(stage),
            longest_timeout=longest_timeout,
        )
        laid_out.append((policy, spec))
    code = None
    if ends.follows_program:
        from supervisor._runtime.program.stage_code import PipelineCode

        are_local = [each.ray is None and not ends.is_on_a_cluster for each in every]
        code = PipelineCode(every, assignments, are_local, is_seeded=options.seed is not None, forks=ends.forks)
    # A file sink's depends on what is committed, and has nothing of the program's.
    known = (
        code.first
        if code
        else [
            each for each, (policy, _) in zip(ends.shipped, laid_out, strict=False) if policy.role is not Role.FILE_SINK
        ]
    )
    pickled = [*known, *map(ends.pickler, assignments[len(known) :])]
    laid_out = [
        (policy, replace(spec, assignment=each)) for (policy, spec), each in zip(laid_out, pickled, strict=True)
    ]

    laid_out = _fuse(laid_out, ends.groups)

    dispatching = Assignment(
        options_of(SOURCE.stage, call=ends.source_check),
        Role.SOURCE,
        load_encoder=ends.encoder if ends.encoder and not stages else type(None),
        max_pending=ends.max_pending,
        most_items=ends.most_items,
    )
    source = WorkerSpec(
        names=["dispatching process"],
        assignment=ends.pickler(dispatching),
        fds=ends.source_fds,
        longest_timeout=longest_timeout,
    )
    return Layout(source, laid_out, ends.sink is not None, code, folder, ends.memory_folder is None)


def _fuse(stages: list[tuple[Policy, WorkerSpec]], sizes: Sequence[int]) -> list[tuple[Policy, WorkerSpec]]:
    """Their workers differ only after a reload, and then there are as many as the most."""
    fused, left, first = [], iter(stages), 0
    for size in sizes:
        policies, specs = zip(*islice(left, size), strict=True)
        count = max(len(each.names) for each in specs)
        policy, spec, first = policies[0], replace(specs[0], names=worker_names(count, first)), first + count
        if size > 1:
            names = [each.stage for each in specs]
            assignment = pickle.dumps(Fused(names, [each.assignment for each in specs]))
            policy = policy._replace(workers=count, fused=policies)
            backend = Backend(make_worker=partial(FusedProcess, names))
            spec = replace(spec, fused=names, assignment=assignment, backend=backend)
        fused.append((policy, spec))
    return [*fused, *left]


def most_workers(stage: Stage) -> int:
    if isinstance(stage.workers, tuple):
        return stage.workers[1]
    return usable_cpus() if isinstance(stage.workers, str) else stage.workers


def _policy(stage: Stage, most: int, options: PipelineOptions, ends: Ends, *, is_sink: bool) -> Policy:
    if is_sink:
        role = Role.CALL_SINK if ends.encoder is None else Role.FILE_SINK
        return Policy(stage, role, ordered=options.ordered, shards=ends.shards, hears_the_end=ends.sink_hears_the_end)
    if ends.serves_requests and stage.key is not None:
        raise ValueError(f"stage {stage.name}: key is for a Pipeline, as requests have no order")
    policy = Policy(stage, Role.REQUESTS if ends.serves_requests else Role.STAGE, ordered=options.ordered)
    workers = policy.least_workers or most
    takes_turns = options.dispatch == "round_robin" and workers > 1 and stage.key is None
    return policy._replace(workers=workers, round_robin=takes_turns)


def _may_run_again(policy: Policy) -> bool:
    """Whether an item may be needed after a call has had it."""
    stage = policy.stage
    if policy.role is Role.REQUESTS:
        return bool(stage.retries or policy.counts_singly or stage.concurrency > 1)
    return policy.survives_deaths


def _backend(stage: Stage) -> Backend:
    if stage.ray is None:
        return Backend(preloads=stage.preload)
    from supervisor._runtime.on_ray.ray_backend import ray_backend

    return ray_backend(stage.ray, stage)


def unique_names(stages: Sequence[Stage]) -> list[str]:
    taken: list[str] = []
    for stage in stages:
        candidates = (stage.name if number == 1 else f"{stage.name} #{number}" for number in range(1, len(taken) + 2))
        taken.append(next(each for each in candidates if each not in taken))
    return taken
