"""What a worker set's processes are to be, beside what its stage's options say, and how they start."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from supervisor._runtime.group.group import Group
from supervisor._runtime.group.preloader import Preloader
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.workers.worker_process import WorkerProcess


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Backend:
    """Forked from the group's keeper or, if it `preloads`, from a process that has imported the callable."""

    make_worker: Callable[..., WorkerProcess] = WorkerProcess
    depth: int = 2  # bundles in flight per worker
    slack: float = 0.0  # how long a finished call may go unheard of, which its timeout must allow for
    preloads: bool = False

    def start_keeper(
        self, group: Group, stage: str | None, assignment: bytes, env: Mapping[str, str]
    ) -> Preloader | None:
        """The workers' own keeper, if they have one."""
        spec = Spec(name="preloading process", role="preloader", settings=assignment, env=env, stage=stage)
        return Preloader(group, spec) if self.preloads else None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class WorkerSpec:
    names: list[str]  # of its processes
    stage: str | None = None  # as reports name it
    fused: Sequence[str] = ()  # the names of all its stages, if it has several
    assignment: bytes  # pickled
    fds: Mapping[str, int] = field(default_factory=dict)
    backend: Backend = field(default_factory=Backend)
    longest_timeout: float | None = None  # of any stage: for a process that a signal has stopped

    @property
    def stages(self) -> Sequence[str]:
        return self.fused or [self.stage or ""]


def worker_names(count: int, first: int = 0) -> list[str]:
    return [f"worker process {index}" for index in range(first, first + count)]
