"""The arguments of `supervisor launch`, and what torchrun's flags mean in their terms."""

import os
import pickle
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal
from urllib.parse import urlsplit

from supervisor._child.tasks.errands import count_accelerators
from supervisor._cli.commands.rank_output import OutputChoices, streams_by_rank
from supervisor._cli.commands.rendezvous_settings import translate_settings
from supervisor._config.cluster_table import Cluster
from supervisor._core.checks import check_count
from supervisor._core.failure.wording import gist
from supervisor._core.kinds import COUNT, Span, kinds_of
from supervisor._core.limits import MAX_WORKERS
from supervisor._core.placement import LOOPBACK
from supervisor._runtime.group.group import Group
from supervisor._runtime.group.spec import Spec
from supervisor._runtime.loop.log import log
from supervisor._runtime.tasks.task_set import TaskSet

Flags = Mapping[str, Any]  # by the name with underscores; only those that were given

_SWITCHES = {"standalone", "no_python", "run_path", "virtual_local_rank", "module"}
_WITHOUT_VARIABLE = {"logs_specs", "numa_binding"}
_OUR_NAMES = {"nproc_per_node": "count", "nnodes": "nodes", "rdzv_id": "job", "rdzv_endpoint": "etcd"}
_OUR_NAMES |= {"master_addr": "master", "master_port": "master", "shutdown_timeout": "grace"}
_DEFAULT_PORTS = {"static": 29500, "c10d": 29400, "etcd": 2379, "etcd-v2": 2379}
_ONE = Span(1, 1)

# Each with the value that asks for nothing, and what to do instead.
_REFUSED = {
    "event_log_handler": ("null", "use --log-format json"),
    "logs_specs": ("default", "use --log-dir"),
    "numa_binding": (None, "bind each rank in the script, as with os.sched_setaffinity"),
    "duplicate_stdout_filters": (None, "search the files of --log-dir"),
    "duplicate_stderr_filters": (None, "search the files of --log-dir"),
}
_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")


@dataclass(frozen=True, kw_only=True)
class Arguments:
    target: Sequence[str]
    kind: Literal["script", "module", "command"]
    count: int | None
    nodes: Span | None
    node_rank: int | None
    master: str | None
    etcd: str | None
    job: str | None
    lease: str | None
    join_timeout: str | None
    grace: str | None
    last_call: str | None = None
    timeout: str | None = None
    stall_after: str | None = None
    hang_timeout: str | None = None
    raw_output: bool = False
    # Only torchrun's flags set these.
    store: str | None = None  # HOST:PORT
    cluster: Mapping[str, Any] = field(default_factory=dict)  # further fields of `Cluster`
    python: str | None = None  # in place of our own
    is_torchruns: bool = False  # the whole line
    has_virtual_local_rank: bool = False
    signals: Sequence[str] = ()  # that end the job
    max_restarts: int = 0
    role: str = "default"
    output: OutputChoices = field(default_factory=OutputChoices)


async def translate(ours: Arguments, given: Flags) -> Arguments:
    flags = {name: value for name, value in given.items() if value not in (None, False, "")}
    for flag, own in _OUR_NAMES.items():
        if getattr(ours, own) is not None and flag in flags:
            raise ValueError(f"{'-n' if own == 'count' else flag_of(own)} and {flag_of(flag)} say the same; give one")
    if ours.count is None:  # so the line is torchrun's, for which Kubeflow and its like set these
        flags = _from_environment([*given.keys() - _WITHOUT_VARIABLE, "node_rank", "module"]) | flags
        ours = _as_torchrun_takes_it(ours, flags)
    for flag, (harmless, remedy) in _REFUSED.items():
        if flags.get(flag, harmless) != harmless:
            raise ValueError(
                f"{flag_of(flag) if given.get(flag) else f'PET_{flag.upper()}'} is not supported; {remedy}"
            )
    if "no_python" in flags and ours.kind == "module" and "run_path" not in flags:
        raise ValueError("--no-python and -m contradict each other")
    arguments = replace(
        ours,
        kind="script" if "run_path" in flags else "command" if "no_python" in flags else ours.kind,
        count=await _count(flags.get("nproc_per_node", "1")) if ours.count is None else ours.count,
        nodes=nodes_of("--nnodes", flags["nnodes"]) if "nnodes" in flags and ours.nodes is None else ours.nodes,
        node_rank=_number(flags, "node_rank") if ours.node_rank is None else ours.node_rank,
        job=ours.job or flags.get("rdzv_id"),
        grace=ours.grace or flags.get("shutdown_timeout"),
        has_virtual_local_rank="virtual_local_rank" in flags,
        signals=_signals(flags.get("signals_to_handle", "SIGQUIT" if ours.is_torchruns else "")),
        max_restarts=_number(flags, "max_restarts") or 0,
        role=flags.get("role", ours.role),
        output=_output(flags),
    )
    return _with_rendezvous(arguments, flags)


