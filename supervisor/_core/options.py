"""What users declare about a pipeline. Each option is declared here and nowhere else.

Its check, its key in a file, the schema and the reference all follow from the declaration.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, cast, get_args

from supervisor._core import kinds
from supervisor._core.callables import drops_duplicates, is_generator
from supervisor._core.checks import check_count, check_seconds, check_variables
from supervisor._core.kinds import Kind, check_values, kinds_of, optional
from supervisor._core.limits import MAX_CONCURRENCY, MAX_WORKERS, MAX_WORKERS_ON_A_CLUSTER

T = TypeVar("T")

Dispatch = Literal["balanced", "round_robin"]
BatchFormat = Literal["arrow", "numpy", "pandas"]
OnError = Literal["stop", "skip"]

NO_RETRIES_FOR_GENERATORS = "retries cannot be used with a generator: its first results may have been delivered"
NO_UNBATCH_FOR_GENERATORS = "unbatch cannot be used with a generator: return a list with one result for each item"

_RAY_KINDS = {
    "start_timeout": kinds.POSITIVE_SECONDS,
    "memory": kinds.SIZE,
    "num_cpus": kinds.RATE,
    "num_gpus": kinds.RATE,
}
_NOT_FOR_RAY = {
    "lifetime": "no actor may outlive the run",
    **dict.fromkeys(["max_restarts", "max_task_retries"], "use the stage's retries"),
    **dict.fromkeys(["max_concurrency", "concurrency_groups", "max_pending_calls"], "use the stage's concurrency"),
    **dict.fromkeys(["name", "get_if_exists"], "each worker is an actor of its own"),
}


class Option(NamedTuple):
    kind: Kind
    default: object
    meaning: str
    needs: str | None  # another option, without which this one has to keep its default
    for_sink: bool  # a file's `call` sink takes it too


def option(kind: Kind, default: T, meaning: str, *, needs: str | None = None, for_sink: bool = False) -> T:
    """A field of `Stage`."""
    metadata = {"option": Option(optional(kind) if default is None else kind, default, meaning, needs, for_sink)}
    if isinstance(default, dict):
        return cast(T, field(default_factory=default.copy, metadata=metadata))
    return field(default=default, metadata=metadata)


def _read_workers(value: object) -> object:
    return list(map(kinds.COUNT.read, value)) if isinstance(value, list) else kinds.COUNT.read(value)


def _check_workers(name: str, workers: object) -> None:
    if isinstance(workers, list | tuple):
        if len(workers) != 2:
            raise ValueError(f"{name} as a range is the least and the most, such as [1, 8], not {workers!r}")
        check_count(f"{name}: the least", workers[0])
        check_count(f"{name}: the most", workers[1], least=workers[0], most=MAX_WORKERS)
    elif not isinstance(workers, str):
        check_count(name, workers, most=MAX_WORKERS)
    elif workers != "auto":
        raise ValueError(f"{name} must be a whole number or 'auto', or a range such as [1, 8], not {workers!r}")


def _read_exceptions(value: object) -> object:
    return list(map(kinds.TEXT.read, _one_or_many(value)))


def _check_exceptions(name: str, classes: object) -> None:
    for each in _one_or_many(classes):
        is_named_in_a_file = hasattr(each, "reference")
        if not (is_named_in_a_file or (isinstance(each, type) and issubclass(each, BaseException))):
            raise TypeError(f"{name} must be exception classes, not {each!r}")


def _one_or_many(value: object) -> tuple[object, ...]:
    return tuple(value) if isinstance(value, list | tuple | set) else (value,)


def _check_environments(name: str, env: object) -> None:
    for each in env if isinstance(env, list | tuple) and env else [env]:
        check_variables(name, each)


def _read_ray(value: object) -> object:
    options = cast(dict[str, object], kinds.KEYWORDS.read(value))
    return {key: _RAY_KINDS[key].read(each) if key in _RAY_KINDS else each for key, each in options.items()}


def _check_ray(name: str, options: object) -> None:
    if not isinstance(options, Mapping) or not all(isinstance(key, str) for key in options):
        raise TypeError(f"{name} must map the names of Ray's actor options to values, not {options!r}")
    for key, reason in _NOT_FOR_RAY.items():
        if key in options:
            raise ValueError(f"{name} cannot set {key}: {reason}")
    if "start_timeout" in options:
        check_seconds(f"{name}: start_timeout", options["start_timeout"], zero=False)


def _check_key(name: str, key: object) -> None:
    if not (callable(key) or (isinstance(key, str) and key)):
        raise TypeError(f"{name} must be a field's name or a function, not {key!r}")


KEY = Kind(kinds.TEXT.read, _check_key)
WORKERS = Kind(_read_workers, _check_workers)
EXCEPTIONS = Kind(_read_exceptions, _check_exceptions)
ENVIRONMENTS = Kind(lambda value: value, _check_environments)
ACTOR_OPTIONS = Kind(_read_ray, _check_ray)
# For a job in parts. They are Ray's actor options, but for the first two.
CLUSTER_OPTIONS = {
    "workers": kinds.count(most=MAX_WORKERS_ON_A_CLUSTER),
    **_RAY_KINDS,
    **dict.fromkeys(["resources", "label_selector", "runtime_env"], kinds.KEYWORDS),
}


@dataclass(frozen=True, eq=False)
class Stage:
    """One step of a pipeline, and the worker processes that run it.

    ```python
    from supervisor import Stage

    Stage(round, kwargs={"ndigits": 2}, workers=4, timeout=30, on_error="skip")
    ```

    Args:
        call: What is called with each item. It may be a function, a coroutine function, or a generator function,
            which gives any number of results. A class with `__call__` is built once in each worker, called with each
            item, and `close()`d at the end. What that returns or yields goes on to the next stage.
    """

    call: Callable[..., Any]
    _: KW_ONLY
    kwargs: Mapping[str, Any] = option(
        kinds.KEYWORDS, {}, "Further arguments for the function, or for the class's constructor.", for_sink=True
    )
    name: str = option(
        kinds.NAME, "", "Its name in reports, logs and stats, by default the callable's. A repeated name gets ` #2`."
    )
    workers: int | Literal["auto"] | tuple[int, int] = option(
        WORKERS,
        1,
        """How many processes it has. `"auto"` is one for each usable CPU, by affinity and cgroup quota. Within
        a range such as `(1, 8)`, the stage grows and shrinks by itself.""",
    )
    concurrency: int = option(
        kinds.count(most=MAX_CONCURRENCY),
        1,
        """How many calls a worker has in progress. They are tasks for a coroutine function, and else
        threads, which see the constructor's context variables.""",
    )
    key: str | Callable[[Any], Any] | None = option(
        KEY,
        None,
        """A field's name, or a function of the item. Items with equal keys go to one worker, in order. With several
        workers, each call then travels alone.""",
    )
    batch: int | None = option(
        kinds.COUNT,
        None,
        """Call it with lists of this many consecutive items. A list is shorter only at the end, or after
        `batch_wait`. Without `unbatch`, a stage's list fails, is retried and is skipped whole. A sink's is halved.""",
        for_sink=True,
    )
    batch_wait: float | None = option(
        kinds.SECONDS, None, "The most seconds that a list waits to fill.", needs="batch", for_sink=True
    )
    unbatch: bool = option(
        kinds.SWITCH,
        False,
        "The call returns one result for each item of its list, and these go on singly.",
        needs="batch",
    )
    batch_format: BatchFormat | None = option(
        kinds.choice(*get_args(BatchFormat)),
        None,
        """Call it with a table in place of a list of rows: a `pyarrow.Table`, a dict of numpy arrays, or a pandas
        frame. It returns any of those, with any number of rows, and the rows go on. It needs the `parquet` extra.""",
        needs="batch",
    )
    timeout: float | None = option(
        kinds.POSITIVE_SECONDS,
        None,
        """The most seconds for one call, or until its next `heartbeat()`. Waiting in a queue, or for the next
        stage, does not count. A breach is a failure that shows the stack.""",
        for_sink=True,
    )
    retries: int = option(
        kinds.count(least=0),
        0,
        "How many further tries a call gets that has raised, crashed or timed out. A generator takes none.",
        for_sink=True,
    )
    retry_backoff: float = option(
        kinds.SECONDS,
        0,
        "The seconds before the first retry. Each further pause is twice as long.",
        needs="retries",
        for_sink=True,
    )
    retry_on: type[BaseException] | Sequence[type[BaseException]] | None = option(
        EXCEPTIONS, None, "The exception classes that are retried, by default all.", needs="retries", for_sink=True
    )
    max_rate: float | None = option(
        kinds.RATE, None, "The most calls a second, over all workers and with retries included.", for_sink=True
    )
    max_wait: float = option(
        kinds.SECONDS,
        3600,
        "The most seconds for which `Retry` or `Retry-After` may hold one call back.",
        for_sink=True,
    )
    on_error: OnError = option(
        kinds.choice(*get_args(OnError)),
        "stop",
        '`"stop"` fails the run. `"skip"` notes the item and its failure in the report, and goes on.',
        for_sink=True,
    )
    max_skipped: float = option(
        kinds.COUNT_OR_INF,
        100,
        "The most calls that may be skipped, over all passes. It may be `math.inf`.",
        for_sink=True,
    )
    outage_after: float = option(
        kinds.COUNT_OR_INF,
        50,
        "So many failed calls in a row are an outage, and are not skipped. It may be `math.inf`.",
        for_sink=True,
    )
    recycle_after: int | None = option(kinds.COUNT, None, "Replace a worker after this many items.")
    recycle_above: int | None = option(
        kinds.SIZE, None, "Replace a worker that has more than this many bytes of private memory."
    )
    fuse: bool = option(
        kinds.SWITCH,
        True,
        """Let it share its workers with its neighbours, if all are plain functions with equal `workers`, so that no
        item travels between them. Turn it off for a stage that has to work at the same time as those.""",
    )
    preload: bool = option(
        kinds.SWITCH,
        False,
        """Import the callable's module once, and fork the workers from that. Each reads the module's open
        files at its own offset. It is not for a module whose import starts threads or opens connections.""",
    )
    env: Mapping[str, str] | Sequence[Mapping[str, str]] | None = option(
        ENVIRONMENTS,
        None,
        """Variables for the workers, in force before any import. Of a list of mappings, worker *i* gets the one
        at *i* modulo its length. It goes with neither `preload` nor `ray`.""",
    )
    ray: Mapping[str, Any] | None = option(ACTOR_OPTIONS, None, "Run the workers as Ray actors with these options.")

    def __post_init__(self) -> None:
        if not callable(self.call):
            raise TypeError(f"call must be a function or a class, not {self.call!r}")
        if self.name in ("", None):
            object.__setattr__(self, "name", name_of(self.call))
        if drops_duplicates(self.call):
            self._share_key()
        for name, declared in STAGE_OPTIONS.items():
            declared.kind.check(name, value := getattr(self, name))
            if declared.needs and value != declared.default and not getattr(self, declared.needs):
                raise ValueError(f"{name} needs {declared.needs}")
        if isinstance(self.workers, list | tuple):
            object.__setattr__(self, "workers", tuple(self.workers))
        if self.retry_on is not None:
            object.__setattr__(self, "retry_on", _one_or_many(self.retry_on))
        self._check_combinations()

    def _share_key(self) -> None:
        """`Unique`'s key is its stage's, wherever it is given."""
        own = getattr(self.call, "key", None)
        keys = [each for each in (own, dict(self.kwargs).get("key"), self.key) if each is not None]
        if not keys or any(each != keys[0] for each in keys):
            raise ValueError("Unique needs one key: a field's name, or a function")
        if self.batch:
            raise ValueError("Unique takes single rows, so it cannot have a batch")
        object.__setattr__(self, "call", self.call if own is None else type(self.call))
        object.__setattr__(self, "kwargs", {**self.kwargs, "key": keys[0]})
        object.__setattr__(self, "key", keys[0])

    def _check_key(self) -> None:
        if self.concurrency > 1:
            raise ValueError("key cannot be used with concurrency, whose calls overtake each other: use workers")
        if isinstance(self.workers, tuple):
            raise ValueError("workers cannot be a range with key, which fixes who gets what")
        if self.batch and self.workers != 1:
            raise ValueError("key cannot be used with batch and several workers: a list has items of many keys")

    def _check_combinations(self) -> None:
        if self.key is not None:
            self._check_key()
        if self.outage_after < 2:
            raise ValueError('outage_after must be at least 2; to stop at the first failure, use on_error = "stop"')
        if self.unbatch and self.batch_format:
            raise ValueError("unbatch cannot be used with batch_format: a table's rows go on singly as it is")
        if self.unbatch and is_generator(self.call):
            raise ValueError(NO_UNBATCH_FOR_GENERATORS)
        if self.env is not None and (self.preload or self.ray is not None):
            reason = "preload: its import comes before the workers" if self.preload else "ray: use its runtime_env"
            raise ValueError(f"env cannot be used with {reason}")
        if self.retries and (inspect.isgeneratorfunction(self.call) or inspect.isasyncgenfunction(self.call)):
            raise ValueError(NO_RETRIES_FOR_GENERATORS)
        if self.ray is None:
            return
        if self.workers == "auto":
            raise ValueError("workers must be a number with ray: 'auto' counts only this machine's CPUs")
        if isinstance(self.workers, tuple):
            raise ValueError("workers must be a number with ray: a range goes by this machine's CPUs and memory")
        if self.preload:
            raise ValueError("preload cannot be used with ray: an actor is not forked")