def flag_of(key: str) -> str:
    return "--" + key.replace("_", "-")


def nodes_of(flag: str, spelled: str) -> Span:
    kind = kinds_of(Cluster)["nodes"]
    try:
        nodes = kind.read(spelled)
    except ValueError as error:
        raise ValueError(f"{flag} {error}") from None
    kind.check(flag, nodes)
    assert isinstance(nodes, Span)
    return nodes


def _as_torchrun_takes_it(arguments: Arguments, flags: Flags) -> Arguments:
    """To torchrun, a `--` on either side of the script only ends its own flags."""
    _check_variables()
    first, *rest = arguments.target
    kind = "script" if arguments.kind == "command" and first.endswith(".py") else arguments.kind
    kind = "module" if kind == "script" and "module" in flags else kind
    return replace(
        arguments,
        kind=kind,
        target=[first, *rest[rest[:1] == ["--"] and kind != "command" :]],
        is_torchruns=kind != "command" or "no_python" in flags,
        python=None if "run_path" in flags else os.environ.get("PYTHON_EXEC"),
        grace=arguments.grace or flags.get("shutdown_timeout") or os.environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT"),
    )


def _check_variables() -> None:
    if os.environ.get("TORCHELASTIC_ENABLE_FILE_TIMER") == "1":
        raise ValueError("TORCHELASTIC_ENABLE_FILE_TIMER is not supported; use --timeout, and call heartbeat()")
    for name, instead in (
        ("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE", "each line is labelled with its rank"),
        ("TORCHELASTIC_UNINTERRUPTIBLE_STATE_TIMEOUT", "use --hang-timeout"),
    ):
        if os.environ.get(name):
            log("warning", f"{name} has no effect; {instead}")


def _from_environment(names: Sequence[str]) -> dict[str, str]:
    found = {name: value for name in names if (value := os.environ.get(f"PET_{name.upper()}"))}
    for name in found.keys() & _SWITCHES:
        if not isinstance(number := COUNT.read(found[name]), int):
            raise ValueError(f"PET_{name.upper()} must be 0 or 1, not {found[name]!r}")
        if not number:
            del found[name]
    return found


def _signals(spelled: str) -> list[str]:
    names = spelled.replace(",", " ").split()
    for name in set(names).difference(_SIGNALS):
        raise ValueError(f"--signals-to-handle takes only {', '.join(_SIGNALS)}, not {name}")
    return names


def _number(flags: Flags, name: str) -> int | None:
    if name not in flags:
        return None
    check_count(flag_of(name), number := COUNT.read(flags[name]), least=0)
    return int(str(number))


async def _count(spelled: str) -> int:
    accelerators = await _count_accelerators() if spelled in ("auto", "gpu", "xpu") else 0
    if spelled in ("gpu", "xpu") and not accelerators:
        raise ValueError(f"--nproc-per-node {spelled}: torch finds no {spelled.upper()} here")
    if spelled in ("auto", "cpu", "gpu", "xpu"):
        return accelerators or len(os.sched_getaffinity(0))
    if not isinstance(count := COUNT.read(spelled), int):
        raise ValueError(f"--nproc-per-node must be a number, auto, cpu, gpu or xpu, not {spelled!r}")
    check_count("--nproc-per-node", count, most=MAX_WORKERS)
    return count


async def _count_accelerators() -> int:
    spec = Spec(name="counting process", role="function", settings=pickle.dumps((count_accelerators, [])))
    async with TaskSet(Group(grace=0)) as task_set:
        (task,) = task_set.start(spec.name, lambda _: [spec]).tasks
    if cause := task_set.group.report.root_cause:
        raise ValueError(f"--nproc-per-node: cannot count the GPUs: {gist(cause)}")
    return int(pickle.loads(task.returned or b""))  # a number of our own making


def _output(flags: Flags) -> OutputChoices:
    shown = flags.get("local_ranks_filter", "").replace(",", " ").split()
    if not all(map(str.isdecimal, shown)):
        raise ValueError(f"--local-ranks-filter must be numbers, such as 0,1, not {flags['local_ranks_filter']!r}")
    keeps_all = "log_dir" in flags and not flags.keys() & {"redirects", "tee"}
    return OutputChoices(
        folder=flags.get("log_dir"),
        redirected=streams_by_rank("--redirects", flags.get("redirects", "0")),
        teed=streams_by_rank("--tee", flags.get("tee", "3" if keeps_all else "0")),
        shown_ranks=frozenset(map(int, shown)),
    )


def _with_rendezvous(arguments: Arguments, flags: Flags) -> Arguments:
    backend, is_alone = flags.get("rdzv_backend", "static"), (arguments.nodes or _ONE) == _ONE
    if backend not in _DEFAULT_PORTS:
        raise ValueError(f"--rdzv-backend must be static, c10d or etcd-v2, not {backend!r}")
    settings = translate_settings(flags.get("rdzv_conf", ""))
    if "standalone" in flags and not is_alone:
        raise ValueError(f"--standalone is for one node, and there are {arguments.nodes}")
    has_master = arguments.master or arguments.etcd or flags.keys() & {"master_port", "rdzv_endpoint"}
    if "standalone" in flags or (backend == "static" and is_alone and not has_master):
        arguments, backend = replace(arguments, job=arguments.job or str(uuid.uuid4())), "alone"
    if "local_addr" in flags and (backend != "static" or arguments.etcd):
        arguments = replace(arguments, cluster={"address": flags["local_addr"]})
    if backend == "alone":
        return arguments
    if backend == "static":
        return _with_master(arguments, flags)
    if arguments.node_rank or flags.keys() & {"master_addr", "master_port"}:
        log("warning", f"with {backend} the nodes agree on ranks and master; --node-rank and --master-* are ignored")
    arguments = replace(arguments, node_rank=None)
    if is_alone:
        return arguments
    if "rdzv_endpoint" not in flags:
        raise ValueError(f"--rdzv-backend {backend} needs --rdzv-endpoint, the HOST:PORT where the nodes meet")
    endpoint, protocol = _endpoint(flags["rdzv_endpoint"], backend), settings.pop("protocol", "http")
    arguments = replace(arguments, job=arguments.job or "none", cluster={**settings, **arguments.cluster})
    return (
        replace(arguments, store=endpoint) if backend == "c10d" else replace(arguments, etcd=f"{protocol}://{endpoint}")
    )


def _with_master(arguments: Arguments, flags: Flags) -> Arguments:
    if arguments.nodes is not None and arguments.nodes.is_range and arguments.etcd is None:
        raise ValueError(f"a range of nodes, such as {arguments.nodes}, needs --rdzv-backend c10d or --etcd")
    has_nodes = "nnodes" in flags and arguments.nodes != _ONE and arguments.etcd is None
    if has_nodes and arguments.node_rank is None:
        log("warning", "this is node 0, as there is no --node-rank; with --rdzv-backend c10d, nodes need none")
        arguments = replace(arguments, node_rank=0)
    if "rdzv_endpoint" in flags:
        return replace(arguments, master=_endpoint(flags["rdzv_endpoint"], "static"))
    port = _number(flags, "master_port")
    if port is not None:
        check_count("--master-port", port, least=int(has_nodes), most=65535)
    if arguments.master is None and (port or has_nodes):
        return replace(arguments, master=f"{flags.get('master_addr', LOOPBACK)}:{port or _DEFAULT_PORTS['static']}")
    return arguments


def _endpoint(spelled: str, backend: str) -> str:
    has_port = ":" in spelled.rpartition("]")[2]
    endpoint = spelled.strip() if has_port else f"{spelled.strip()}:{_DEFAULT_PORTS[backend]}"
    if not _is_endpoint(endpoint):
        raise ValueError(f"--rdzv-endpoint must be HOST:PORT, such as node0:29400, not {spelled!r}")
    return endpoint


def _is_endpoint(spelled: str) -> bool:
    """HOST:PORT, where a server could listen."""
    with suppress(ValueError):
        url = urlsplit(f"//{spelled}")
        return bool((url.hostname or "").encode("idna") and url.port and url.netloc == spelled and "@" not in spelled)
    return False