STAGE_OPTIONS: Mapping[str, Option] = {each.name: each.metadata["option"] for each in fields(Stage) if each.metadata}

Stage.__doc__ = inspect.cleandoc(Stage.__doc__ or "")
Stage.__doc__ += "".join(f"\n    {name}: {declared.meaning}" for name, declared in STAGE_OPTIONS.items())


@dataclass(frozen=True, kw_only=True)
class PipelineOptions:
    """They are arguments of `Pipeline`, which explains them."""

    ordered: Annotated[bool, kinds.SWITCH] = True
    dispatch: Annotated[Dispatch, kinds.choice(*get_args(Dispatch))] = "balanced"
    drain: Annotated[float, kinds.SECONDS] = 0
    seed: Annotated[int | None, optional(kinds.count(least=0))] = None

    def __post_init__(self) -> None:
        check_values(kinds_of(PipelineOptions), vars(self))


def check_dispatch(stages: Sequence[Stage], options: PipelineOptions) -> None:
    for stage in stages:
        if options.dispatch == "round_robin" and isinstance(stage.workers, tuple):
            raise ValueError(
                f"stage {stage.name}: workers cannot be a range with round_robin, which fixes who gets what"
            )


def environments_of(stage: Stage) -> Sequence[Mapping[str, str]]:
    """Worker i gets the one at i modulo their number."""
    if stage.env is None:
        return [{}]
    return stage.env if isinstance(stage.env, list | tuple) and stage.env else [cast(Mapping[str, str], stage.env)]


def name_of(call: object) -> str:
    while isinstance(call, functools.partial):
        call = call.func
    return str(getattr(call, "__name__", type(call).__name__))
